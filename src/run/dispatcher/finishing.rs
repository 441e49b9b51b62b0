//! From an attempt's verdict, through the merge queue, to a commit or a saved ref.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::{Dispatcher, Errand, InProgress, Stage};
use crate::attempt::{Judged, ProjectState, RunnerFiles, hooks};
use crate::backlog::{Standing, Story};
use crate::checks::Baseline;
use crate::context::file;
use crate::git::Merged;
use crate::model::{AttemptFinished, AttemptId, Cause, Event, Stop, Verdict, files, text};
use crate::run::advice;
use crate::run::landing::Arrival;
use crate::run::merge_queue::{Next, Stacked};
use crate::run::worker::{BatchOrder, Task};

const MOST_UNVERIFIED: usize = 20;

impl Dispatcher<'_, '_> {
    pub(super) fn receive_attempt(&mut self, id: AttemptId, mut judged: Judged) -> Result<()> {
        let stories = std::mem::take(&mut judged.added_stories);
        let stop = judged.stop.clone();
        let failure = (!judged.passed()).then(|| judged.verdict.clone());
        let attempt = self.attempt_mut(id);
        // A hook may have reformatted it.
        if let Some(layer) = &mut attempt.layer {
            layer.work = judged.work;
        }
        attempt.stage = Stage::Judged(Box::new(judged));
        match failure {
            Some(verdict) => self.discard(id, verdict)?,
            None => self.queue.push(id),
        }
        if !stories.is_empty() {
            self.context.reporter.emit(Event::Queued {
                stories,
                by_user: false,
            })?;
        }
        stop.map_or(Ok(()), |stop| Err(stop.into()))
    }

    /// The pipeline gave no verdict, because the workspace could not be prepared or the worker panicked.
    pub(super) fn receive_broken_attempt(
        &mut self,
        id: AttemptId,
        error: anyhow::Error,
    ) -> Result<()> {
        let has_called_an_agent = self
            .context
            .reporter
            .journal
            .history(|history| !history.attempts[&id].agent.is_empty());
        if has_called_an_agent {
            // It stays open in the journal, so that the next run saves what is in its workspace.
            self.attempts.remove(&id);
        } else {
            self.interrupt(id, &Stop::of(&error))?;
        }
        Err(error)
    }

    pub(super) fn receive_broken_check(&mut self, leader: AttemptId, stop: &Stop) -> Result<()> {
        if !self.queue.end_check(leader, None) {
            self.interrupt(leader, stop)?;
        }
        Err(stop.clone().into())
    }

    /// Those that wait, in the merge queue or for what is under them.
    pub(super) fn waiting_attempts(&self) -> Vec<AttemptId> {
        let waiting = self
            .attempts
            .iter()
            .filter(|(_, attempt)| attempt.outcome().is_some());
        waiting.map(|(id, _)| *id).collect()
    }

    pub(super) fn interrupt_waiting(&mut self, stop: &Stop) -> Result<()> {
        for id in self.waiting_attempts() {
            self.interrupt(id, stop)?;
        }
        Ok(())
    }

    pub(super) fn interrupt(&mut self, id: AttemptId, stop: &Stop) -> Result<()> {
        self.queue.withdraw(id);
        self.discard(id, Verdict::new(Cause::Interrupted, stop.without_hint()))
    }

