//! Gives a gate real rollouts, and keeps back what confirming will need.
//!
//! A rollout's folder is named for its place in the search, and the search is a function of the
//! seed and the results. So resuming is running it again from the start, with the finished rollouts
//! read back.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::archive::{Archive, INSTALLED};
use crate::bench::compare::trial;
use crate::bench::experiment::Experiment;
use crate::bench::gate::{Arm, RolloutSource, Trial};
use crate::bench::{Order, RolloutRunner};
use crate::config::AgentChoice;
use crate::model::{Rollout, Split, text};

/// The sealed stories are not the ones whose cost was measured, so the reserve has a margin.
pub const MARGIN: f64 = 1.2;

/// Why the search can have no more rollouts. It travels as an error through the gate.
#[derive(Debug, PartialEq)]
pub enum SearchOver {
    /// An earlier process got that far, and the sealed stories must not steer a search.
    ConfirmationBegun,
    OutOfRollouts,
    OutOfBudget,
}

impl std::fmt::Display for SearchOver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::ConfirmationBegun => "the confirmation had begun",
            Self::OutOfRollouts => "the rest of --max-rollouts is kept for confirming",
            Self::OutOfBudget => "the rest of the budget is kept for confirming",
        })
    }
}

pub struct SearchRollouts<'a> {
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
    /// How many rollouts each candidate has had on each story of each split.
    asked: HashMap<(usize, Split, usize), usize>,
}

impl<'a> SearchRollouts<'a> {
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
            arms: [INSTALLED; 2],
            max_rollouts,
            reserve: 0,
            used: 0,
            asked: HashMap::new(),
        }
    }

    /// Where a candidate's `nth` rollout on a story is kept.
    pub fn folder(&self, candidate: usize, split: Split, story: usize, nth: usize) -> PathBuf {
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
        ensure!(
            self.experiment.manifest.sealed.is_none(),
            SearchOver::ConfirmationBegun
        );
        let ahead = more + self.reserve;
        ensure!(
            self.used + ahead <= self.max_rollouts,
            SearchOver::OutOfRollouts
        );
        if self.used > 0 {
            let meter = &self.runner.context.meter;
            let growth = 1.0 + MARGIN * ahead as f64 / self.used as f64;
            ensure!(!meter.would_run_out(growth), SearchOver::OutOfBudget);
        }
        Ok(())
    }

    /// Runs the next rollout of each candidate on each story.
    pub fn run_batch(&mut self, split: Split, batch: &[(usize, usize)]) -> Result<Vec<Rollout>> {
        let mut turns = Vec::new();
        for &(candidate, story) in batch {
            let earlier = self.asked.entry((candidate, split, story)).or_default();
            turns.push((candidate, story, *earlier));
            *earlier += 1;
        }
        let tasks = self.runner.bench.split(split);
        let order = |&(index, story, nth): &(usize, usize, usize)| {
            let candidate = &self.archive.candidates[index];
            Order {
                advice: None,
                arm: &candidate.id,
                skill: &candidate.iterate,
                worker: AgentChoice::default(),
                task: tasks[story],
                dir: self.folder(index, split, story, nth),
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

impl RolloutSource for SearchRollouts<'_> {
    fn size(&self, split: Split) -> usize {
        self.runner.bench.split(split).len()
    }

    fn run(&mut self, split: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>> {
        let batch: Vec<_> = batch
            .iter()
            .map(|(arm, story)| (self.arms[*arm as usize], *story))
            .collect();
        Ok(self.run_batch(split, &batch)?.iter().map(trial).collect())
    }
}
