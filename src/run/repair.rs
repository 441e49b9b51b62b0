//! Learning from parked stories, and giving them another go.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::skills::{self, Place};
use super::start::Changed;
use super::status::{self, Liveness, State};
use super::worker::{Run, Worker};
use crate::attempt::ProjectState;
use crate::backlog::{Backlog, Standing, Story};
use crate::context::AttemptContext;
use crate::journal::{History, Hold, Reporter};
use crate::library::{Library, LibrarySkill, Records, SkillTrainer};
use crate::model::{AttemptId, Cause, Event, Repair, SkillRef, StoryRef, Usage, files};
use crate::skill;

/// What a run does about parked stories.
#[derive(Default)]
pub struct Repairs {
    /// The keys of the only stories that may start, for `ralph repair`.
    pub(super) scope: Option<HashSet<String>>,
    /// Those that wait to be learned from.
    due: Vec<StoryRef>,
    /// Each story gets one repair a run, or one that cannot be done would never end.
    tried: Vec<StoryRef>,
    report: Repair,
    /// Each retried story's key, with the least number of an attempt after its repair.
    reruns: Vec<(String, AttemptId)>,
}

/// The parked stories that a skill could help. One that is blocked needs a person.
pub fn repairable<'a>(backlog: &'a Backlog, history: &History) -> Vec<&'a Story> {
    let is_repairable = |story: &&Story| {
        is_parked(history, &story.key)
            && history
                .last_failure(&story.key)
                .is_some_and(|end| end.verdict.cause != Cause::Blocked)
    };
    backlog.open().filter(is_repairable).collect()
}

fn is_parked(history: &History, key: &str) -> bool {
    matches!(history.hold(key), Some(Hold::Parked(_)))
}

impl Repairs {
    /// Only the parked stories, and those that wait for them.
    pub fn of_parked(backlog: &Backlog, history: &History) -> Self {
        let statuses = status::of_stories(backlog, history, Liveness::NoRun);
        let parked = statuses
            .into_iter()
            .filter(|status| status.state == State::Parked);
        Self {
            scope: Some(parked.map(|status| status.story.key.clone()).collect()),
            due: repairable(backlog, history)
                .into_iter()
                .map(Story::reference)
                .collect(),
            ..Self::default()
        }
    }

