//! The third rule of "done": the runner runs the checks itself, and nothing may newly fail.

mod detect;
mod digest;
mod run;
mod test_results;

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::model::{Cause, ObjectId, Verdict, text};
pub use detect::is_placeholder;
pub use run::{Known, observe, run, run_command};

/// The project's checks, for the files in `dir` as they are now.
pub fn for_project(settings: &Settings, dir: &Path) -> Vec<String> {
    settings
        .checks
        .clone()
        .unwrap_or_else(|| detect::checks(dir))
}

/// How one command went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub command: String,
    pub passed: bool,
    /// It failed only because there are no tests.
    pub is_empty: bool,
    /// The tests that failed, where the output accounts for the failure by name.
    pub failing: Option<BTreeSet<String>>,
    /// The tests that passed, where the output names them; and how many, where it counts them.
    pub passing: BTreeSet<String>,
    pub passes: Option<u64>,
    #[serde(skip)]
    pub has_broken_target: bool,
    pub timed_out: bool,
    pub digest: String,
}

/// The project's checks on the branch's tip.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline(pub Vec<Outcome>);

impl Baseline {
    pub fn red(&self) -> impl Iterator<Item = &Outcome> {
        self.0
            .iter()
            .filter(|outcome| !outcome.passed && !outcome.is_empty)
    }

    /// How many tests passed, if any check says.
    pub fn passes(&self) -> Option<u64> {
        self.0
            .iter()
            .filter_map(|outcome| outcome.passes.or(outcome.is_empty.then_some(0)))
            .reduce(u64::saturating_add)
    }

    /// The red checks that cannot show whether a change made them worse.
    pub fn opaque(&self) -> impl Iterator<Item = &Outcome> {
        self.red().filter(|outcome| outcome.failing.is_none())
    }
}

/// What one tree has to pass.
#[derive(Default)]
pub struct Suite {
    /// These may go on failing as they did in the baseline.
    pub project: Vec<String>,
    /// These must pass.
    pub verify: Vec<String>,
}

pub struct Checked {
    pub outcomes: Vec<Outcome>,
    /// The files as the commands left them. The workspace no longer holds that.
    pub left: ObjectId,
}

impl Suite {
    /// The project's checks alone, for the files in `dir`.
    pub fn of_project(settings: &Settings, dir: &Path) -> Self {
        Self {
            project: for_project(settings, dir),
            verify: Vec::new(),
        }
    }

    fn fault(&self, baseline: &Baseline, outcome: &Outcome) -> Option<String> {
        let is_strict = self.verify.contains(&outcome.command);
        let before = baseline
            .0
            .iter()
            .find(|before| before.command == outcome.command && !is_strict);
        let command = text::one_line(&outcome.command, 120);
        match (
            before.and_then(|before| before.failing.as_ref()),
            &outcome.failing,
        ) {
            _ if outcome.passed
                || outcome.is_empty
                    && !is_strict
                    && before.is_none_or(|before| before.is_empty) =>
            {
                None
            }
            _ if outcome.timed_out => Some(format!("`{command}` timed out")),
            (Some(known), Some(failing)) => {
                let new: Vec<_> = failing
                    .iter()
                    .filter(|test| !test_results::is_among(test, known))
                    .collect();
                (!new.is_empty())
                    .then(|| format!("`{command}` newly fails {}", text::listing(new, ", ")))
            }
            _ => Some(format!("`{command}` failed")),
        }
    }

    pub fn commands(&self) -> impl Iterator<Item = &String> {
        self.project.iter().chain(&self.verify)
    }

    /// What the next tree is compared with, once this one has landed.
    pub fn baseline(&self, checked: &Checked) -> Baseline {
        Baseline(
            checked
                .outcomes
                .iter()
                .take(self.project.len())
                .cloned()
                .collect(),
        )
    }

    pub fn judge(&self, baseline: &Baseline, checked: &Checked) -> Option<Verdict> {
        let (summary, outcome) = checked
            .outcomes
            .iter()
            .find_map(|outcome| Some((self.fault(baseline, outcome)?, outcome)))?;
        Some(Verdict::new(Cause::CheckFailed, summary).with_detail(&outcome.digest))
    }
}
