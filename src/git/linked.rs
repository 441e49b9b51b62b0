//! Linked worktrees outside the checkout, kept from run to run so that they stay warm.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::worktree::Submodule;
use super::{Ignored, Repo, Worktree};
use crate::model::{ObjectId, files, lock};

impl Worktree {
    /// The worktree at `dir`, made if need be. It holds whatever it was left with.
    pub fn linked(repo: &Arc<Repo>, dir: &Path, commit: ObjectId) -> Result<Self> {
        // Git cannot add two at once.
        static ADDING: Mutex<()> = Mutex::new(());
        if let Some(worktree) = Self::existing(repo, dir)? {
            return Ok(worktree);
        }
        let adding = lock(&ADDING);
        repo.remove_worktree(dir)?;
        repo.git()
            .words("worktree add --quiet --force --force --no-checkout --detach")
            .arg(dir)
            .object(commit)
            .run()?;
        drop(adding);
        let git_dir = repo
            .worktree_dir(dir)
            .with_context(|| format!("git did not make a worktree at {}", dir.display()))?;
        Self::open(repo, dir, &git_dir, Ignored::default())
    }

    /// The worktree at `dir`, unless it is missing or was never filled.
    pub fn existing(repo: &Arc<Repo>, dir: &Path) -> Result<Option<Self>> {
        let Some(git_dir) = repo
            .worktree_dir(dir)
            .filter(|git_dir| dir.is_dir() && git_dir.join("index").exists())
        else {
            return Ok(None);
        };
        for leftover in files::children(&git_dir) {
            let name = leftover.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".lock") || name.starts_with("ralph-index") {
                files::remove(&leftover)?;
            }
        }
        files::reinstate(
            &dir.join(".git"),
            format!("gitdir: {}\n", git_dir.display()),
        )?;
        // With the sandbox off, an agent can leave an index that git cannot use.
        Ok(Self::open(repo, dir, &git_dir, Ignored::default()).ok())
    }

    /// Checks out the submodules that the user's checkout has, from their local repositories.
    pub fn link_submodules(&mut self) -> Result<()> {
        for (path, inner) in self.repo.submodules()? {
            let Some(entry) = self
                .repo
                .entry(self.tree, &path)
                .filter(|entry| entry.is_submodule())
            else {
                continue;
            };
            let mut files = Self::linked(&inner, &self.dir.join(&path), entry.id)?;
            files.snapshot()?;
            files.checkout(inner.tree_of(Some(entry.id))?)?;
            files.detach(entry.id)?;
            files.publish_index(files.tree)?;
            files.link_submodules()?;
            self.submodules.push(Submodule {
                path,
                files,
                commit: entry.id,
            });
        }
        Ok(())
    }

    pub fn head(&self) -> Option<ObjectId> {
        self.real_git().words("rev-parse --verify HEAD").id().ok()
    }

    pub fn detach(&self, commit: ObjectId) -> Result<()> {
        self.real_git()
            .words("update-ref --no-deref HEAD")
            .object(commit)
            .run()
            .map(drop)
    }
}

impl Repo {
    /// Each linked worktree's folder, with its own git directory.
    pub(super) fn linked_worktrees(&self) -> Vec<(PathBuf, PathBuf)> {
        let locate = |git_dir: PathBuf| {
            let link = files::read_text(&git_dir.join("gitdir")).ok()?;
            Some((
                files::resolved(git_dir.join(link.trim_end()).parent()?),
                git_dir,
            ))
        };
        files::children(&self.common_dir.join("worktrees"))
            .into_iter()
            .filter_map(locate)
            .collect()
    }

    pub(super) fn worktree_dir(&self, dir: &Path) -> Option<PathBuf> {
        self.linked_worktrees()
            .into_iter()
            .find(|(known, _)| known == dir)
            .map(|(_, git_dir)| git_dir)
    }

    /// Unlike `git worktree prune`, this leaves the user's own worktrees alone.
    pub fn remove_worktree(&self, dir: &Path) -> Result<()> {
        self.worktree_dir(dir)
            .iter()
            .try_for_each(|git_dir| files::remove(git_dir))?;
        files::remove(dir)
    }
}
