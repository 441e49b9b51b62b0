//! Decides which story starts when, and when the run is over.

use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::Duration;

use anyhow::Result;

use super::Run;
use super::job::Job;
use super::repair::Repairs;
use crate::attempt::{AttemptContext, Workspace};
use crate::backlog::{Standing, Story};
use crate::git::Worktree;
use crate::journal::{History, Hold};
use crate::model::{AttemptStarted, Cause, Event, Stop, text};

/// How often steering is looked for while agents work.
const POLL: Duration = Duration::from_millis(100);

/// A finished job gives back its worker's number and workspace.
type Report = (usize, Option<Workspace>, Result<()>);

pub struct Scheduler<'a, 'r> {
    run: &'a Run<'r>,
    /// Each worker's workspace, once it has one and while it is not in use.
    workspaces: Vec<Option<Workspace>>,
    running: Vec<Option<Story>>,
    /// How many stories the default iteration cap allows for.
    stories_allowed: usize,
    /// How far stories that an agent may have written can still raise that. Else it could keep itself busy forever.
    growth_left: usize,
    retries_seen: u64,
    /// Set when nothing new may start, though what is running may finish.
    winding_down: Option<Stop>,
    is_resting: bool,
    pub repairs: Repairs,
}

impl<'a, 'r> Scheduler<'a, 'r> {
    pub fn new(run: &'a Run<'r>) -> Self {
        let jobs = run.context.settings.jobs;
        let open = run.queue.lock().line.state.backlog.count(Standing::Open);
        let workspaces = (0..jobs).map(|_| None).collect();
        let retries_seen = run
            .context
            .reporter
            .journal
            .history(|history| history.retries);
        Self {
            run,
            workspaces,
            running: vec![None; jobs],
            stories_allowed: open,
            growth_left: open.max(10),
            retries_seen,
            winding_down: None,
            is_resting: false,
            repairs: Repairs::default(),
        }
    }

    /// While the first workspace takes the baseline, the others that will be needed at once are checked out.
    pub fn open_workspaces(&mut self, checkout: Worktree) -> Result<()> {
        let (run, needed) = (self.run, self.next_stories().len());
        let (first, others) = self.workspaces.split_at_mut(1);
        std::thread::scope(|scope| {
            for (slot, worker) in others.iter_mut().zip(1..needed) {
                // One that fails is tried again for its story, which reports why.
                scope.spawn(move || {
                    *slot = run
                        .open_worker(&AttemptContext::preliminary(run.context), worker)
                        .ok()
                });
            }
            run.first_workspace(checkout)
                .map(|workspace| first[0] = Some(workspace))
        })
    }

    pub fn work_through(mut self) -> Result<Stop> {
        let (context, (sender, reports)) = (self.run.context, mpsc::channel());
        let stop = std::thread::scope(|scope| {
            loop {
                match self.dispatch(scope, &sender) {
                    Ok(Some(stop)) => return stop,
                    Ok(None) => {}
                    Err(error) if self.is_idle() => return Stop::of(&error),
                    Err(error) => context.stop_all(Stop::of(&error)),
                }
                if let Ok(report) = reports.recv_timeout(POLL) {
                    self.receive(report);
                }
            }
        });
        self.repairs.conclude(self.run).map(|()| stop)
    }

    fn is_idle(&self) -> bool {
        self.running.iter().all(Option::is_none)
    }

