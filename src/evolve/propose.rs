//! The two proposers. Each works in a workspace that holds all that it may see, and can write to
//! one folder there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::archive::{self, Archive};
use crate::agent::Reply;
use crate::bench::RolloutRunner;
use crate::bench::gate::Objective;
use crate::context::file;
use crate::library::audit::weakness;
use crate::model::{Role, Rollout, Split, files, template, text};
use crate::skill::Skill;

/// A prompt recalls this many earlier edits, and this many bytes of each.
const MOST_EDITS: usize = 15;
const LONGEST_EDIT: usize = 600;

/// What an agent left: the skill as edited, or why it cannot be read.
pub type Edit = Result<Skill, String>;

pub struct Proposers<'a> {
    pub runner: &'a RolloutRunner,
    pub archive: &'a Archive,
    pub objective: Objective,
    /// Where the prompts, traces and edits go.
    pub dir: PathBuf,
}

impl Proposers<'_> {
    pub fn has_edit(&self, role: Role) -> bool {
        self.dir.join(role.to_string()).exists()
    }

    /// Crossover: the meta agent reads the whole history, and writes the next `learn`.
    pub fn meta(&self, learn: &Skill) -> Result<Edit> {
        self.consult(Role::Meta, learn, |inputs| {
            let copy = |from: PathBuf| match from.strip_prefix(&self.archive.dir) {
                Ok(inner) if from.exists() => {
                    files::copy_all(&from, &inputs.join("history").join(inner))
                }
                _ => Ok(()),
            };
            let training = format!("traces/{}", Split::Train);
            for folder in (0..self.archive.candidates.len()).map(|index| self.archive.folder(index))
            {
                let visible = [
                    "iterate",
                    "learn",
                    archive::DIFF,
                    archive::LINEAGE,
                    archive::SCORES,
                    &training,
                ];
                for name in visible {
                    copy(folder.join(name))?;
                }
            }
            copy(self.archive.dir.join(archive::FRONTIER))?;
            copy(self.archive.dir.join(archive::REJECTED))?;
            template::render(
                "prompts/meta.md",
                json!({"objective": self.objective, "edits": self.earlier_edits()?}),
            )
        })
    }

    /// The base agent follows `learn`, reads the parent's training rollouts, and edits a copy of
    /// it.
    pub fn base(
        &self,
        learn: &Skill,
        parent: &Skill,
        training: &[(PathBuf, Rollout)],
    ) -> Result<Edit> {
        self.consult(Role::Learn, parent, |inputs| {
            learn.write(&inputs.join("learn"))?;
            let mut passes = Vec::new();
            let mut traces = Vec::new();
            for (dir, rollout) in training {
                let name = format!("traces/{}", dir.file_name().unwrap_or_default().display());
                files::copy_all(dir, &inputs.join(&name))?;
                if rollout.passed() {
                    passes.push(format!("{name} ({} tokens)", rollout.usage.show_tokens()));
                }
                let patch = files::read_text(&dir.join(file::DIFF))?;
                traces.push((name, &rollout.verdict, patch));
            }
            let values = json!({
                "learn": learn.body(),
                "objective": self.objective,
                "weaknesses": weakness::mine(traces),
                "passes": passes,
                "edits": self.earlier_edits()?,
            });
            template::render("prompts/learn.md", values)
        })
    }

    fn earlier_edits(&self) -> Result<Vec<serde_json::Value>> {
        let describe = |index: usize| {
            let candidate = &self.archive.candidates[index];
            let patch = files::read_text(&self.archive.folder(index).join(archive::DIFF))?;
            let changed = patch.lines().filter(|line| {
                line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---")
            });
            let changed = changed.collect::<Vec<_>>().join("\n");
            Ok(json!({
                "id": candidate.id,
                "outcome": candidate.scores.outcome,
                "lines": text::head(&changed, LONGEST_EDIT),
            }))
        };
        (1..self.archive.candidates.len())
            .rev()
            .take(MOST_EDITS)
            .rev()
            .map(describe)
            .collect()
    }

    /// Has an agent edit `skill`, unless an earlier process already has. `prepare` fills its
    /// workspace and returns the prompt.
    fn consult(
        &self,
        role: Role,
        skill: &Skill,
        prepare: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Edit> {
        let kept = self.dir.join(role.to_string());
        if !self.has_edit(role) {
            let attempt = self.runner.attempt(None, &self.dir);
            let mut workspace = self.runner.proposers_workspace(&attempt)?;
            let inputs = workspace.dir().to_owned();
            let prompt = Reply::defused(&prepare(&inputs)?);
            let folder = inputs.join("skill").join(&skill.name);
            let edited = attempt.edit_skill(&mut workspace, role, &prompt, skill, &folder)?;
            // In two steps, so that a crash leaves the edit whole or absent.
            let partial = self.dir.join("partial");
            files::make_private(&partial)?;
            if let Some(edited) = edited {
                edited.write(&partial)?;
            }
            files::relocate(&partial, &kept)?;
        }
        Ok(Skill::load(&kept, &skill.name)
            .map_err(|_| "its SKILL.md is missing or empty, or it is too large".to_owned()))
    }
}
