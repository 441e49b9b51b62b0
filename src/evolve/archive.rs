//! The plain files that record an evolution, for people and for the meta agent to search.
//!
//! `candidates/<id>/` holds `iterate/`, the `learn/` that produced it, `iterate.diff`, `lineage.txt`, `scores.json` and `traces/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bench::gate::Decision;
use crate::bench::gate::interval::{self, Interval};
use crate::model::{files, text};
use crate::skill::Skill;

pub const SCORES: &str = "scores.json";
pub const DIFF: &str = "iterate.diff";
pub const LINEAGE: &str = "lineage.txt";
pub const FRONTIER: &str = "frontier.json";
pub const REJECTED: &str = "rejected.jsonl";

#[derive(Clone)]
pub struct Candidate {
    /// Such as `e3-7`. Number 0 is the installed skill.
    pub id: String,
    pub iterate: Skill,
    pub learn: Skill,
    pub parent: Option<usize>,
    pub scores: Scores,
}

/// Of validation, only verdicts and totals: the stories go by position, not by name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scores {
    pub parent: Option<String>,
    /// What became of it, in a line.
    pub outcome: String,
    pub promoted: bool,
    /// `None` if the audit rejected it, or the search ended first.
    pub validation: Option<Decision>,
}

impl Scores {
    pub fn gain(&self) -> Option<Interval> {
        self.validation
            .as_ref()
            .map(|it| interval::difference(&it.candidate, &it.champion))
    }
}

pub struct Archive {
    pub dir: PathBuf,
    pub candidates: Vec<Candidate>,
}

pub fn folder_of(experiment_dir: &Path, id: &str) -> PathBuf {
    experiment_dir.join("candidates").join(id)
}

/// The ids and scores of an evolution's candidates, in order.
pub fn stored(experiment_dir: &Path) -> Result<Vec<(String, Scores)>> {
    let mut found = Vec::new();
    for folder in files::children(&experiment_dir.join("candidates")) {
        let id = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        found.extend(files::read_json(&folder.join(SCORES))?.map(|scores| (id, scores)));
    }
    found.sort_by_key(|(id, _)| (id.len(), id.clone()));
    Ok(found)
}

/// A candidate's `iterate` or `learn`, by an id such as `e3-7`.
pub fn load(state_dir: &Path, id: &str, name: &str) -> Result<Skill> {
    let experiment = id
        .split_once('-')
        .filter(|_| text::slug(id) == id)
        .map(|(experiment, _)| crate::bench::experiment::folder(state_dir).join(experiment));
    let folder = experiment
        .map(|dir| folder_of(&dir, id).join(name))
        .filter(|folder| folder.is_dir());
    Skill::load(
        &folder.with_context(|| {
            format!("there is no candidate {id}\nhint: `ralph skill list` shows them")
        })?,
        name,
    )
}

impl Archive {
    pub fn folder(&self, index: usize) -> PathBuf {
        folder_of(&self.dir, &self.candidates[index].id)
    }

    pub fn lineage(&self, index: usize) -> Vec<&str> {
        let mut line: Vec<_> =
            std::iter::successors(Some(index), |index| self.candidates[*index].parent)
                .map(|index| self.candidates[index].id.as_str())
                .collect();
        line.reverse();
        line
    }

    /// Stores a new candidate's skills, and returns its index.
    pub fn add(&mut self, candidate: Candidate) -> Result<usize> {
        let index = self.candidates.len();
        self.candidates.push(candidate);
        let (
            Candidate {
                iterate,
                learn,
                parent,
                ..
            },
            folder,
        ) = (&self.candidates[index], self.folder(index));
        // The lineage is written last, so with it there the rest is whole.
        if !folder.join(LINEAGE).exists() {
            iterate.write(&folder.join("iterate"))?;
            learn.write(&folder.join("learn"))?;
            files::write(
                &folder.join(DIFF),
                iterate.diff_from(&self.candidates[parent.unwrap_or(index)].iterate)?,
            )?;
            files::replace(&folder.join(LINEAGE), self.lineage(index).join("\n") + "\n")?;
        }
        Ok(index)
    }

    /// Records what became of a candidate, win or lose.
    pub fn score(&mut self, index: usize, scores: Scores, champion: usize) -> Result<()> {
        let parent = self.candidates[index]
            .parent
            .map(|parent| self.candidates[parent].id.clone());
        self.candidates[index].scores = Scores { parent, ..scores };
        files::replace_json(
            &self.folder(index).join(SCORES),
            &self.candidates[index].scores,
        )?;
        let (promoted, others): (Vec<_>, Vec<_>) = self.candidates[1..]
            .iter()
            .partition(|candidate| candidate.scores.promoted);
        let promoted: Vec<_> = promoted.iter().map(|candidate| &candidate.id).collect();
        files::replace_json(
            &self.dir.join(FRONTIER),
            &json!({"champion": self.candidates[champion].id, "promoted": promoted}),
        )?;
        let rejected = others.iter().map(|it| {
            format!(
                "{}\n",
                json!({"id": it.id, "parent": it.scores.parent, "why": it.scores.outcome})
            )
        });
        files::replace(&self.dir.join(REJECTED), rejected.collect::<String>())
    }

    /// A parent for an open-ended search: likelier the better it scored, and the fewer children it has had.
    pub fn draw(&self, random: &mut fastrand::Rng) -> usize {
        let weight = |index: usize| {
            let children = self
                .candidates
                .iter()
                .filter(|other| other.parent == Some(index))
                .count();
            let gain = if index == 0 {
                Some(0.0)
            } else {
                self.candidates[index]
                    .scores
                    .gain()
                    .map(|gain| gain.estimate)
            };
            let promotions = self
                .lineage(index)
                .iter()
                .filter(|id| {
                    self.candidates
                        .iter()
                        .any(|it| it.id == **id && it.scores.promoted)
                })
                .count();
            gain.map_or(0.0, |gain| {
                (1 + promotions) as f64 / (1.0 + (-10.0 * gain).exp()) / (1 + children) as f64
            })
        };
        let weights: Vec<_> = (0..self.candidates.len()).map(weight).collect();
        let mut left = random.f64() * weights.iter().sum::<f64>();
        let drawn = weights.iter().position(|weight| {
            left -= weight;
            left < 0.0
        });
        drawn.unwrap_or(0)
    }
}
