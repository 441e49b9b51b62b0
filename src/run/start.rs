//! From the checkout as the user left it to the branch that a run works on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Scope, archive, follow};
use crate::attempt::RunnerFiles;
use crate::backlog::{Backlog, BacklogFile, Standing, Story};
use crate::config::{self, Settings};
use crate::git::Repo;
use crate::model::{ObjectId, Problem, files, regex, text};
use crate::skill;
use crate::workspace::Uncommitted;

/// The branch that `backlog` is worked on.
pub fn branch_for(repo: &Repo, backlog: &Backlog) -> Result<String> {
    let current = repo.branch()?.map(|current| {
        follow::branch_ahead_of(&current)
            .unwrap_or(&current)
            .to_owned()
    });
    let branch = backlog
        .branch()
        .map(str::to_owned)
        .or(current)
        .with_context(|| {
            Problem::new("HEAD is detached, and the PRD names no branch")
                .hint("run `git switch --create NAME`, or add \"branchName\" to the PRD")
        })?;
    ensure!(
        Repo::is_branch_name(&branch),
        Problem::new(format!("\"{branch}\" cannot be the name of a branch"))
            .hint("correct \"branchName\" in the PRD")
    );
    Ok(branch)
}

/// The checkout's uncommitted paths.
pub struct Changed {
    /// Ralph's own files, which go in with the next story.
    pub own: Vec<PathBuf>,
    pub users: Vec<PathBuf>,
}

impl Changed {
    pub fn in_checkout(settings: &Settings, files: &RunnerFiles) -> Result<Self> {
        let prompt = settings
            .prompt
            .as_ref()
            .and_then(|prompt| files.repo.relative(prompt));
        let changed = Uncommitted::in_checkout(&files.repo)?.changed;
        let (mut own, mut users): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|path| is_own(files, path) || Some(path) == prompt.as_ref());
        // A tool that has just written a plan has left its documents uncommitted too.
        if !users.is_empty()
            && let Ok(backlog) = files.backlog_file.load()
        {
            let root = &files.repo.root;
            let documents = backlog.document_paths(root)?;
            own.extend(users.extract_if(.., |path| is_document(&root.join(path), &documents)));
        }
        Ok(Self { own, users })
    }

    pub fn in_library(mut self) -> Vec<PathBuf> {
        self.own.retain(|path| path.starts_with(skill::FOLDER));
        self.own
    }

    fn ensure_only_own(&self) -> Result<()> {
        if self.users.is_empty() {
            return Ok(());
        }
        let names = text::listing(self.users.iter().map(|path| path.display()), "\n  ");
        let exclude =
            |path: &PathBuf| format!(" {}", text::quoted(&format!(":/!{}", path.display())));
        let excluded: String = self.own.iter().map(exclude).collect();
        bail!(
            Problem::new(format!(
                "there are uncommitted changes, which no story would see:\n  {names}"
            ))
            .hint(format!(
                "commit them, or run `git stash push --include-untracked -- :/{excluded}`, \
             or pass `--worktree` to leave this checkout alone"
            ))
        )
    }
}

/// The user's uncommitted files, which would stop a run.
pub fn obstacles(settings: &Settings, repo: &Arc<Repo>, prd: &BacklogFile) -> Result<Vec<PathBuf>> {
    Ok(Changed::in_checkout(settings, &RunnerFiles::locate(repo, prd)?)?.users)
}

