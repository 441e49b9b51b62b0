//! A throw-away git directory for commit hooks.
//!
//! Hooks run code that an agent wrote, so they may not write to the real repository. Yet lint-staged
//! stashes and pre-commit writes trees. Here they can: this one borrows the real objects, and has
//! its own index, refs and stash.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use super::worktree::copy_index;
use crate::model::{ObjectId, files};
use crate::process::sandbox::{Access, Backend, Policy};

pub struct Disposable<'a> {
    worktree: &'a Worktree,
    dir: PathBuf,
    /// Where a confined process finds it.
    seen_at: PathBuf,
}

impl<'a> Disposable<'a> {
    /// Sets up `dir` with `head` checked out on `branch` and the worktree's files staged,
    /// and has it stand in for the real git directory under `policy`.
    pub fn stand_in(
        worktree: &'a Worktree,
        dir: PathBuf,
        (branch, head): (&str, Option<ObjectId>),
        backend: Backend,
        policy: &mut Policy,
    ) -> Result<Self> {
        let is_mounted = backend == Backend::Bubblewrap && worktree.dir.join(".git").is_dir();
        let this = Self {
            worktree,
            seen_at: if is_mounted {
                worktree.dir.join(".git")
            } else {
                dir.clone()
            },
            dir,
        };
        this.fill(branch, head)?;
        let (dir, common, dot_git) = (
            &this.dir,
            &worktree.repo.common_dir,
            worktree.dir.join(".git"),
        );
        let mut objects = common.join("objects");
        policy.set(Access::Write, [dir]);
        if is_mounted {
            // The mount hides the real directory, so what is borrowed from it needs a place of its own.
            objects = dir.join("borrowed");
            policy
                .mount(Access::Read, &common.join("objects"), &objects)
                .mount(Access::Write, dir, &dot_git);
            if common.join("modules").is_dir() {
                policy.mount(
                    Access::Read,
                    &common.join("modules"),
                    &dot_git.join("modules"),
                );
            }
        } else if backend == Backend::Bubblewrap {
            files::write(&dir.join("link"), format!("gitdir: {}\n", dir.display()))?;
            policy.mount(Access::Read, &dir.join("link"), &dot_git);
        } else {
            // These back ends work in ralph's own worktrees, whose link is ralph's to change.
            files::reinstate(&dot_git, format!("gitdir: {}\n", dir.display()))?;
        }
        files::write(
            &dir.join("objects/info/alternates"),
            format!("{}\n", objects.display()),
        )?;
        Ok(this)
    }

    pub fn hook(&self, name: &str) -> PathBuf {
        self.seen_at.join("hooks").join(name)
    }

    fn fill(&self, branch: &str, head: Option<ObjectId>) -> Result<()> {
        let (dir, worktree) = (&self.dir, self.worktree);
        let common = &worktree.repo.common_dir;
        files::remove(dir)?;
        super::fresh::lay_out(
            dir,
            branch,
            worktree.tree.format(),
            "[include]\npath = config.real\npath = config.worktree\n",
        )?;
        if let Some(head) = head {
            files::write(&dir.join("refs/heads").join(branch), format!("{head}\n"))?;
        }
        files::write(
            &dir.join("config.real"),
            worktree.repo.config_without_logins()?.0,
        )?;
        let shared = ["shallow", "info", "git-crypt"].map(|name| common.join(name));
        let is_own = |path: &PathBuf| {
            path.ends_with("config.worktree")
                || path.file_stem().is_some_and(|stem| stem == "sharedindex")
        };
        for path in shared.into_iter().filter(|path| path.exists()).chain(
            files::children(&worktree.git_dir)
                .into_iter()
                .filter(is_own),
        ) {
            files::copy_all(&path, &dir.join(path.file_name().unwrap_or_default()))?;
        }
        for hook in files::children(&common.join("hooks")) {
            self.copy_hook(&hook)?;
        }
        copy_index(&worktree.index(), &dir.join("index"))
    }

    /// A hook that links to a script in the checkout runs this worktree's version of it.
    fn copy_hook(&self, hook: &Path) -> Result<()> {
        let copy = self
            .dir
            .join("hooks")
            .join(hook.file_name().unwrap_or_default());
        let linked = self
            .worktree
            .repo
            .relative(hook)
            .filter(|_| hook.is_symlink())
            .map(|path| self.worktree.dir.join(path));
        match linked.filter(|script| script.exists()) {
            Some(script) => files::make_parent(&copy)
                .and_then(|_| Ok(std::os::unix::fs::symlink(script, &copy)?)),
            None if hook.exists() => files::copy_all(&files::resolved(hook), &copy),
            None => Ok(()),
        }
    }
}

impl Drop for Disposable<'_> {
    fn drop(&mut self) {
        // The next snapshot tries again, and reports a failure.
        let _ = self.worktree.mend_links();
    }
}
