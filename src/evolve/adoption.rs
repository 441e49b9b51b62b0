//! Installing a candidate is a person's decision, and can be undone. Nothing that it replaces is lost.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Conclusion, archive};
use crate::bench::experiment::Experiment;
use crate::bench::{Bench, read_versioned};
use crate::model::{Split, files};
use crate::skill::{self, Skill};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Adoptions {
    v: u32,
    /// Oldest first.
    pub stack: Vec<Adoption>,
}

#[derive(Serialize, Deserialize)]
pub struct Adoption {
    pub candidate: String,
    /// Each skill that was installed, and the folder that holds the one it replaced, unless that was built in.
    replaced: Vec<(String, Option<String>)>,
}

fn manifest(state_dir: &Path) -> PathBuf {
    state_dir.join("adoptions/adoptions.json")
}

impl Adoptions {
    pub fn read(state_dir: &Path) -> Result<Self> {
        Ok(
            read_versioned(&manifest(state_dir), VERSION)?.unwrap_or(Self {
                v: VERSION,
                stack: Vec::new(),
            }),
        )
    }

    /// Leaves out of `bench` the held-out stories that the installed skill was trained or selected on. Returns how many.
    pub fn exclude_learned(&self, state_dir: &Path, bench: &mut Bench) -> Result<usize> {
        let before = bench.tasks.len();
        for adoption in &self.stack {
            let Some(Conclusion {
                learned_from: [trained, selected],
                ..
            }) = conclusion_behind(state_dir, &adoption.candidate)?
            else {
                continue;
            };
            bench.tasks.retain(|task| match task.split {
                Split::Train => true,
                Split::Validation => !trained.contains(&task.fingerprint()),
                Split::Sealed => {
                    !trained.contains(&task.fingerprint())
                        && !selected.contains(&task.fingerprint())
                }
            });
        }
        Ok(before - bench.tasks.len())
    }
}

/// How the evolution that made `candidate` ended, if it has.
pub fn conclusion_behind(state_dir: &Path, candidate: &str) -> Result<Option<Conclusion>> {
    let experiment = Experiment::all(state_dir)?
        .into_iter()
        .find(|experiment| candidate.starts_with(&format!("{}-", experiment.id)));
    Ok(experiment
        .and_then(|experiment| experiment.manifest.conclusion)
        .map(serde_json::from_value)
        .transpose()?)
}

/// Copies the project's skill of this name to the records, and returns the copy's name there.
fn shelve(root: &Path, state_dir: &Path, name: &str) -> Result<Option<String>> {
    skill::shelve(
        &root.join(skill::FOLDER).join(name),
        &manifest(state_dir).with_file_name(""),
    )
}

pub fn adopt(root: &Path, state_dir: &Path, candidate: &str, names: &[&str]) -> Result<()> {
    let skills: Vec<Skill> = names
        .iter()
        .map(|name| archive::load(state_dir, candidate, name))
        .collect::<Result<_>>()?;
    let mut adoptions = Adoptions::read(state_dir)?;
    let replaced = names
        .iter()
        .map(|name| Ok(((*name).to_owned(), shelve(root, state_dir, name)?)))
        .collect::<Result<_>>()?;
    adoptions.stack.push(Adoption {
        candidate: candidate.to_owned(),
        replaced,
    });
    files::replace_json(&manifest(state_dir), &adoptions)?;
    skills
        .iter()
        .try_for_each(|skill| skill.write(&root.join(skill::FOLDER).join(&skill.name)))
}

/// Undoes the last adoption. Returns its candidate, and the folder that keeps what was installed just now.
pub fn revert(root: &Path, state_dir: &Path) -> Result<(String, PathBuf)> {
    let mut adoptions = Adoptions::read(state_dir)?;
    let last = adoptions
        .stack
        .pop()
        .context("no skill has been adopted here\nhint: `ralph skill list` shows the candidates")?;
    for (name, previous) in &last.replaced {
        let folder = root.join(skill::FOLDER).join(name);
        shelve(root, state_dir, name)?;
        files::remove(&folder)?;
        previous.iter().try_for_each(|copy| {
            files::copy_all(&manifest(state_dir).with_file_name(copy), &folder)
        })?;
    }
    files::replace_json(&manifest(state_dir), &adoptions)?;
    Ok((last.candidate, manifest(state_dir).with_file_name("")))
}
