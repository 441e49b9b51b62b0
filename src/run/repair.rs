//! Learning from parked stories, and giving them another go.

use std::collections::HashSet;

use anyhow::Result;

use super::Run;
use super::status::{self, State};
use crate::attempt::Workspace;
use crate::backlog::{Backlog, Standing, Story};
use crate::journal::{History, Hold};
use crate::library::{Records, SkillTrainer};
use crate::model::{AttemptId, Cause, Event, Repair, StoryRef, Usage};

/// What a run does about parked stories.
#[derive(Default)]
pub struct Repairs {
    /// The only stories that may start, for `ralph repair`.
    scope: Option<HashSet<String>>,
    /// Those that wait to be learned from.
    due: Vec<StoryRef>,
    /// Each story gets one repair a run, or one that cannot be done would never end.
    tried: Vec<StoryRef>,
    report: Repair,
    /// Each retried story's first attempt after its repair is at least this.
    reruns: Vec<(String, AttemptId)>,
}

/// The parked stories that a skill could help. One that is blocked needs a person.
pub fn repairable<'a>(backlog: &'a Backlog, history: &History) -> Vec<&'a Story> {
    let is_repairable = |story: &&Story| {
        matches!(history.hold(&story.key), Some(Hold::Parked(_)))
            && history
                .last_failure(&story.key)
                .is_some_and(|end| end.verdict.cause != Cause::Blocked)
    };
    backlog.open().filter(is_repairable).collect()
}

impl Repairs {
    /// Only the parked stories, and those that wait for them.
    pub fn of_parked(backlog: &Backlog, history: &History) -> Self {
        let parked = status::of_stories(backlog, history, false)
            .into_iter()
            .filter(|status| status.state == State::Parked);
        let due = repairable(backlog, history)
            .into_iter()
            .map(Story::reference)
            .collect();
        Self {
            scope: Some(parked.map(|status| status.story.key.clone()).collect()),
            due,
            ..Self::default()
        }
    }

    /// The parked stories whose last failure no run has learned from to the end.
    pub fn overdue(backlog: &Backlog, history: &History) -> Self {
        let was_repaired = |story: &StoryRef| {
            let failed = history
                .last_failure(&story.key)
                .and_then(|end| history.attempts.get(&end.attempt))
                .map(|it| it.started);
            let since = history.runs.iter().filter(|run| Some(run.ended) >= failed);
            since
                .filter_map(|run| run.repair.as_ref())
                .any(|repair| repair.parked.contains(&story.id))
        };
        let parked = repairable(backlog, history)
            .into_iter()
            .map(Story::reference);
        Self {
            due: parked.filter(|story| !was_repaired(story)).collect(),
            ..Self::default()
        }
    }

    pub fn allows(&self, story: &Story) -> bool {
        self.scope
            .as_ref()
            .is_none_or(|scope| scope.contains(&story.key))
    }

    pub fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn request(&mut self, story: StoryRef) {
        if !self.tried.contains(&story) {
            self.due.push(story);
        }
    }

    /// No attempt may be running. Where the library is in the checkout, the run steps back from it as for a pause.
    pub(super) fn carry_out(&mut self, run: &Run, first: &mut Option<Workspace>) -> Result<()> {
        let (context, due) = (run.context, std::mem::take(&mut self.due));
        let (journal, backlog) = (
            &context.reporter.journal,
            run.queue.lock().line.state.backlog.clone(),
        );
        let records = Records {
            repo: &context.repo,
            journal,
            backlog: Some((backlog, run.books.prd.name().into())),
        };
        let failures: Vec<_> = journal.history(|history| {
            due.iter()
                .filter_map(|story| Some(history.last_failure(&story.key)?.attempt))
                .collect()
        });
        let traces = failures
            .into_iter()
            .map(|attempt| records.attempt(attempt))
            .collect::<Result<Vec<_>>>()?;

        let (library, is_apart, before) = (
            run.load_library()?,
            run.keeps_library_apart(),
            context.meter.spent(),
        );
        if !is_apart {
            run.rest()?;
        }
        let trainer = SkillTrainer::new(context, &context.repo, library, run.ignored.clone())?;
        let (backup, learned) = (run.back_up(&trainer.library)?, trainer.learn_from(&traces));
        self.report.learning += context.meter.spent() - before;
        let mut learned = learned?;
        if !run.take_up(
            &trainer,
            &Vec::from_iter(learned.iter().map(|(lesson, _)| lesson)),
            &backup,
            first,
        )? {
            learned.clear();
        }
        self.tried.extend(due.clone());
        self.report
            .skills
            .extend(learned.iter().map(|(lesson, _)| lesson.reference()));

        // A loop has just tried them without a new skill.
        let is_helped = |story: &StoryRef| {
            learned
                .iter()
                .flat_map(|(_, traces)| traces)
                .any(|trace| trace.story().is_some_and(|it| it.key == story.key))
        };
        for story in due
            .into_iter()
            .filter(|story| self.scope.is_some() || is_helped(story))
        {
            if journal.history(|history| matches!(history.hold(&story.key), Some(Hold::Parked(_))))
            {
                self.reruns
                    .push((story.key.clone(), journal.history(History::next_attempt)));
                context.reporter.emit(Event::Retried { story })?;
            }
        }
        Ok(())
    }

    pub(super) fn conclude(self, run: &Run) -> Result<()> {
        if self.tried.is_empty() && self.report.learning == Usage::default() {
            return Ok(());
        }
        let (backlog, reporter) = (
            run.queue.lock().line.state.backlog.clone(),
            &run.context.reporter,
        );
        let is_done = |story: &&StoryRef| {
            backlog
                .with_key(&story.key)
                .is_some_and(|it| backlog.standing(it) == Standing::Done)
        };
        let reruns = reporter.journal.history(|history| {
            let since = |(key, first): &(String, AttemptId)| {
                history.stories[key]
                    .attempts
                    .iter()
                    .filter(|id| *id >= first)
                    .map(|id| history.attempts[id].usage)
                    .sum()
            };
            self.reruns.iter().map(since).sum()
        });
        let ids = |story: &StoryRef| story.id.clone();
        let (parked, recovered) = (
            self.tried.iter().map(ids).collect(),
            self.tried.iter().filter(is_done).map(ids).collect(),
        );
        reporter.emit(Event::Repaired(Repair {
            parked,
            recovered,
            reruns,
            ..self.report
        }))
    }
}
