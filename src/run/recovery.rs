//! Running it again is resuming: this puts right whatever a killed run left.
//!
//! Every step can itself be cut short and done again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::books::{Books, State};
use super::flight::{self, Flight, Manifest, Slot};
use super::inspection::Inspection;
use crate::attempt::Keeper;
use crate::backlog::{Backlog, Story};
use crate::git::{Custody, Ignored, Repo, Worktree};
use crate::journal::Reporter;
use crate::model::clock::Time;
use crate::model::{AttemptFinished, AttemptStarted, Cause, Event, Usage, Verdict, files, text};
use crate::process::process_tree;

struct Recovery<'a> {
    repo: &'a Arc<Repo>,
    reporter: &'a Reporter,
    flight: &'a Flight,
    manifest: Manifest,
    /// `None` when processes of the run were still alive, and so could have changed anything.
    deadline: Option<Time>,
    shelf: PathBuf,
}

pub fn recover(repo: &Arc<Repo>, reporter: &Reporter, flight: &Flight) -> Result<()> {
    let manifest = flight.manifest();
    let survivors = manifest
        .as_ref()
        .map_or(0, |manifest| process_tree::end_marked(&manifest.token));
    let unfinished = reporter.journal.history(|history| {
        history
            .runs
            .last()
            .filter(|run| run.stop.is_none() && !run.crashed)
            .map(|run| run.ended)
    });
    if let Some(last_event) = unfinished {
        let (died, usage) = manifest
            .as_ref()
            .map_or((last_event, Usage::default()), |manifest| {
                (flight.last_beat(), manifest.usage)
            });
        reporter.emit(Event::RunRecovered { died, usage })?;
        let ended = if survivors > 0 {
            format!(", and ending {survivors} of its processes")
        } else {
            String::new()
        };
        reporter.notice(format!(
            "the last run died at {}; recovering{ended}",
            died.local("%Y-%m-%d %H:%M:%S")
        ))?;
    }
    let mut saved = Vec::new();
    if let Some(manifest) = manifest {
        let shelf = reporter
            .journal
            .dir
            .join("recovered")
            .join(Time::now().local("%Y%m%d-%H%M%S"));
        saved = Recovery {
            repo,
            reporter,
            flight,
            manifest,
            deadline: (survivors == 0).then(|| flight.deadline()),
            shelf,
        }
        .run()?;
    }
    for (start, usage) in open_attempts(reporter) {
        let AttemptStarted {
            attempt,
            story,
            worker,
            ..
        } = start;
        let saved = saved
            .iter()
            .find(|(of, _)| *of == worker)
            .map(|(_, reference)| reference.clone());
        let verdict = Verdict::new(Cause::Interrupted, "the runner died");
        reporter.emit(Event::AttemptFinished(AttemptFinished {
            attempt,
            story,
            verdict,
            seconds: 0.0,
            usage,
            work: None,
            commit: None,
            saved,
            unverified: Vec::new(),
        }))?;
    }
    flight.end()
}

fn open_attempts(reporter: &Reporter) -> Vec<(AttemptStarted, Usage)> {
    reporter.journal.history(|history| {
        history
            .attempts
            .values()
            .filter(|it| it.end.is_none())
            .map(|it| (it.start.clone(), it.usage))
            .collect()
    })
}

