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
        match self.take_stage(id) {
            Stage::JudgingEarly(draft) if judged.stop.is_none() => {
                self.settle_early_verdict(id, draft, judged)
            }
            _ => self.receive_attempt(id, *judged),
        }
    }

    /// Moves an attempt on as far as what is under it allows, and ends it if that will never land.
    pub(super) fn move_on(&mut self, id: AttemptId) -> Result<()> {
        let attempt = &self.attempts[&id];
        let footing = self.footing(attempt);
        if let (Stage::Writing, Footing::Lost(_)) = (&attempt.stage, &footing) {
            attempt.order.cancelled.store(true, Ordering::Relaxed);
        }
        let may_judge = self.may_judge(attempt, &footing);
        match self.take_stage(id) {
            Stage::Written(draft) if may_judge => self.judge(id, draft, footing),
            Stage::JudgedEarly(draft, judged) => self.settle_early_verdict(id, draft, judged),
            unchanged => {
                self.attempt_mut(id).stage = unchanged;
                Ok(())
            }
        }
    }

    /// Takes out the attempt's draft or verdict, and leaves it in its checks.
    fn take_stage(&mut self, id: AttemptId) -> Stage {
        std::mem::replace(&mut self.attempt_mut(id).stage, Stage::Judging)
    }

    /// Whether it has a draft that need wait no longer.
    fn may_judge(&self, attempt: &InProgress, footing: &Footing) -> bool {
        let Stage::Written(draft) = &attempt.stage else {
            return false;
        };
        match footing {
            // These need no checks.
            _ if draft.judged.stop.is_some() => true,
            Footing::Lost(_) => true,
            Footing::Landed => {
                self.has_room_to_check() && (attempt.under.is_empty() || self.is_baseline_current)
            }
            // With no review, the merge queue runs the first checks, and so often refuses work.
            Footing::Pending => {
                self.context.settings.review != Review::Never
                    && draft.judged.passed()
                    && self.is_landing_under(attempt)
                    && self.has_room_to_check()
            }
        }
    }

    fn judge(&mut self, id: AttemptId, mut draft: Box<Draft>, footing: Footing) -> Result<()> {
        match footing {
            Footing::Lost(story) => {
                let summary = format!("it was written on top of {story}, which did not land");
                draft.judged.verdict = Verdict::new(Cause::Interrupted, summary);
            }
            _ if draft.judged.stop.is_some() || self.attempts[&id].under.is_empty() => {}
            Footing::Pending => self.attempt_mut(id).stage = Stage::JudgingEarly(draft.clone()),
            Footing::Landed => self.carry_over(id, &mut draft)?,
        }
        if !draft.judged.passed() {
            return self.receive_attempt(id, draft.judged);
        }
        self.start_judging(id, draft);
        Ok(())
    }

    /// Lets an early verdict wait or stand, or goes back to the draft.
    fn settle_early_verdict(
        &mut self,
        id: AttemptId,
        draft: Box<Draft>,
        judged: Box<Judged>,
    ) -> Result<()> {
        let attempt = &self.attempts[&id];
        if self.is_landing_under(attempt) {
            self.attempt_mut(id).stage = Stage::JudgedEarly(draft, judged);
            return Ok(());
        }
        let is_founded = attempt.under.iter().all(|under| self.has_landed(under));
        // A check may have failed for want of an ignored file that has landed since, and costs nothing to run again.
        if is_founded && matches!(judged.verdict.cause, Cause::Passed | Cause::Rejected) {
            return self.receive_attempt(id, *judged);
        }
        let attempt = self.attempt_mut(id);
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
