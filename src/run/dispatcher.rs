//! The one owner of a run's state: the branch, the merge queue and the budget.
//!
//! It is a loop on one thread. Each turn takes in what has happened, lands what is ready, and gives
//! tasks to the workers that are free. Then it waits for a message. Nothing else changes this
//! state, so there is no lock.

mod finishing;
mod going_ahead;
mod judging;
mod room;
mod starting;
mod steering;
mod syncing;
mod verifying;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Scope;
use super::branch::Branch;
use super::final_check::Step;
use super::merge_queue::MergeQueue;
use super::repair::Repairs;
use super::schedule::{IterationCap, Order, Progress, Running, Schedule};
use super::worker::{
    AttemptOrder, BatchResult, Done, Message, Position, Run, Task, Ticket, Worker,
};
use crate::attempt::{Draft, Judged, ProjectState};
use crate::backlog::{Standing, Story};
use crate::checks::Baseline;
use crate::context::{BudgetOwner, RunContext};
use crate::library::search::Index;
use crate::model::{AttemptId, ObjectId, Stop, Usage};
use crate::workspace::IgnoredFiles;
use going_ahead::{Layer, Under};
use syncing::Sync;
use verifying::Verification;

/// How often the journal and the checkout are looked at while agents work.
const POLL: Duration = Duration::from_millis(100);

pub struct Dispatcher<'scope, 'env> {
    run: &'env Run<'env>,
    context: &'env RunContext,
    threads: &'scope thread::Scope<'scope, 'env>,

    branch: Branch<'env>,
    queue: MergeQueue<ProjectState, BatchResult>,
    budget: BudgetOwner,
    workers_report_late: bool,

    /// By the worker's number.
    slots: Vec<Slot>,
    /// The longest that a workspace has taken to fill.
    filling_took: Duration,
    /// Those that have started, and are not yet finished in the journal.
    attempts: BTreeMap<AttemptId, InProgress>,
    /// How the project's checks go on the branch.
    baseline: Baseline,
    is_baseline_current: bool,
    ignored: IgnoredFiles,
    library: Arc<Index>,
    repairs: Repairs,
    iterations: IterationCap,
    verification: Verification<'scope>,
    scope: Scope,
    /// Until it has landed.
    sync: Option<Sync>,
    /// Set when nothing new may start, though what is running may finish.
    winding_down: Option<Stop>,
    is_paused: bool,
    /// What the crash record says that the running agents have consumed.
    usage_noted: Usage,
}

/// A worker is free when it is here, and no attempt needs its workspace.
struct Slot {
    /// `None` while it is away on a task.
    worker: Option<Worker>,
    errand: Errand,
    /// Set to end its errand early.
    cancelled: Arc<AtomicBool>,
    /// The landed attempt whose `post-commit` hook it has yet to run.
    hook_due: Option<Ticket>,
    has_been_used: bool,
}

/// What the dispatcher must remember of a worker's latest task.
#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Other,
    /// Begun at this moment.
    Fill(Instant),
    /// Of this commit.
    Baseline(Option<ObjectId>),
    Attempt(AttemptId),
    /// The batch with this leader.
    Check(AttemptId),
    /// With what had been spent before.
    Learn(Usage),
    /// Of this tree.
    Verify(Step, ObjectId),
}

struct InProgress {
    order: AttemptOrder,
    worker: usize,
    started: Instant,
    /// What its work starts from.
    base: ProjectState,
    /// The attempts that it started on top of, before they had landed.
    under: Vec<Under>,
    stage: Stage,
    can_be_built_on: bool,
    /// Its work, from the moment that another story may start on top of it.
    layer: Option<Layer>,
}

enum Stage {
    Writing,
    /// It waits for what is under it to land, or for its turn at the checks.
    Written(Box<Draft>),
    Judging,
    /// It is judged before what is under it has landed. The draft is kept, since that may have to be done again.
    JudgingEarly(Box<Draft>),
    /// It has a verdict, which rests on work that has yet to land.
    JudgedEarly(Box<Draft>, Box<Judged>),
    /// It has a verdict. If that is a pass, it waits in the merge queue.
    Judged(Box<Judged>),
}

impl InProgress {
    fn story(&self) -> &Story {
        &self.order.ticket.story
    }

