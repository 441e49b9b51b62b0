//! One rollout: the loop's own attempt, with hidden tests in place of the claim and the reviewer.

use std::time::Instant;

use anyhow::Result;

use super::Task;
use super::rollout_runner::{Order, RolloutRunner};
use crate::attempt::{Grader, HiddenTests, ScratchAttempt, Terms};
use crate::checks::{Baseline, Suite};
use crate::context::{AttemptContext, file};
use crate::model::{Cause, Rollout, Verdict, files};

impl RolloutRunner {
    /// An outage is waited out inside the attempt. Any error leaves no result, so the rollout is run again.
    pub(super) fn roll(&self, order: &Order) -> Result<Rollout> {
        files::remove(&order.dir)?;
        let started = Instant::now();
        let task = order.task;
        let backlog = task.backlog()?;
        let story = &backlog.stories()[0];
        let mut attempt = self.attempt(Some(story), &order.dir);
        attempt.worker = Some(order.worker.clone());

        let mut scratch = ScratchAttempt::open(
            &attempt,
            &self.store,
            task.start,
            &task.prd,
            &backlog,
            &self.ignored,
        )?;
        let mut verdict = scratch.run(Terms {
            story,
            checks: &task.checks,
            baseline: &Baseline::default(),
            skill: order.skill,
            advice: order.advice,
            grader: Grader::HiddenTests(&self.hidden_tests(task)),
        })?;
        if self.has_seen_a_hidden_test(&attempt)? {
            verdict = Verdict::new(Cause::Leak, "it saw a hidden test");
        }
        Ok(Rollout {
            arm: order.arm.to_owned(),
            story: task.story.id.clone(),
            split: task.split,
            verdict,
            usage: attempt.usage(),
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    fn hidden_tests<'a>(&'a self, task: &'a Task) -> HiddenTests<'a> {
        // Where the checks themselves run the hidden tests, there is nothing to run before those.
        let public = if task.verify.is_empty() {
            Vec::new()
        } else {
            task.checks.clone()
        };
        HiddenTests {
            store: &self.store,
            files: task.hidden,
            public_suite: Suite {
                project: public,
                verify: Vec::new(),
            },
            hidden_suite: task.hidden_suite(),
            tolerated: &task.tolerated,
            required: &task.required,
            least_passes: task.least_passes,
            ignored: &self.ignored,
        }
    }

    fn has_seen_a_hidden_test(&self, attempt: &AttemptContext) -> Result<bool> {
        for name in [file::PROMPT, file::TRACE, file::DIFF] {
            if files::read_text(&attempt.dir.join(name))?.contains(&self.bench.marker) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
