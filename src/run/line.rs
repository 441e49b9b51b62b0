//! The branch as the runner knows it, and the only code that moves it.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use super::books::{Books, State};
use super::flight::{self, Flight, Slot};
use super::inspection::Inspection;
use crate::attempt::{RunContext, Workspace};
use crate::backlog::Backlog;
use crate::checks::Baseline;
use crate::git::{Custody, Worktree};
use crate::model::{AttemptFinished, Event, files, fingerprint, lock, text};
use crate::process::sandbox::Backend;

pub struct Line<'a> {
    pub context: &'a RunContext,
    pub books: &'a Books,
    pub flight: &'a Flight,
    pub branch: &'a str,
    pub signs: bool,
    pub state: State,
    pub baseline: Baseline,
    /// The user has committed since the baseline was taken.
    pub is_baseline_stale: bool,
    /// How many of the queued stories are only in `state`. They stay in the queue until a commit holds them.
    pub unlanded: usize,
    /// The user's checkout, when attempts happen elsewhere.
    pub checkout: Option<Worktree>,
}

/// A verified state, and what is said of it.
pub struct Arrival {
    pub state: State,
    pub message: String,
    pub finished: AttemptFinished,
}

impl Line<'_> {
    /// Whether the checkout shows the branch.
    pub fn is_shown(&self) -> bool {
        self.books.repo.branch().as_deref() == Some(self.branch)
    }

    /// Keeps the skills that are only in `state`, until a commit holds them.
    pub fn unlanded_skills(&self) -> PathBuf {
        self.context
            .reporter
            .journal
            .dir
            .join("unlanded")
            .join(fingerprint([self.branch]))
    }

    /// In place, the books that git tracks are looked after with the rest of the workspace.
    fn minds_tracked_books(&self) -> bool {
        self.checkout.is_some() && self.is_shown()
    }

    /// Changes the books without a commit. They go in with the next story.
    pub fn amend(&mut self, state: State) -> Result<()> {
        self.flight.hold(Slot::Current, self.books, &state)?;
        self.books
            .place(&self.books.repo.root, &state, self.is_shown())?;
        self.state = state;
        Ok(())
    }

    /// Sets aside what was done to the checkout's books while agents ran.
    pub fn defend_books(&self, shelf: PathBuf) -> Result<()> {
        let (root, all) = (&self.books.repo.root, self.minds_tracked_books());
        if self.books.were_edited(&self.state, all)? {
            Inspection {
                books: self.books,
                reporter: &self.context.reporter,
                expected: &self.state,
                story: None,
                shelf,
            }
            .of_folder(root, all)?;
            self.books.place(root, &self.state, all)?;
        }
        Ok(())
    }

    /// Writes the queued stories into the PRD. Returns how many came from the user, and how many from elsewhere.
    pub fn add_queued(&mut self) -> Result<(usize, usize)> {
        let reporter = &self.context.reporter;
        let queued = reporter
            .journal
            .history(|history| history.queued[self.unlanded..].to_vec());
        if queued.is_empty() {
            return Ok((0, 0));
        }
        let ids = self.add(&queued)?;
        let by_user = queued
            .iter()
            .filter(|(_, by_user)| *by_user)
            .count()
            .min(ids.len());
        let counts = (by_user, ids.len() - by_user);
        self.unlanded += queued.len();
        let is_on_disk = self.is_shown() || self.books.prd.is_loose;
        let count = if is_on_disk {
            std::mem::take(&mut self.unlanded)
        } else {
            0
        };
        reporter.emit(Event::Added { count, ids }).map(|()| counts)
    }

    /// The branch has its own copy of the PRD, with the marks in it; the one that the user saw may have new stories.
    pub fn take_in(&mut self, written: &Backlog) -> Result<()> {
        let stories = written.sources_added_since(&self.state.backlog);
        match stories.is_empty() {
            true => Ok(()),
            // The switch to the branch has taken them out of the file.
            false if self.is_shown() => self.context.reporter.emit(Event::Queued {
                stories,
                by_user: true,
            }),
            false => self
                .add(
                    &stories
                        .into_iter()
                        .map(|story| (story, true))
                        .collect::<Vec<_>>(),
                )
                .map(drop),
        }
    }

    /// Returns the ids of those that are new.
    fn add(&mut self, queued: &[(String, bool)]) -> Result<Vec<String>> {
        let reporter = &self.context.reporter;
        let before = self.state.backlog.clone();
        // Together first, since one may depend on a later one.
        let mut backlog = before.extended(queued).unwrap_or(before.clone());
        for addition in queued {
            match backlog.extended(std::slice::from_ref(addition)) {
                Ok(extended) => backlog = extended,
                Err(error) => reporter.notice(format!(
                    "a story could not be added: {error:#}\n{}",
                    text::one_line(&addition.0, 1000)
                ))?,
            }
        }
        let ids: Vec<_> = backlog.stories()[before.stories().len()..]
            .iter()
            .map(|story| story.reference().id)
            .collect();
        self.amend(self.books.bind(State {
            backlog,
            ..self.state.clone()
        })?)?;
        Ok(ids)
    }

    /// With the sandbox off, notes git's state as the one to put back after each child.
    /// Not with `--worktree`, where the user's own use of git could not be told from an agent's.
    pub fn take_custody(&self) -> Result<()> {
        if self.context.backend() != Backend::Off || self.context.settings.worktree {
            return Ok(());
        }
        let (repo, mut held) = (&self.books.repo, lock(&self.context.custody));
        let custody = Custody::take(repo, self.branch, &RunContext::workspaces_of(repo))?;
        if held.as_ref() != Some(&custody) {
            custody.anchor(repo)?;
        }
        self.set_custody(&mut held, Some(custody))
    }

    fn set_custody(&self, held: &mut Option<Custody>, custody: Option<Custody>) -> Result<()> {
        if *held != custody {
            files::replace(
                &self.flight.path(flight::CUSTODY),
                serde_json::to_vec(&custody)?,
            )?;
            *held = custody;
        }
        Ok(())
    }

    /// Follows the branch if the user has committed to it. Returns whether they have.
    pub fn follow(&mut self) -> Result<bool> {
        let (repo, old) = (&self.books.repo, &self.state);
        if repo.tip(self.branch) != old.commit {
            self.context.enforce_custody(
                &self
                    .context
                    .reporter
                    .journal
                    .attempt_dir(0)
                    .join("set-aside"),
            )?;
        }
        let commit = repo.tip(self.branch);
        if commit == old.commit {
            return Ok(false);
        }
        ensure!(
            commit.is_some(),
            "the branch {} was deleted during the run\nhint: `git reflog` shows its commits",
            self.branch
        );
        let (before, after) = (repo.tree_of(old.commit)?, repo.tree_of(commit)?);
        let pending = repo
            .changes(before, old.tree)?
            .into_iter()
            .filter(|change| repo.entry(after, &change.path) == change.old);
        let tree = repo.edit(
            after,
            pending
                .map(|change| (change.path, change.new))
                .collect::<Vec<_>>(),
        )?;
        let loaded = self.books.load(commit, tree)?;
        // `git commit -a` during an attempt takes in whatever the PRD says at that moment.
        if let Some((backlog, ids)) = loaded.backlog.without_marks(old.backlog.open())? {
            self.amend(self.books.bind(State { backlog, ..loaded })?)?;
            self.context
                .reporter
                .notice(super::books::never_verified(&ids))?;
        } else {
            self.flight.hold(Slot::Current, self.books, &loaded)?;
            self.state = loaded;
        }
        self.is_baseline_stale = true;
        self.context.reporter.notice(format!(
            "{} has new commits that are not ralph's; going on from them",
            self.branch
        ))?;
        Ok(true)
    }

    /// An error if the user has taken the files that attempts work in to another branch.
    pub fn ensure_in_place(&self) -> Result<()> {
        ensure!(
            self.checkout.is_some() || self.is_shown(),
            "the checkout left {} during the run, so its files were left as they are\nhint: to work here while ralph runs, pass `--worktree`",
            self.branch
        );
        Ok(())
    }

    /// Commits each arrival and moves the branch once. `workspace` holds the last one's tree.
    pub fn land(
        &mut self,
        mut arrivals: Vec<Arrival>,
        workspace: &Workspace,
        shelf: PathBuf,
    ) -> Result<()> {
        let (repo, reporter, from) = (&self.books.repo, &self.context.reporter, self.state.commit);
        self.ensure_in_place()?;
        self.defend_books(shelf)?;
        let mut parent = from;
        for Arrival {
            state,
            message,
            finished,
        } in &mut arrivals
        {
            parent = Some(repo.commit(state.tree, parent, message, self.signs)?);
            (state.commit, finished.commit) = (parent, parent);
        }
        let (Some(commit), Some(Arrival { state: next, .. })) = (parent, arrivals.last()) else {
            return Ok(());
        };
        self.flight.hold(Slot::Next, self.books, next)?;
        reporter.emit(Event::Landing {
            from,
            attempts: arrivals
                .iter()
                .map(|arrival| arrival.finished.clone())
                .collect(),
        })?;
        if let Some(checkout) = self.checkout.as_ref().filter(|_| self.is_shown()) {
            let pending: Vec<_> = repo
                .changes(repo.tree_of(from)?, self.state.tree)?
                .into_iter()
                .map(|change| change.path)
                .collect();
            if let Err(error) = checkout.fast_forward(self.state.tree, next.tree, &pending) {
                reporter.emit(Event::Landing {
                    from,
                    attempts: Vec::new(),
                })?;
                return Err(anyhow!(
                    "the checkout cannot follow {}: {error}\nhint: commit those changes, or give the PRD a \"branchName\" of its own",
                    self.branch
                ));
            }
        }
        let mut custody = lock(&self.context.custody);
        repo.advance(self.branch, from, commit)?;
        let mut expected = custody.clone();
        expected
            .iter_mut()
            .for_each(|custody| custody.expect(commit));
        self.set_custody(&mut custody, expected)?;
        drop(custody);
        self.state = next.clone();
        self.flight.promote_next()?;
        if self.unlanded > 0 {
            reporter.emit(Event::Added {
                count: std::mem::take(&mut self.unlanded),
                ids: Vec::new(),
            })?;
        }
        files::remove(&self.unlanded_skills())?;
        if workspace.is_checkout {
            workspace.files.publish_index(self.state.tree)?;
        }
        self.books.place(&repo.root, &self.state, false)?;
        self.books.place_loose_patterns(&self.state)?;
        arrivals
            .into_iter()
            .try_for_each(|arrival| reporter.emit(Event::AttemptFinished(arrival.finished)))
    }
}