    /// Starts the checks of new batches, and ends those of abandoned ones.
    pub(super) fn start_batches(&mut self) -> Result<()> {
        while self.start_batch()? {}
        for slot in &self.slots {
            if matches!(slot.errand, Errand::Check(leader) if self.queue.abandoned().contains(&leader))
            {
                slot.cancelled.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Returns whether anything happened.
    fn start_batch(&mut self) -> Result<bool> {
        let limits = self.batch_limits();
        let mut first_base = None;
        let next = self.queue.next(self.branch.state(), limits, |state, id| {
            first_base.get_or_insert(state.tree);
            stack(self.run.files, state, &self.attempts[&id])
        })?;
        match next {
            Next::Wait => return Ok(false),
            Next::Refuse(id, verdict) => self.discard(id, verdict)?,
            Next::Check { members, state } => {
                let leader = &self.attempts[&members[0]];
                let order = BatchOrder {
                    leader: leader.order.ticket.clone(),
                    verify: members
                        .iter()
                        .flat_map(|id| self.attempts[id].story().verify.clone())
                        .collect(),
                    baseline: self.baseline.clone(),
                    is_merged: members.len() > 1 || Some(leader.judged().work.base) != first_base,
                    cancelled: Arc::default(),
                };
                let worker = leader.worker;
                self.slots[worker].cancelled = Arc::clone(&order.cancelled);
                let state = ProjectState {
                    commit: self.branch.state().commit,
                    ..state
                };
                self.dispatch(
                    worker,
                    Errand::Check(members[0]),
                    Task::CheckBatch(Box::new(order)),
                    state,
                );
            }
        }
        Ok(true)
    }

    /// Lands or fails the first batch, if its check has ended. Returns whether it has.
    pub(super) fn conclude_batch(&mut self) -> Result<bool> {
        if self.queue.ready().is_none() || self.take_in_changes()? {
            return Ok(false);
        }
        let Some((members, result)) = self.queue.ready() else {
            return Ok(false);
        };
        let judged = match result {
            Ok((suite, checked)) => match suite.judge(&self.baseline, checked) {
                None => Ok(suite.baseline(checked)),
                Some(failure) => Err(failure),
            },
            Err(failure) => Err(failure.clone()),
        };
        match judged {
            Ok(baseline) => {
                let arrivals = members
                    .into_iter()
                    .map(|(id, state)| self.arrival(id, state))
                    .collect();
                self.land(arrivals, baseline)?;
            }
            Err(failure) => {
                if let Some(id) = self.queue.fail() {
                    let verdict = self.attempts[&id].judged().explain(failure);
                    self.discard(id, verdict)?;
                }
            }
        }
        Ok(true)
    }

    fn arrival(&self, id: AttemptId, state: &ProjectState) -> Arrival {
        let attempt = &self.attempts[&id];
        Arrival {
            state: state.clone(),
            message: attempt.judged().commit_message.clone(),
            merges: attempt
                .order
                .prepared
                .as_ref()
                .and_then(|prepared| prepared.merges),
            entry: attempt.judged().entry.clone(),
            finished: self.finished(attempt, Verdict::passed()),
        }
    }

    fn land(&mut self, mut arrivals: Vec<Arrival>, baseline: Baseline) -> Result<()> {
        self.branch.commit(&mut arrivals)?;
        // Should the rest fail, these stay open in the journal, and the next run finishes the landing.
        self.queue.land();
        let landed: Vec<_> = arrivals
            .iter()
            .filter_map(|arrival| self.attempts.remove(&arrival.finished.attempt))
            .collect();
        let open_before = self.branch.backlog().count(Standing::Open);
        self.branch.land(&arrivals)?;
        if arrivals.iter().any(|arrival| arrival.merges.is_some()) {
            self.sync = None;
            self.allow_for_growth_since(open_before);
            self.library = Arc::new(self.branch.active_skills()?);
        }
        self.baseline = baseline;
        self.is_baseline_current = true;
        files::remove(&self.branch.unlanded_skills())?;

        let context = self.context;
        let has_hook = files::is_executable(
            &context
                .repo
                .root
                .join(&context.hooks_dir)
                .join(hooks::POST_COMMIT),
        );
        let leader = landed[0].order.ticket.id;
        for attempt in landed {
            let ticket = attempt.order.ticket;
            if ticket.id != leader {
                let log = context
                    .reporter
                    .journal
                    .attempt_dir(ticket.id)
                    .join(file::CHECKS);
                files::write(
                    &log,
                    files::read_text(&log)?
                        + &format!("Checked in one batch with attempt {leader}.\n"),
                )?;
            }
            self.slots[attempt.worker].hook_due = has_hook.then_some(ticket);
        }
        for arrival in &arrivals {
            self.take_in_ignored_changes(&arrival.finished)?;
        }
        Ok(())
    }

    pub(super) fn take_in_ignored_changes(&mut self, landed: &AttemptFinished) -> Result<()> {
        let mut paths = Vec::new();
        if let Some(commit) = landed.commit
            && let Some((next, changed)) =
                self.ignored
                    .landed
                    .take_in(landed.attempt, commit, &self.ignored.checkout)?
        {
            self.ignored.landed = Arc::new(next);
            paths = changed;
        }
        advice::after_landing(self.context, landed, &paths)
    }

    /// Ends an attempt that does not land. Its work is saved on a ref first.
    pub(super) fn discard(&mut self, id: AttemptId, verdict: Verdict) -> Result<()> {
        // Should the rest fail, it stays open in the journal, and the next run saves its workspace.
        let Some(attempt) = self.attempts.remove(&id) else {
            return Ok(());
        };
        let story = attempt.story();
        let mut finished = self.finished(&attempt, verdict);
        finished.is_wasted = self.is_wasted(&attempt, &finished.verdict);
        if let Some(work) = finished.work.filter(|work| work.tree != work.base) {
            let name = format!("attempts/{id}-{}", text::slug(&story.id));
            let message =
                format!("{} - {}: {}", story.id, story.title, finished.verdict).replace('\0', "");
            finished.saved = Some(self.context.repo.save(
                &name,
                work.tree,
                attempt.base.commit,
                &message,
            )?);
        }
        self.context
            .reporter
            .emit(Event::AttemptFinished(finished))?;
        self.ignored.landed.withdraw(id)?;
        self.park_if_spent(story)
    }

    fn finished(&self, attempt: &InProgress, verdict: Verdict) -> AttemptFinished {
        let id = attempt.order.ticket.id;
        let usage = self
            .context
            .reporter
            .journal
            .history(|history| history.attempts[&id].usage);
        let seconds = attempt.started.elapsed().as_secs_f64();
        let mut finished =
            AttemptFinished::new(id, attempt.story().reference(), verdict, seconds, usage);
        if let Some(judged) = attempt.outcome() {
            finished.work = Some(judged.work);
            finished.description.clone_from(&judged.description);
            finished.findings.clone_from(&judged.findings);
            finished.unmeasured.clone_from(&judged.unmeasured);
            if finished.verdict.cause != Cause::Passed {
                finished.account = judged.account.for_next_attempt();
            }
            let unverified = judged.unverified.iter().take(MOST_UNVERIFIED);
            finished.unverified = unverified
                .map(|criterion| text::one_line(criterion, 300))
                .collect();
            finished.unverified.sort();
            finished.unverified.dedup();
        }
        finished
    }

    pub(super) fn park_if_spent(&mut self, story: &Story) -> Result<()> {
        let settings = &self.context.settings;
        let Some(verdict) =
            self.with_schedule(|schedule| schedule.reason_to_park(story, settings.max_attempts))
        else {
            return Ok(());
        };
        let is_in_backlog = self.branch.backlog().with_key(&story.key).is_some();
        if settings.learn && verdict.cause != Cause::Blocked && is_in_backlog {
            self.repairs.request(story.reference());
        }
        self.context.reporter.emit(Event::Parked {
            story: story.reference(),
            why: verdict.summary,
        })?;
        if let Some(red) = self.baseline.opaque().next() {
            self.winding_down = Some(Stop::Stuck(format!(
                "`{}` was failing before {}, which did not fix it\nhint: make it pass, or name other checks with `--check`",
                red.command, story.id
            )));
        }
        Ok(())
    }
}

impl InProgress {
    fn judged(&self) -> &Judged {
        self.outcome()
            .expect("an attempt joins the merge queue once it has been judged")
    }
}

/// Puts one attempt's work on `state`, with its mark and its progress entry.
fn stack(
    files: &RunnerFiles,
    state: &ProjectState,
    attempt: &InProgress,
) -> Result<Stacked<ProjectState, Verdict>> {
    let judged = attempt.judged();
    let state = match &attempt.order.prepared {
        None => state,
        Some(prepared) if prepared.fits(state) => &prepared.state,
        Some(_) => {
            return Ok(Stacked::Never(Verdict::new(
                Cause::Interrupted,
                "the branch changed meanwhile",
            )));
        }
    };
    let merged = files.merge(judged.work, state)?;
    if !merged.conflicts.is_empty() {
        return Ok(Stacked::Conflict(conflict(&merged)));
    }
    Ok(match files.record(state, merged.tree, &judged.entry)? {
        Some(next) => Stacked::Yes(next),
        None => Stacked::Never(Verdict::new(
            Cause::Interrupted,
            "the story was edited or dropped meanwhile",
        )),
    })
}

pub(super) fn conflict(merged: &Merged) -> Verdict {
    let paths = text::listing(merged.conflicts.iter().map(|path| path.display()), ", ");
    let summary = format!("it conflicts with other work in {paths}");
    Verdict::new(Cause::Conflict, summary)
}
