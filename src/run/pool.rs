//! The workspaces of a run: the checkout itself, or worktrees that are kept from run to run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::books::{Books, State};
use crate::attempt::{AttemptContext, RunContext, Workspace};
use crate::git::{Repo, Worktree};
use crate::model::ObjectId;

/// The worker that only tries the checks, and takes no story.
pub const TRIAL: usize = usize::MAX;

pub fn worker_dir(repo: &Repo, worker: usize) -> PathBuf {
    RunContext::workspaces_of(repo).join(if worker == TRIAL {
        "trial".to_owned()
    } else {
        format!("worker-{worker}")
    })
}

/// Opens a worker's worktree, with the checkout's chosen `ignored` files in it.
pub fn open_worker(
    attempt: &AttemptContext,
    books: &Books,
    worker: usize,
    state: &State,
    ignored: &BTreeSet<PathBuf>,
) -> Result<Workspace> {
    let (context, dir) = (attempt.context, worker_dir(&books.repo, worker));
    crate::model::files::make_private(&RunContext::workspaces_of(&books.repo))?;
    let mut files = Worktree::linked(&books.repo, &dir, anchor(&books.repo, state)?)?;
    files.ignore(ignored);
    files.snapshot()?;
    files.checkout(state.tree)?;
    files.link_submodules()?;
    let mut workspace =
        Workspace::new(context, files, &worker.to_string(), None, &books.ledgers())?;
    attempt.copy_ignored(&workspace, ignored)?;
    books.place(&dir, state, false)?;
    workspace.files.snapshot()?;
    Ok(workspace)
}

/// Makes `workspace` hold `state`, and look to git as if that were checked out.
pub fn reset(
    attempt: &AttemptContext,
    books: &Books,
    workspace: &mut Workspace,
    state: &State,
) -> Result<()> {
    workspace.files.checkout(state.tree)?;
    if !workspace.is_checkout {
        let anchor = anchor(&books.repo, state)?;
        workspace.files.detach(anchor)?;
        workspace
            .files
            .publish_index(books.repo.tree_of(Some(anchor))?)?;
        books.place(&workspace.files.dir, state, false)?;
    }
    workspace.watch()?;
    attempt.set_up(workspace)
}

/// A worktree needs a commit, even where the branch has none yet.
fn anchor(repo: &Repo, state: &State) -> Result<ObjectId> {
    state
        .commit
        .map_or_else(|| repo.scratch_commit(state.tree, None, "Start"), Ok)
}
