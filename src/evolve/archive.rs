//! The plain files that record an evolution, for people and for the meta agent to search.
//!
//! `candidates/<id>/` holds `iterate/`, the `learn/` that produced it, `iterate.diff`,
//! `lineage.txt`, `scores.json` and `traces/`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bench::gate::Decision;
use crate::bench::gate::interval::{self, Interval};
use crate::model::{Problem, files, text};
use crate::skill::Skill;

pub const SCORES: &str = "scores.json";
pub const DIFF: &str = "iterate.diff";
pub const LINEAGE: &str = "lineage.txt";
pub const FRONTIER: &str = "frontier.json";
pub const REJECTED: &str = "rejected.jsonl";

/// The index and the number of the installed skill among the candidates.
pub const INSTALLED: usize = 0;

/// How strongly a gain counts when a parent is drawn. At 10, one of 20 points gives 0.88, and none
/// 0.5.
const STEEPNESS: f64 = 10.0;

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
    pub fn unscored(outcome: String) -> Self {
        Self {
            outcome,
            ..Self::default()
        }
    }

    pub fn of(decision: Decision) -> Self {
        let [new, old] = decision.totals();
        let result = if decision.accepted {
            "promoted"
        } else {
            "not shown better"
        };
        Self {
            outcome: format!(
                "{result}: {} of {} against the champion's {} of {}",
                new.passes, new.tries, old.passes, old.tries
            ),
            promoted: decision.accepted,
            validation: Some(decision),
            parent: None,
        }
    }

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
        if let Some(scores) = files::read_json(&folder.join(SCORES))? {
            found.push((id, scores));
        }
    }
    // By length first, so that e1-10 comes after e1-9.
    found.sort_by_key(|(id, _)| (id.len(), id.clone()));
    Ok(found)
}

/// A candidate's `iterate` or `learn`, by an id such as `e3-7`.
pub fn load(state_dir: &Path, id: &str, name: &str) -> Result<Skill> {
    // The id becomes part of a path, so it must be plain.
    if text::slug(id) == id
        && let Some((experiment, _)) = id.split_once('-')
    {
        let experiment_dir = crate::bench::experiment::folder(state_dir).join(experiment);
        let folder = folder_of(&experiment_dir, id).join(name);
        if folder.is_dir() {
            return Skill::load(&folder, name);
        }
    }
    bail!(Problem::new(format!("there is no candidate {id}")).hint("`ralph skill list` shows them"))
}

impl Archive {
    pub fn folder(&self, index: usize) -> PathBuf {
        folder_of(&self.dir, &self.candidates[index].id)
    }

    /// The candidate, its parent, and so on up to the installed skill.
    fn ancestry(&self, index: usize) -> impl Iterator<Item = &Candidate> {
        std::iter::successors(Some(&self.candidates[index]), |child| {
            Some(&self.candidates[child.parent?])
        })
    }

    fn lineage(&self, index: usize) -> Vec<&str> {
        let mut ids: Vec<_> = self.ancestry(index).map(|it| it.id.as_str()).collect();
        ids.reverse();
        ids
    }

    /// Stores a new candidate's skills, and returns its index.
    pub fn add(&mut self, candidate: Candidate) -> Result<usize> {
        let index = self.candidates.len();
        self.candidates.push(candidate);
        let candidate = &self.candidates[index];
        let parent = &self.candidates[candidate.parent.unwrap_or(index)];
        let folder = self.folder(index);
        // The lineage is written last, so with it there the rest is whole.
        if !folder.join(LINEAGE).exists() {
            candidate.iterate.write(&folder.join("iterate"))?;
            candidate.learn.write(&folder.join("learn"))?;
            let diff = candidate.iterate.diff_from(&parent.iterate)?;
            files::write(&folder.join(DIFF), diff)?;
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

    /// A parent for an open-ended search: likelier the better it scored, and the fewer children it
    /// has had.
    pub fn draw(&self, random: &mut fastrand::Rng) -> usize {
        let weights: Vec<_> = (0..self.candidates.len())
            .map(|index| self.weight(index))
            .collect();
        let mut left = random.f64() * weights.iter().sum::<f64>();
        for (index, weight) in weights.iter().enumerate() {
            left -= weight;
            if left < 0.0 {
                return index;
            }
        }
        INSTALLED
    }

    fn weight(&self, index: usize) -> f64 {
        let gain = match self.candidates[index].scores.gain() {
            _ if index == INSTALLED => 0.0,
            Some(gain) => gain.estimate,
            None => return 0.0,
        };
        let children = self
            .candidates
            .iter()
            .filter(|it| it.parent == Some(index))
            .count();
        // A gain is only over the champion of its day, so each promotion on the way counts too.
        let promotions = self.ancestry(index).filter(|it| it.scores.promoted).count();
        (1 + promotions) as f64 / (1.0 + (-STEEPNESS * gain).exp()) / (1 + children) as f64
    }
}
