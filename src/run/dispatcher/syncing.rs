//! Before any story: merging the default branch in, or saying that it is ahead.

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::Prepared;
use crate::backlog::{Standing, Story};

use crate::model::{Event, Problem, Stop};
use crate::run::sync::{self, Lag};
use crate::run::{Scope, revert};

/// A merge that this run is to make.
pub(super) struct Sync {
    pub story: Story,
    lag: Lag,
}

impl Dispatcher<'_, '_> {
    pub(super) fn plan_sync(&mut self) -> Result<()> {
        let context = self.context;
        let name = self.branch.name;
        let trunk = sync::trunk(&context.repo, &context.settings)?;
        if self.scope == Scope::Sync {
            trunk.as_ref().with_context(|| {
                Problem::new("there is no default branch, such as main, to merge")
                    .hint("`git remote set-head origin --auto` asks the remote which it is")
            })?;
        }
        let (Some(trunk), Some(tip)) = (trunk, self.branch.state().commit) else {
            return Ok(());
        };
        if trunk.name == name {
            return Ok(());
        }
        let Some(lag) = Lag::of(&context.repo, tip, trunk, self.run.files.prd.in_git())? else {
            return Ok(());
        };
        let has_work = self.branch.backlog().count(Standing::Open) > 0;

        if self.scope != Scope::Sync {
            // Merging into a finished branch would only give its pull request a second life.
            if lag.is_merged
                && !has_work
                && !lag.brings_stories(self.run.files, self.branch.backlog())?
            {
                return Ok(());
            }
            if !context.settings.pushes() && !lag.is_merged {
                return context.reporter.notice(lag.notice(name));
            }
        }
        let story = lag.story(name)?;
        let is_held = (context.reporter.journal).history(|it| it.hold(&story.key).is_some());
        if is_held && self.scope != Scope::Sync {
            return context.reporter.notice(lag.notice(name));
        }
        if is_held {
            let story = story.reference();
            context.reporter.emit(Event::Retried { story })?;
        }
        self.iterations.allow_for(1, 0);
        self.sync = Some(Sync { story, lag });
        Ok(())
    }

    /// The merge, for as long as it is still to be tried.
    pub(super) fn sync_due(&self) -> Option<&Story> {
        let story = &self.sync.as_ref()?.story;
        let journal = &self.context.reporter.journal;
        journal
            .history(|history| history.hold(&story.key).is_none())
            .then_some(story)
    }

    /// What the runner does of `story` itself, before any agent is called.
    pub(super) fn prepare(&self, story: &Story) -> Result<Option<Prepared>> {
        let (files, state) = (self.run.files, self.branch.state());
        match &self.sync {
            Some(sync) if sync.story.key == story.key => sync.lag.prepare(files, state).map(Some),
            _ => revert::prepare(files, state, story),
        }
    }

    /// How `ralph sync` ends, unless something has stopped it.
    pub(super) fn ending_of_sync(&self) -> Stop {
        match &self.sync {
            None => Stop::Complete,
            Some(sync) => Stop::Stuck(format!(
                "{0} could not be merged\nhint: run `ralph sync` again, or `git merge {0}` on {1}",
                sync.lag.trunk.name, self.branch.name
            )),
        }
    }
}
