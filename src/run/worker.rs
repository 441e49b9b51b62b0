//! What a worker does, on a thread of its own. It gets values and answers with a [`Message`].
//! It never sees the branch, the queue or another worker.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};

use super::final_check::{Fault, FinalOrder};
use super::repair::{Learned, LearningOrder};
use super::skills;
use crate::attempt::{
    self, Assignment, Draft, Grader, Judged, Prepared, ProjectChecks, ProjectState, RunnerFiles,
    hooks,
};
use crate::backlog::Story;
use crate::checks::{self, Baseline, Checked, Known, Suite};
use crate::config::Review;
use crate::context::{AttemptContext, BudgetRequest, RunContext, file};
use crate::git::Head;
use crate::library::search::Index;
use crate::model::{AttemptFinished, AttemptId, Event, ObjectId, Problem, Verdict, files};
use crate::skill::Skill;
use crate::workspace::{IgnoredFiles, Workspace};

/// What stays the same for the whole of a run.
pub struct Run<'a> {
    pub context: &'a RunContext,
    pub files: &'a RunnerFiles,

    pub skill: &'a Skill,
    pub sender: mpsc::Sender<Message>,
}

pub enum Message {
    Budget(BudgetRequest),
    Returned(Box<Worker>, Box<Result<Done>>),
}

/// All that a workspace is made from.
pub struct Position {
    pub branch: String,
    pub state: ProjectState,
    pub ignored: IgnoredFiles,
}

/// Names an attempt, for any task that is done on its behalf.
#[derive(Clone)]
pub struct Ticket {
    pub id: AttemptId,
    /// Which of the story's attempts this is, from 1.
    pub number: u32,
    pub story: Story,
}

pub enum Task {
    /// Fills the workspace, so that its first story need not wait for that.
    Fill,
    TakeBaseline,
    Write(Box<AttemptOrder>),
    /// In the workspace that it was written in, which has been left alone since.
    Judge(Box<AttemptOrder>, Box<Draft>),
    CheckBatch(Box<BatchOrder>),
    RunPostCommitHook(Box<Ticket>),
    Learn(Box<LearningOrder>),
    Verify(Box<FinalOrder>),
}

#[derive(Clone)]
pub struct AttemptOrder {
    pub ticket: Ticket,
    pub baseline: Baseline,
    pub library: Arc<Index>,
    pub hints: Vec<String>,
    pub failures: Vec<AttemptFinished>,
    pub prepared: Option<Prepared>,
    /// The ids of the stories that it starts on top of, before they have landed.
    pub under: Vec<String>,
    pub cancelled: Arc<AtomicBool>,
}

pub struct BatchOrder {
    pub leader: Ticket,
    /// The members' own commands.
    pub verify: Vec<String>,
    pub baseline: Baseline,
    /// The hooks have seen each member's work, but not yet this mixture of it.
    pub is_merged: bool,
    pub cancelled: Arc<AtomicBool>,
}

/// The dispatcher judges the outcomes, since the baseline may have improved while the checks ran.
pub type BatchResult = Result<(Suite, Checked), Verdict>;

pub enum Done {
    Nothing,
    Baseline(Baseline),
    Written {
        draft: Box<Draft>,
        /// Whether another story could start on top of it.
        can_be_built_on: bool,
    },
    Judged(Box<Judged>),
    Checked(BatchResult),
    Learned(Learned),
    Verified(Vec<Fault>),
}

pub struct Worker {
    pub number: usize,
    /// Opened by its first task.
    workspace: Option<Workspace>,
    /// Since the workspace was last reset.
    known: Known,
}

impl Worker {
    pub fn new(number: usize) -> Self {
        Self {
            number,
            workspace: None,
            known: Known::new(),
        }
    }

    /// Always answers, so that the dispatcher never waits for a thread that has gone.
    pub fn carry_out(mut self, run: &Run, task: Task, position: Position) {
        let done = without_panic(|| self.perform(run, task, &position));
        // The dispatcher outlives its workers.
        let _ = run
            .sender
            .send(Message::Returned(Box::new(self), Box::new(done)));
    }

