//! Prepares the reverting of stories that the user has dropped.

use anyhow::Result;

use crate::attempt::{Prepared, ProjectState, RunnerFiles};
use crate::backlog::{Standing, Story};
use crate::git::Commit;
use crate::memory::{patterns, progress};
use crate::model::{Work, text};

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
    wanted.retain(|it| ids.contains(&it.id) && onto.backlog.standing(it) == Standing::Cancelled);

    let mut state = onto.clone();
    let mut conflicts = Vec::new();
    let mut reverted = Vec::new();
    for (commit, id) in files.repo.commits_by_trailer(tip, "Ralph-Story")? {
        let Some(position) = wanted.iter().position(|it| it.reference().id == id) else {
            continue;
        };
        let commit = files.repo.commit_at(commit)?;
        let dropped = wanted.remove(position);
        let Some(undoing) = undoing(files, &commit, dropped)? else {
            return Ok(None);
        };
        let merged = files.merge(files.strip(undoing.base, undoing.tree)?, &state)?;
        state.tree = merged.tree;
        conflicts.extend(merged.conflicts);
        state = forget(files, state, dropped, undoing)?;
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

/// The opposite of `commit`, if that did land `story`. An earlier backlog may have used the same id.
fn undoing(files: &RunnerFiles, commit: &Commit, story: &Story) -> Result<Option<Work>> {
    let is_its_own = match files.backlog_at(Some(commit.id))? {
        Some(backlog) => backlog.counterpart(story).is_some(),
        None => (commit.message.to_lowercase()).contains(&story.reference().title.to_lowercase()),
    };
    let Some(parent) = commit.parent_tree.filter(|_| is_its_own) else {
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
    story: &Story,
    undoing: Work,
) -> Result<ProjectState> {
    state.progress = progress::without_entry(&state.progress, &story.reference()).into();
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
