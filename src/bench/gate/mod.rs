//! The statistics that decide whether a candidate skill is better. Nothing here runs an agent:
//! a gate asks a [`RolloutSource`] for rollouts, so the product and the simulation drive the same
//! code.

mod cost;
pub mod interval;
mod published;
mod sequential;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::{Split, display_as_serialized};
use cost::CostGate;
use published::{OnePass, TwoSplit};
use sequential::Sequential;

pub use sequential::score;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    Champion,
    Candidate,
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub passed: bool,
    pub tokens: u64,
}

pub trait RolloutSource {
    fn size(&self, split: Split) -> usize;

    /// Runs one fresh rollout for each arm and story, and waits for them all: failures often take
    /// longer than passes.
    fn run(&mut self, split: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub passes: u32,
    pub tries: u32,
    pub tokens: u64,
}

impl Count {
    pub fn record(&mut self, trial: Trial) {
        *self = *self
            + Self {
                passes: trial.passed.into(),
                tries: 1,
                tokens: trial.tokens,
            };
    }

    /// The pass rate, drawn toward a half while there are few tries.
    pub fn smoothed(self) -> f64 {
        f64::from(self.passes + 1) / f64::from(self.tries + 2)
    }
}

impl std::ops::Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            passes: self.passes + other.passes,
            tries: self.tries + other.tries,
            tokens: self.tokens + other.tokens,
        }
    }
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| sum + count)
    }
}

/// A gate's answer, with the raw counts behind it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub accepted: bool,
    /// For each story.
    pub candidate: Vec<Count>,
    pub champion: Vec<Count>,
}

impl Decision {
    /// The candidate's and the champion's totals, over the stories that both tried.
    pub fn totals(&self) -> [Count; 2] {
        let both = || {
            self.candidate
                .iter()
                .zip(&self.champion)
                .filter(|(new, old)| new.tries > 0 && old.tries > 0)
        };
        [
            both().map(|(new, _)| *new).sum(),
            both().map(|(_, old)| *old).sum(),
        ]
    }
}

pub trait Gate {
    /// Measures the champion as far as this gate needs before any candidate, and returns what it
    /// saw.
    fn start(&mut self, source: &mut dyn RolloutSource) -> Result<Count>;

    /// An accepted candidate is the champion from then on.
    fn decide(&mut self, source: &mut dyn RolloutSource) -> Result<Decision>;

    /// The most rollouts that one decision can take.
    fn most_rollouts(&self, source: &dyn RolloutSource) -> usize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// A cheap sequential test steers the search, and a strict one on sealed stories has the last
    /// word
    ScreenConfirm,
    /// MCE's rule: one pass over validation must beat the best so far
    OnePass,
    /// Three repeats on training and validation: neither falls, and one rises
    TwoSplit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// More stories passed
    Pass,
    /// Fewer tokens, at a pass rate shown to be no more than 10 points worse
    Cost,
}

display_as_serialized!(Rule, Objective);

/// The gate that each candidate meets.
pub fn for_search(rule: Rule, objective: Objective, seed: u64) -> Box<dyn Gate> {
    match (rule, objective) {
        (Rule::ScreenConfirm, Objective::Pass) => {
            Box::new(Sequential::new(&sequential::SCREEN, seed))
        }
        (Rule::ScreenConfirm, Objective::Cost) => Box::new(CostGate::new(&cost::SCREEN, seed)),
        (Rule::OnePass, _) => Box::new(OnePass::default()),
        (Rule::TwoSplit, _) => Box::new(TwoSplit),
    }
}

/// The gate that the last champion meets, once, against the installed skill. The published rules
/// have none.
pub fn for_confirming(rule: Rule, objective: Objective, seed: u64) -> Option<Box<dyn Gate>> {
    match (rule, objective) {
        (Rule::ScreenConfirm, Objective::Pass) => {
            Some(Box::new(Sequential::new(&sequential::CONFIRM, seed)))
        }
        (Rule::ScreenConfirm, Objective::Cost) => {
            Some(Box::new(CostGate::new(&cost::CONFIRM, seed)))
        }
        (Rule::OnePass | Rule::TwoSplit, _) => None,
    }
}

/// One rollout of `arm` on every story of `split`, added to `counts`. Returns their new total.
fn sweep(
    source: &mut dyn RolloutSource,
    split: Split,
    arm: Arm,
    counts: &mut Vec<Count>,
) -> Result<Count> {
    let batch: Vec<_> = (0..source.size(split)).map(|story| (arm, story)).collect();
    counts.resize(batch.len(), Count::default());
    for (count, trial) in counts.iter_mut().zip(source.run(split, &batch)?) {
        count.record(trial);
    }
    Ok(counts.iter().copied().sum())
}

/// Which training stories a proposal is made from. A skill's traces are paid for once: what it has
/// run, it need not run again.
#[derive(Default)]
pub struct TrainingBatches {
    next: usize,
}

impl TrainingBatches {
    pub const SIZE: usize = 6;

    /// The meta agent and the base agent, each priced as one rollout.
    pub const PROPOSER_CALLS: usize = 2;

    pub fn next_batch(&mut self, stories: usize) -> Vec<usize> {
        let batch: Vec<_> = (self.next..)
            .take(Self::SIZE.min(stories))
            .map(|story| story % stories)
            .collect();
        self.next += batch.len();
        batch
    }
}
