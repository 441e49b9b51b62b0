//! One attempt, from the prompt to a commit or a saved ref.

use std::time::Instant;

use anyhow::Result;

use super::Run;
use super::books::{Entry, State};
use super::briefing::{Briefer, Briefing};
use super::inspection::{Handwritten, Inspection};
use super::pool;
use super::queue::Candidate;
use crate::attempt::prompt::Advice;
use crate::attempt::{AttemptContext, Guard, Hooks, Showing, Workspace};
use crate::backlog::{Backlog, Story};
use crate::checks::{self, Baseline, Suite};
use crate::config::Review;
use crate::git::Change;
use crate::memory::progress;
use crate::model::clock::Time;
use crate::model::{AttemptFinished, Cause, Event, Stop, Verdict, Work, lock, text};

/// `?` for a verdict: returns it if there is one.
macro_rules! fail_on {
    ($verdict:expr) => {
        if let Some(verdict) = $verdict {
            return Ok(verdict);
        }
    };
}

pub struct Job<'a, 'r> {
    run: &'a Run<'r>,
    attempt: &'a AttemptContext<'a>,
    story: &'a Story,
    workspace: &'a mut Workspace,
    /// The branch when the attempt began.
    base: State,
    baseline: Baseline,
    started: Instant,
    /// `None` until the agent's files have been taken in.
    work: Option<Work>,
    unverified: Vec<String>,
}

impl<'a, 'r> Job<'a, 'r> {
    /// An error is recorded as an interruption, with the work saved, and then returned.
    pub fn run(
        run: &'a Run<'r>,
        attempt: &'a AttemptContext<'a>,
        story: &'a Story,
        workspace: &'a mut Workspace,
    ) -> Result<()> {
        let inner = run.queue.lock();
        let (base, baseline) = (inner.line.state.clone(), inner.line.baseline.clone());
        drop(inner);
        let mut job = Self {
            run,
            attempt,
            story,
            workspace,
            base,
            baseline,
            started: Instant::now(),
            work: None,
            unverified: Vec::new(),
        };
        let outcome = job.judge();
        let verdict = outcome.as_ref().map_or_else(
            |error| Verdict::new(Cause::Interrupted, Stop::of(error).to_string()),
            Clone::clone,
        );
        let wound_up = job
            .wind_up(verdict)
            .inspect_err(|_| run.leave_to_recovery());
        outcome.and(wound_up)
    }

    /// The rules of "done", in order. The first that is broken is the verdict.
    fn judge(&mut self) -> Result<Verdict> {
        let (attempt, settings) = (self.attempt, &self.attempt.context.settings);
        pool::reset(attempt, self.run.books, self.workspace, &self.base)?;
        if self.run.queue.lock().line.is_baseline_stale {
            self.baseline = self.run.take_baseline(attempt, self.workspace)?;
        }
        let checks_before = checks::for_project(settings, &self.workspace.files.dir);
        let instructions = &attempt.instructions(self.workspace, &self.run.skill, self.story)?;
        let advice = &self.consult_library()?;
        let briefing = Briefer {
            context: attempt.context,
            books: self.run.books,
            instructions,
            advice,
        }
        .brief(&self.base, self.story, &checks_before, &self.baseline)?;
        let verify_was_red = settings.review == Review::Auto && self.verify()?.is_some();
        self.workspace.files.checkout(briefing.tree)?;

        let [prd, progress] = [&self.run.books.prd, &self.run.books.progress]
            .map(|book| book.within(&self.workspace.files.dir));
        let answer = attempt.work(
            self.workspace,
            &briefing.prompt,
            [prd, progress, briefing.check_log.clone()],
        )?;
        let (work, handwritten) = self.take_in()?;
        let claimed = answer.reply.status.is_some() || handwritten.claimed;
        self.unverified.clone_from(&answer.reply.unverified);
        fail_on!(self.trespass(&briefing, work)?);
        fail_on!(answer.shortfall(claimed, work.tree != briefing.tree));

        let note = [answer.reply.note, handwritten.note].join("\n\n");
        let text = progress::entry(
            &self.story.reference(),
            Time::now(),
            &attempt.context.mask(&note),
        );
        let patterns = answer
            .reply
            .patterns
            .iter()
            .chain(&handwritten.patterns)
            .map(|pattern| attempt.context.mask(pattern).into_owned());
        let entry = Entry {
            story_key: self.story.key.clone(),
            text,
            patterns: patterns.collect(),
        };
        let mut message = self.commit_message();
        fail_on!(self.settle_lock_files(&entry)?);
        fail_on!(self.pass_hooks(&briefing, &entry, &mut message)?);
        fail_on!(self.pass_verify_alone(&entry)?);
        fail_on!(self.pass_review(&entry, &checks_before, claimed, verify_was_red)?);

        let (work, finished) = (
            self.work.unwrap_or(work),
            self.finished(Verdict::passed(), None),
        );
        let candidate = Candidate {
            work,
            entry,
            message,
            verify: self.story.verify.clone(),
            started: self.started,
            finished,
        };
        self.run.queue.land(attempt, self.workspace, candidate)
    }