impl Recovery<'_> {
    /// Returns the ref that each worker's files were saved on.
    fn run(&self) -> Result<Vec<(usize, String)>> {
        self.clear_leftovers()?;
        self.restore_custody()?;
        let landed = self.roll_forward()?;
        let mut saved = Vec::new();
        if let Some(held) = self
            .flight
            .held(Slot::Current)?
            .filter(|held| self.repo.has_tree(held.tree))
        {
            let books = Books::locate(self.repo, &self.manifest.prd)?;
            saved.extend(
                self.restore_checkout(&books, &held.state(&books)?, &landed)?
                    .map(|reference| (0, reference)),
            );
        }
        landed
            .into_iter()
            .try_for_each(|attempt| self.reporter.emit(Event::AttemptFinished(attempt)))?;
        if !self.manifest.in_place {
            saved = open_attempts(self.reporter)
                .iter()
                .filter_map(|(start, _)| self.save_worker(start).transpose())
                .collect::<Result<_>>()?;
        }
        Ok(saved)
    }

    fn is_the_users(&self, path: &Path) -> bool {
        self.deadline.is_some_and(|deadline| {
            files::changed_at(&self.repo.root.join(path)).is_some_and(|changed| changed > deadline)
        })
    }

    fn clear_leftovers(&self) -> Result<()> {
        let is_from_the_run = |path: &PathBuf| {
            !self.is_the_users(path)
                && files::changed_at(path)
                    .is_some_and(|at| at.unix() >= self.manifest.started.unix())
        };
        let named = |folder: &Path, prefix: &'static str| {
            files::children(folder).into_iter().filter(move |path| {
                path.file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(prefix))
            })
        };
        let partial_writes = named(
            self.manifest.prd.parent().unwrap_or(&self.repo.root),
            files::UNFINISHED_PREFIX,
        );
        let locks = self.repo.lock_files().into_iter().filter(is_from_the_run);
        locks
            .chain(named(&self.repo.git_dir, "ralph-index"))
            .chain(partial_writes)
            .try_for_each(|path| files::remove(&path))?;
        // A check may have left something there that cannot be deleted, and that is no reason to stop.
        let _ = files::remove(&self.manifest.scratch);
        Ok(())
    }

    fn restore_custody(&self) -> Result<()> {
        let is_untouched = self.deadline.is_none_or(|deadline| {
            Custody::changed_at(self.repo).is_none_or(|changed| changed <= deadline)
        });
        if let Some(custody) = files::read_json::<Custody>(&self.flight.path(flight::CUSTODY))?
            .filter(|_| is_untouched)
        {
            self.report_put_back(custody.restore(self.repo, &self.shelf.join("git"))?)?;
        }
        files::remove(&self.flight.path(flight::CUSTODY))
    }

    fn report_put_back(&self, things: Vec<String>) -> Result<()> {
        if things.is_empty() {
            Ok(())
        } else {
            self.reporter
                .notice(format!("put back {}", text::listing(things, ", ")))
        }
    }

    /// Finishes a landing that was under way: its commits were verified. Returns the attempts that are now on the branch.
    fn roll_forward(&self) -> Result<Vec<AttemptFinished>> {
        let Some((from, attempts)) = self
            .reporter
            .journal
            .history(|history| history.landing.clone())
        else {
            return Ok(Vec::new());
        };
        let (branch, Some(last)) = (
            &self.manifest.branch,
            attempts.last().and_then(|attempt| attempt.commit),
        ) else {
            return Ok(Vec::new());
        };
        if self.repo.tip(branch) == from {
            self.repo.advance(branch, from, last)?;
        }
        if !self
            .repo
            .tip(branch)
            .is_some_and(|tip| self.repo.reaches(tip, last))
        {
            return Ok(Vec::new());
        }
        if self
            .flight
            .held(Slot::Next)?
            .is_some_and(|next| next.commit == Some(last))
        {
            self.flight.promote_next()?;
        }
        Ok(attempts)
    }

    /// Returns the ref that keeps what was found.
    fn restore_checkout(
        &self,
        books: &Books,
        held: &State,
        landed: &[AttemptFinished],
    ) -> Result<Option<String>> {
        let (repo, tip) = (self.repo, self.repo.tip(&self.manifest.branch));
        let is_on_branch = repo.branch().as_ref() == Some(&self.manifest.branch);
        // Asked now, before recovery itself has touched the file.
        let edited_since = self.is_the_users(&books.prd.path);
        if edited_since || tip != held.commit {
            self.reopen_unverified(books, held, tip == held.commit)?;
        } else {
            self.restore_books(books, held, is_on_branch)?;
        }
        self.report_put_back(Keeper::recover(
            self.flight.path(flight::KEPT),
            &repo.root,
            &self.shelf,
            |path| self.is_the_users(path),
        )?)?;
        if !is_on_branch || tip != held.commit {
            return Ok(None);
        }
        let mut checkout =
            Worktree::of_checkout(repo, Ignored::kept_in(self.flight.path(flight::IGNORED))?)?;
        checkout.assume(held.tree)?;
        let (theirs, mut ours): (Vec<_>, Vec<_>) = checkout
            .differences(held.tree)?
            .into_iter()
            .partition(|path| {
                if books.prd.in_git() == Some(path) {
                    edited_since
                } else {
                    self.is_the_users(path)
                }
            });
        let is_all_ours = self.manifest.in_place && theirs.iter().all(|path| books.is_own(path));
        if !is_all_ours {
            // The user may be building on the rest, so only what could mislead a run is undone.
            let from = self
                .reporter
                .journal
                .history(|history| history.landing.as_ref().and_then(|(from, _)| *from));
            let arriving = if landed.is_empty() {
                Vec::new()
            } else {
                repo.changes(repo.tree_of(from)?, held.tree)?
            };
            ours.retain(|path| {
                self.manifest.in_place && (books.is_own(path) || path.ends_with(".gitignore"))
                    || arriving.iter().any(|change| change.path == *path)
            });
        } else if theirs.is_empty() {
            // Should this be cut short, what it has changed must not look like the user's doing.
            self.flight.beat()?;
        }
        let found = if is_all_ours {
            checkout.snapshot()?
        } else {
            checkout.stage(&ours)?
        };
        let saved = (!ours.is_empty() && landed.is_empty())
            .then(|| repo.save("recovered/checkout", found, tip, "What a crashed run left"))
            .transpose()?;
        saved.iter().try_for_each(|saved| {
            self.reporter.notice(format!(
                "what it left in the working tree is saved on {saved}"
            ))
        })?;
        if is_all_ours {
            checkout.checkout(repo.graft(held.tree, found, &theirs)?)?;
            checkout.restore_submodules("recovered/checkout")?;
        } else {
            checkout.restore(held.tree, &ours)?;
        }
        if is_all_ours || !landed.is_empty() {
            checkout.publish_index(repo.tree_of(tip)?)?;
        }
        Ok(saved)
    }

    /// Keeps the stories that were added, and puts the books back as the runner had them.
    fn restore_books(&self, books: &Books, held: &State, is_on_branch: bool) -> Result<()> {
        let inspection = Inspection {
            books,
            reporter: self.reporter,
            expected: held,
            story: None,
            shelf: self.shelf.clone(),
        };
        if is_on_branch || books.prd.is_loose {
            Backlog::load(&books.prd.path)
                .ok()
                .iter()
                .try_for_each(|edited| inspection.queue_additions(edited))?;
        }
        // In place, the tracked ones are saved and restored with the rest of the tree.
        let all = is_on_branch && !self.manifest.in_place;
        if books.were_edited(held, all)? {
            for book in [&books.prd, &books.progress]
                .into_iter()
                .filter(|book| book.path.is_file())
            {
                files::copy_all(
                    &book.path,
                    &self.shelf.join(book.path.file_name().unwrap_or_default()),
                )?;
            }
            books.place(&self.repo.root, held, all)?;
        }
        Ok(())
    }

    /// The user has been at the PRD since, so their edits stand; but not a mark that the runner never verified.
    fn reopen_unverified(&self, books: &Books, held: &State, suspect_all: bool) -> Result<()> {
        let in_flight = open_attempts(self.reporter);
        let is_suspect = |story: &&Story| {
            suspect_all
                || in_flight
                    .iter()
                    .any(|(start, _)| start.story.key == story.key)
        };
        books.withdraw_marks(held.backlog.open().filter(is_suspect), self.reporter)
    }

    fn save_worker(&self, start: &AttemptStarted) -> Result<Option<(usize, String)>> {
        let dir = super::pool::worker_dir(self.repo, start.worker);
        let Some(mut files) = Worktree::existing(self.repo, &dir)? else {
            return Ok(None);
        };
        let (before, found) = (files.tree, files.snapshot()?);
        if found == before {
            return Ok(None);
        }
        let saved = self.repo.save(
            &format!("recovered/{}", text::slug(&start.story.id)),
            found,
            files.head(),
            "What a crashed run left",
        )?;
        self.reporter.notice(format!(
            "what it had of {} is saved on {saved}",
            start.story.id
        ))?;
        Ok(Some((start.worker, saved)))
    }
}
