//! Beginning a run, and giving free workers their tasks.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::going_ahead::Under;
use super::{Dispatcher, Errand, InProgress, Stage};
use crate::agent::Agent;
use crate::attempt::ProjectState;
use crate::backlog::{Standing, Story};
use crate::checks::{self, Baseline};
use crate::model::{AttemptStarted, Event, ObjectId, RunStarted, Stop};
use crate::run::repair::{Learned, LearningOrder, Repairs};
use crate::run::skills::Place;
use crate::run::worker::{AttemptOrder, Task, Ticket};
use crate::run::{Scope, advice};
use crate::workspace::IgnoredFiles;

impl Dispatcher<'_, '_> {
    pub(super) fn begin(&mut self) -> Result<()> {
        let context = self.context;
        let journal = &context.reporter.journal;
        journal.history(|history| {
            for crashed in history.crashed_runs() {
                self.budget
                    .carry(crashed.usage, crashed.ended.since(crashed.started));
            }
        });
        let worker = context.first_worker()?;
        self.workers_report_late = worker.reports_late();
        self.announce(&worker)?;
        self.take_stock()?;
        // A crash can come between a story's last attempt and its parking.
        let backlog = self.branch.backlog().clone();
        for story in backlog.ready() {
            self.park_if_spent(story)?;
        }
        self.repairs = journal.history(|history| match self.scope {
            Scope::Parked => Repairs::of_parked(&backlog, history),
            Scope::Open if context.settings.learn => Repairs::overdue(&backlog, history),
            Scope::Open | Scope::Sync => Repairs::default(),
        });
        self.take_in_steering()?;
        self.plan_sync()
    }

    fn announce(&self, worker: &Agent) -> Result<()> {
        let context = self.context;
        let settings = &context.settings;
        let backlog = self.branch.backlog();
        let checks = checks::for_project(settings, &context.repo.root);
        context.reporter.emit(Event::RunStarted(RunStarted {
            prd: self.run.files.prd.name().into(),
            branch: self.branch.name.to_owned(),
            agent: worker.to_string(),
            checks: checks
                .iter()
                .map(|check| context.mask(check).into_owned())
                .collect(),
            sandbox: context.backend().to_string(),
            terms: context.terms()?,
            jobs: settings.jobs,
            total: backlog.wanted(),
            done: backlog.count(Standing::Done),
            only_syncs: self.scope == Scope::Sync,
            pushes: settings.pushes(),
            is_remote: false,
        }))?;
        if let Some((id, name)) = backlog
            .open()
            .find_map(|story| Some((&story.id, story.unknown_agent()?)))
        {
            context.reporter.notice(format!(
                "{id} asks for the agent \"{name}\", which ralph does not know; such stories get the run's agent"
            ))?;
        }
        if let Some(notice) = advice::on_dependencies(backlog, settings.jobs) {
            context.reporter.notice(notice)?;
        }
        if let Some(notice) = advice::on_ladder(settings) {
            context.reporter.notice(notice)?;
        }
        Ok(())
    }

    /// Reads the checkout's ignored files and the library, at the start and after a pause.
    pub(super) fn take_stock(&mut self) -> Result<()> {
        self.ignored = IgnoredFiles::for_branch(
            self.context,
            self.branch.state().commit,
            &self.run.files.ignored_paths(),
        )?;
        // A crash can come between an attempt's end and what becomes of its ignored files.
        for id in self.ignored.landed.offers() {
            let end = self
                .context
                .reporter
                .journal
                .history(|history| history.attempts.get(&id)?.end.clone());
            match end {
                Some(end) if end.commit.is_some() => self.take_in_ignored_changes(&end)?,
                _ => self.ignored.landed.withdraw(id)?,
            }
        }
        self.branch.take_unlanded_skills()?;
        self.library = Arc::new(self.branch.active_skills()?);
        self.is_baseline_current = false;
        Ok(())
    }

    pub(super) fn start_work(&mut self) -> Result<()> {
        let is_paused = self
            .context
            .reporter
            .journal
            .history(|history| history.paused);
        if is_paused || self.winding_down.is_some() {
            self.budget.expect(self.attempts.len());
            return Ok(());
        }
        if self.scope == Scope::Sync && self.sync_due().is_none() {
            return Ok(());
        }
        if !self.is_baseline_current {
            self.start_baseline();
            return Ok(());
        }
        if self.repairs.is_due() && self.sync_due().is_none() {
            return if self.is_idle() {
                self.start_learning()
            } else {
                Ok(())
            };
        }
        if self.is_idle() && !self.steps_due().is_empty() {
            return self.start_steps();
        }
        self.start_stories()
    }

    fn start_stories(&mut self) -> Result<()> {
        loop {
            let most = self.most_attempts();
            let ready = self.next_stories(most);
            self.budget.expect(self.attempts.len() + ready.len());
            let Some(worker) = self.worker_for_attempt(most) else {
                break;
            };
            if let Some((story, base, under)) = self.next_ahead(ready.first())? {
                self.start_attempt(worker, story, base, under)?;
                continue;
            }
            let Some(story) = ready.into_iter().next() else {
                break;
            };
            let is_capped = self
                .context
                .reporter
                .journal
                .history(|history| self.iterations.is_reached(history));
            self.winding_down = self
                .context
                .meter
                .exhausted()
                .or(is_capped.then(out_of_iterations));
            if self.winding_down.is_some() {
                break;
            }
            self.start_attempt(worker, story, self.branch.state().clone(), Vec::new())?;
        }
        Ok(())
    }

