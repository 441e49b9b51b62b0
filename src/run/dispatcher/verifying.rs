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
    /// The last step that found nothing, and the tree that it looked at.
    passed: Option<(Step, ObjectId)>,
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
    /// The step that still stands between the branch and "done", if no story does.
    pub(super) fn step_due(&self) -> Option<Step> {
        let backlog = self.branch.backlog();
        let left = backlog.count(Standing::Open) + backlog.count(Standing::Blocked);
        if left > 0 || self.sync_due().is_some() {
            return None;
        }
        let landed = self.context.reporter.journal.history(|history| {
            let landings = landings(backlog, history);
            has_news(&landings, history).then_some(landings.len())
        })?;
        let wants_review = landed >= 2 && self.context.settings.review != Review::Never;
        match self.verification.passed {
            Some((step, tree)) if tree == self.branch.state().tree => {
                (step == Step::CleanClone && wants_review).then_some(Step::BranchReview)
            }
            _ => Some(Step::CleanClone),
        }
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

    pub(super) fn start_step(&mut self, step: Step) -> Result<()> {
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
            0,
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
        faults: &[Fault],
    ) -> Result<()> {
        if faults.is_empty() {
            self.verification.passed = Some((step, tree));
            return Ok(());
        }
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
            return Ok(());
        }
        self.verification.rounds.push(step);
        reporter.notice(format!("{} asks for: {titles}", step.name()))?;
        // The runner wrote these, and the rounds limit them, so they count as the user's: the iteration cap allows for them.
        reporter.emit(Event::Queued {
            stories: fix_stories(self.branch.backlog(), step, faults),
            by_user: true,
        })
    }
}

/// The stories for `faults`, as JSON text, with ids that `backlog` does not have.
fn fix_stories(backlog: &Backlog, step: Step, faults: &[Fault]) -> Vec<String> {
    let is_free = |id: &String| backlog.stories().iter().all(|story| story.id != *id);
    let ids = (1..).map(|number| format!("FIX-{number}")).filter(is_free);
    let story = |(fault, id): (&Fault, String)| {
        let mut story = json!({"id": id, "title": fault.title, "description": fault.description, "filedBy": step.name()});
        if let Some(command) = &fault.command {
            story["verify"] = json!([command]);
        }
        story.to_string()
    };
    faults.iter().zip(ids).map(story).collect()
}