    fn perform(&mut self, run: &Run, task: Task, position: &Position) -> Result<Done> {
        let preliminary = AttemptContext::preliminary(run.context);
        match task {
            Task::Fill => {
                self.reset(run.context, run.files, position)?;
                Ok(Done::Nothing)
            }
            Task::TakeBaseline => {
                files::remove(&preliminary.dir.join(file::CHECKS))?;
                self.prepare(&preliminary, run.files, position)?;
                if let Some(refusal) = self.vet_skills(&preliminary, position.state.tree)? {
                    return Err(skills::refusal_at_start(&refusal).into());
                }
                self.run_project_checks(&preliminary).map(Done::Baseline)
            }
            Task::Write(order) => self.write(run, &order, position),
            Task::Judge(order, draft) => self.judge(run, &order, *draft, position),
            Task::CheckBatch(order) => self.check_batch(run, *order, position).map(Done::Checked),
            Task::RunPostCommitHook(ticket) => {
                let attempt = ticket.context(run);
                self.prepare(&attempt, run.files, position)?;
                hooks::after_commit(&attempt, opened(&mut self.workspace)?)?;
                Ok(Done::Nothing)
            }
            Task::Verify(order) => order.carry_out(run, self, position).map(Done::Verified),
            Task::Learn(order) => {
                self.prepare(&preliminary, run.files, position)?;
                order.learn(run, self, &position.state).map(Done::Learned)
            }
        }
    }

    fn reset(
        &mut self,
        context: &RunContext,
        runner_files: &RunnerFiles,
        position: &Position,
    ) -> Result<&mut Workspace> {
        self.known.clear();
        // If this fails, the next task opens it anew.
        let mut workspace = match self.workspace.take() {
            Some(workspace) => workspace,
            None => Workspace::of_worker(context, self.number)?,
        };
        workspace.reset(position.head(), position.state.tree, &position.ignored)?;
        runner_files.write_ignored(workspace.dir(), &position.state)?;
        Ok(self.workspace.insert(workspace))
    }

    /// Makes the workspace hold `position`, with its dependencies installed.
    pub fn prepare(
        &mut self,
        attempt: &AttemptContext,
        runner_files: &RunnerFiles,
        position: &Position,
    ) -> Result<&mut Workspace> {
        let workspace = self.reset(attempt.context, runner_files, position)?;
        workspace.install_for_branch(attempt)?;
        Ok(workspace)
    }

    pub fn run_project_checks(&mut self, attempt: &AttemptContext) -> Result<Baseline> {
        let workspace = opened(&mut self.workspace)?;
        let suite = Suite::of_project(&attempt.context.settings, workspace)?;
        let baseline =
            Baseline(checks::run(attempt, workspace, &suite, None, &mut self.known)?.outcomes);
        if let Some(install) = workspace.failed_install() {
            baseline.ensure_nothing_is_missing(&attempt.context.mask(&install))?;
        }
        Ok(baseline)
    }

    /// See [`skills::vet`].
    pub fn vet_skills(
        &mut self,
        attempt: &AttemptContext,
        tree: ObjectId,
    ) -> Result<Option<Verdict>> {
        let workspace = opened(&mut self.workspace)?;
        skills::vet(attempt, workspace, tree, &mut self.known)
    }

    fn write(&mut self, run: &Run, order: &AttemptOrder, position: &Position) -> Result<Done> {
        let context = run.context;
        let settings = &context.settings;
        let Ticket { id, story, .. } = &order.ticket;
        let mut attempt = order.ticket.context(run);
        attempt.cancelled = Arc::clone(&order.cancelled);
        self.prepare(&attempt, run.files, position)?;
        let mut advice = Vec::new();
        if let Some(choice) = order
            .library
            .choose(context, &position.state.backlog, story, *id)?
        {
            advice.extend(choice.shown.iter().map(|skill| skill.shown()));
            context.reporter.emit(Event::Skills(choice.offer))?;
        }
        let workspace = opened(&mut self.workspace)?;
        let checks = checks::in_workspace(settings, workspace)?;
        let assignment = Assignment {
            advice: &advice,
            ..order.assignment(run, position, &checks)
        };
        let draft = attempt::write(&attempt, workspace, &assignment, &mut self.known);
        let can_be_built_on = settings.jobs > 1
            && draft.judged.passed()
            && workspace.is_all_in_tree(settings, draft.judged.work)?;
        Ok(Done::Written {
            draft: Box::new(draft),
            can_be_built_on,
        })
    }

