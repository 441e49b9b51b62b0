//! `ralph loop`: works a backlog to verified commits.

mod archive;
mod books;
mod briefing;
mod flight;
mod inspection;
mod job;
mod line;
mod pool;
mod queue;
mod recovery;
pub mod remote;
pub mod repair;
mod scheduler;
mod shelf;
mod start;
pub mod status;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::attempt::prompt::Advice;
use crate::attempt::{AttemptContext, Instructions, RunContext, Workspace};
use crate::backlog::{Backlog, Standing};
use crate::checks::{self, Baseline, Suite};
use crate::config::{Review, Sandbox, Settings};
use crate::git::{Custody, Repo, Worktree};
use crate::journal::{History, Journal, Reporter, RunLock};
use crate::library::{Library, search::Index};
use crate::model::clock::Time;
use crate::model::{Event, Role, RunStarted, SkillStatus, Stop, Usage, files, lock, text};
use crate::process::process_tree;
use crate::skill::Skill;
use books::{Books, State};
use briefing::Briefer;
use flight::{Flight, Manifest, Slot};
use line::Line;
use queue::Queue;
use repair::Repairs;
use scheduler::Scheduler;
pub use start::branch_for;

/// The stories that a run takes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Open,
    /// It learns from their failures first.
    Parked,
}

/// What the scheduler and its jobs share.
struct Run<'a> {
    context: &'a RunContext,
    books: &'a Books,
    flight: &'a Flight,
    branch: &'a str,
    /// Attempts happen in the checkout itself.
    in_place: bool,
    skill: Skill,
    library: Mutex<Arc<Index>>,
    /// The library that the user saw, before the checkout went to the branch.
    skills_at_start: Vec<String>,
    queue: Queue<'a>,
    /// The checkout's ignored paths, from which workers get their copies.
    ignored: BTreeSet<PathBuf>,
    needs_recovery: AtomicBool,
}

pub fn lock_checkout(repo: &Repo) -> Result<RunLock> {
    RunLock::take(&repo.git_dir)?.context(
        "another ralph is already running in this checkout\nhint: `ralph status` shows it, and `ralph stop` ends it",
    )
}

/// Puts right what a crashed run left, so that the checkout's PRD can be trusted. Needs the checkout's lock.
pub fn recover(repo: &Arc<Repo>, reporter: &Reporter, _: &RunLock) -> Result<()> {
    reporter.journal.refresh()?;
    recovery::recover(repo, reporter, &Flight::of(repo))
}

/// Keeps a PRD that is about to be replaced, for the next run to archive.
pub fn remember_prd(
    repo: &Arc<Repo>,
    journal: &Journal,
    path: &Path,
    content: &[u8],
) -> Result<()> {
    archive::remember(journal, &Books::locate(repo, path)?, content)
}

/// Where the live run's `worker` works.
pub fn workspace_in_flight(repo: &Repo, worker: usize) -> Option<PathBuf> {
    Some(if Flight::of(repo).manifest()?.in_place {
        repo.root.clone()
    } else {
        pool::worker_dir(repo, worker)
    })
}

/// Works through the PRD at `prd`. An error means that the run could not begin.
pub fn work(
    settings: Settings,
    repo: Arc<Repo>,
    reporter: Reporter,
    prd: &Path,
    scope: Scope,
    _: &RunLock,
) -> Result<Stop> {
    let (flight, written) = (Flight::of(&repo), Backlog::load(prd)?);
    let (books, branch) = (
        Books::locate(&repo, prd)?,
        start::branch_for(&repo, &written)?,
    );
    reporter.journal.create_folder()?;
    let context = RunContext::new(settings, repo, reporter)?;
    let in_place = context.backend().works_in_place()
        && context.settings.jobs == 1
        && !context.settings.worktree;
    let (token, scratch) = (
        process_tree::token().to_owned(),
        context.scratch().to_owned(),
    );
    let manifest = Manifest {
        token,
        started: Time::now(),
        scratch,
        prd: prd.to_owned(),
        branch: branch.clone(),
        in_place,
        usage: Usage::default(),
    };
    flight.write_manifest(&manifest)?;
    std::thread::scope(|threads| {
        let (_alive, ended) = mpsc::channel::<()>();
        threads.spawn(|| keep_watch(&context, &flight, manifest, ended));
        match Run::open(&context, &books, &flight, &branch, &written, in_place) {
            Ok((run, checkout)) => Ok(run.see_through(checkout, scope)),
            Err(error) => flight.end().and(Err(error)),
        }
    })
}

