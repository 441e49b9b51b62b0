//! Carries out what the evidence indicates for each active skill.

use anyhow::Result;

use super::evidence::{Action, Evidence};
use super::{Change, Commission, LibrarySkill, Records, SkillTrainer, Trace};
use crate::model::{AttemptId, SkillStatus};

const MOST_TRACES: usize = 3;

/// Needs no agent.
pub fn retired(lesson: &LibrarySkill) -> LibrarySkill {
    LibrarySkill {
        status: SkillStatus::Deprecated,
        ..lesson.clone()
    }
}

impl SkillTrainer<'_> {
    /// A patch, a split or a compression.
    pub fn rewrite(
        &self,
        records: &Records,
        lesson: &LibrarySkill,
        evidence: &Evidence,
    ) -> Result<()> {
        let latest = |attempts: Vec<AttemptId>| {
            attempts
                .into_iter()
                .rev()
                .take(MOST_TRACES)
                .map(|id| records.attempt(id))
                .collect::<Result<Vec<Trace>>>()
        };
        let those = |context: Option<&str>, passed: bool| {
            let fits = |(_, within, outcome): &&(AttemptId, String, bool)| {
                *outcome == passed && context.is_none_or(|it| it == within)
            };
            latest(
                evidence
                    .attempts
                    .iter()
                    .filter(fits)
                    .map(|(id, ..)| *id)
                    .collect(),
            )
        };
        let (change, traces) = match (evidence.action(lesson), evidence.divide()) {
            (Some(Action::Patch), _) => {
                (Change::Patch, latest(evidence.modes[0].attempts.clone())?)
            }
            (Some(Action::Compress), _) => (Change::Compress, those(None, true)?),
            (Some(Action::Split), Some([good, bad])) => {
                return self.split(
                    lesson,
                    [
                        (
                            format!("`{good}`, where it works"),
                            those(Some(good), true)?,
                        ),
                        (format!("`{bad}`, where it fails"), those(Some(bad), false)?),
                    ],
                );
            }
            _ => return Ok(()),
        };
        self.unless_stuck(self.evolve(Commission::new(
            change,
            Some(lesson.clone()),
            traces.iter().collect(),
        )))
        .map(drop)
    }

    /// The whole is retired only when both parts have passed.
    fn split(&self, whole: &LibrarySkill, sides: [(String, Vec<Trace>); 2]) -> Result<()> {
        let mut parts: Vec<LibrarySkill> = Vec::new();
        for (side, traces) in &sides {
            let mut commission =
                Commission::new(Change::Split, Some(whole.clone()), traces.iter().collect());
            commission
                .notes
                .push(format!("Write the part for the stories of {side}."));
            commission.notes.extend(
                parts
                    .iter()
                    .map(|part| format!("The other part is `{}`: {}", part.name, part.description)),
            );
            let Some(mut part) = self.unless_stuck(self.develop(commission))? else {
                return Ok(());
            };
            if part.status != SkillStatus::Active {
                return self.set_aside(&part);
            }
            if parts.iter().any(|first| first.name == part.name) {
                part.name = self.library.free_name(&format!("{}-b", part.name));
            }
            parts.push(part);
        }
        parts
            .iter()
            .try_for_each(|part| self.save(part, &format!("split from {}", whole.name), &[]))?;
        self.save(&retired(whole), "it was split", &[])
    }
}
