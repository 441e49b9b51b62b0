//! Once no story is left: the steps of the final check, and the fix stories that they file.

use std::collections::HashSet;
use std::thread::ScopedJoinHandle;

use anyhow::Result;
use serde_json::json;

use super::{Dispatcher, Errand};
use crate::backlog::{Backlog, Standing};
use crate::config::Review;
use crate::git::Head;
use crate::journal::History;
use crate::model::{AttemptFinished, Event, ObjectId, Stop, text};
use crate::run::final_check::{Fault, FinalOrder, Step};
use crate::run::sync;
use crate::run::worker::Task;
use crate::workspace::Workspace;

/// How often each step may file fix stories in one run. After that, what it finds is only reported.
const ROUNDS: usize = 2;

/// How far the final check has got.
#[derive(Default)]
pub(super) struct Verification<'scope> {
    /// Each step that found nothing, with the tree that it looked at.
    passed: Vec<(Step, ObjectId)>,
    /// What has been found, until every step that is running has ended.
    found: Vec<(Step, Vec<Fault>)>,
    /// A step for each time that it filed stories.
    rounds: Vec<Step>,
    /// See [`Dispatcher::begin_clean_clone`].
    cloning: Option<ScopedJoinHandle<'scope, Result<()>>>,
}

/// The landings of the backlog's stories, oldest first.
fn landings<'a>(backlog: &Backlog, history: &'a History) -> Vec<&'a AttemptFinished> {
    let keys: HashSet<_> = backlog.stories().iter().map(|story| &story.key).collect();
    let ends = history
        .attempts
        .values()
        .filter_map(|attempt| attempt.end.as_ref());
    ends.filter(|end| end.commit.is_some() && keys.contains(&end.story.key))
        .collect()
}

/// Whether a story has landed since a run last called the backlog done.
fn has_news(landings: &[&AttemptFinished], history: &History) -> bool {
    let since_done = history
        .runs
        .iter()
        .rev()
        .take_while(|run| run.stop != Some(Stop::Complete) || run.info.only_syncs);
    let attempts: HashSet<_> = since_done.flat_map(|run| &run.attempts).collect();
    landings.iter().any(|end| attempts.contains(&end.attempt))
}

impl Dispatcher<'_, '_> {
    /// The steps that still stand between the branch and "done", if no story does.
    pub(super) fn steps_due(&self) -> Vec<Step> {
        let backlog = self.branch.backlog();
        let left = backlog.count(Standing::Open) + backlog.count(Standing::Blocked);
        if left > 0 || self.sync_due().is_some() {
            return Vec::new();
        }
        let landed = self.context.reporter.journal.history(|history| {
            let landings = landings(backlog, history);
            if has_news(&landings, history) {
                landings.len()
            } else {
                0
            }
        });
        let mut steps = Vec::new();
        if landed >= 1 {
            steps.push(Step::CleanClone);
        }
        if landed >= 2 && self.context.settings.review != Review::Never {
            steps.push(Step::BranchReview);
        }
        let tree = self.branch.state().tree;
        steps.retain(|step| !self.verification.passed.contains(&(*step, tree)));
        steps
    }

    /// Most of the clean clone's files are known already, and the machine is idle while agents think.
    pub(super) fn begin_clean_clone(&mut self) {
        let open = self.branch.backlog().count(Standing::Open);
        let may_finish = self.with_schedule(|it| self.iterations.given_allows(open, it.history));
        if open == 0 || !may_finish || self.verification.cloning.is_some() {
            return;
        }
        let context = self.context;
        let tree = self.branch.state().tree;
        let head = Head {
            branch: self.branch.name.to_owned(),
            commit: self.branch.state().commit,
        };
        let begin = move || Workspace::begin_clean_clone(context, head, tree);
        self.verification.cloning = Some(self.threads.spawn(begin));
    }

    /// With several jobs, they run side by side.
    pub(super) fn start_steps(&mut self) -> Result<()> {
        self.verification.found.clear();
        let steps = self
            .steps_due()
            .into_iter()
            .take(self.context.settings.jobs);
        for (worker, step) in steps.enumerate() {
            self.start_step(worker, step)?;
        }
        Ok(())
    }