/// The prompt that the next attempt would get, if there is a story left to start. Nothing is changed or run.
pub fn preview(
    settings: Settings,
    repo: Arc<Repo>,
    reporter: Reporter,
    prd: &Path,
) -> Result<Option<String>> {
    let (books, backlog) = (
        Books::locate(&repo, prd)?,
        status::current_backlog(Some(&repo), prd)?,
    );
    let context = RunContext::new(
        Settings {
            sandbox: Sandbox::Off,
            allow_write: Vec::new(),
            ..settings
        },
        repo,
        reporter,
    )?;
    let commit = context.repo.resolve("HEAD");
    let progress = files::read(&books.progress.path)?
        .unwrap_or_default()
        .into();
    let state = State {
        commit,
        tree: context.repo.tree_of(commit)?,
        backlog,
        progress,
        agents: Arc::default(),
    };
    let next = context
        .reporter
        .journal
        .history(|history| status::next(&state.backlog, history));
    let Some(story) = next else { return Ok(None) };
    let library = Library::of(&context.repo.root, &context.reporter.journal.dir);
    let (index, _) = library.index(&context.settings, |lesson| {
        lesson.status == SkillStatus::Active
    });
    let choice = index.choose(
        &context,
        &state.backlog,
        story,
        context.reporter.journal.history(History::next_attempt),
    )?;
    let shown = choice.iter().flat_map(|choice| &choice.shown);
    let advice: Vec<_> = shown
        .map(|it| Advice::of(&it.shown(), &it.description, library.dir.join(&it.name)))
        .collect();
    let instructions =
        &Instructions::of(&Skill::for_workers(&context.repo.root, &context.settings)?);
    let briefer = Briefer {
        context: &context,
        books: &books,
        instructions,
        advice: &advice,
    };
    let checks = checks::for_project(&context.settings, &context.repo.root);
    Ok(Some(
        briefer
            .brief(&state, story, &checks, &Baseline::default())?
            .prompt,
    ))
}

/// Runs the checks on HEAD as a run would, confined, but in a worktree so that the checkout is left alone.
pub fn rehearse(
    settings: Settings,
    repo: Arc<Repo>,
    reporter: Reporter,
    prd: &Path,
) -> Result<Baseline> {
    let (_lock, books) = (lock_checkout(&repo)?, Books::locate(&repo, prd)?);
    reporter.journal.create_folder()?;
    let context = RunContext::new(settings, repo, reporter)?;
    let (repo, attempt) = (&context.repo, AttemptContext::preliminary(&context));
    let (commit, mut checkout) = (
        repo.resolve("HEAD"),
        Worktree::of_checkout(repo, crate::git::Ignored::default())?,
    );
    let state = books.load_with(
        commit,
        repo.tree_of(commit)?,
        Backlog::load(prd)?.text().into(),
    )?;
    checkout.differences(state.tree)?;
    let mut workspace =
        pool::open_worker(&attempt, &books, pool::TRIAL, &state, &checkout.ignored_now)?;
    let checked = pool::reset(&attempt, &books, &mut workspace, &state).and_then(|()| {
        let suite = Suite::of_project(&context.settings, &workspace.files.dir);
        attempt.check(
            &mut workspace,
            &suite,
            None,
            &mut checks::Known::new(),
            &|| false,
        )
    });
    repo.remove_worktree(&workspace.files.dir)?;
    Ok(Baseline(checked?.outcomes))
}

/// The user's uncommitted files, which would stop a run.
pub fn obstacles(settings: &Settings, repo: &Arc<Repo>, prd: &Path) -> Result<Vec<PathBuf>> {
    let mut checkout = Worktree::of_checkout(repo, crate::git::Ignored::default())?;
    Ok(start::uncommitted(
        &mut checkout,
        &Books::locate(repo, prd)?,
        settings.prompt.as_ref(),
    )?
    .1)
}

/// Shows that the run is alive, and reads the steering that other processes append to the journal.
fn keep_watch(
    context: &RunContext,
    flight: &Flight,
    mut manifest: Manifest,
    ended: mpsc::Receiver<()>,
) {
    while ended.recv_timeout(Duration::from_millis(100)) == Err(mpsc::RecvTimeoutError::Timeout) {
        // The scheduler reports a journal that cannot be read, and a full disk.
        let _ = context.reporter.journal.refresh();
        let usage = context.meter.priced(context.meter.unrecorded());
        if flight.beat().is_ok() && usage != manifest.usage {
            manifest.usage = usage;
            let _ = flight.write_manifest(&manifest);
        }
    }
}

