//! What a draft must pass: its story and its test cases, the free audit, and an auditor who did not
//! write it.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use super::trainer::story_ids;
use super::{LibrarySkill, SkillTrainer, Trace};
use crate::agent::Reply;
use crate::attempt::Call;

use crate::library::audit::{self, Giveaways};
use crate::model::{Cause, Role, SkillStatus, template, text};

const MOST_CASES: usize = 5;
/// How many of the traces behind a skill the auditor is shown.
const MOST_ORIGINS: usize = 3;
// In bytes.
const LONGEST_FINDING: usize = 600;
const LONGEST_SKILL: usize = 16 << 10;

impl SkillTrainer<'_> {
    /// Tests a draft and then audits it. It comes back active, or as a draft with its findings.
    pub(super) fn promote(&self, skill: LibrarySkill, traces: &[&Trace]) -> Result<LibrarySkill> {
        let findings = match self.test(&skill, traces)? {
            Ok(solution) => self.audit(&skill, traces, solution)?,
            Err(finding) => vec![finding],
        };
        let status = if findings.is_empty() {
            SkillStatus::Active
        } else {
            SkillStatus::Draft
        };
        Ok(LibrarySkill {
            status,
            findings: Some(findings),
            ..skill
        })
    }

    /// The lines that only the story's solution has, or else what failed.
    fn test(&self, skill: &LibrarySkill, traces: &[&Trace]) -> Result<Result<Vec<String>, String>> {
        let trace = traces.iter().copied().find(|trace| trace.exam.is_some());
        let cases = skill.cases()?;
        let start = self.start(trace)?;
        let exam = trace.and_then(|trace| trace.exam.as_ref());
        if exam.is_none() && cases.is_empty() {
            return Ok(Err(
                "there is nothing to test it on: it has no test case, and no story of its own"
                    .to_owned(),
            ));
        }
        let mut solution = String::new();
        let mut elsewhere = String::new();
        let on_story = exam
            .into_iter()
            .map(|exam| (None, self.try_story(skill, exam, start)));
        let on_cases = cases
            .iter()
            .take(MOST_CASES)
            .map(|case| (Some(&case.story.id), self.try_case(skill, case, start)));
        for (case, result) in on_story.chain(on_cases) {
            let (verdict, patch) = result?;
            let subject = case.map_or("the story", String::as_str);
            if verdict.cause != Cause::Passed {
                return Ok(Err(text::one_line(
                    &format!("it failed on {subject}: {verdict}. {}", verdict.detail),
                    LONGEST_FINDING,
                )));
            }
            match case {
                Some(_) => elsewhere += &patch,
                None => solution += &patch,
            }
        }
        // A line that other work needs too, or that a check asks for, is a convention and fair to
        // learn.
        elsewhere.extend(
            traces
                .iter()
                .filter_map(|trace| Some(trace.verdict.as_ref()?.detail.as_str())),
        );
        let instructions = audit::squeezed(&skill.shown().text());
        let elsewhere = audit::squeezed(&elsewhere);
        let added = solution
            .lines()
            .filter(|line| !line.starts_with("+++"))
            .filter_map(|line| Some(audit::squeezed(line.strip_prefix('+')?)));
        let quoted: Vec<_> = added
            .filter(|line| {
                line.len() >= crate::bench::TELLING
                    && instructions.contains(line)
                    && !elsewhere.contains(line)
            })
            .collect();
        let old = if quoted.is_empty() {
            BTreeSet::new()
        } else {
            self.store
                .words_in(start, &quoted.iter().map(String::as_str).collect())?
        };
        Ok(Ok(quoted
            .into_iter()
            .filter(|line| !old.contains(line))
            .collect()))
    }

    /// The free audit, and then a fresh agent that did not write the skill. Returns what they found
    /// wrong.
    pub fn audit(
        &self,
        skill: &LibrarySkill,
        traces: &[&Trace],
        solution: Vec<String>,
    ) -> Result<Vec<String>> {
        self.phase(format!("auditing {}", skill.name))?;
        let shown = skill.shown();
        if let Err(rejection) = (Giveaways {
            story_ids: story_ids(traces),
            lines: solution,
        })
        .find_in(&shown.text(), "")
        {
            return Ok(vec![rejection.to_string()]);
        }
        let attempt = self.attempt(None, "audit");
        let mut workspace = self.reading_copy(&attempt, traces.first().copied())?;
        let folder = workspace.scratch.join(&skill.name);
        LibrarySkill {
            findings: None,
            ..skill.clone()
        }
        .to_skill()
        .write(&folder)?;
        let origins: Vec<_> = traces
            .iter()
            .take(MOST_ORIGINS)
            .map(|trace| self.context.mask(&trace.summary()).into_owned())
            .collect();
        let values = json!({
            "skill": text::head(&shown.text(), LONGEST_SKILL),
            "folder": folder,
            "origins": origins,
        });
        let prompt = Reply::defused(&template::render("prompts/audit.md", values)?);
        let reply = attempt
            .call(&mut workspace, &Call::new(Role::Review, &prompt))?
            .reply;
        Ok(match reply.accepted {
            Some(true) => Vec::new(),
            Some(false) => vec![text::one_line(
                &format!("the auditor rejected it: {}", reply.note),
                LONGEST_FINDING,
            )],
            None => vec!["the auditor gave no answer".to_owned()],
        })
    }
}
