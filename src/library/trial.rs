//! A worker tries a story with a draft, in a throw-away repository, and the loop's rules judge it. Nothing lands.

use std::path::Path;

use anyhow::Result;

use super::library_skill::Case;
use super::trace::Exam;
use super::{LibrarySkill, SkillTrainer};
use crate::attempt::{AttemptContext, Showing, file};
use crate::backlog::Backlog;
use crate::bench::{Assignment, Order, Stage};
use crate::checks::{self, Known, Suite};
use crate::config::{AgentChoice, Review};
use crate::model::{ObjectId, Verdict, Work, files};
use crate::skill::Skill;

/// The verdict, and the worker's changes as a patch.
pub(super) type TrialResult = (Verdict, String);

impl SkillTrainer<'_> {
    pub(super) fn try_story(
        &self,
        lesson: &LibrarySkill,
        exam: &Exam,
        start: ObjectId,
    ) -> Result<TrialResult> {
        self.phase(format!("testing {} on {}", lesson.name, exam.story().id))?;
        let attempt = self.attempt(Some(exam.story()), "story");
        let Some((runner, task)) = exam.bench else {
            return self.sit(
                &attempt,
                lesson,
                exam,
                start,
                checks::for_project(&self.context.settings, &self.context.repo.root),
            );
        };
        let (advice, dir) = (Some(&lesson.shown()), attempt.dir.clone());
        let order = Order {
            arm: "trial",
            skill: &self.iterate()?,
            advice,
            worker: AgentChoice::default(),
            task,
            dir,
        };
        let verdict = runner.run(&[order])?.remove(0).verdict;
        Ok((verdict, files::read_text(&attempt.dir.join(file::DIFF))?))
    }

    pub(super) fn try_case(
        &self,
        lesson: &LibrarySkill,
        case: &Case,
        start: ObjectId,
    ) -> Result<TrialResult> {
        self.phase(format!("testing {} on {}", lesson.name, case.story.id))?;
        let given: Vec<_> = case
            .files
            .iter()
            .map(|(path, text)| (path.as_path(), text.as_bytes()))
            .collect();
        let exam = Exam {
            backlog: Backlog::of_one(case.story.clone())?,
            index: 0,
            prd: Path::new("prd.json").into(),
            bench: None,
        };
        let attempt = self.attempt(Some(exam.story()), &case.story.id);
        self.sit(
            &attempt,
            lesson,
            &exam,
            self.store.write(start, &given)?,
            Vec::new(),
        )
    }

    fn iterate(&self) -> Result<Skill> {
        Skill::for_workers(&self.context.repo.root, &self.context.settings)
    }

    fn sit(
        &self,
        attempt: &AttemptContext,
        lesson: &LibrarySkill,
        exam: &Exam,
        start: ObjectId,
        checks: Vec<String>,
    ) -> Result<TrialResult> {
        let (story, review) = (exam.story(), self.context.settings.review);
        let mut stage = Stage::new(attempt, "trial", self.store, start)?;
        stage.provision(attempt, &self.ignored)?;
        let suite = Suite {
            project: checks,
            verify: story.verify.clone(),
        };
        let checked = attempt.check(
            &mut stage.workspace,
            &suite,
            None,
            &mut Known::new(),
            &|| false,
        )?;
        let verify_was_red = checked.outcomes[suite.project.len()..]
            .iter()
            .any(|outcome| !outcome.passed);
        let before = suite.baseline(checked);
        if let Some(red) = before.opaque().next() {
            let command = self.context.mask(&red.command);
            self.context.notice_once("trial", || format!("`{command}` fails in the trial's copy of the project before any work\nhint: if it needs ignored files, name them in `copy`, or give a `setup`"))?;
        }

        let (skill, advice) = (&self.iterate()?, Some(&lesson.shown()));
        let assignment = Assignment {
            backlog: &exam.backlog,
            story,
            prd: &exam.prd,
            checks: &suite.project,
            baseline: &before,
            skill,
            advice,
        };
        let (answer, guard) = stage.work(attempt, &assignment)?;
        let workspace = &mut stage.workspace;
        let (repo, work) = (
            workspace.files.repo.clone(),
            Work {
                base: start,
                tree: workspace.files.tree,
            },
        );
        let (patch, claimed) = (
            files::read_text(&attempt.dir.join(file::DIFF))?,
            answer.reply.status.is_some(),
        );
        if let Some(failure) = guard
            .judge(&repo.changes(start, work.tree)?)
            .or(answer.shortfall(claimed, work.tree != start))
        {
            return Ok((failure, patch));
        }
        let checked =
            attempt.check(workspace, &suite, Some(&before), &mut Known::new(), &|| {
                false
            })?;
        if let Some(failure) = suite.judge(&before, &checked) {
            return Ok((failure, patch));
        }
        let doubts = Showing {
            claimed,
            verify_was_red,
            before: &before,
            after: &suite.baseline(checked),
        }
        .doubts(review, &repo, work)?;
        let needs_review = review != Review::Never && !doubts.is_empty();
        let rejection = needs_review
            .then(|| attempt.review(workspace, story, work, &doubts))
            .transpose()?
            .and_then(|(rejection, _)| rejection);
        Ok((rejection.unwrap_or_else(Verdict::passed), patch))
    }
}