impl<'a> Run<'a> {
    /// Everything that can refuse a run does so here, before an agent is paid.
    fn open(
        context: &'a RunContext,
        books: &'a Books,
        flight: &'a Flight,
        branch: &'a str,
        written: &Backlog,
        in_place: bool,
    ) -> Result<(Self, Worktree)> {
        let journal = &context.reporter.journal;
        let roles = [Role::Work, Role::Review]
            .into_iter()
            .filter(|role| *role == Role::Work || context.settings.review != Review::Never);
        roles
            .into_iter()
            .try_for_each(|role| context.agent(role).map(drop))?;
        context.fallback()?;
        context
            .settings
            .learn
            .then(|| context.agent(Role::Learn).and(context.agent(Role::Review)))
            .transpose()?;
        let particular = written
            .stories()
            .iter()
            .filter(|story| story.agent.is_some() && written.standing(story) == Standing::Open);
        particular.into_iter().try_for_each(|story| {
            context
                .agent_over(Role::Work, story.choice())
                .map(drop)
                .with_context(|| story.id.clone())
        })?;
        let signs = context.repo.rehearse_commit()?;
        let earlier = archive::predecessor(journal, books, written)?;
        let skills_at_start = Library::of(&context.repo.root, &journal.dir).names();
        let (state, checkout) = start::open(context, books, branch, flight)?;
        let mut line = Line {
            context,
            books,
            flight,
            branch,
            signs,
            state,
            baseline: Baseline::default(),
            is_baseline_stale: false,
            unlanded: 0,
            checkout: None,
        };
        if let Some(earlier) = earlier {
            let (state, folder) = archive::store(books, &line.state, &earlier, line.is_shown())?;
            line.amend(state)?;
            context.reporter.notice(format!(
                "the branch has changed, so the last PRD and its log are archived in {}",
                folder.display()
            ))?;
        }
        line.take_in(written)?;
        archive::remember(journal, books, line.state.backlog.text().as_bytes())?;
        flight.hold(Slot::Current, books, &line.state)?;
        let (skill, ignored) = (
            Skill::for_workers(&context.repo.root, &context.settings)?,
            checkout.ignored_now.clone(),
        );
        Ok((
            Self {
                context,
                books,
                flight,
                branch,
                in_place,
                skill,
                skills_at_start,
                library: Mutex::new(Arc::new(Index::by_words(Vec::new()))),
                queue: Queue::new(line),
                ignored,
                needs_recovery: AtomicBool::new(false),
            },
            checkout,
        ))
    }

    /// For when even cleaning up has failed. The next run then treats this one as crashed.
    fn leave_to_recovery(&self) {
        self.needs_recovery.store(true, Ordering::Relaxed);
    }

    /// The branch as it is now.
    fn state(&self) -> State {
        self.queue.lock().line.state.clone()
    }

    fn see_through(&self, checkout: Worktree, scope: Scope) -> Stop {
        let (reporter, meter) = (&self.context.reporter, &self.context.meter);
        let stop = self
            .announce()
            .and_then(|()| self.schedule(checkout, scope))
            .unwrap_or_else(|error| Stop::of(&error));
        let finished = |stop: &Stop| Event::RunFinished {
            stop: stop.clone(),
            exit_code: stop.exit_code(),
            usage: meter.spent(),
            seconds: meter.elapsed().as_secs_f64(),
        };
        if self.needs_recovery.load(Ordering::Relaxed) {
            reporter.show(finished(&stop));
            return stop;
        }
        let remembered = archive::remember(
            &reporter.journal,
            self.books,
            self.queue.lock().line.state.backlog.text().as_bytes(),
        )
        .and_then(|()| Custody::release(&self.books.repo));
        let stop = remembered.map_or_else(|error| Stop::of(&error), |()| stop);
        reporter
            .emit(finished(&stop))
            .and_then(|()| self.flight.end())
            .map_or_else(|error| Stop::of(&error), |()| stop)
    }

    fn announce(&self) -> Result<()> {
        let RunContext {
            settings,
            reporter,
            meter,
            repo,
            ..
        } = self.context;
        reporter.journal.history(|history| {
            history
                .crashed_runs()
                .for_each(|run| meter.carry(run.usage, run.ended.since(run.started)))
        });
        let backlog = self.queue.lock().line.state.backlog.clone();
        reporter.emit(Event::RunStarted(RunStarted {
            prd: self.books.prd.name().into(),
            branch: self.branch.to_owned(),
            agent: self.context.agent(Role::Work)?.to_string(),
            checks: checks::for_project(settings, &repo.root)
                .iter()
                .map(|check| self.context.mask(check).into_owned())
                .collect(),
            sandbox: self.context.backend().to_string(),
            jobs: settings.jobs,
            total: backlog.stories().len(),
            done: backlog.count(Standing::Done),
        }))?;
        let open = || {
            backlog
                .stories()
                .iter()
                .filter(|story| backlog.standing(story) == Standing::Open)
        };
        if let Some((id, name)) = open().find_map(|story| Some((&story.id, story.unknown_agent()?)))
        {
            reporter.notice(format!(
                "{id} asks for the agent \"{name}\", which ralph does not know; such stories get the run's agent"
            ))?;
        }
        if settings.jobs > 1
            && !backlog.declares_dependencies()
            && open().any(|story| open().next().is_some_and(|first| first.rank != story.rank))
        {
            reporter.notice("this PRD declares no dependencies, so only stories of equal priority run together\nhint: `ralph plan deps` works them out")?;
        }
        Ok(())
    }

