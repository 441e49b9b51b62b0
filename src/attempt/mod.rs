//! One fresh agent on one story in one workspace, and the steps of the runner's verdict on it.
//!
//! The steps know nothing of branches or landing, so anything that scores a story can use them.

mod call;
pub mod evidence;
pub mod guard;
mod hooks;
mod instructions;
mod keeper;
pub mod prompt;
pub mod provision;
mod review;
mod worker_tools;
mod workspace;

use std::cell::Cell;
use std::path::PathBuf;

use anyhow::Result;

use crate::agent::Status;
use crate::backlog::Story;
use crate::config::AgentChoice;
use crate::journal::Hold;
use crate::model::{AttemptId, Cause, ObjectId, Role, Stop, Usage, Verdict, text};
use crate::process::Ending;

pub use crate::context::{RunContext, base_policy};
pub use call::{Answer, Call};
pub use evidence::Evidence;
pub use guard::Guard;
pub use hooks::Hooks;
pub use instructions::Instructions;
pub use keeper::Keeper;
pub use provision::SetupFailed;
pub use review::Showing;
pub use worker_tools::tool_files;
pub use workspace::Workspace;

/// The names of the files in an attempt's folder.
pub mod file {
    pub const PROMPT: &str = "prompt.md";
    pub const TRACE: &str = "trace.log";
    pub const CHECKS: &str = "checks.log";
    pub const DIFF: &str = "diff.patch";
}

pub struct AttemptContext<'a> {
    pub context: &'a RunContext,
    /// 0 for what a run does before any story.
    pub id: AttemptId,
    /// Which of the story's attempts this is, from 1.
    pub number: u32,
    pub story: Option<&'a Story>,
    /// Holds its prompts, traces and logs.
    pub dir: PathBuf,
    /// The worker, where it is not the story's or the run's.
    pub worker: Option<AgentChoice>,
    /// From its processes, beyond what the whole run hides.
    pub hidden: &'a [PathBuf],
    usage: Cell<Usage>,
}

impl<'a> AttemptContext<'a> {
    pub fn new(
        context: &'a RunContext,
        id: AttemptId,
        number: u32,
        story: Option<&'a Story>,
    ) -> Self {
        Self {
            context,
            id,
            number,
            story,
            dir: context.reporter.journal.attempt_dir(id),
            worker: None,
            hidden: &[],
            usage: Cell::default(),
        }
    }

    /// For what a run does apart from any story, such as taking the baseline.
    pub fn preliminary(context: &'a RunContext) -> Self {
        Self::new(context, 0, 0, None)
    }

    fn choice(&self, role: Role) -> AgentChoice {
        self.worker
            .clone()
            .or_else(|| self.story.map(Story::choice))
            .filter(|_| role == Role::Work)
            .unwrap_or_default()
    }

    pub fn usage(&self) -> Usage {
        self.usage.get()
    }

    /// For the refs that keep this attempt's work.
    pub fn label(&self) -> String {
        format!(
            "attempts/{}-{}",
            self.id,
            text::slug(self.story.map_or("start", |story| &story.id))
        )
    }

    /// Why this attempt must end now, if it must.
    pub fn halt(&self) -> Option<Stop> {
        let is_skipped = |story: &Story| {
            self.context
                .reporter
                .journal
                .history(|history| history.hold(&story.key) == Some(&Hold::Skipped))
        };
        self.context.halt().or_else(|| {
            self.story
                .is_some_and(is_skipped)
                .then_some(Stop::Requested)
        })
    }

    pub fn go_on(&self) -> Result<()> {
        self.halt().map_or(Ok(()), |stop| Err(stop.into()))
    }

    /// Runs the worker. Afterwards the workspace's tree is what it left.
    /// `documents` are the PRD, the progress log and the last check log, for an agent that can take them as variables.
    pub fn work(
        &self,
        workspace: &mut Workspace,
        prompt: &str,
        documents: [PathBuf; 3],
    ) -> Result<Answer> {
        workspace.watch()?;
        let ignored_before = workspace.files.ignored_now.clone();
        let answer = self.call(
            workspace,
            &Call {
                documents: ["prd", "progress", "check_log"]
                    .into_iter()
                    .zip(documents)
                    .collect(),
                ..Call::new(Role::Work, prompt)
            },
        );
        self.settle(workspace)?;
        workspace.note_strays(&ignored_before);
        answer
    }

    /// After any child: undoes what it must not have done, then stores the files as they are.
    pub fn settle(&self, workspace: &mut Workspace) -> Result<ObjectId> {
        let shelf = self.dir.join("set-aside");
        let undone = [
            self.context.enforce_custody(&shelf.join("git"))?,
            workspace.keeper.mend(&workspace.files.dir, &shelf)?,
        ]
        .concat();
        if !undone.is_empty() && !self.context.is_sealed {
            let kept = if shelf.exists() {
                format!("; what was there instead is in {}", shelf.display())
            } else {
                String::new()
            };
            self.context
                .reporter
                .notice(format!("put back {}{kept}", text::listing(undone, ", ")))?;
        }
        let tree = workspace.files.snapshot()?;
        for shelved in std::mem::take(&mut workspace.files.shelved) {
            self.context.reporter.notice(format!(
                "a repository was made inside this one; its .git folder is now {}",
                shelved.display()
            ))?;
        }
        Ok(tree)
    }

    /// After a child that should have changed nothing: returns to `tree`, keeping any difference on a ref.
    pub fn undo_changes(&self, workspace: &mut Workspace, tree: ObjectId, who: &str) -> Result<()> {
        let found = self.settle(workspace)?;
        if found != tree && self.context.is_sealed {
            workspace.files.checkout(tree)?;
        } else if found != tree {
            let repo = &workspace.files.repo;
            let saved = repo.save(
                &format!("{}-leftovers", self.label()),
                found,
                None,
                &format!("What {who} left"),
            )?;
            let paths = text::listing(
                repo.changes(tree, found)?
                    .iter()
                    .map(|change| change.path.display()),
                ", ",
            );
            self.context.notice_once(who, || {
                format!("{paths} changed while {who} ran; that is left out of commits, and kept on {saved}")
            })?;
            workspace.files.checkout(tree)?;
            workspace.displaced.push(found);
        }
        Ok(())
    }
}

impl Answer {
    /// The first rule of "done": the agent did not give up, and it claimed the story or changed something.
    pub fn shortfall(&self, claimed: bool, changed: bool) -> Option<Verdict> {
        let note = &self.reply.note;
        let verdict = match self.reply.status {
            Some(Status::Blocked) => Verdict::new(
                Cause::Blocked,
                format!("the agent is blocked: {}", text::tail(note, 300)),
            ),
            Some(Status::Unfinished) => Verdict::new(Cause::Unfinished, "the agent did not finish"),
            _ if claimed => return None,
            _ if self.overflowed => {
                Verdict::new(Cause::ContextOverflow, "the agent ran out of context")
            }
            _ if changed => return None,
            _ if self.ending == Ending::TimedOut => {
                Verdict::new(Cause::Timeout, "the agent timed out and changed nothing")
            }
            _ if self.last_words.is_empty() => Verdict::new(
                Cause::NoChange,
                "the agent changed nothing and said nothing",
            ),
            _ => Verdict::new(
                Cause::NoChange,
                format!("the agent changed nothing; it said: {}", self.last_words),
            ),
        };
        Some(verdict.with_detail(text::tail(note, 2000)))
    }
}
