//! How much goes on at once.
//!
//! At most `--jobs` agents run, and at most as many stories are in their checks. Each story holds a
//! worker, with its workspace, until it lands. So a run may have more workers than jobs: while one
//! story is being checked, another's agent can work. A worker's workspace is made when it is first needed.

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use super::{Dispatcher, InProgress, Stage};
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

impl Dispatcher<'_, '_> {
    /// How many attempts may be in progress at once.
    pub(super) fn most_attempts(&self) -> usize {
        // Until a failure whose tests cannot be named is fixed, every other story would fail on it too.
        if self.baseline.opaque().next().is_some() {
            return 1;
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
        self.context.reporter.journal.history(|history| {
            let growth = 1.0 + ROOM as f64 / history.attempts_of_last_runs().max(1) as f64;
            !self.iterations.is_reached(history)
                && self.iterations.given_allows(ROOM, history)
                && !self.context.meter.would_overspend(growth)
        })
    }

    /// A worker for a new attempt, if its agent could start at once. Reviewers that wait go first.
    pub(super) fn worker_for_attempt(&self) -> Option<usize> {
        let agents = self.attempts.values().filter(|it| self.has_agent(it));
        let has_room = agents.count() < self.context.settings.jobs
            && self.attempts.len() < self.most_attempts();
        self.free_workers().next().filter(|_| has_room)
    }

    pub(super) fn has_room_to_check(&self) -> bool {
        let is_in_checks =
            |it: &&InProgress| matches!(it.stage, Stage::Judging) && !self.has_agent(it);
        self.attempts.values().filter(is_in_checks).count() < self.context.settings.jobs
    }

    pub(super) fn batch_limits(&self) -> Limits {
        // To wait for a core pays only if another story may join the batch meanwhile.
        let may_join = |it: &InProgress| matches!(it.stage, Stage::Writing | Stage::Judging);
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

    /// Lowest first, so that no more workspaces are made than are needed at once.
    pub(super) fn free_workers(&self) -> impl Iterator<Item = usize> {
        let is_held = |number: usize| self.attempts.values().any(|it| it.worker == number);
        let may_be_used = self.most_attempts();
        (0..self.slots.len()).filter(move |&number| {
            let slot = &self.slots[number];
            (slot.has_been_used || number < may_be_used)
                && slot.worker.is_some()
                && slot.hook_due.is_none()
                && !is_held(number)
        })
    }
}