    fn schedule(&self, checkout: Worktree, scope: Scope) -> Result<Stop> {
        let mut scheduler = Scheduler::new(self);
        scheduler.open_workspaces(checkout)?;
        // A crash can come between a story's last attempt and its parking.
        let backlog = self.queue.lock().line.state.backlog.clone();
        backlog
            .ready()
            .try_for_each(|story| scheduler.park_if_spent(story))?;
        scheduler.repairs = self
            .context
            .reporter
            .journal
            .history(|history| match scope {
                Scope::Parked => Repairs::of_parked(&backlog, history),
                Scope::Open if self.context.settings.learn => Repairs::overdue(&backlog, history),
                Scope::Open => Repairs::default(),
            });
        scheduler.work_through()
    }

    /// Takes stock of the checkout: the library, and the baseline. That is taken in the first worker's workspace, which it returns.
    fn first_workspace(&self, mut checkout: Worktree) -> Result<Workspace> {
        self.restore_unlanded_skills()?;
        let (attempt, state) = (AttemptContext::preliminary(self.context), self.state());
        files::remove(&attempt.dir.join(crate::attempt::file::CHECKS))?;
        let mut workspace = if self.in_place {
            checkout.assume(state.tree)?;
            Workspace::new(
                self.context,
                checkout,
                "0",
                Some(self.flight.path(flight::KEPT)),
                &self.books.ledgers(),
            )?
        } else {
            self.queue.lock().line.checkout = Some(checkout);
            self.open_worker(&attempt, 0)?
        };
        self.queue.lock().line.take_custody()?;
        pool::reset(&attempt, self.books, &mut workspace, &state)?;
        self.vet_library(&mut workspace)?;
        self.take_baseline(&attempt, &mut workspace)?;
        self.load_library()?;
        Ok(workspace)
    }

    fn open_worker(&self, attempt: &AttemptContext, worker: usize) -> Result<Workspace> {
        pool::open_worker(attempt, self.books, worker, &self.state(), &self.ignored)
    }

    /// `workspace` must hold the branch as it is.
    fn take_baseline(
        &self,
        attempt: &AttemptContext,
        workspace: &mut Workspace,
    ) -> Result<Baseline> {
        let suite = Suite::of_project(&self.context.settings, &workspace.files.dir);
        let baseline = Baseline(
            self.queue
                .check(attempt, workspace, &suite, None, &|| false)?
                .outcomes,
        );
        for red in baseline.red() {
            let outlook = match &red.failing {
                Some(tests) => {
                    format!(
                        "in {}; stories land as long as nothing newly fails",
                        text::count(tests.len(), "test")
                    )
                }
                None => format!(
                    "and the next story has to fix it:\n{}",
                    text::tail(&red.digest, 600)
                ),
            };
            let notice = format!(
                "`{}` is already failing, {outlook}",
                self.context.mask(&red.command)
            );
            self.context.notice_once(&notice, || notice.clone())?;
        }
        let line = &mut self.queue.lock().line;
        if line.state.tree == workspace.files.tree {
            (line.baseline, line.is_baseline_stale) = (baseline.clone(), false);
        }
        Ok(baseline)
    }

    /// Until it wakes, the checkout is the user's again.
    fn rest(&self) -> Result<()> {
        self.queue.lock().line.add_queued()?;
        *lock(&self.context.custody) = None;
        self.flight.release()
    }

    /// Begins again from the checkout as it now is.
    fn wake(&self, first: &mut Option<Workspace>) -> Result<()> {
        *first = None;
        self.queue.lock().line.checkout = None;
        let (state, checkout) = start::open(self.context, self.books, self.branch, self.flight)?;
        self.flight.hold(Slot::Current, self.books, &state)?;
        let mut inner = self.queue.lock();
        (inner.line.state, inner.line.unlanded) = (state, 0);
        inner.line.take_in(&Backlog::load(&self.books.prd.path)?)?;
        drop(inner);
        *first = Some(self.first_workspace(checkout)?);
        Ok(())
    }
}