pub(super) fn is_own(files: &RunnerFiles, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let is_runner_file = files
        .all()
        .iter()
        .any(|file| file.inside.as_deref() == Some(path));
    let is_setting = path == Path::new(config::FILE)
        || Path::new(skill::FOLDER)
            .parent()
            .is_some_and(|own| path.starts_with(own));
    let is_plan = path.parent() == Some(Path::new("tasks"))
        && regex!(r"^prd-.*\.md$").is_match(&name.to_string_lossy());
    let is_companion = files
        .backlog_file
        .is_accompanied_by(&files.repo.root.join(path));
    if is_runner_file || is_setting || is_plan || is_companion {
        return true;
    }
    // The rest is what `ralph.sh` keeps beside the PRD.
    let Some(folder) = files.prd.inside.as_ref().and_then(|prd| prd.parent()) else {
        return false;
    };
    let is_archived = path.starts_with(folder.join(archive::FOLDER))
        && [&files.prd, &files.progress]
            .iter()
            .any(|file| file.path.file_name() == Some(name));
    let is_script = folder.ends_with("ralph")
        && ["ralph.sh", "prompt.md", "CLAUDE.md"]
            .iter()
            .any(|known| name == *known);
    is_archived || path.parent() == Some(folder) && (name == archive::LAST_BRANCH || is_script)
}

fn is_document(path: &Path, documents: &[PathBuf]) -> bool {
    let is_prose = path.extension().is_some_and(|it| it == "md" || it == "txt");
    is_prose && documents.iter().any(|document| path.starts_with(document))
}

/// Puts the checkout on `branch`, or with `--worktree` only makes sure that the branch exists.
pub fn reach_branch(
    settings: &Settings,
    files: &RunnerFiles,
    branch: &str,
    written: &Backlog,
    scope: Scope,
) -> Result<()> {
    let repo = &files.repo;
    if !settings.worktree {
        repo.ensure_no_operation()?;
    }
    follow::come_back(repo, branch, &[])?;
    let changed = Changed::in_checkout(settings, files)?;
    if !settings.worktree {
        changed.ensure_only_own()?;
    }
    // Otherwise the stories that a nightly run has landed would be done again.
    if let Some(theirs) = repo.newer_on_remote(branch)?
        && (repo.is_on(branch)? || repo.checkout_on(branch)?.is_none())
    {
        repo.catch_up(branch, theirs)?;
    }
    if repo.is_on(branch)? {
        return Ok(());
    }
    ensure!(
        repo.checkout_on(branch)?.is_none(),
        Problem::new(format!("{branch} is checked out in another worktree"))
            .hint("run ralph there; `git worktree list` shows where")
    );
    if !catch_up(repo, branch)? && !will_merge_prd(settings, files, &changed, scope)? {
        ensure_not_overruled(files, branch, written)?;
    }
    if !settings.worktree {
        return switch(files, branch, written, &changed.own);
    }
    if repo.tip(branch)?.is_none()
        && let Some(start) = repo.tip_here_or_remote(branch)?.or(repo.head()?)
    {
        repo.advance(branch, None, start)?;
    }
    Ok(())
}

fn switch(files: &RunnerFiles, branch: &str, written: &Backlog, own: &[PathBuf]) -> Result<()> {
    let repo = &files.repo;
    let existing = repo.tip_here_or_remote(branch)?;
    if let Some(tip) = existing {
        ensure!(
            !repo.has_stranded_commits()?,
            Problem::new(format!(
                "HEAD is detached, with commits that a switch to {branch} would leave on no branch"
            ))
            .hint("keep them with `git switch --create NAME`")
        );
        clear_way(files, tip, own)?;
    }
    let switched = repo.switch(branch);
    if !files.prd.path.exists() || switched.is_err() && existing.is_some() {
        files::replace(&files.prd.path, written.text())?;
    }
    switched.map_err(|error| {
        let problem = Problem::new(format!("cannot switch to {branch}: {error}"));
        problem
            .hint("switch to it yourself, or change \"branchName\" in the PRD")
            .into()
    })
}

/// Git will not carry an uncommitted file to a branch that has its own version. The PRD gives way,
/// since what is new in it is added again later, and so does a file that the branch has just so.
fn clear_way(files: &RunnerFiles, tip: ObjectId, own: &[PathBuf]) -> Result<()> {
    let repo = &files.repo;
    let head = repo.tree_of(repo.head()?)?;
    let on_branch = repo.tree_of(Some(tip))?;
    for path in own {
        let Some(theirs) = repo.entry(on_branch, path)? else {
            continue;
        };
        if !repo.differs(head, on_branch, path)? {
            continue;
        }
        let is_prd = files.prd.in_git() == Some(path);
        if is_prd {
            let as_written = repo.with_checkout_files(head, std::slice::from_ref(path))?;
            repo.save(
                "before-switching",
                as_written,
                repo.head()?,
                "The PRD as it was written",
            )?;
        }
        if is_prd || repo.holds(path, Some(theirs))? {
            repo.discard_edits(path)?;
        }
    }
    Ok(())
}

