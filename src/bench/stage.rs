//! A throw-away workspace, and a worker's turn in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::attempt::prompt::{Advice, Prompt};
use crate::attempt::{Answer, AttemptContext, Guard, Workspace, file};
use crate::backlog::{Backlog, Story};
use crate::checks::Baseline;
use crate::git::{Repo, Worktree};
use crate::memory;
use crate::model::{ObjectId, files};
use crate::skill::Skill;

/// What a worker on a stage is told.
pub struct Assignment<'a> {
    pub backlog: &'a Backlog,
    pub story: &'a Story,
    /// From the top of the tree.
    pub prd: &'a Path,
    pub checks: &'a [String],
    pub baseline: &'a Baseline,
    pub skill: &'a Skill,
    pub advice: Option<&'a Skill>,
}

/// A workspace in a new repository of one commit, which is deleted with it.
/// A worktree or a clone would still hold the solution.
pub struct Stage {
    pub workspace: Workspace,
}

impl Stage {
    pub fn new(
        attempt: &AttemptContext,
        name: &str,
        source: &Repo,
        tree: ObjectId,
    ) -> Result<Self> {
        let (name, repo) = Self::repository(attempt, name, source, None)?;
        repo.import(source, &[tree], &[])?;
        Ok(Self {
            workspace: Workspace::new(
                attempt.context,
                Worktree::of_fresh(&repo, tree)?,
                &name,
                None,
                &[],
            )?,
        })
    }

    /// An empty workspace that can check out any tree of `lender`.
    pub(super) fn borrowing(
        attempt: &AttemptContext,
        lender: &Repo,
        ignored: &BTreeSet<PathBuf>,
    ) -> Result<Workspace> {
        let (name, repo) = Self::repository(attempt, "validate", lender, Some(lender))?;
        let mut workspace = Workspace::new(
            attempt.context,
            Worktree::of_fresh(&repo, repo.tree_of(None)?)?,
            &name,
            None,
            &[],
        )?;
        workspace.files.ignore(ignored);
        attempt.copy_ignored(&workspace, ignored)?;
        Ok(workspace)
    }

    /// Git's directory lies beside the files, where every sandbox can keep it read-only.
    fn repository(
        attempt: &AttemptContext,
        name: &str,
        like: &Repo,
        lender: Option<&Repo>,
    ) -> Result<(String, Arc<Repo>)> {
        let name = format!("{}-{name}", attempt.id);
        let scratch = attempt.context.scratch().join(&name);
        Ok((
            name,
            Repo::create(
                &scratch.join("project"),
                &scratch.join("project.git"),
                Some(like),
                lender,
            )?,
        ))
    }

    /// Gives it the dependencies that its checks need.
    pub fn provision(
        &mut self,
        attempt: &AttemptContext,
        ignored: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        self.workspace.files.ignore(ignored);
        attempt.copy_ignored(&self.workspace, ignored)?;
        attempt.set_up(&mut self.workspace)
    }

    /// Runs the worker, and keeps its changes as a patch. Also returns what it must not have changed.
    pub fn work(
        &mut self,
        attempt: &AttemptContext,
        assignment: &Assignment,
    ) -> Result<(Answer, Guard)> {
        let Assignment {
            backlog,
            story,
            prd,
            checks,
            baseline,
            skill,
            advice,
        } = *assignment;
        let (workspace, log) = (
            &mut self.workspace,
            prd.with_file_name(memory::PROGRESS_FILE),
        );
        let (repo, start) = (workspace.files.repo.clone(), workspace.files.tree);
        let guard = Guard::new(attempt.context, &repo, start, checks, story)?;
        let prompt = Prompt {
            instructions: &attempt.instructions(workspace, skill, story)?,
            advice: advice
                .map(|skill| Advice::handed_out(skill, &workspace.scratch))
                .transpose()?
                .as_slice(),
            progress: repo.text(repo.entry(start, &log))?.as_bytes(),
            paths: [prd, &log].map(|path| path.display().to_string()),
            protected: guard.names(&repo, start),
            hints: Vec::new(),
            earlier: None,
            limit: attempt.context.settings.prompt_bytes,
            checks,
            baseline,
            story,
            backlog,
        }
        .render()?;
        let documents = [
            workspace.files.dir.join(prd),
            workspace.files.dir.join(&log),
            attempt.dir.join(file::CHECKS),
        ];
        let answer = attempt.work(workspace, &prompt, documents)?;
        files::write(
            &attempt.dir.join(file::DIFF),
            repo.patch(start, workspace.files.tree, 4 << 20)?,
        )?;
        Ok((answer, guard))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes with the run's scratch folder.
        let _ = files::remove(&self.workspace.scratch);
    }
}