    fn start_step(&mut self, worker: usize, step: Step) -> Result<()> {
        if let Some(cloning) = self.verification.cloning.take() {
            // What went wrong there is done again, and reported if it still goes wrong.
            let _ = cloning.join();
        }
        let state = self.branch.state().clone();
        self.budget.expect(1);
        let mut landed = HashSet::new();
        let mut start = None;
        let hints = self.context.reporter.journal.history(|history| {
            let mut hints = history.hints.clone();
            for end in landings(&state.backlog, history) {
                start = start.or(end.work.map(|work| work.base));
                if landed.insert(end.story.key.clone()) {
                    let own = &history.stories[&end.story.key].hints;
                    hints.extend(
                        own.iter()
                            .map(|hint| format!("On {}: {hint}", end.story.id)),
                    );
                }
            }
            hints
        });
        // Git prunes the trees of a branch that was rebased long ago.
        let start = match start {
            Some(tree) if self.context.repo.has_tree(tree)? => tree,
            _ => state.tree,
        };
        let start = self.last_merged()?.unwrap_or(start);
        let order = FinalOrder {
            step,
            start,
            landed,
            baseline: self.baseline.clone(),
            hints,
        };
        self.dispatch(
            worker,
            Errand::Verify(step, state.tree),
            Task::Verify(Box::new(order)),
            state,
        );
        Ok(())
    }

    /// The tree of the default branch as it was last merged in. What it brought is not this backlog's work.
    fn last_merged(&self) -> Result<Option<ObjectId>> {
        let repo = &self.context.repo;
        let (Some(trunk), Some(tip)) = (
            sync::trunk(repo, &self.context.settings)?,
            self.branch.state().commit,
        ) else {
            return Ok(None);
        };
        let fork = repo.merge_base(tip, trunk.tip)?;
        let own = repo.commits_between(&[trunk.tip], tip, None)?;
        match (fork, own.last()) {
            (Some(fork), Some(first)) if !repo.reaches(*first, fork)? => {
                repo.tree_of(Some(fork)).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn receive_faults(
        &mut self,
        step: Step,
        tree: ObjectId,
        faults: Vec<Fault>,
    ) -> Result<()> {
        if faults.is_empty() {
            self.verification.passed.push((step, tree));
        } else {
            self.verification.found.push((step, faults));
        }
        if self
            .slots
            .iter()
            .any(|slot| matches!(slot.errand, Errand::Verify(..)))
        {
            return Ok(());
        }
        let mut to_fix = Vec::new();
        for (step, faults) in std::mem::take(&mut self.verification.found) {
            if self.begin_round(step, &faults)? {
                to_fix.extend(faults.into_iter().map(|fault| (step, fault)));
            }
        }
        if to_fix.is_empty() {
            return Ok(());
        }
        // The runner wrote these, and the rounds limit them, so they count as the user's: the iteration cap allows for them.
        self.context.reporter.emit(Event::Queued {
            stories: fix_stories(self.branch.backlog(), &to_fix),
            by_user: true,
        })
    }

    /// Says what `step` has found. Returns whether it has a round left in which to have that fixed.
    fn begin_round(&mut self, step: Step, faults: &[Fault]) -> Result<bool> {
        let reporter = &self.context.reporter;
        let titles = text::listing(faults.iter().map(|fault| &fault.title), "; ");
        let rounds = self
            .verification
            .rounds
            .iter()
            .filter(|earlier| **earlier == step);
        if rounds.count() == ROUNDS {
            for fault in faults {
                reporter.notice(format!(
                    "still wrong: {}\n{}",
                    fault.title,
                    text::head(&fault.description, 1000)
                ))?;
            }
            self.winding_down = Some(Stop::Stuck(format!(
                "every story is done, but after {ROUNDS} rounds of fixes {} still asks for: {titles}\n\
                 hint: mend that yourself, or run `ralph loop` again for more rounds",
                step.name()
            )));
            return Ok(false);
        }
        self.verification.rounds.push(step);
        reporter.notice(format!("{} asks for: {titles}", step.name()))?;
        Ok(true)
    }
}

/// The stories for `faults`, as JSON text, with ids that `backlog` does not have.
fn fix_stories(backlog: &Backlog, faults: &[(Step, Fault)]) -> Vec<String> {
    let is_free = |id: &String| backlog.stories().iter().all(|story| story.id != *id);
    let ids = (1..).map(|number| format!("FIX-{number}")).filter(is_free);
    let story = |((step, fault), id): (&(Step, Fault), String)| {
        let mut story = json!({"id": id, "title": fault.title, "description": fault.description, "filedBy": step.name()});
        if let Some(command) = &fault.command {
            story["verify"] = json!([command]);
        }
        story.to_string()
    };
    faults.iter().zip(ids).map(story).collect()
}
