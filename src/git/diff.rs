//! Patches for display. They are made in-process, so looking starts no program and disturbs no run.

use std::path::Path;

use anyhow::{Context, Result};

use super::Repo;
use crate::model::{Work, text};

fn options() -> git2::DiffOptions {
    let mut options = git2::DiffOptions::new();
    options
        .include_untracked(true)
        .recurse_untracked_dirs(true)
        .show_untracked_content(true)
        .ignore_submodules(true)
        .max_size(1 << 20);
    options
}

fn print(diff: &git2::Diff, limit: usize) -> String {
    let mut patch = String::new();
    // Stopping early counts as an error.
    let _ = diff.print(git2::DiffFormat::Patch, |_, _, line| {
        patch.extend(Some(line.origin()).filter(|origin| "+- ".contains(*origin)));
        patch += &String::from_utf8_lossy(line.content());
        patch.len() <= limit
    });
    text::head(&patch, limit).into_owned()
}

impl Repo {
    pub fn quick_patch(&self, work: Work, limit: usize) -> Result<String> {
        let quick = || -> Result<String, git2::Error> {
            let objects = self.objects();
            let (base, tree) = (
                objects.find_tree(work.base.0)?,
                objects.find_tree(work.tree.0)?,
            );
            Ok(print(
                &objects.diff_tree_to_tree(Some(&base), Some(&tree), Some(&mut options()))?,
                limit,
            ))
        };
        // libgit2 cannot read a sparse index, which it consults even here.
        quick().or_else(|_| self.patch(work.base, work.tree, limit as u64))
    }

    /// How the files of the checkout or worktree at `dir` differ from its HEAD.
    pub fn patch_in_progress(&self, dir: &Path, limit: usize) -> Result<String> {
        let git_dir = if dir == self.root {
            Some(self.git_dir.clone())
        } else {
            self.worktree_dir(dir)
        };
        let mut repository = git2::Repository::open(git_dir.context("no such worktree")?)?;
        repository.set_workdir(dir, false)?;
        let head = repository.head().and_then(|head| head.peel_to_tree()).ok();
        Ok(print(
            &repository.diff_tree_to_workdir_with_index(head.as_ref(), Some(&mut options()))?,
            limit,
        ))
    }
}