    /// What the runner prepares can land only on the state that it was made on, so it runs alone.
    /// It goes first, since every other story should be built on the result.
    pub(super) fn story_to_run_alone(&self) -> Option<Story> {
        let revert = self.with_schedule(|schedule| schedule.next_revert().cloned());
        self.sync_due().cloned().or(revert)
    }

    fn next_stories(&self, most: usize) -> Vec<Story> {
        if let Some(story) = self.story_to_run_alone() {
            return Vec::from_iter(self.attempts.is_empty().then_some(story));
        }
        let running = self.running();
        self.with_schedule(|schedule| {
            let stories = schedule.next_stories(&running, most);
            stories.into_iter().cloned().collect()
        })
    }

    /// Meanwhile, the other workspaces that will be needed at once are filled.
    fn start_baseline(&mut self) {
        let state = self.branch.state().clone();
        let is_under_way = self
            .slots
            .iter()
            .any(|slot| matches!(slot.errand, Errand::Baseline(_)));
        let most = self.most_attempts();
        let Some(worker) = self.free_workers(most).next().filter(|_| !is_under_way) else {
            return;
        };
        self.dispatch(
            worker,
            Errand::Baseline(state.commit),
            Task::TakeBaseline,
            state.clone(),
        );
        // For each story that starts, another may soon start on top of it.
        let open = self.branch.backlog().count(Standing::Open);
        let needed = (2 * self.next_stories(most).len()).min(open);
        for number in 0..needed.min(self.context.settings.jobs) {
            if !self.slots[number].has_been_used {
                self.dispatch(
                    number,
                    Errand::Fill(Instant::now()),
                    Task::Fill,
                    state.clone(),
                );
            }
        }
    }

    pub(super) fn set_baseline(
        &mut self,
        commit: Option<ObjectId>,
        baseline: Baseline,
    ) -> Result<()> {
        if commit != self.branch.state().commit {
            return Ok(());
        }
        self.baseline = baseline;
        self.is_baseline_current = true;
        self.begin_clean_clone();
        for notice in self
            .baseline
            .notices(&self.context.settings, &self.context.repo.root)
        {
            let notice = self.context.mask(&notice).into_owned();
            self.context.notice_once(&notice, || notice.clone())?;
        }
        Ok(())
    }

    /// `base` is the branch's state, with the work of the attempts `under` it on top.
    fn start_attempt(
        &mut self,
        worker: usize,
        story: Story,
        base: ProjectState,
        under: Vec<Under>,
    ) -> Result<()> {
        let reporter = &self.context.reporter;
        let prepared = self.prepare(&story)?;
        let order = reporter.journal.history(|history| AttemptOrder {
            baseline: self.baseline.clone(),
            library: Arc::clone(&self.library),
            hints: history.hints_for(&story.key),
            failures: history.to_go_on_from(&story.key),
            prepared,
            under: under.iter().map(|it| it.story.id.clone()).collect(),
            cancelled: Arc::default(),
            ticket: Ticket {
                id: history.next_attempt(),
                number: history
                    .stories
                    .get(&story.key)
                    .map_or(0, |record| record.spent)
                    + 1,
                story,
            },
        });
        let ticket = &order.ticket;
        let id = ticket.id;
        reporter.emit(Event::AttemptStarted(AttemptStarted {
            attempt: id,
            story: ticket.story.reference(),
            number: ticket.number,
            worker,
            under: order.under.clone(),
        }))?;
        let task = Task::Write(Box::new(order.clone()));
        self.dispatch(worker, Errand::Attempt(id), task, base.clone());
        let attempt = InProgress {
            order,
            worker,
            started: Instant::now(),
            base,
            under,
            stage: Stage::Writing,
            can_be_built_on: false,
            layer: None,
        };
        self.attempts.insert(id, attempt);
        Ok(())
    }

    pub(super) fn start_hooks(&mut self) {
        for number in 0..self.slots.len() {
            let slot = &mut self.slots[number];
            if slot.worker.is_some()
                && let Some(ticket) = slot.hook_due.take()
            {
                self.dispatch(
                    number,
                    Errand::Other,
                    Task::RunPostCommitHook(Box::new(ticket)),
                    self.branch.state().clone(),
                );
            }
        }
    }

    fn start_learning(&mut self) -> Result<()> {
        let is_capped = self
            .context
            .reporter
            .journal
            .history(|history| self.iterations.is_given_reached(history));
        if let Some(stop) = self
            .context
            .meter
            .exhausted()
            .or(is_capped.then(out_of_iterations))
        {
            return Err(stop.into());
        }
        let place = self.branch.library_place()?;
        let order = LearningOrder {
            stories: self.repairs.take_due(),
            library: self.branch.library(place)?,
            place,
            unlanded: self.branch.unlanded_skills(),
        };
        let errand = Errand::Learn(self.budget.budget().spent());
        self.dispatch(
            0,
            errand,
            Task::Learn(Box::new(order)),
            self.branch.state().clone(),
        );
        Ok(())
    }

    pub(super) fn is_learning(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot.errand, Errand::Learn(_)))
    }

    pub(super) fn receive_learned(&mut self, learned: Learned) -> Result<()> {
        match self.branch.library_place()? {
            Place::Checkout => self.branch.adopt_skills()?,
            Place::Apart => self.branch.take_unlanded_skills()?,
            Place::Ignored => {}
        }
        self.library = Arc::new(self.branch.active_skills()?);
        self.repairs.retry(learned, &self.context.reporter)
    }
}

fn out_of_iterations() -> Stop {
    Stop::Budget("--max-iterations".into())
}
