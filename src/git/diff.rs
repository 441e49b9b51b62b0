//! Patches for display. They are made in-process, so looking starts no program and disturbs no run.

use std::path::Path;

use anyhow::Result;

use super::Repo;
use crate::model::{ObjectId, Work, text};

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
        // Left to itself, libgit2 goes through every file of both trees.
        let mut options = options();
        options.disable_pathspec_match(true);
        for change in self.changes(work.base, work.tree)? {
            options.pathspec(change.path)?;
        }
        let mut quick = || -> Result<String, git2::Error> {
            let objects = self.objects();
            let (base, tree) = (
                objects.find_tree(work.base.0)?,
                objects.find_tree(work.tree.0)?,
            );
            Ok(print(
                &objects.diff_tree_to_tree(Some(&base), Some(&tree), Some(&mut options))?,
                limit,
            ))
        };
        // libgit2 cannot read a sparse index, which it consults even here.
        quick().or_else(|_| self.patch(work.base, work.tree, limit as u64))
    }

    /// How the files in `dir` differ from `base`, given the `index` that ralph keeps of them.
    pub fn patch_in_progress(
        &self,
        dir: &Path,
        index: &Path,
        base: ObjectId,
        limit: usize,
    ) -> Result<String> {
        let mut repository = git2::Repository::open(&self.git_dir)?;
        repository.set_workdir(dir, false)?;
        repository.set_index(&mut git2::Index::open(index)?)?;
        let base = repository.find_tree(base.0)?;
        let diff = repository.diff_tree_to_workdir_with_index(Some(&base), Some(&mut options()))?;
        Ok(print(&diff, limit))
    }
}
