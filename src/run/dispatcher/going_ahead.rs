//! Starting a story on top of work that is still being checked and reviewed.

use anyhow::Result;

use super::{Dispatcher, InProgress};
use crate::attempt::{ProgressEntry, ProjectState};
use crate::backlog::Story;
use crate::model::{AttemptId, Cause, StoryRef, Verdict, Work};
use crate::run::schedule::Footing;

/// What an attempt will add to the branch, if it lands as it is.
pub(super) struct Layer {
    pub work: Work,
    pub entry: ProgressEntry,
}

/// An attempt that another has started on top of.
pub(super) struct Under {
    pub attempt: AttemptId,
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

    pub(super) fn footing(&self, attempt: &InProgress) -> Footing {
        let stories = attempt.under.iter().map(|under| &under.story);
        self.with_schedule(|schedule| schedule.footing(stories))
    }

    pub(super) fn is_ahead(&self, attempt: &InProgress) -> bool {
        self.footing(attempt) != Footing::Landed
    }

    /// Whether an attempt that ends with `verdict`, and does not land, was spoilt by starting ahead.
    pub(super) fn is_wasted(&self, attempt: &InProgress, verdict: &Verdict) -> bool {
        self.has_failure_under(attempt)
            || !attempt.under.is_empty() && verdict.cause == Cause::Conflict
    }

    pub(super) fn has_failure_under(&self, attempt: &InProgress) -> bool {
        let ids: Vec<_> = attempt.under.iter().map(|under| under.attempt).collect();
        self.context.reporter.journal.history(|history| {
            let mut causes = history.ends(&ids).map(|end| end.verdict.cause);
            causes.any(|cause| !matches!(cause, Cause::Passed | Cause::Interrupted))
        })
    }
}
