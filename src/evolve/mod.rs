//! Meta Context Engineering: a meta agent evolves `learn`, a base agent follows that to edit
//! `iterate`, and a gate keeps the better of champion and candidate.

pub mod adoption;
pub mod archive;
mod propose;
mod rollout_source;
mod search;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::bench::experiment::Experiment;
use crate::bench::gate::{Decision, Objective, Rule};
use crate::model::{Problem, SearchResult, files};
use crate::skill::Skill;
pub use search::run;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Parent {
    /// Always edit the best so far
    Champion,
    /// Draw from all that have been scored, favouring good ones with few children
    Archive,
}

/// What decides an evolution's course. The same plan resumes it.
#[derive(Serialize)]
pub struct Plan {
    pub rule: Rule,
    pub objective: Objective,
    pub seed: u64,
    pub freeze_learn: bool,
    pub parent: Parent,
    #[serde(serialize_with = "by_fingerprint")]
    pub installed: Vec<Skill>,
    /// Candidates to try before any is proposed.
    #[serde(serialize_with = "by_fingerprint")]
    pub seeds: Vec<Skill>,
    #[serde(skip)]
    pub rounds: usize,
    #[serde(skip)]
    pub max_rollouts: usize,
    /// In dollars, where that is known.
    #[serde(skip)]
    pub rollout_price: Option<f64>,
}

fn by_fingerprint<S: serde::Serializer>(
    skills: &[Skill],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(skills.iter().map(Skill::fingerprint))
}

#[derive(Serialize, Deserialize)]
pub struct Conclusion {
    pub verdict: SearchResult,
    /// The last champion, if it is not the installed skill.
    pub candidate: Option<String>,
    pub why: String,
    /// Against the installed skill on the sealed stories or, under a published rule, its last
    /// validation.
    #[serde(rename = "evidence")]
    pub decision: Option<Decision>,
    pub rollouts: usize,
    /// The fingerprints of the stories that it was trained on, and selected on.
    pub learned_from: [Vec<String>; 2],
}

impl Conclusion {
    /// `None` while the evolution is unfinished.
    pub fn of(experiment: &Experiment) -> Result<Option<Self>> {
        match &experiment.manifest.conclusion {
            Some(stored) => Ok(Some(Self::deserialize(stored)?)),
            None => Ok(None),
        }
    }
}

/// The installed `iterate` and `learn`.
pub fn installed(root: &Path) -> Result<Vec<Skill>> {
    let load = |name| {
        let skill = Skill::installed(root, name)?;
        if let Err(error) = skill.validate() {
            bail!(
                Problem::new(format!("the {name} skill: {error}"))
                    .hint("`ralph init --skill` in a new folder shows a valid one")
            );
        }
        Ok(skill)
    };
    ["iterate", "learn"].into_iter().map(load).collect()
}

/// The skills in the subfolders of `folder`, or the folder itself.
pub fn seeds_in(folder: &Path) -> Result<Vec<Skill>> {
    let mains = files::below(folder).filter(|file| file.ends_with(crate::skill::MAIN_FILE));
    let seeds: Vec<_> = mains
        .map(|main| Skill::load(&main.with_file_name(""), "iterate"))
        .collect::<Result<_>>()?;
    ensure!(
        !seeds.is_empty(),
        Problem::new(format!("there is no SKILL.md in {}", folder.display()))
            .hint("put each candidate in a folder of its own there")
    );
    Ok(seeds)
}