/// A branch of ralph's that has been merged goes on from the merge. Any other is not ralph's to move.
/// Returns whether it was moved.
fn catch_up(repo: &Repo, branch: &str) -> Result<bool> {
    let (Some(head), Some(tip)) = (repo.head()?, repo.tip_here_or_remote(branch)?) else {
        return Ok(false);
    };
    let is_merged = branch.starts_with("ralph/") && repo.reaches(head, tip)?;
    if is_merged {
        repo.advance(branch, repo.tip(branch)?, head)?;
    }
    Ok(is_merged)
}

/// Whether the PRD that the user sees is the default branch's, which the run begins by merging.
fn will_merge_prd(
    settings: &Settings,
    files: &RunnerFiles,
    changed: &Changed,
    scope: Scope,
) -> Result<bool> {
    let is_edited = changed
        .own
        .iter()
        .any(|path| files.prd.in_git() == Some(path));
    if is_edited || scope != Scope::Sync && !settings.pushes() {
        return Ok(false);
    }
    match (
        super::sync::trunk(&files.repo, settings)?,
        files.repo.head()?,
    ) {
        (Some(trunk), Some(head)) => files.repo.reaches(trunk.tip, head),
        _ => Ok(false),
    }
}

/// Before going to a branch that exists: makes sure that its PRD will not silently overrule the
/// one that the user sees.
fn ensure_not_overruled(files: &RunnerFiles, branch: &str, written: &Backlog) -> Result<()> {
    let repo = &files.repo;
    let (Some(head), Some(tip)) = (repo.head()?, repo.tip_here_or_remote(branch)?) else {
        return Ok(());
    };
    let Some(theirs) = files.backlog_at(Some(tip))? else {
        return Ok(());
    };
    let shared = files.backlog_at(repo.merge_base(head, tip)?)?;
    let edited = overruled_stories(written, &theirs, shared.as_ref());
    ensure!(
        edited.is_empty(),
        Problem::new(format!(
            "{} was edited here, but {branch} has its own {}, which a run would go by",
            text::listing(&edited, ", "),
            files.prd.name()
        ))
        .hint("make the edit on that branch, or commit it and run `ralph sync`, or give the PRD a new \"branchName\"")
    );
    Ok(())
}

/// The ids of the stories that the user has reworded, reopened or withdrawn in `written` since it
/// and the branch's backlog were both `shared`.
fn overruled_stories<'a>(
    written: &'a Backlog,
    theirs: &'a Backlog,
    shared: Option<&Backlog>,
) -> BTreeSet<&'a String> {
    let standing_in = |backlog: &Backlog, story: &Story| {
        backlog
            .counterpart(story)
            .map(|same| backlog.standing(same))
    };
    let standing_then = |story: &Story| shared.and_then(|shared| standing_in(shared, story));
    let is_wanted = |standing| matches!(standing, Some(Standing::Open | Standing::Done));
    let added: Vec<_> = written
        .added_since(theirs)
        .iter()
        .map(|story| story.index)
        .collect();

    let is_reopened = |story: &Story| standing_then(story) == Some(Standing::Done);
    let is_reworded = |story: &Story| {
        !added.contains(&story.index)
            && !theirs.has_same(story)
            && !shared.is_some_and(|shared| shared.has_same(story))
    };
    let is_withdrawn =
        |story: &Story| is_wanted(standing_then(story)) && !is_wanted(standing_in(written, story));
    let edited = written
        .open()
        .filter(|story| is_reopened(story) || is_reworded(story));
    let withdrawn = theirs.open().filter(|story| is_withdrawn(story));
    edited.chain(withdrawn).map(|story| &story.id).collect()
}
