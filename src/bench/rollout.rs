//! One rollout: the loop's own attempt, with hidden tests in place of the claim and the reviewer.

use std::time::Instant;

use anyhow::Result;

use super::assemble::names;
use super::rollout_runner::{self, Order, RolloutRunner};
use super::{Assignment, Stage, Task};
use crate::attempt::evidence::{is_test_file, redefines_checks};
use crate::attempt::{AttemptContext, SetupFailed, file};
use crate::backlog::Backlog;
use crate::checks::{Baseline, Known, Suite};
use crate::git::Change;
use crate::model::{Cause, ObjectId, Rollout, Verdict, files, text};
use crate::process::Ending;

impl RolloutRunner {
    /// An outage is waited out inside the attempt. Any error leaves no result, so the rollout is run again.
    pub(super) fn roll(&self, order: &Order) -> Result<Rollout> {
        files::remove(&order.dir)?;
        let (task, started, backlog) = (order.task, Instant::now(), order.task.backlog()?);
        let mut attempt = self.attempt(backlog.stories().first(), &order.dir);
        attempt.worker = Some(order.worker.clone());
        let verdict = match self.work(&attempt, order, &backlog)? {
            Ok(stage) => self.judge(&attempt, task, stage)?,
            Err(failure) => failure,
        };
        let (arm, story, seconds) = (
            order.arm.to_owned(),
            task.story.id.clone(),
            started.elapsed().as_secs_f64(),
        );
        Ok(Rollout {
            arm,
            story,
            split: task.split,
            verdict,
            usage: attempt.usage(),
            seconds,
        })
    }

    /// Returns where the worker worked, unless it has failed already.
    fn work(
        &self,
        attempt: &AttemptContext,
        order: &Order,
        backlog: &Backlog,
    ) -> Result<Result<Stage, Verdict>> {
        let (task, story, store) = (order.task, &backlog.stories()[0], &self.store);
        let mut stage = Stage::new(attempt, "work", store, task.start)?;
        stage.provision(attempt, &self.ignored)?;
        let (Order { skill, advice, .. }, baseline) = (order, &Baseline::default());
        let assignment = Assignment {
            backlog,
            story,
            prd: &task.prd,
            checks: &task.checks,
            baseline,
            skill,
            advice: *advice,
        };
        let (answer, guard) = stage.work(attempt, &assignment)?;
        let (repo, tree) = (&stage.workspace.files.repo, stage.workspace.files.tree);
        let has_seen = |name: &&str| {
            files::read_text(&attempt.dir.join(name))
                .is_ok_and(|seen| seen.contains(&self.bench.marker))
        };
        // The solution may have had to change a script that the checks run.
        let changes: Vec<_> = repo
            .changes(task.start, tree)?
            .into_iter()
            .filter(|change| store.entry(task.hidden, &change.path).is_none())
            .collect();
        let failure = match guard.judge(&changes) {
            _ if [file::PROMPT, file::TRACE, file::DIFF].iter().any(has_seen) => {
                Some(Verdict::new(Cause::Leak, "it saw a hidden test"))
            }
            None if answer.ending == Ending::TimedOut => {
                Some(Verdict::new(Cause::Timeout, "the agent timed out"))
            }
            None if tree == task.start => answer.shortfall(false, false),
            trespass => trespass,
        };
        Ok(failure.map_or(Ok(stage), Err))
    }

    /// Scores the worker's changes in a second tree, which holds nothing else that it left.
    fn judge(&self, attempt: &AttemptContext, task: &Task, worked: Stage) -> Result<Verdict> {
        let repo = &worked.workspace.files.repo;
        let tree = repo.graft(
            worked.workspace.files.tree,
            task.start,
            self.untouchable(task, &worked)?,
        )?;
        let mut stage = Stage::new(attempt, "judge", repo, tree)?;
        drop(worked);
        let outcome = stage
            .provision(attempt, &self.ignored)
            .and_then(|()| self.run_tests(attempt, task, &mut stage, tree));
        outcome.or_else(|error| {
            Ok(
                Verdict::new(Cause::CheckFailed, "the set-up command failed")
                    .with_detail(error.downcast::<SetupFailed>()?.0),
            )
        })
    }

    /// The tests and test settings that the worker changed. They are put back.
    fn untouchable(&self, task: &Task, worked: &Stage) -> Result<Vec<std::path::PathBuf>> {
        let (repo, mut paths) = (&worked.workspace.files.repo, Vec::new());
        for Change { path, old, new } in repo.changes(task.start, worked.workspace.files.tree)? {
            // An imported story may ask for the very test file that its commands look at.
            let is_test = is_test_file(&path) && (old.is_some() || task.verify.is_empty());
            if is_test
                || redefines_checks(&path, &repo.text(old)?, &repo.text(new)?, old.is_some())
                    .is_some()
            {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    fn run_tests(
        &self,
        attempt: &AttemptContext,
        task: &Task,
        stage: &mut Stage,
        tree: ObjectId,
    ) -> Result<Verdict> {
        let workspace = &mut stage.workspace;
        let public = Suite {
            project: task
                .checks
                .iter()
                .filter(|_| !task.verify.is_empty())
                .cloned()
                .collect(),
            ..Suite::default()
        };
        let checked = attempt.check(
            workspace,
            &public,
            Some(&task.tolerated),
            &mut Known::new(),
            &|| false,
        )?;
        if let Some(failure) = public.judge(&task.tolerated, &checked) {
            return Ok(failure);
        }
        workspace
            .files
            .repo
            .import(&self.store, &[task.hidden], &[])?;
        workspace.files.checkout(rollout_runner::overlay(
            &workspace.files.repo,
            tree,
            task.hidden,
        )?)?;
        attempt.set_up(workspace)?;
        let suite = task.hidden_suite();
        let checked = attempt.check(
            workspace,
            &suite,
            Some(&task.tolerated),
            &mut Known::new(),
            &|| false,
        )?;
        let unseen = &task.required - &names(&checked.outcomes);
        let absent = (!unseen.is_empty()).then(|| {
            Verdict::new(
                Cause::CheckFailed,
                format!("hidden tests did not run: {}", text::listing(&unseen, ", ")),
            )
        });
        let (passes, least) = (
            checked
                .outcomes
                .iter()
                .filter_map(|it| it.passes)
                .sum::<u64>(),
            task.least_passes,
        );
        let too_few = (passes < least).then(|| {
            Verdict::new(
                Cause::CheckFailed,
                format!("{passes} hidden tests passed, of at least {least}"),
            )
        });
        Ok(suite
            .judge(&task.tolerated, &checked)
            .or(absent)
            .or(too_few)
            .unwrap_or_else(Verdict::passed))
    }
}
