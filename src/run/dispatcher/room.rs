//! How much goes on at once.
//!
//! At most `--jobs` agents run, and at most as many stories are in their checks. Each story holds a
//! worker, with its workspace, until it lands. So a run may have more workers than jobs: while one
//! story is being checked, another's agent can work. A worker's workspace is made when it is first needed.

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use super::{Dispatcher, InProgress, Stage};
use crate::journal::History;
use crate::model::{Cause, Usage};
use crate::run::merge_queue::Limits;

/// Checks that take less than this keep no agent waiting long enough to be worth another workspace.
const QUICK_CHECKS: Duration = Duration::from_millis(500);

/// The budgets must leave room for a story that starts early, and for another try at one that is under way.
const ROOM: usize = 2;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// One job has one worker, and so works strictly in turn.
pub(super) fn most_workers(jobs: usize) -> usize {
    2 * jobs - 1
}

/// What an attempt of this run consumes, on average. Until one has a verdict, a review is taken to cost as much as the writing.
fn usage_of_attempt(history: &History) -> Usage {
    let ids = history.last_runs().iter().flat_map(|run| &run.attempts);
    let mut whole = Vec::new();
    let mut guesses = Vec::new();
    for attempt in ids.map(|id| &history.attempts[id]) {
        match (&attempt.end, attempt.calls.first()) {
            (Some(end), Some(_)) if end.verdict.cause != Cause::Interrupted => {
                whole.push(attempt.usage)
            }
            (_, Some(writing)) => guesses.push(writing.usage.times(2.0)),
            (_, None) => {}
        }
    }
    let known = if whole.is_empty() { guesses } else { whole };
    let count = known.len().max(1) as f64;
    known.into_iter().sum::<Usage>().times(1.0 / count)
}

impl Dispatcher<'_, '_> {
    /// How many attempts may be in progress at once.
    pub(super) fn most_attempts(&self) -> usize {
        // Until a failure whose tests cannot be named is fixed, every other story would fail on it too.
        if self.baseline.opaque().next().is_some() {
            return 1;
        }
        // Work that the money does not see through its review is money lost.
        if !self.can_pay_for(1) {
            return self.attempts.len().max(1);
        }
        let are_checks_slow = self.baseline.duration() > Some(self.filling_took.max(QUICK_CHECKS));
        if are_checks_slow && self.budgets_leave_room() {
            self.slots.len()
        } else {
            self.context.settings.jobs
        }
    }

    /// Whether a story can start early without taking what those under way may need.
    pub(super) fn budgets_leave_room(&self) -> bool {
        let has_iterations = self.context.reporter.journal.history(|history| {
            !self.iterations.is_reached(history) && self.iterations.given_allows(ROOM, history)
        });
        has_iterations && self.can_pay_for(ROOM)
    }

    /// Whether money and tokens will last for the attempts in progress, and for `more` others.
    fn can_pay_for(&self, more: usize) -> bool {
        if !self.context.settings.caps_spending() {
            return true;
        }
        let (each, paid) = self.context.reporter.journal.history(|history| {
            let in_progress = self.attempts.keys().map(|id| history.attempts[id].usage);
            (usage_of_attempt(history), in_progress.sum())
        });
        // The budget runs a worker that reports late alone, until its cost is known. Workers that
        // queued behind it would then go before its reviewer, and take the money for that.
        if self.workers_report_late && each == Usage::default() {
            return false;
        }
        let unpaid = each.times((self.attempts.len() + more) as f64) - paid;
        self.budget.budget().covers(unpaid)
    }

    /// A worker for a new attempt, if its agent could start at once. Reviewers that wait go first.
    pub(super) fn worker_for_attempt(&self, most: usize) -> Option<usize> {
        let agents = self.attempts.values().filter(|it| self.has_agent(it));
        if agents.count() >= self.context.settings.jobs || self.attempts.len() >= most {
            return None;
        }
        self.free_workers(most).next()
    }

    pub(super) fn has_room_to_check(&self) -> bool {
        let is_in_checks = |it: &&InProgress| {
            matches!(it.stage, Stage::Judging | Stage::JudgingEarly(_)) && !self.has_agent(it)
        };
        self.attempts.values().filter(is_in_checks).count() < self.context.settings.jobs
    }

    pub(super) fn batch_limits(&self) -> Limits {
        // To wait for a core pays only if another story may join the batch meanwhile.
        let may_join = |it: &InProgress| !matches!(it.stage, Stage::Written(_) | Stage::Judged(_));
        let lanes = if self.attempts.values().any(may_join) {
            (*CORES).max(2)
        } else {
            self.context.settings.jobs
        };
        // Within a batch, one story could fix a failing test and the next break it again, unseen.
        let batch_size = match self.baseline.red().next() {
            Some(_) => 1,
            None => usize::MAX,
        };
        Limits { lanes, batch_size }
    }

    /// Whether its worker or its reviewer is running, or about to.
    fn has_agent(&self, attempt: &InProgress) -> bool {
        matches!(attempt.stage, Stage::Writing) || self.budget.has_agent_of(attempt.order.ticket.id)
    }

    /// Lowest first, so that no more workspaces are made than are needed at once. `most` is [`Self::most_attempts`].
    pub(super) fn free_workers(&self, most: usize) -> impl Iterator<Item = usize> {
        let is_held = |number: usize| self.attempts.values().any(|it| it.worker == number);
        (0..self.slots.len()).filter(move |&number| {
            let slot = &self.slots[number];
            (slot.has_been_used || number < most)
                && slot.worker.is_some()
                && slot.hook_due.is_none()
                && !is_held(number)
        })
    }
}
