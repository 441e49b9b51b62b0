//! Prepares the reverting of stories that the user has dropped.

use anyhow::Result;

use crate::attempt::{Prepared, ProjectState, RunnerFiles};
use crate::backlog::{Backlog, Standing, Story};
use crate::git::Commit;
use crate::memory::{patterns, progress};
use crate::model::{StoryRef, Work, text};

/// `None` if `story` reverts nothing, or if a commit is not found and an agent must do it all.
pub fn prepare(
    files: &RunnerFiles,
    onto: &ProjectState,
    story: &Story,
) -> Result<Option<Prepared>> {
    let ids = story.reverts();
    let Some(tip) = onto.commit.filter(|_| !ids.is_empty()) else {
        return Ok(None);
    };
    let mut wanted: Vec<_> = onto.backlog.stories().iter().collect();
    wanted.retain(|it| {
        ids.contains(it.lasting_name()) && onto.backlog.standing(it) == Standing::Cancelled
    });

    let mut state = onto.clone();
    let mut conflicts = Vec::new();
    let mut reverted = Vec::new();
    for (commit, id) in files.repo.commits_by_trailer(tip, "Ralph-Story")? {
        if wanted.is_empty() {
            break;
        }
        let commit = files.repo.commit_at(commit)?;
        let Some((position, landed)) = which_landed(files, &commit, &id, &wanted)? else {
            continue;
        };
        wanted.remove(position);
        let Some(undoing) = undoing(files, &commit)? else {
            return Ok(None);
        };
        let merged = files.merge(files.strip(undoing.base, undoing.tree)?, &state)?;
        state.tree = merged.tree;
        conflicts.extend(merged.conflicts);
        state = forget(files, state, &landed, undoing)?;
        reverted.push(commit.id.short());
    }
    Ok(
        (wanted.is_empty() && !reverted.is_empty()).then(|| Prepared {
            onto: onto.clone(),
            state,
            conflicts,
            merges: None,
            summary: format!(
                "Reverted {}, as the user asked.",
                text::listing(reverted, ", ")
            ),
        }),
    )
}

/// The position among `stories` of the one that `commit` landed under `id`, and what it was called then.
/// The id alone does not tell: ids repeat, and a story without one is known by a place that shifts.
fn which_landed(
    files: &RunnerFiles,
    commit: &Commit,
    id: &str,
    stories: &[&Story],
) -> Result<Option<(usize, StoryRef)>> {
    let may_be_meant = |story: &&Story| {
        story.reference().id == id || story.id.starts_with('#') && id.starts_with('#')
    };
    if !stories.iter().any(may_be_meant) {
        return Ok(None);
    }
    let after = files.backlog_at(Some(commit.id))?;
    let before = match (commit.parent_tree, files.prd.in_git()) {
        (Some(tree), Some(path)) => files.repo.read(tree, path)?,
        _ => None,
    };
    let before = before.and_then(|text| files.backlog_file.parse(text).ok());
    let is_done_in = |backlog: &Backlog, story| {
        backlog
            .counterpart(story)
            .is_some_and(|it| backlog.standing(it) == Standing::Done)
    };
    for (position, story) in stories.iter().enumerate() {
        let then = match &after {
            Some(_)
                if before
                    .as_ref()
                    .is_some_and(|before| is_done_in(before, story)) =>
            {
                None
            }
            Some(after) => after.counterpart(story).map(Story::reference),
            // No commit holds the PRD.
            None => Some(story.reference()).filter(|it| {
                commit
                    .message
                    .to_lowercase()
                    .contains(&it.title.to_lowercase())
            }),
        };
        if let Some(then) = then.filter(|then| then.id == id) {
            return Ok(Some((position, then)));
        }
    }
    Ok(None)
}

/// The opposite of `commit`, unless that is a merge.
fn undoing(files: &RunnerFiles, commit: &Commit) -> Result<Option<Work>> {
    let Some(parent) = commit.parent_tree else {
        return Ok(None);
    };
    // The user's settings and skills go in with whichever story lands next, and are not that story's.
    let changes = files.repo.changes(parent, commit.tree)?;
    let paths = changes.into_iter().map(|change| change.path);
    let carried = paths.filter(|path| super::start::is_own(files, path));
    let carried = carried.filter(|path| files.agents.in_git() != Some(path));
    Ok(Some(Work {
        base: commit.tree,
        tree: files.repo.graft(parent, commit.tree, carried)?,
    }))
}

/// Takes the story's progress entry and its patterns out of what later agents are told.
fn forget(
    files: &RunnerFiles,
    mut state: ProjectState,
    story: &StoryRef,
    undoing: Work,
) -> Result<ProjectState> {
    state.progress = progress::without_entry(&state.progress, story).into();
    if let Some(path) = files.agents.in_git() {
        let read = |tree| anyhow::Ok(files.repo.read(tree, path)?.unwrap_or_default());
        let earlier = patterns::in_marked_section(&read(undoing.tree)?);
        let mut its_own = patterns::in_marked_section(&read(undoing.base)?);
        its_own.retain(|pattern| !earlier.contains(pattern));
        if !its_own.is_empty() {
            let (log, agents) = patterns::remove(&state.progress, &read(state.tree)?, &its_own);
            state.tree = files.repo.write(state.tree, &[(path, &agents)])?;
            state.progress = log.into();
            state.agents = agents.into();
        }
    }
    files.store(state)
}
