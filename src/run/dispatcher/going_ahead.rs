//! Starting a story on top of work that is still being checked and reviewed.
//!
//! Only the writing is done ahead. The draft then waits until what is under it has landed, is
//! carried over to the branch as it is by then, and is judged there like any other. So no verdict
//! ever rests on work that did not land.

use std::sync::atomic::Ordering;

use anyhow::Result;

use super::finishing::conflict;
use super::{Dispatcher, Errand, InProgress, Stage};
use crate::attempt::{Draft, ProgressEntry, ProjectState};
use crate::backlog::Story;
use crate::model::{AttemptId, Cause, StoryRef, Verdict, Work};
use crate::run::schedule::Footing;
use crate::run::worker::Task;

/// What an attempt will add to the branch, if it lands as it is.
pub(super) struct Layer {
    pub work: Work,
    entry: ProgressEntry,
}

/// An attempt that another has started on top of.
pub(super) struct Under {
    attempt: AttemptId,
    pub story: StoryRef,
}

impl Dispatcher<'_, '_> {
    fn may_go_ahead(&self) -> bool {
        if self.attempts.values().all(|it| it.layer.is_none())
            || self.winding_down.is_some()
            || self.story_to_run_alone().is_some()
        {
            return false;
        }
        self.with_schedule(|schedule| schedule.going_ahead_pays()) && self.budgets_leave_room()
    }

    /// The first story that can start ahead and should go before the `ready` one, with its base and what is under it.
    pub(super) fn next_ahead(
        &self,
        ready: Option<&Story>,
    ) -> Result<Option<(Story, ProjectState, Vec<Under>)>> {
        if !self.may_go_ahead() {
            return Ok(None);
        }
        let running = self.running();
        let candidates: Vec<_> = self.with_schedule(|schedule| {
            let found = schedule.next_ahead(&running, ready).into_iter();
            found
                .map(|(story, awaited)| (story.clone(), self.attempts_at(&awaited)))
                .collect()
        });
        for (story, under) in candidates {
            if let Some(base) = self.foresee(&under)? {
                return Ok(Some((story, base, under)));
            }
        }
        Ok(None)
    }

    fn attempts_at(&self, stories: &[&Story]) -> Vec<Under> {
        let mut under = Vec::new();
        for (id, attempt) in &self.attempts {
            if stories.iter().any(|it| it.key == attempt.story().key) {
                under.push(Under {
                    attempt: *id,
                    story: attempt.story().reference(),
                });
            }
        }
        under
    }

    /// The branch as it will be if these land as they are. `None` if they cannot.
    fn foresee(&self, under: &[Under]) -> Result<Option<ProjectState>> {
        let files = self.run.files;
        let mut state = self.branch.state().clone();
        for Under { attempt, story } in under {
            let Some(layer) = &self.attempts[attempt].layer else {
                return Ok(None);
            };
            let merged = files.merge(layer.work, &state)?;
            match files.record(&state, merged.tree, &layer.entry)? {
                Some(next) if merged.conflicts.is_empty() => state = next,
                _ => return Ok(None),
            }
            // With a commit, the worker's `git diff` and `git stash` take in only its own changes.
            let message = format!("{} - {} (not landed yet)\n", story.id, story.title);
            let message = message.replace('\0', "");
            state.commit = Some(
                files
                    .repo
                    .scratch_commit(state.tree, state.commit, &message)?,
            );
        }
        Ok(Some(state))
    }

    fn footing(&self, attempt: &InProgress) -> Footing {
        let stories = attempt.under.iter().map(|under| &under.story);
        self.with_schedule(|schedule| schedule.footing(stories))
    }

    pub(super) fn is_ahead(&self, attempt: &InProgress) -> bool {
        self.footing(attempt) != Footing::Landed
    }

    pub(super) fn move_attempts_on(&mut self) -> Result<()> {
        for id in Vec::from_iter(self.attempts.keys().copied()) {
            self.move_on(id)?;
        }
        Ok(())
    }

    /// Has a draft judged once what is under it has landed, and ends the attempt if that never will.
    pub(super) fn move_on(&mut self, id: AttemptId) -> Result<()> {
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
            _ => true,
        };
        if must_wait {
            return Ok(());
        }
        let stage = std::mem::replace(&mut self.attempt_mut(id).stage, Stage::Judging);
        let Stage::Written(mut draft) = stage else {
            unreachable!("only a draft gets this far");
        };
        if let Footing::Lost(story) = footing {
            let summary = format!("it was written on top of {story}, which did not land");
            draft.judged.verdict = Verdict::new(Cause::Interrupted, summary);
        } else if !self.attempts[&id].under.is_empty() && draft.judged.stop.is_none() {
            self.carry_over(id, &mut draft)?;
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

    /// Whether an attempt that ends with `verdict`, and does not land, was spoilt by starting ahead.
    pub(super) fn is_wasted(&self, attempt: &InProgress, verdict: &Verdict) -> bool {
        self.has_failure_under(attempt)
            || !attempt.under.is_empty() && verdict.cause == Cause::Conflict
    }

    fn has_failure_under(&self, attempt: &InProgress) -> bool {
        let ids: Vec<_> = attempt.under.iter().map(|under| under.attempt).collect();
        self.context.reporter.journal.history(|history| {
            let mut causes = history.ends(&ids).map(|end| end.verdict.cause);
            causes.any(|cause| !matches!(cause, Cause::Passed | Cause::Interrupted))
        })
    }
}