    /// What is known of its work. `None` while its worker is away with it.
    fn outcome(&self) -> Option<&Judged> {
        match &self.stage {
            Stage::Written(draft) => Some(&draft.judged),
            Stage::JudgedEarly(_, judged) | Stage::Judged(judged) => Some(judged),
            Stage::Writing | Stage::Judging | Stage::JudgingEarly(_) => None,
        }
    }
}

impl<'scope, 'env> Dispatcher<'scope, 'env> {
    pub fn new(
        run: &'env Run<'env>,
        threads: &'scope thread::Scope<'scope, 'env>,
        branch: Branch<'env>,
        budget: BudgetOwner,
        scope: Scope,
    ) -> Self {
        let context = run.context;
        let settings = &context.settings;
        let slot = |number| Slot {
            worker: Some(Worker::new(number)),
            errand: Errand::Other,
            cancelled: Arc::default(),
            hook_due: None,
            has_been_used: false,
        };
        let iterations = context.reporter.journal.history(|history| {
            IterationCap::new(
                settings.max_iterations,
                settings.max_attempts,
                branch.backlog(),
                history,
            )
        });
        Self {
            run,
            context,
            threads,
            branch,
            queue: MergeQueue::new(),
            budget,
            workers_report_late: false,
            slots: (0..room::most_workers(settings.jobs)).map(slot).collect(),
            filling_took: Duration::ZERO,
            attempts: BTreeMap::new(),
            baseline: Baseline::default(),
            is_baseline_current: false,
            ignored: IgnoredFiles::none(),
            library: Arc::new(Index::by_words(Vec::new())),
            repairs: Repairs::default(),
            iterations,
            verification: Verification::default(),
            scope,
            sync: None,
            winding_down: None,
            is_paused: false,
            usage_noted: Usage::default(),
        }
    }

    /// Returns once every worker is back. An error ends all that is running, and is how the run ends.
    pub fn work_through(mut self, inbox: mpsc::Receiver<Message>) -> Stop {
        let begun = self.begin();
        self.stop_on_error(begun);
        loop {
            let turned = self.turn();
            self.stop_on_error(turned);
            if self.is_over() {
                break;
            }
            let first = inbox.recv_timeout(POLL).ok();
            for message in first.into_iter().chain(inbox.try_iter()) {
                let received = self.receive(message);
                self.stop_on_error(received);
            }
        }
        let ending = self.ending();
        match self.conclude() {
            Err(error) if !matches!(ending, Stop::Error(_)) => Stop::of(&error),
            _ => ending,
        }
    }

    fn turn(&mut self) -> Result<()> {
        self.branch.record.beat();
        if let Some(stop) = self.context.halt() {
            return self.interrupt_waiting(&stop);
        }
        self.note_usage()?;
        self.context.reporter.journal.refresh()?;
        self.withdraw_skipped()?;
        while self.conclude_batch()? {}
        self.take_in_steering()?;
        self.start_batches()?;
        self.start_hooks();
        self.move_attempts_on()?;
        self.start_work()?;
        if self.give_up_waiting()? {
            self.start_work()?;
        }
        Ok(())
    }

    fn receive(&mut self, message: Message) -> Result<()> {
        let (worker, done) = match message {
            Message::Budget(request) => {
                self.budget.serve(request);
                return Ok(());
            }
            Message::Returned(worker, done) => (*worker, *done),
        };
        let slot = &mut self.slots[worker.number];
        slot.worker = Some(worker);
        let errand = std::mem::replace(&mut slot.errand, Errand::Other);
        match errand {
            Errand::Learn(before) => self.repairs.charge(self.budget.budget().spent() - before),
            Errand::Fill(begun) => self.filling_took = self.filling_took.max(begun.elapsed()),
            _ => {}
        }
        match (errand, done) {
            (Errand::Baseline(commit), Ok(Done::Baseline(baseline))) => {
                self.set_baseline(commit, baseline)
            }
            (
                Errand::Attempt(id),
                Ok(Done::Written {
                    draft,
                    can_be_built_on,
                }),
            ) => {
                let attempt = self.attempt_mut(id);
                attempt.can_be_built_on = can_be_built_on;
                attempt.stage = Stage::Written(draft);
                self.move_on(id)
            }
            (Errand::Attempt(id), Ok(Done::Judged(judged))) => self.receive_verdict(id, judged),
            (Errand::Attempt(id), Err(error)) => self.receive_broken_attempt(id, error),
            (Errand::Check(leader), Ok(Done::Checked(result))) => {
                self.queue.end_check(leader, Some(result));
                Ok(())
            }
            (Errand::Check(leader), Err(error)) => {
                self.receive_broken_check(leader, &Stop::of(&error))
            }
            (Errand::Verify(step, tree), Ok(Done::Verified(faults))) => {
                self.receive_faults(step, tree, faults)
            }
            (_, Ok(Done::Learned(learned))) => self.receive_learned(learned),
            (_, Ok(_)) => Ok(()),
            (_, Err(error)) => Err(error),
        }
    }