    fn consult_library(&self) -> Result<Vec<Advice>> {
        let (context, index) = (self.attempt.context, lock(&self.run.library).clone());
        let Some(choice) =
            index.choose(context, &self.base.backlog, self.story, self.attempt.id)?
        else {
            return Ok(Vec::new());
        };
        context.reporter.emit(Event::Skills(choice.offer))?;
        choice
            .shown
            .iter()
            .map(|lesson| Advice::handed_out(&lesson.shown(), &self.workspace.scratch))
            .collect()
    }

    /// Runs the story's own commands on the workspace as it is.
    fn verify(&mut self) -> Result<Option<Verdict>> {
        let suite = Suite {
            verify: self.story.verify.clone(),
            ..Suite::default()
        };
        let checked = self.run.queue.check(
            self.attempt,
            self.workspace,
            &suite,
            Some(&self.baseline),
            &|| false,
        )?;
        Ok(suite.judge(&self.baseline, &checked))
    }

    /// Separates what the agent did to the project from what it did to the books.
    fn take_in(&mut self) -> Result<(Work, Handwritten)> {
        let (books, dir) = (self.run.books, &self.workspace.files.dir);
        let handwritten = self.inspection(&self.base).of_folder(dir, true)?;
        books.place(dir, &self.base, false)?;
        let work = books.strip(self.base.tree, self.workspace.files.tree)?;
        self.work = Some(work);
        Ok((work, handwritten))
    }

    fn inspection<'s>(&'s self, expected: &'s State) -> Inspection<'s> {
        let (reporter, shelf) = (
            &self.attempt.context.reporter,
            self.attempt.dir.join("set-aside"),
        );
        Inspection {
            books: self.run.books,
            reporter,
            expected,
            story: Some(self.story),
            shelf,
        }
    }

    fn trespass(&mut self, briefing: &Briefing, work: Work) -> Result<Option<Verdict>> {
        let repo = &self.run.books.repo;
        let changes = repo.changes(work.base, work.tree)?;
        let planted = self
            .workspace
            .evict_planted_settings(&self.attempt.dir.join("set-aside"))?;
        let in_submodules = self
            .workspace
            .files
            .restore_submodules(&self.attempt.label())?;
        let in_submodules = in_submodules.iter().map(|(path, saved)| {
            format!("the submodule {} (saved there on {saved})", path.display())
        });
        if let Some((path, place)) = std::mem::take(&mut self.workspace.files.unstorable).first() {
            let summary = format!(
                "git cannot store {}, for its encoding or its filter; it was moved to {}",
                path.display(),
                place.display()
            );
            return Ok(briefing
                .guard
                .judge(&changes)
                .or(Some(Verdict::new(Cause::Unfinished, summary))));
        }
        let mut unresolved = Vec::new();
        for change in &changes {
            unresolved.extend(
                repo.adds_conflict_markers(change)?
                    .then(|| change.path.display()),
            );
        }
        let markers = (!unresolved.is_empty()).then(|| {
            Verdict::new(
                Cause::Unfinished,
                format!(
                    "conflict markers remain in {}",
                    text::listing(unresolved, ", ")
                ),
            )
        });
        Ok(briefing
            .guard
            .judge(&changes)
            .or(Guard::refusal(planted))
            .or(Guard::refusal(in_submodules.collect()))
            .or(markers))
    }

    fn commit_message(&self) -> String {
        let story = self.story.reference();
        format!(
            "feat: {} - {}\n\nRalph-Story: {0}\nRalph-Attempt: {}\n",
            story.id, story.title, self.attempt.id
        )
    }

    /// Makes the workspace hold what would be committed if nothing else landed first.
    fn stage(&mut self, entry: &Entry) -> Result<()> {
        let tree = self.work.map_or(self.base.tree, |work| work.tree);
        let staged = self.run.books.record(&self.base, tree, entry)?;
        self.workspace
            .files
            .checkout(staged.map_or(tree, |state| state.tree))
    }