    /// Starts all that can start. Returns how the run ends, once nothing runs and nothing will.
    fn dispatch<'s>(
        &mut self,
        scope: &'s Scope<'s, '_>,
        sender: &Sender<Report>,
    ) -> Result<Option<Stop>>
    where
        'a: 's,
    {
        let (run, context) = (self.run, self.run.context);
        context.reporter.journal.refresh()?;
        let stop = context.halt().or(self.winding_down.clone());
        let is_paused =
            context.reporter.journal.history(|history| history.paused) && stop.is_none();
        if self.is_idle() && is_paused != self.is_resting && stop.is_none() {
            if is_paused {
                run.rest()?;
                let may = if run.queue.lock().line.is_shown() {
                    "edit the PRD or commit"
                } else {
                    "add stories"
                };
                context
                    .reporter
                    .notice(format!("paused; you may {may}, and then `ralph resume`"))?
            } else {
                run.wake(&mut self.workspaces[0])?
            }
            self.is_resting = is_paused;
        }
        let may_start = stop.is_none() && !is_paused;
        if may_start && self.is_idle() && self.repairs.is_due() {
            self.spent_allowance().map_or(Ok(()), Err)?;
            self.repairs.carry_out(run, &mut self.workspaces[0])?;
        }
        if !self.is_resting {
            self.take_in_steering()?;
        }
        loop {
            let next = if may_start && !self.repairs.is_due() {
                self.next_stories()
            } else {
                Vec::new()
            };
            context
                .meter
                .expect(self.running.iter().flatten().count() + next.len());
            let Some((worker, story)) = self
                .running
                .iter()
                .position(Option::is_none)
                .zip(next.into_iter().next())
            else {
                break;
            };
            self.winding_down = self.spent_budget();
            if self.winding_down.is_some() {
                break;
            }
            self.start(scope, sender.clone(), worker, story)?;
        }
        let stop = stop.or(self.winding_down.clone());
        let is_over = self.is_idle() && (!is_paused || !self.has_open_stories());
        Ok(is_over.then(|| self.ending(stop)))
    }

    fn take_in_steering(&mut self) -> Result<()> {
        let mut inner = self.run.queue.lock();
        let (by_user, others) = if inner.is_quiet() {
            inner.line.add_queued()?
        } else {
            (0, 0)
        };
        let retries = self
            .run
            .context
            .reporter
            .journal
            .history(|history| history.retries);
        let grown = others.min(self.growth_left);
        self.stories_allowed += by_user + grown + (retries - self.retries_seen) as usize;
        (self.growth_left, self.retries_seen) = (self.growth_left - grown, retries);
        Ok(())
    }

    /// Those that the free workers can start now.
    fn next_stories(&self) -> Vec<Story> {
        let line = &self.run.queue.lock().line;
        // Until a failure that cannot be itemised is fixed, every other story would fail on it too.
        let most = if line.baseline.opaque().next().is_some() {
            1
        } else {
            self.running.len()
        };
        let (backlog, mut chosen) = (
            &line.state.backlog,
            Vec::from_iter(self.running.iter().flatten()),
        );
        let (busy, mut ready) = (chosen.len(), backlog.ready());
        self.run.context.reporter.journal.history(|history| {
            let conflict = |story: &Story| {
                let last = history
                    .ends(&history.stories.get(&story.key)?.failures)
                    .next_back()?;
                (last.verdict.cause == Cause::Conflict).then_some(&last.verdict.summary)
            };
            while chosen.len() < most
                && let Some(story) = ready.next()
            {
                // A classic PRD means its priorities as an order.
                let is_in_turn = backlog.declares_dependencies()
                    || chosen.iter().all(|other| other.rank == story.rank);
                // Of those that conflicted in the same files, only the first to finish could land.
                let clashes = |other: &&Story| {
                    other.key == story.key
                        || conflict(story).is_some_and(|it| conflict(other) == Some(it))
                };
                match self.repairs.allows(story)
                    && history.hold(&story.key).is_none()
                    && !chosen.iter().any(clashes)
                {
                    true if is_in_turn => chosen.push(story),
                    true => break,
                    false => {}
                }
            }
        });
        chosen[busy..]
            .iter()
            .map(|story| (*story).clone())
            .collect()
    }

    fn spent_budget(&self) -> Option<Stop> {
        let context = self.run.context;
        let is_past_the_default = context.reporter.journal.history(|history| {
            let started = history
                .runs
                .last()
                .map(|run| &run.attempts[..])
                .unwrap_or_default();
            let cap = self.stories_allowed * context.settings.max_attempts as usize;
            started.len() >= cap
                && started.len()
                    - history
                        .ends(started)
                        .filter(|end| !end.verdict.cause.counts())
                        .count()
                    >= cap
        });
        let is_capped = is_past_the_default && context.settings.max_iterations.is_none();
        self.spent_allowance()
            .or(is_capped.then(|| Stop::Budget("--max-iterations".into())))
    }

    /// Of the budgets that the user set.
    fn spent_allowance(&self) -> Option<Stop> {
        let context = self.run.context;
        let started = |history: &History| {
            history
                .last_runs()
                .iter()
                .map(|run| run.attempts.len() as u64)
                .sum::<u64>()
        };
        let is_capped = context
            .settings
            .max_iterations
            .is_some_and(|cap| context.reporter.journal.history(started) >= cap);
        context
            .meter
            .exhausted()
            .or(is_capped.then(|| Stop::Budget("--max-iterations".into())))
    }

    fn start<'s>(
        &mut self,
        scope: &'s Scope<'s, '_>,
        sender: Sender<Report>,
        worker: usize,
        story: Story,
    ) -> Result<()>
    where
        'a: 's,
    {
        let (run, reporter) = (self.run, &self.run.context.reporter);
        if self.is_idle() {
            let line = &mut run.queue.lock().line;
            line.ensure_in_place()?;
            line.follow()?;
            line.take_custody()?;
        }
        let (id, spent) = reporter.journal.history(|history| {
            (
                history.next_attempt(),
                history.stories.get(&story.key).map_or(0, |it| it.spent),
            )
        });
        reporter.emit(Event::AttemptStarted(AttemptStarted {
            attempt: id,
            story: story.reference(),
            number: spent + 1,
            worker,
        }))?;
        let mut workspace = self.workspaces[worker].take();
        self.running[worker] = Some(story.clone());
        scope.spawn(move || {
            let attempt = AttemptContext::new(run.context, id, spent + 1, Some(&story));
            let mut work = || {
                if workspace.is_none() {
                    workspace = Some(run.open_worker(&attempt, worker).inspect_err(|_| run.leave_to_recovery())?);
                }
                workspace.iter_mut().try_for_each(|workspace| Job::run(run, &attempt, &story, workspace))
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut work)).unwrap_or_else(|_| {
                run.leave_to_recovery();
                Err(anyhow::anyhow!(
                    "a worker panicked, which is a bug in ralph\nhint: report it; `ralph loop` will resume"
                ))
            });
            // The scheduler outlives its workers.
            let _ = sender.send((worker, workspace, outcome));
        });
        Ok(())
    }

    fn receive(&mut self, (worker, workspace, outcome): Report) {
        let context = self.run.context;
        self.workspaces[worker] = workspace;
        let story = self.running[worker].take();
        let outcome =
            outcome.and_then(|()| story.iter().try_for_each(|story| self.park_if_spent(story)));
        match outcome.map_err(|error| Stop::of(&error)) {
            // A skip ends only its own story; a request to stop is seen by all.
            Ok(()) | Err(Stop::Requested) => {}
            // Other workers' finished work can still land: checks cost no money.
            Err(stop @ Stop::Budget(_)) => self.winding_down = Some(stop),
            Err(stop) => context.stop_all(stop),
        }
    }

    pub fn park_if_spent(&mut self, story: &Story) -> Result<()> {
        let context = self.run.context;
        let verdict = context.reporter.journal.history(|history| {
            let record = history
                .stories
                .get(&story.key)
                .filter(|record| record.hold.is_none())?;
            let last = history.ends(&record.failures).next_back()?;
            (last.verdict.cause == Cause::Blocked || record.spent >= context.settings.max_attempts)
                .then(|| last.verdict.clone())
        });
        let Some(verdict) = verdict else {
            return Ok(());
        };
        if context.settings.learn && verdict.cause != Cause::Blocked {
            self.repairs.request(story.reference());
        }
        context.reporter.emit(Event::Parked {
            story: story.reference(),
            why: verdict.summary,
        })?;
        if let Some(red) = self.run.queue.lock().line.baseline.opaque().next() {
            let why = format!(
                "`{}` was failing before {}, which did not fix it",
                red.command, story.id
            );
            self.winding_down = Some(Stop::Stuck(format!(
                "{why}\nhint: make it pass, or name other checks with `--check`"
            )));
        }
        Ok(())
    }

    fn has_open_stories(&self) -> bool {
        self.run
            .queue
            .lock()
            .line
            .state
            .backlog
            .count(Standing::Open)
            > 0
    }

    fn ending(&self, stop: Option<Stop>) -> Stop {
        let line = &self.run.queue.lock().line;
        let backlog = &line.state.backlog;
        let left = backlog.count(Standing::Open) + backlog.count(Standing::Blocked);
        let skipped = self.run.context.reporter.journal.history(|history| {
            backlog
                .stories()
                .iter()
                .filter(|story| {
                    backlog.standing(story) == Standing::Open
                        && history.hold(&story.key) == Some(&Hold::Skipped)
                })
                .count()
        });
        match (stop, line.baseline.red().next()) {
            (Some(stop @ (Stop::Error(_) | Stop::Signal(_))), _) => stop,
            (_, None) if left == 0 => Stop::Complete,
            (_, Some(red)) if left == 0 => Stop::Stuck(format!(
                "every story is marked done, but `{}` fails\nhint: `ralph story add` a story that fixes it",
                red.command
            )),
            (Some(stop), _) => stop,
            (None, _) if backlog.open().any(|story| !self.repairs.allows(story)) => {
                Stop::Stuck(format!(
                    "{} left\nhint: `ralph loop` goes on with those that are open",
                    text::count(left, "story")
                ))
            }
            (None, _) if skipped == left => {
                Stop::Stuck(format!("{} skipped", text::count(left, "story")))
            }
            (None, _) => Stop::Stuck(format!("{} cannot go on", text::count(left, "story"))),
        }
    }
}
