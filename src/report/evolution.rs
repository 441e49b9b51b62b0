//! The report of an evolution: scores by round, the lineage, and each skill's diff.

use anyhow::Result;
use serde_json::{Value, json};

use crate::bench::experiment::Experiment;
use crate::bench::gate::interval;
use crate::evolve::Conclusion;
use crate::evolve::archive::{self, Scores};
use crate::model::{Usage, clock, files, template, text};
use crate::skill::Skill;

/// `format` is the ending of a template's name: txt, md, xml or html.
pub fn render(experiment: &Experiment, format: &str) -> Result<String> {
    let (candidates, rollouts) = (archive::stored(&experiment.dir)?, experiment.rollouts()?);
    let conclusion: Option<Conclusion> = experiment
        .manifest
        .conclusion
        .clone()
        .map(serde_json::from_value)
        .transpose()?;
    let learn_of = |id: &str| {
        Skill::load(
            &archive::folder_of(&experiment.dir, id).join("learn"),
            "learn",
        )
    };
    let parent_of = |id: &String| {
        candidates
            .iter()
            .find(|(other, _)| other == id)?
            .1
            .parent
            .clone()
    };
    let describe = |(index, (id, scores)): (usize, &(String, Scores))| -> Result<Value> {
        let lineage: Vec<_> = std::iter::successors(Some(id.clone()), parent_of)
            .take(candidates.len())
            .collect();
        Ok(json!({
            "id": id, "lineage": lineage.into_iter().rev().collect::<Vec<_>>(), "outcome": text::one_line(&scores.outcome, 300), "promoted": scores.promoted,
            "gain": scores.gain(), "points": scores.gain().map(|gain| gain.in_points()),
            "diff": text::plain(&files::read_text(&archive::folder_of(&experiment.dir, id).join(archive::DIFF))?),
            "learn_diff": text::plain(&learn_of(id)?.diff_from(&learn_of(&candidates[index - 1].0)?)?),
        }))
    };
    let evidence = conclusion
        .as_ref()
        .and_then(|it| it.evidence.as_ref())
        .map(|decision| {
            let ([new, old], gain) = (
                decision.totals(),
                interval::difference(&decision.candidate, &decision.champion),
            );
            json!({"new": new, "old": old, "gain": gain, "points": gain.in_points()})
        });
    let usage: Usage =
        crate::journal::Journal::open(experiment.dir.clone())?.history(|history| history.usage);
    let values = json!({
        "title": format!("Evolution {}", experiment.id), "bench": experiment.manifest.bench, "unconfined": experiment.manifest.unconfined,
        "verdict": conclusion.as_ref().map_or("unfinished".to_owned(), |it| it.verdict.to_string()),
        "why": conclusion.as_ref().map_or("the same `ralph evolve` command resumes it", |it| it.why.lines().next().unwrap_or_default()),
        "winner": conclusion.as_ref().and_then(|it| it.candidate.as_ref()), "evidence": evidence,
        "installed": candidates.first().map(|(_, scores)| &scores.outcome),
        "rollouts": rollouts.len(), "time": clock::span(experiment.manifest.seconds), "tokens": usage.show_tokens(), "cost": usage.show_cost(), "usage": usage.to_string(),
        "candidates": candidates.iter().enumerate().skip(1).map(describe).collect::<Result<Vec<_>>>()?,
    });
    template::render(&format!("report/evolution.{format}"), values)
}