    /// The hooks go before the checks, so that what they reformat is what gets checked.
    fn pass_hooks(
        &mut self,
        briefing: &Briefing,
        entry: &Entry,
        message: &mut String,
    ) -> Result<Option<Verdict>> {
        let hooks = Hooks {
            attempt: self.attempt,
            branch: self.run.branch,
            head: self.base.commit,
        };
        let Some(work) = self.work.filter(|_| hooks.precede_commits(self.workspace)) else {
            return Ok(None);
        };
        self.stage(entry)?;
        let offered = self.workspace.files.tree;
        let refusal = hooks.before_commit(self.workspace, message)?;
        let (books, found) = (self.run.books, self.workspace.files.tree);
        let committed = books.repo.tree_of(self.base.commit)?;
        // A formatter is also shown the patterns, and any skill or setting that goes in with this story. They stay as they are.
        let is_ralphs = |change: &Change| {
            books.agents.in_git() == Some(&change.path)
                || books.repo.entry(committed, &change.path)
                    != books.repo.entry(work.base, &change.path)
                    && briefing.guard.judge(std::slice::from_ref(change)).is_some()
        };
        let changed = books
            .repo
            .changes(offered, found)?
            .into_iter()
            .filter(|change| !is_ralphs(change));
        let work = books.strip(
            work.base,
            books
                .repo
                .graft(work.tree, found, changed.map(|change| change.path))?,
        )?;
        self.work = Some(work);
        self.workspace.displaced.push(found);
        Ok(self.trespass(briefing, work)?.or(refusal))
    }

    /// In a batch, a later story's work could make this one's `verify` pass.
    fn pass_verify_alone(&mut self, entry: &Entry) -> Result<Option<Verdict>> {
        if self.attempt.context.settings.jobs == 1 || self.story.verify.is_empty() {
            return Ok(None);
        }
        self.stage(entry).and_then(|()| self.verify())
    }

    /// Runs the checks ahead of the queue. Returns their outcomes, or the failure.
    fn check_early(&mut self, entry: &Entry) -> Result<Result<Baseline, Verdict>> {
        self.stage(entry)?;
        let project =
            checks::for_project(&self.attempt.context.settings, &self.workspace.files.dir);
        let suite = Suite {
            project,
            verify: self.story.verify.clone(),
        };
        let checked = self.run.queue.check(
            self.attempt,
            self.workspace,
            &suite,
            Some(&self.baseline),
            &|| false,
        )?;
        Ok(suite
            .judge(&self.baseline, &checked)
            .map_or_else(|| Ok(suite.baseline(checked)), Err))
    }