    fn stop_on_error(&mut self, outcome: Result<()>) {
        match outcome.map_err(|error| Stop::of(&error)) {
            // A skip ends only its own story, and a request to stop is seen by all.
            Ok(()) | Err(Stop::Requested) => {}
            // Other workers' finished work can still land: checks cost no money.
            Err(stop @ Stop::Budget(_)) => self.winding_down = Some(stop),
            Err(stop) => self.context.stop_all(stop),
        }
    }

    /// Sends a worker that is here off on `task`, to work from `state`.
    fn dispatch(&mut self, number: usize, errand: Errand, task: Task, state: ProjectState) {
        let position = Position {
            branch: self.branch.name.to_owned(),
            state,
            ignored: self.ignored.clone(),
        };
        let slot = &mut self.slots[number];
        let worker = slot
            .worker
            .take()
            .expect("only a worker that is here gets a task");
        slot.errand = errand;
        slot.has_been_used = true;
        let run = self.run;
        self.threads
            .spawn(move || worker.carry_out(run, task, position));
    }

    fn attempt_mut(&mut self, id: AttemptId) -> &mut InProgress {
        let attempt = self.attempts.get_mut(&id);
        attempt.expect("an attempt is in progress until it has been finished")
    }

    /// The attempts in progress, as the schedule sees them.
    fn running(&self) -> Vec<Running<'_>> {
        let mut running = Vec::new();
        for attempt in self.attempts.values() {
            let progress = if self.is_ahead(attempt) {
                Progress::Ahead
            } else if attempt.layer.is_some() {
                Progress::Written
            } else {
                Progress::Writing
            };
            running.push(Running {
                story: attempt.story(),
                progress,
            });
        }
        running
    }

    fn is_idle(&self) -> bool {
        self.attempts.is_empty() && self.slots.iter().all(|slot| slot.worker.is_some())
    }

    /// After a turn, which has started all that could start.
    fn is_over(&self) -> bool {
        let is_stopping = self.context.halt().is_some() || self.winding_down.is_some();
        let is_paused = self
            .context
            .reporter
            .journal
            .history(|history| history.paused);
        let has_work =
            || self.branch.backlog().count(Standing::Open) > 0 || !self.steps_due().is_empty();
        let awaits_resume = is_paused && !is_stopping && has_work();
        self.is_idle() && !awaits_resume
    }

    fn with_schedule<T>(&self, look: impl FnOnce(Schedule) -> T) -> T {
        let backlog = self.branch.backlog();
        let scope = self.repairs.scope.as_ref();
        let order = Order::for_run(&self.context.settings);
        self.context.reporter.journal.history(|history| {
            look(Schedule {
                backlog,
                history,
                scope,
                order,
            })
        })
    }

    fn ending(&self) -> Stop {
        let stop = self.context.halt().or(self.winding_down.clone());
        if self.scope == Scope::Sync {
            return stop.unwrap_or_else(|| self.ending_of_sync());
        }
        // A backlog is not called done on checks that were never run.
        let is_unchecked = !self.is_baseline_current || !self.steps_due().is_empty();
        if let Some(stop) = stop.clone().filter(|_| is_unchecked) {
            return stop;
        }
        let red_check = self
            .baseline
            .red()
            .next()
            .map(|outcome| outcome.command.as_str());
        self.with_schedule(|schedule| schedule.ending(stop, red_check))
    }

    fn conclude(&mut self) -> Result<()> {
        self.repairs
            .conclude(self.branch.backlog(), &self.context.reporter)?;
        self.branch.bring_checkout_back()?;
        self.branch.remember_prd()
    }

    /// So that a crash does not lose what the running agents have cost.
    fn note_usage(&mut self) -> Result<()> {
        let mut usage = self.budget.budget().unrecorded();
        usage.cost = usage.cost.or(self.context.meter.worst_case(&usage));
        if usage != self.usage_noted {
            self.branch.record.note_usage(usage)?;
            self.usage_noted = usage;
        }
        Ok(())
    }
}
