//! The user's commit hooks, run as `git commit` would run them, but confined.

use std::path::Path;

use anyhow::Result;

use super::{AttemptContext, Workspace};
use crate::checks::Outcome;
use crate::git::Disposable;
use crate::model::{Cause, ObjectId, Verdict, files};
use crate::process::Child;
use crate::process::sandbox::{Access, Backend};

const BEFORE_COMMIT: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

/// The hooks, for a commit on `branch` after `head`.
pub struct Hooks<'a> {
    pub attempt: &'a AttemptContext<'a>,
    pub branch: &'a str,
    pub head: Option<ObjectId>,
}

impl Hooks<'_> {
    pub fn has(&self, workspace: &Workspace, name: &str) -> bool {
        files::is_executable(
            &workspace
                .files
                .dir
                .join(&self.attempt.context.hooks_dir)
                .join(name),
        )
    }

    pub fn precede_commits(&self, workspace: &Workspace) -> bool {
        BEFORE_COMMIT.iter().any(|name| self.has(workspace, name))
    }

    /// Offers the workspace's tree to the hooks. They may change it, and `message`.
    pub fn before_commit(
        &self,
        workspace: &mut Workspace,
        message: &mut String,
    ) -> Result<Option<Verdict>> {
        self.offer(workspace, &BEFORE_COMMIT, message)
    }

    /// Asks only whether `pre-commit` accepts the workspace's tree, which stays as it is.
    pub fn judge_unchanged(&self, workspace: &mut Workspace) -> Result<Option<Verdict>> {
        let (tree, refusal) = (
            workspace.files.tree,
            self.offer(workspace, &["pre-commit"], &mut String::new())?,
        );
        workspace.files.checkout(tree).map(|()| refusal)
    }

    fn offer(
        &self,
        workspace: &mut Workspace,
        names: &[&str],
        message: &mut String,
    ) -> Result<Option<Verdict>> {
        let (offered, draft) = (workspace.files.tree, message.clone());
        let mut refusal = self.run(workspace, names, message)?;
        // Formatters refuse once, to say that they have fixed something.
        if refusal.is_some() && workspace.files.tree != offered {
            *message = draft;
            refusal = self.run(workspace, names, message)?;
        }
        Ok(refusal.map(|outcome| {
            Verdict::new(
                Cause::HookFailed,
                format!("the {} hook refused the commit", outcome.command),
            )
            .with_detail(outcome.digest)
        }))
    }

    /// Git ignores how this one ends, too.
    pub fn after_commit(&self, workspace: &mut Workspace) -> Result<()> {
        let tree = workspace.files.tree;
        self.run(workspace, &["post-commit"], &mut String::new())?;
        self.attempt
            .undo_changes(workspace, tree, "the post-commit hook")
    }

    /// Returns the first hook that failed.
    fn run(
        &self,
        workspace: &mut Workspace,
        names: &[&str],
        message: &mut String,
    ) -> Result<Option<Outcome>> {
        let message_file = workspace.temporary_dir().join("COMMIT_EDITMSG");
        files::reinstate(&message_file, &*message)?;
        let mut failure = None;
        for name in names {
            if failure.is_none() && self.has(workspace, name) {
                let outcome = self.run_one(workspace, name, &message_file);
                self.attempt.settle(workspace)?;
                failure = Some(outcome?).filter(|outcome| !outcome.passed);
            }
        }
        let edited = files::read_untrusted(&message_file)?
            .filter(|edited| !edited.trim_ascii().is_empty() && !edited.contains(&0));
        edited
            .into_iter()
            .for_each(|edited| *message = String::from_utf8_lossy(&edited).into_owned());
        Ok(failure)
    }

    fn run_one(&self, workspace: &Workspace, name: &str, message_file: &Path) -> Result<Outcome> {
        let (context, worktree) = (self.attempt.context, &workspace.files);
        // Through a shell, which like git runs a script that has no `#!` line.
        let mut child = Child::new(
            ["/bin/sh", "-c", "exec 2>&1; \"$0\" \"$@\""],
            &worktree.dir,
            context.settings.check_timeout.0,
        );
        let policy = self
            .attempt
            .confine(workspace, &mut child, Access::Write, &[])?;
        let mut hook = worktree.dir.join(&context.hooks_dir).join(name);
        let mut disposable = None;
        if context.backend() == Backend::Off {
            worktree.publish_index(worktree.tree)?;
        } else {
            let made = Disposable::stand_in(
                worktree,
                workspace.scratch.join("git"),
                (self.branch, self.head),
                context.backend(),
                policy,
            )?;
            if context.hooks_dir == context.repo.common_dir.join("hooks") {
                hook = made.hook(name);
            }
            disposable = Some(made);
        }
        child.set("GIT_EDITOR", ":").argv.push(hook.into());
        child
            .argv
            .extend(name.ends_with("-msg").then(|| message_file.into()));
        child
            .argv
            .extend((name == "prepare-commit-msg").then(|| "message".into()));
        let outcome = self.attempt.observe(workspace, name, &child, &|| false);
        drop(disposable);
        outcome
    }
}