    /// When a manifest has changed, a check may bring the lock file up to date. That belongs in the commit.
    fn settle_lock_files(&mut self, entry: &Entry) -> Result<Option<Verdict>> {
        let (repo, Some(work)) = (&self.run.books.repo, self.work) else {
            return Ok(None);
        };
        let named = |changes: Vec<Change>, names: &'static str| {
            changes
                .into_iter()
                .map(|it| it.path)
                .filter(move |path| names.split(' ').any(|name| path.ends_with(name)))
        };
        if named(
            repo.changes(work.base, work.tree)?,
            "Cargo.toml pyproject.toml go.mod",
        )
        .next()
        .is_none()
        {
            return Ok(None);
        }
        let seen = self.workspace.displaced.len();
        let failure = self.check_early(entry)?.err();
        if let Some(&left) = self.workspace.displaced.get(seen) {
            let locks = named(
                repo.changes(self.workspace.files.tree, left)?,
                "Cargo.lock uv.lock poetry.lock go.sum",
            );
            self.work = Some(Work {
                tree: repo.graft(work.tree, left, locks)?,
                ..work
            });
        }
        Ok(failure)
    }

    fn pass_review(
        &mut self,
        entry: &Entry,
        checks_before: &[String],
        claimed: bool,
        verify_was_red: bool,
    ) -> Result<Option<Verdict>> {
        let (repo, settings, Some(work)) = (
            &self.run.books.repo,
            &self.attempt.context.settings,
            self.work,
        ) else {
            return Ok(None);
        };
        let project = checks::for_project(settings, &self.workspace.files.dir);
        let dropped: Vec<_> = checks_before
            .iter()
            .filter(|check| !project.contains(check))
            .map(|check| format!("the check `{check}` no longer applies"))
            .collect();
        if settings.review == Review::Never {
            let refusal = || {
                Verdict::new(
                    Cause::ProtectedFile,
                    format!(
                        "{}, and only a reviewer can accept that",
                        dropped.join(", ")
                    ),
                )
            };
            return Ok((project.len() < checks_before.len()).then(refusal));
        }
        // No reviewer is paid for work that fails the checks.
        let after = match self.check_early(entry)? {
            Ok(after) => after,
            Err(failure) => return Ok(Some(failure)),
        };
        let showing = Showing {
            claimed,
            verify_was_red,
            before: &self.baseline,
            after: &after,
        };
        let reasons = [showing.doubts(settings.review, repo, work)?, dropped].concat();
        if reasons.is_empty() {
            return Ok(None);
        }
        let (rejection, unverified) =
            self.attempt
                .review(self.workspace, self.story, work, &reasons)?;
        self.unverified.extend(unverified);
        Ok(rejection)
    }

    fn finished(&self, verdict: Verdict, saved: Option<String>) -> AttemptFinished {
        let mut unverified: Vec<_> = self
            .unverified
            .iter()
            .take(20)
            .map(|criterion| text::one_line(criterion, 300))
            .collect();
        unverified.sort();
        unverified.dedup();
        let (attempt, story, seconds) = (
            self.attempt.id,
            self.story.reference(),
            self.started.elapsed().as_secs_f64(),
        );
        AttemptFinished {
            attempt,
            story,
            verdict,
            seconds,
            usage: self.attempt.usage(),
            work: self.work,
            commit: None,
            saved,
            unverified,
        }
    }

    /// Leaves the workspace clean and the journal complete, however the attempt ended.
    fn wind_up(&mut self, verdict: Verdict) -> Result<()> {
        let (attempt, journal) = (self.attempt, &self.attempt.context.reporter.journal);
        let is_landing = |(_, landing): &(_, Vec<AttemptFinished>)| {
            landing.iter().any(|it| it.attempt == attempt.id)
        };
        anyhow::ensure!(
            !journal.history(|history| history.landing.as_ref().is_some_and(is_landing)),
            "a commit was cut short\nhint: run `ralph loop` again to finish it"
        );
        if !journal.history(|history| history.attempts[&attempt.id].end.is_some()) {
            self.discard(verdict)?;
        } else if attempt.halt().is_none() {
            self.announce()?;
        }
        // Stories may have been added to the PRD while the checks or the reviewer ran.
        let books = self.run.books;
        for tree in std::mem::take(&mut self.workspace.displaced) {
            let prd = books
                .prd
                .in_git()
                .map(|prd| books.repo.read(tree, prd))
                .transpose()?
                .flatten();
            prd.and_then(|prd| Backlog::parse(prd).ok())
                .iter()
                .try_for_each(|edited| self.inspection(&self.base).queue_additions(edited))?;
        }
        Ok(())
    }

    fn announce(&mut self) -> Result<()> {
        let hooks = Hooks {
            attempt: self.attempt,
            branch: self.run.branch,
            head: None,
        };
        if !hooks.has(self.workspace, "post-commit") {
            return Ok(());
        }
        let state = self.run.state();
        pool::reset(self.attempt, self.run.books, self.workspace, &state)?;
        Hooks {
            head: state.commit,
            ..hooks
        }
        .after_commit(self.workspace)
    }

    /// Saves the work on a ref, and only then restores the tree.
    fn discard(&mut self, verdict: Verdict) -> Result<()> {
        let (attempt, repo) = (self.attempt, &self.run.books.repo);
        let expected = self.workspace.files.tree;
        if self.work.is_none() {
            attempt.settle(self.workspace)?;
            self.take_in()?;
        } else if verdict.cause == Cause::Interrupted
            && self.run.queue.lock().line.ensure_in_place().is_ok()
        {
            attempt.undo_changes(self.workspace, expected, "the run was stopping")?;
        }
        let message =
            format!("{} - {}: {verdict}", self.story.id, self.story.title).replace('\0', "");
        let changed = self.work.filter(|work| work.tree != work.base);
        let saved = changed
            .map(|work| repo.save(&attempt.label(), work.tree, self.base.commit, &message))
            .transpose()?;
        self.workspace.files.restore_submodules(&attempt.label())?;
        let mut inner = self.run.queue.lock();
        if self.workspace.is_checkout && inner.line.is_shown() {
            inner.line.follow()?;
            self.workspace.files.checkout(inner.line.state.tree)?;
            if attempt.context.backend() == crate::process::sandbox::Backend::Off {
                self.workspace
                    .files
                    .publish_index(repo.tree_of(inner.line.state.commit)?)?;
            }
        }
        if self.workspace.is_checkout && !inner.line.is_shown() {
            self.run
                .books
                .withdraw_marks(inner.line.state.backlog.open(), &attempt.context.reporter)?;
        }
        inner.line.defend_books(attempt.dir.join("set-aside"))?;
        attempt
            .context
            .reporter
            .emit(Event::AttemptFinished(self.finished(verdict, saved)))
    }
}