    /// The parked stories whose last failure no run has learned from to the end.
    pub fn overdue(backlog: &Backlog, history: &History) -> Self {
        let was_repaired = |story: &StoryRef| {
            let failure = history
                .last_failure(&story.key)
                .and_then(|end| history.attempts.get(&end.attempt));
            let failed_at = failure.map(|attempt| attempt.started);
            let runs_since = history
                .runs
                .iter()
                .filter(|run| Some(run.ended) >= failed_at);
            runs_since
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

    pub fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn request(&mut self, story: StoryRef) {
        if !self.tried.contains(&story) {
            self.due.push(story);
        }
    }

    pub(super) fn take_due(&mut self) -> Vec<StoryRef> {
        std::mem::take(&mut self.due)
    }

    pub(super) fn charge(&mut self, usage: Usage) {
        self.report.learning += usage;
    }

    /// Gives fresh attempts to the stories that what was `learned` may help.
    pub(super) fn retry(&mut self, learned: Learned, reporter: &Reporter) -> Result<()> {
        self.tried.extend(learned.stories.clone());
        self.report.skills.extend(learned.skills);
        for story in learned.stories {
            // A loop has just tried the others, and without a new skill they would fail again.
            let is_worth_it = self.scope.is_some() || learned.helped.contains(&story.key);
            if is_worth_it
                && reporter
                    .journal
                    .history(|history| is_parked(history, &story.key))
            {
                self.reruns.push((
                    story.key.clone(),
                    reporter.journal.history(History::next_attempt),
                ));
                reporter.emit(Event::Retried { story })?;
            }
        }
        Ok(())
    }

    /// Records what the repairs brought, if there were any.
    pub(super) fn conclude(&self, backlog: &Backlog, reporter: &Reporter) -> Result<()> {
        if self.tried.is_empty() && self.report.learning == Usage::default() {
            return Ok(());
        }
        let mut report = self.report.clone();
        for story in &self.tried {
            report.parked.push(story.id.clone());
            if backlog
                .with_key(&story.key)
                .is_some_and(|same| backlog.standing(same) == Standing::Done)
            {
                report.recovered.push(story.id.clone());
            }
        }
        reporter.journal.history(|history| {
            for (key, first) in &self.reruns {
                let later = history.stories[key]
                    .attempts
                    .iter()
                    .filter(|id| *id >= first);
                report.reruns += later.map(|id| history.attempts[id].usage).sum();
            }
        });
        reporter.emit(Event::Repaired(report))
    }
}

/// A worker's task of learning from parked stories. No attempt may be running meanwhile.
pub struct LearningOrder {
    pub stories: Vec<StoryRef>,
    pub library: Library,
    pub place: Place,
    /// Where skills that are learned apart from the checkout are kept.
    pub unlanded: PathBuf,
}

pub struct Learned {
    stories: Vec<StoryRef>,
    skills: Vec<SkillRef>,
    /// The keys of the stories that those skills were written for.
    helped: Vec<String>,
}

impl LearningOrder {
    /// `worker`'s workspace must hold `state`.
    pub(super) fn learn(
        self,
        run: &Run,
        worker: &mut Worker,
        state: &ProjectState,
    ) -> Result<Learned> {
        let context = run.context;
        let journal = &context.reporter.journal;
        let records = Records {
            repo: &context.repo,
            journal,
            backlog: Some((state.backlog.clone(), run.files.prd.name().into())),
        };
        let mut traces = Vec::new();
        for story in &self.stories {
            if let Some(attempt) =
                journal.history(|history| Some(history.last_failure(&story.key)?.attempt))
            {
                traces.push(records.attempt(attempt)?);
            }
        }
        let backup = context.scratch().join("library-before");
        back_up(&self.library, &backup)?;
        let trainer = SkillTrainer::for_project(context, self.library)?;
        let mut written = trainer.learn_from(&traces)?;
        let new_skills: Vec<LibrarySkill> =
            written.iter().map(|(skill, _)| skill.clone()).collect();

        let tree = match self.place {
            Place::Ignored => state.tree,
            Place::Apart => skills::with_skills(&context.repo, state.tree, &new_skills)?,
            Place::Checkout => {
                let in_library = Changed::in_checkout(&context.settings, run.files)?.in_library();
                context.repo.with_checkout_files(state.tree, &in_library)?
            }
        };
        if let Some(refusal) = worker.vet_skills(&AttemptContext::preliminary(context), tree)? {
            let refused = trainer.dir.join("refused");
            trainer.library.go_back_to(&backup, &refused)?;
            context.reporter.notice(format!(
                "what was learned is set aside, since with its files {}\n\
                 hint: have that tool skip `.ralph/`, and run `ralph skill import --force {}`",
                skills::describe(&refusal),
                refused.display()
            ))?;
            written.clear();
        } else if self.place == Place::Apart {
            for new_skill in &new_skills {
                new_skill
                    .to_skill()
                    .write(&self.unlanded.join(skill::FOLDER).join(&new_skill.name))?;
            }
        }
        let helped = written
            .iter()
            .flat_map(|(_, traces)| traces)
            .filter_map(|trace| trace.story());
        Ok(Learned {
            stories: self.stories,
            skills: written.iter().map(|(skill, _)| skill.reference()).collect(),
            helped: helped.map(|story| story.key.clone()).collect(),
        })
    }
}

fn back_up(library: &Library, backup: &Path) -> Result<()> {
    files::remove(backup)?;
    for name in library.names() {
        files::copy_all(&library.dir.join(&name), &backup.join(name))?;
    }
    Ok(())
}
