//! From a draft to its verdict.
//!
//! A draft that was written ahead is judged once the work under it has passed its review. The verdict
//! counts only if that very work then lands. Otherwise the draft waits for what does land, is carried
//! over to it, and is judged there. So no verdict ever rests on work that did not land.

use std::sync::atomic::Ordering;

use anyhow::Result;

use super::finishing::conflict;
use super::going_ahead::{Layer, Under};
use super::{Dispatcher, Errand, InProgress, Stage};
use crate::attempt::{Draft, Judged};
use crate::config::Review;
use crate::model::{AttemptId, Cause, Verdict, Work};
use crate::run::schedule::Footing;
use crate::run::worker::Task;

impl Dispatcher<'_, '_> {
    pub(super) fn move_attempts_on(&mut self) -> Result<()> {
        for id in Vec::from_iter(self.attempts.keys().copied()) {
            self.move_on(id)?;
        }
        Ok(())
    }

    pub(super) fn receive_verdict(&mut self, id: AttemptId, judged: Box<Judged>) -> Result<()> {
        let attempt = self.attempt_mut(id);
        if attempt.early_draft.is_none() || judged.stop.is_some() {
            return self.receive_attempt(id, *judged);
        }
        attempt.stage = Stage::JudgedEarly(judged);
        self.move_on(id)
    }

    /// Lets an early verdict stand, or goes back to the draft.
    fn settle_early_verdict(&mut self, id: AttemptId) -> Result<()> {
        let attempt = &self.attempts[&id];
        if self.is_landing_under(attempt) {
            return Ok(());
        }
        let is_founded = attempt.under.iter().all(|under| self.has_landed(under));
        let attempt = self.attempt_mut(id);
        let stage = std::mem::replace(&mut attempt.stage, Stage::Judging);
        let (Stage::JudgedEarly(judged), Some(draft)) = (stage, attempt.early_draft.take()) else {
            unreachable!("an early verdict has its draft");
        };
        // A check may have failed for want of an ignored file that has landed since, and costs nothing to run again.
        if is_founded && matches!(judged.verdict.cause, Cause::Passed | Cause::Rejected) {
            return self.receive_attempt(id, *judged);
        }
        attempt.stage = Stage::Written(draft);
        attempt.layer = None;
        self.move_on(id)
    }

    /// Whether the work that it was written on is in the merge queue, as far as it has not landed.
    fn is_landing_under(&self, attempt: &InProgress) -> bool {
        let is_queued = |under: &Under| {
            let below = self.attempts.get(&under.attempt);
            below.is_some_and(|it| matches!(it.stage, Stage::Judged(_)))
        };
        let under = &attempt.under;
        under.iter().any(is_queued) && under.iter().all(|it| is_queued(it) || self.has_landed(it))
    }

    fn has_landed(&self, under: &Under) -> bool {
        let journal = &self.context.reporter.journal;
        journal.history(|history| {
            history
                .ends(&[under.attempt])
                .any(|end| end.commit.is_some())
        })
    }

    /// Has a draft judged as soon as what is under it allows, and ends the attempt if that never will.
    pub(super) fn move_on(&mut self, id: AttemptId) -> Result<()> {
        if matches!(self.attempts[&id].stage, Stage::JudgedEarly(_)) {
            return self.settle_early_verdict(id);
        }
        let attempt = &self.attempts[&id];
        let footing = self.footing(attempt);
        let must_wait = match (&attempt.stage, &footing) {
            (Stage::Writing, Footing::Lost(_)) => {
                attempt.order.cancelled.store(true, Ordering::Relaxed);
                true
            }
            (Stage::Written(draft), _) if draft.judged.stop.is_some() => false,
            (Stage::Written(_), Footing::Lost(_)) => false,
            (Stage::Written(_), Footing::Landed) => {
                !self.has_room_to_check() || !attempt.under.is_empty() && !self.is_baseline_current
            }
            // With no review, the merge queue runs the first checks, and so often refuses work.
            (Stage::Written(draft), Footing::Pending) => {
                self.context.settings.review == Review::Never
                    || !draft.judged.passed()
                    || !self.is_landing_under(attempt)
                    || !self.has_room_to_check()
            }
            _ => true,
        };
        if must_wait {
            return Ok(());
        }
        let stage = std::mem::replace(&mut self.attempt_mut(id).stage, Stage::Judging);
        let Stage::Written(mut draft) = stage else {
            unreachable!("only a draft gets this far");
        };
        match footing {
            Footing::Lost(story) => {
                let summary = format!("it was written on top of {story}, which did not land");
                draft.judged.verdict = Verdict::new(Cause::Interrupted, summary);
            }
            _ if draft.judged.stop.is_some() || self.attempts[&id].under.is_empty() => {}
            Footing::Pending => self.attempt_mut(id).early_draft = Some(draft.clone()),
            Footing::Landed => self.carry_over(id, &mut draft)?,
        }
        if !draft.judged.passed() {
            return self.receive_attempt(id, draft.judged);
        }
        self.start_judging(id, draft);
        Ok(())
    }

    /// Moves a draft that was written ahead to the branch, or else changes its verdict.
    fn carry_over(&mut self, id: AttemptId, draft: &mut Draft) -> Result<()> {
        let judged = &mut draft.judged;
        if !judged.passed() {
            // Its worker may have given up on a fault that was not its own.
            if self.has_failure_under(&self.attempts[&id]) {
                let summary = format!(
                    "the work under it was not sound yet, and {}",
                    judged.verdict
                );
                judged.verdict = Verdict::new(Cause::Interrupted, summary);
            }
            return Ok(());
        }
        let state = self.branch.state().clone();
        let merged = self.run.files.merge(judged.work, &state)?;
        if !merged.conflicts.is_empty() {
            judged.verdict = conflict(&merged);
            return Ok(());
        }
        judged.work = Work {
            base: state.tree,
            tree: merged.tree,
        };
        let baseline = self.baseline.clone();
        draft.checks = baseline.commands();
        let attempt = self.attempt_mut(id);
        attempt.order.baseline = baseline;
        attempt.base = state;
        Ok(())
    }

    fn start_judging(&mut self, id: AttemptId, draft: Box<Draft>) {
        let attempt = self.attempt_mut(id);
        if attempt.can_be_built_on {
            attempt.layer = Some(Layer {
                work: draft.judged.work,
                entry: draft.judged.entry.clone(),
            });
        }
        let worker = attempt.worker;
        let base = attempt.base.clone();
        let task = Task::Judge(Box::new(attempt.order.clone()), draft);
        self.dispatch(worker, Errand::Attempt(id), task, base);
    }

    /// Ends the drafts that wait, if nothing else is going on: in a pause, say, or with a budget
    /// spent, the story under them gets no further attempt. Returns whether there were any.
    pub(super) fn give_up_waiting(&mut self) -> Result<bool> {
        let is_waiting = |attempt: &InProgress| matches!(attempt.stage, Stage::Written(_));
        if self.slots.iter().any(|slot| slot.worker.is_none())
            || !self.attempts.values().all(is_waiting)
        {
            return Ok(false);
        }
        let waiting = self.waiting_attempts();
        for id in &waiting {
            let summary = "the run could not wait for the work under it to land";
            self.discard(*id, Verdict::new(Cause::Interrupted, summary))?;
        }
        Ok(!waiting.is_empty())
    }
}
