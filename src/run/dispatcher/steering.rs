//! Taking in what the user does during a run: commands, commits and edits.

use anyhow::Result;

use super::Dispatcher;
use crate::backlog::Standing;

use crate::model::{Event, Stop};

impl Dispatcher<'_, '_> {
    pub(super) fn take_in_steering(&mut self) -> Result<()> {
        self.pause_or_resume()?;

        if self.is_paused || self.is_learning() {
            return Ok(());
        }
        self.take_in_changes()?;
        // A story that is added can wait for the batches that are being checked.
        if self.queue.is_quiet()
            && let Some(added) = self.branch.add_queued()?
        {
            self.iterations.allow_for(added.by_user, added.by_others);
        }
        self.release_answered()
    }

    /// An answer gives a story fresh attempts, whether a command or the user's editor wrote it.
    fn release_answered(&self) -> Result<()> {
        let reporter = &self.context.reporter;
        for story in self.branch.backlog().open() {
            let answers = story.answers.len();
            let is_running = || self.attempts.values().any(|it| it.story().key == story.key);
            if answers > 0
                && reporter
                    .journal
                    .history(|history| history.has_new_answer(&story.key, answers))
                && !is_running()
            {
                let story = story.reference();
                reporter.emit(Event::Answered { story, answers })?;
            }
        }
        Ok(())
    }

    /// Returns whether the user has changed the branch, so that every batch must start again.
    pub(super) fn take_in_changes(&mut self) -> Result<bool> {
        let open_before = self.branch.backlog().count(Standing::Open);
        let has_commits = self.branch.follow_commits()?;
        let has_edits = self.branch.take_in_edits()?;
        if has_commits {
            self.is_baseline_current = false;
        }
        if has_commits || has_edits {
            self.queue.restart();
            self.allow_for_growth_since(open_before);
        }
        Ok(has_commits || has_edits)
    }

    pub(super) fn allow_for_growth_since(&mut self, open_before: usize) {
        let growth = self
            .branch
            .backlog()
            .count(Standing::Open)
            .saturating_sub(open_before);
        // An agent can reach a PRD that is outside the project.
        match self.run.files.prd.inside {
            Some(_) => self.iterations.allow_for(growth, 0),
            None => self.iterations.allow_for(0, growth),
        }
    }

    /// A pause begins once the running attempts have finished. After it, the run reads the checkout anew.
    fn pause_or_resume(&mut self) -> Result<()> {
        let wants_pause = self
            .context
            .reporter
            .journal
            .history(|history| history.paused);
        if wants_pause == self.is_paused || !self.is_idle() {
            return Ok(());
        }
        self.is_paused = wants_pause;
        let is_shown = self.branch.is_shown()?;
        if wants_pause {
            let may = if is_shown {
                "edit the PRD or commit"
            } else {
                "add stories"
            };
            return self
                .context
                .reporter
                .notice(format!("paused; you may {may}, and then `ralph resume`"));
        }
        let open_before = self.branch.backlog().count(Standing::Open);
        self.branch.follow_commits()?;
        if is_shown {
            self.branch.adopt_own_files()?;
        }
        self.allow_for_growth_since(open_before);
        self.take_stock()
    }

    /// A running attempt sees a skip or a drop by itself. One that is waiting cannot.
    pub(super) fn withdraw_skipped(&mut self) -> Result<()> {
        for id in self.waiting_attempts() {
            let key = &self.attempts[&id].story().key;
            if self
                .context
                .reporter
                .journal
                .history(|history| history.is_unwanted(key))
            {
                self.interrupt(id, &Stop::Requested)?;
            }
        }
        Ok(())
    }
}