    /// If it started ahead, `position` may be newer than the one that it was written at.
    fn judge(
        &mut self,
        run: &Run,
        order: &AttemptOrder,
        draft: Draft,
        position: &Position,
    ) -> Result<Done> {
        let attempt = order.ticket.context(run);
        let workspace = opened(&mut self.workspace)?;
        if !order.under.is_empty() {
            // What lands can bring ignored files, with which the same tree does better.
            self.known.clear();
            workspace.change_base(position.head(), position.state.tree);
            workspace.checkout(draft.judged.work.tree)?;
            workspace.catch_up(&position.ignored)?;
            run.files.write_ignored(workspace.dir(), &position.state)?;
        }
        let checks = draft.checks.clone();
        let assignment = order.assignment(run, position, &checks);
        let mut judged = attempt::judge(&attempt, workspace, &assignment, &mut self.known, draft);
        if judged.passed()
            && let Err(error) = workspace.offer_ignored_changes(&attempt)
        {
            judged.interrupt(&error);
        }
        Ok(Done::Judged(Box::new(judged)))
    }

    /// The workspace still holds what the leader installed or generated.
    fn check_batch(
        &mut self,
        run: &Run,
        order: BatchOrder,
        position: &Position,
    ) -> Result<BatchResult> {
        let mut attempt = order.leader.context(run);
        attempt.cancelled = order.cancelled;
        let workspace = opened(&mut self.workspace)?;
        workspace.set_head(position.head());
        workspace.checkout(position.state.tree)?;
        workspace.catch_up(&position.ignored)?;
        if let Some(failure) = workspace.install(&attempt)? {
            return Ok(Err(failure.verdict()));
        }
        if order.is_merged
            && let Some(refusal) = hooks::judge_unchanged(&attempt, workspace)?
        {
            return Ok(Err(refusal));
        }
        let suite = Suite {
            project: checks::in_workspace(&run.context.settings, workspace)?,
            verify: order.verify,
        };
        let checked = checks::run(
            &attempt,
            workspace,
            &suite,
            Some(&order.baseline),
            &mut self.known,
        )?;
        Ok(Ok((suite, checked)))
    }
}

impl Position {
    pub fn head(&self) -> Head {
        Head {
            branch: self.branch.clone(),
            commit: self.state.commit,
        }
    }
}

impl AttemptOrder {
    fn assignment<'a>(
        &'a self,
        run: &'a Run,
        position: &'a Position,
        checks: &'a [String],
    ) -> Assignment<'a> {
        let settings = &run.context.settings;
        let project_checks = match settings.review {
            Review::Never if settings.jobs > 1 => ProjectChecks::LeftToMergeQueue,
            _ => ProjectChecks::Run,
        };
        let prepared = self.prepared.as_ref();
        Assignment {
            story: &self.ticket.story,
            files: run.files,
            base: prepared.map_or(&position.state, |it| &it.state),
            prepared,
            under: &self.under,
            checks,
            baseline: &self.baseline,
            skill: run.skill,
            advice: &[],
            hints: &self.hints,
            failures: &self.failures,
            grader: Grader::Project(project_checks),
        }
    }
}

impl Ticket {
    fn context<'a>(&'a self, run: &'a Run) -> AttemptContext<'a> {
        let mut attempt = AttemptContext::new(run.context, self.id, self.number, Some(&self.story));
        attempt.worker = Some(
            self.story
                .choice()
                .or(run.context.settings.rung(self.number)),
        );
        attempt
    }
}

fn opened(workspace: &mut Option<Workspace>) -> Result<&mut Workspace> {
    workspace.as_mut().context("the worker has no workspace")
}

fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Problem::new("a worker panicked, which is a bug in ralph")
            .hint("report it; `ralph loop` will resume")
            .into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_the_dispatcher_is_told_of() {
        let error = without_panic(|| -> Result<()> { panic!("on purpose") }).unwrap_err();
        assert_eq!(
            error.downcast::<Problem>().unwrap().message,
            "a worker panicked, which is a bug in ralph"
        );
    }
}
