//! From the checkout as the user left it to the state that a run begins with.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::books::{Books, State};
use super::flight::{self, Flight};
use crate::attempt::RunContext;
use crate::backlog::{Backlog, Standing, Story};
use crate::git::{Ignored, Repo, Worktree};
use crate::model::{files, text};

/// The branch that `backlog` is worked on.
pub fn branch_for(repo: &Repo, backlog: &Backlog) -> Result<String> {
    let branch = backlog
        .branch()
        .map(str::to_owned)
        .or_else(|| repo.branch());
    let branch = branch.context("HEAD is detached, and the PRD names no branch\nhint: run `git switch --create NAME`, or add \"branchName\" to the PRD")?;
    ensure!(
        Repo::is_branch_name(&branch),
        "\"{branch}\" cannot be the name of a branch\nhint: correct \"branchName\" in the PRD"
    );
    Ok(branch)
}

/// The checkout's uncommitted paths: ralph's own, and the user's.
pub fn uncommitted(
    checkout: &mut Worktree,
    books: &Books,
    prompt: Option<&PathBuf>,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let repo = &books.repo;
    let prompt = prompt.and_then(|prompt| repo.relative(prompt));
    let paths = checkout.differences(repo.tree_of(repo.resolve("HEAD"))?)?;
    Ok(paths
        .into_iter()
        .partition(|path| books.is_own(path) || Some(path) == prompt.as_ref()))
}

/// Puts the checkout on `branch`, or with `--worktree` only makes sure that the branch exists.
pub fn open(
    context: &RunContext,
    books: &Books,
    branch: &str,
    flight: &Flight,
) -> Result<(State, Worktree)> {
    let (repo, leave_alone) = (&context.repo, context.settings.worktree);
    let look = || -> Result<_> {
        let mut checkout =
            Worktree::of_checkout(repo, Ignored::kept_in(flight.path(flight::IGNORED))?)?;
        let (own, foreign) = uncommitted(&mut checkout, books, context.settings.prompt.as_ref())?;
        if !leave_alone && !foreign.is_empty() {
            let kept: String = own
                .iter()
                .map(|path| format!(" {}", text::quoted(&format!(":/!{}", path.display()))))
                .collect();
            bail!(
                "there are uncommitted changes, which a run would mix with its own:\n  {}\n\
                 hint: commit them, or run `git stash push --include-untracked -- :/{kept}`, or pass `--worktree` to leave this checkout alone",
                text::listing(foreign.iter().map(|path| path.display()), "\n  ")
            );
        }
        Ok((checkout, own))
    };
    repo.ensure_no_operation()?;
    let (mut checkout, mut own) = look()?;
    let written = Backlog::load(&books.prd.path)?;
    if repo.branch().as_deref() != Some(branch) {
        let is_taken = repo
            .branches_elsewhere(|dir| !dir.starts_with(RunContext::workspaces_of(repo)))
            .contains(&format!("refs/heads/{branch}"));
        ensure!(
            !is_taken,
            "{branch} is checked out in another worktree\nhint: run ralph there; `git worktree list` shows where"
        );
        let on_branch = catch_up(books, branch, &written)?;
        if !leave_alone {
            let head = repo.tree_of(repo.resolve("HEAD"))?;
            // Git will not carry an edited PRD to a branch that has its own. What is new in it is added again later.
            let in_the_way: Vec<_> = own
                .iter()
                .filter(|path| on_branch && books.prd.in_git() == Some(path))
                .cloned()
                .collect();
            if !in_the_way.is_empty() {
                repo.save(
                    "before-switching",
                    checkout.stage(&in_the_way)?,
                    repo.resolve("HEAD"),
                    "The PRD as it was written",
                )?;
                checkout.restore(head, &in_the_way)?;
            }
            drop(checkout);
            let switched = repo.switch(branch);
            if !books.prd.path.exists() || switched.is_err() && !in_the_way.is_empty() {
                files::replace(&books.prd.path, written.text())?;
            }
            switched.map_err(|error| anyhow!("cannot switch to {branch}: {error}\nhint: switch to it yourself, or change \"branchName\" in the PRD"))?;
            (checkout, own) = look()?;
        } else if let Some(start) = repo
            .remote_tip(branch)
            .or_else(|| repo.resolve("HEAD"))
            .filter(|_| repo.tip(branch).is_none())
        {
            repo.advance(branch, None, start)?;
        }
    }
    let (commit, found) = (repo.tip(branch), checkout.stage(&own)?);
    let (head, tip) = (repo.tree_of(repo.resolve("HEAD"))?, repo.tree_of(commit)?);
    // Where the branch has a version of its own, that one has the run's work in it.
    own.retain(|path| repo.entry(tip, path) == repo.entry(head, path));
    let missing_prd = books
        .prd
        .in_git()
        .filter(|prd| repo.entry(tip, prd).is_none())
        .map(PathBuf::from);
    let tree = repo.graft(tip, found, own.iter().chain(&missing_prd))?;
    Ok((books.load(commit, tree)?, checkout))
}

/// Before going to a branch that exists: makes sure that its PRD will not silently overrule the one that the user sees.
/// Returns whether it has a PRD that HEAD does not.
fn catch_up(books: &Books, branch: &str, written: &Backlog) -> Result<bool> {
    let repo = &books.repo;
    let (Some(head), Some(tip)) = (
        repo.resolve("HEAD"),
        repo.tip(branch).or_else(|| repo.remote_tip(branch)),
    ) else {
        return Ok(false);
    };
    // A branch of ralph's that has been merged goes on from the merge. Any other is not ralph's to move.
    if branch.starts_with("ralph/") && repo.reaches(head, tip) {
        return repo.advance(branch, repo.tip(branch), head).map(|()| false);
    }
    let prd_at = |commit| {
        Backlog::parse(
            repo.read(repo.tree_of(Some(commit?)).ok()?, books.prd.in_git()?)
                .ok()??,
        )
        .ok()
    };
    let (Some(theirs), shared) = (prd_at(Some(tip)), prd_at(repo.merge_base(head, tip))) else {
        return Ok(false);
    };
    let added: Vec<_> = written
        .added_since(&theirs)
        .iter()
        .map(|story| story.index)
        .collect();
    let is_edited = |story: &&Story| {
        let was_done = shared.as_ref().is_some_and(|shared| {
            shared
                .counterpart(story)
                .is_some_and(|then| shared.standing(then) == Standing::Done)
        });
        was_done
            || !added.contains(&story.index)
                && !theirs.has_same(story)
                && !shared.as_ref().is_some_and(|shared| shared.has_same(story))
    };
    let is_wanted = |backlog: &Backlog, story| {
        backlog
            .counterpart(story)
            .is_some_and(|it| matches!(backlog.standing(it), Standing::Open | Standing::Done))
    };
    let withdrawn = theirs.open().filter(|story| {
        shared.as_ref().is_some_and(|then| is_wanted(then, story)) && !is_wanted(written, story)
    });
    let edited: BTreeSet<_> = written
        .open()
        .filter(is_edited)
        .chain(withdrawn)
        .map(|story| &story.id)
        .collect();
    ensure!(
        edited.is_empty(),
        "{} was edited here, but {branch} has its own {}, which a run would go by\n\
         hint: make the edit on that branch, or merge this one into it, or give the PRD a new \"branchName\"",
        text::listing(edited, ", "),
        books.prd.name()
    );
    Ok(true)
}
