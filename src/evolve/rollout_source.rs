//! Gives a gate real rollouts, and keeps back what confirming will need.
//!
//! A rollout's folder is named for its place in the search, and the search is a function of the seed
//! and the results. So resuming is running it again from the start, with the finished rollouts read back.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;

use super::archive::Archive;
use crate::bench::compare::trial;
use crate::bench::experiment::Experiment;
use crate::bench::gate::{Arm, RolloutSource, Trial};
use crate::bench::{Order, RolloutRunner};
use crate::config::AgentChoice;
use crate::model::{Rollout, Split, text};

/// The search has reached the reserve, or the confirmation has begun. It travels as an error through the gate.
#[derive(Debug)]
pub struct SearchOver(pub &'static str);

pub const OUT_OF_BUDGET: &str = "the rest of the budget is kept for confirming";

impl std::fmt::Display for SearchOver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

pub struct Field<'a> {
    pub runner: &'a RolloutRunner,
    pub experiment: &'a mut Experiment,
    pub archive: Archive,
    /// The champion's and the candidate's places in the archive.
    pub arms: [usize; 2],
    pub max_rollouts: usize,
    /// Rollouts kept back for confirming.
    pub reserve: usize,
    /// Those that this search has asked for, whether read back or run.
    pub used: usize,
    asked: HashMap<(usize, Split, usize), usize>,
}

impl<'a> Field<'a> {
    pub fn new(
        runner: &'a RolloutRunner,
        experiment: &'a mut Experiment,
        archive: Archive,
        max_rollouts: usize,
    ) -> Self {
        Self {
            runner,
            experiment,
            archive,
            arms: [0, 0],
            max_rollouts,
            reserve: 0,
            used: 0,
            asked: HashMap::new(),
        }
    }

    /// Where a candidate's `nth` rollout on a story is kept.
    pub fn place(&self, candidate: usize, split: Split, story: usize, nth: usize) -> PathBuf {
        let name = format!(
            "{story}-{}.{nth}",
            text::slug(&self.runner.bench.split(split)[story].story.id)
        );
        self.archive
            .folder(candidate)
            .join("traces")
            .join(split.to_string())
            .join(name)
    }

    pub fn has_run(&self, candidate: usize, split: Split, story: usize) -> bool {
        self.asked.contains_key(&(candidate, split, story))
    }

    /// An error unless `more` rollouts, at the cost and pace so far, leave the reserve whole.
    pub fn afford(&self, more: usize) -> Result<()> {
        let (meter, ahead) = (&self.runner.context.meter, (more + self.reserve) as f64);
        // With a margin, since the sealed stories are not the ones that were measured.
        let growth = 1.0 + 1.2 * ahead / self.used.max(1) as f64;
        let why = match () {
            () if self.experiment.manifest.sealed.is_some() => "the confirmation had begun",
            () if self.used + more + self.reserve > self.max_rollouts => {
                "the rest of --max-rollouts is kept for confirming"
            }
            () if self.used > 0 && meter.would_run_out(growth) => OUT_OF_BUDGET,
            () => return Ok(()),
        };
        Err(anyhow::anyhow!(SearchOver(why)))
    }

    /// Runs the next rollout of each candidate on each story.
    pub fn roll(&mut self, split: Split, batch: &[(usize, usize)]) -> Result<Vec<Rollout>> {
        let mut nth = |&(candidate, story): &(usize, usize)| {
            *self
                .asked
                .entry((candidate, split, story))
                .and_modify(|count| *count += 1)
                .or_default()
        };
        let turns: Vec<_> = batch
            .iter()
            .map(|turn| (turn.0, turn.1, nth(turn)))
            .collect();
        let tasks = self.runner.bench.split(split);
        let order = |&(index, story, nth): &(usize, usize, usize)| {
            let candidate = &self.archive.candidates[index];
            Order {
                advice: None,
                arm: &candidate.id,
                skill: &candidate.iterate,
                worker: AgentChoice::default(),
                task: tasks[story],
                dir: self.place(index, split, story, nth),
            }
        };
        let orders: Vec<_> = turns.iter().map(order).collect();
        if split != Split::Sealed && orders.iter().any(|order| !order.is_finished()) {
            self.afford(orders.len())?;
        }
        let rollouts = self.runner.run(&orders)?;
        self.used += rollouts.len();
        self.experiment.save(self.runner)?;
        Ok(rollouts)
    }
}

impl RolloutSource for Field<'_> {
    fn size(&self, split: Split) -> usize {
        self.runner.bench.split(split).len()
    }

    fn run(&mut self, split: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>> {
        let batch: Vec<_> = batch
            .iter()
            .map(|(arm, story)| (self.arms[*arm as usize], *story))
            .collect();
        Ok(self.roll(split, &batch)?.iter().map(trial).collect())
    }
}
