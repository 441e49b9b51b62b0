//! The report of an evolution: scores by round, the lineage, and each skill's diff.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::bench::experiment::Experiment;
use crate::bench::gate::{Decision, interval};
use crate::evolve::Conclusion;
use crate::evolve::archive::{self, Scores};
use crate::journal::Journal;
use crate::model::{clock, files, template, text};
use crate::skill::Skill;

/// In bytes.
const LONGEST_OUTCOME: usize = 300;

/// `format` is the ending of a template's name: txt, md, xml or html.
pub fn render(experiment: &Experiment, format: &str) -> Result<String> {
    let candidates = archive::stored(&experiment.dir)?;
    // The first is the installed skill.
    let proposed = (1..candidates.len())
        .map(|index| describe_candidate(&experiment.dir, &candidates, index))
        .collect::<Result<Vec<_>>>()?;
    let usage = Journal::open(experiment.dir.clone())?.history(|history| history.usage);
    let mut values = json!({
        "title": format!("Evolution {}", experiment.id),
        "bench": experiment.manifest.bench,
        "unconfined": experiment.manifest.unconfined,
        "installed": candidates.first().map(|(_, scores)| &scores.outcome),
        "candidates": proposed,
        "rollouts": experiment.rollouts()?.len(),
        "time": clock::span(experiment.manifest.seconds),
        "tokens": usage.show_tokens(),
        "cost": usage.show_cost(),
        "usage": usage.to_string(),
        "verdict": "unfinished",
        "why": "the same `ralph evolve` command resumes it",
        "winner": null,
        "evidence": null,
    });
    if let Some(conclusion) = Conclusion::of(experiment)? {
        values["verdict"] = json!(conclusion.verdict);
        values["why"] = json!(conclusion.why.lines().next().unwrap_or_default());
        values["winner"] = json!(conclusion.candidate);
        values["evidence"] = json!(conclusion.decision.as_ref().map(describe_decision));
    }
    template::render(&format!("report/evolution.{format}"), values)
}

fn describe_candidate(dir: &Path, candidates: &[(String, Scores)], index: usize) -> Result<Value> {
    let (id, scores) = &candidates[index];
    let (previous_id, _) = &candidates[index - 1];
    let learn_of = |id| Skill::load(&archive::folder_of(dir, id).join("learn"), "learn");
    let learn_diff = learn_of(id)?.diff_from(&learn_of(previous_id)?)?;
    let diff = files::read_text(&archive::folder_of(dir, id).join(archive::DIFF))?;
    Ok(json!({
        "id": id,
        "lineage": lineage(candidates, id),
        "outcome": text::one_line(&scores.outcome, LONGEST_OUTCOME),
        "promoted": scores.promoted,
        "gain": scores.gain(),
        "points": scores.gain().map(|gain| gain.in_points()),
        "diff": text::plain(&diff),
        "learn_diff": text::plain(&learn_diff),
    }))
}

/// From the installed skill down to `id`.
fn lineage(candidates: &[(String, Scores)], id: &str) -> Vec<String> {
    let parent_of = |id: &String| {
        let (_, scores) = candidates.iter().find(|(other, _)| other == id)?;
        scores.parent.clone()
    };
    // Bounded, since a damaged archive could hold a cycle.
    let mut lineage: Vec<_> = std::iter::successors(Some(id.to_owned()), parent_of)
        .take(candidates.len())
        .collect();
    lineage.reverse();
    lineage
}

fn describe_decision(decision: &Decision) -> Value {
    let [new, old] = decision.totals();
    let gain = interval::difference(&decision.candidate, &decision.champion);
    json!({"new": new, "old": old, "gain": gain, "points": gain.in_points()})
}
