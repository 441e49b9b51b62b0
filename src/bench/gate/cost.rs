//! The gate for `--objective cost`: both skills run the same story, pair after pair.
//!
//! Tokens are compared only where both passed, so giving up early is no saving.

use anyhow::Result;

use super::{Arm, Count, Decision, Gate, RolloutSource, Trial, sweep};
use crate::model::Split;

const PAIRS_PER_LOOK: usize = 2;

/// No finite test can show that two pass rates are equal. This is how much worse must be ruled out.
const MARGIN: f64 = 0.10;

/// A smaller saving, as a log ratio, is not worth adopting a skill for.
const LEAST_SAVING: f64 = 0.02;

/// With fewer savings than this, their variance means nothing.
const FEWEST_SAVINGS: f64 = 5.0;

/// In standard errors. Below this, the pass rate is unlikely to recover, and the gate gives up.
const HOPELESS_PARITY: f64 = -0.5;

pub struct Design {
    split: Split,
    /// How many pairs come before the first verdict.
    fewest_pairs: usize,
    most_pairs: usize,
    /// How many standard errors the saving must stand above `LEAST_SAVING`.
    saving: f64,
    /// How many standard errors the pass rate must stand above a loss of `MARGIN`.
    parity: f64,
}

pub const SCREEN: Design = Design {
    split: Split::Validation,
    fewest_pairs: 8,
    most_pairs: 30,
    saving: 1.5,
    parity: 0.5,
};
pub const CONFIRM: Design = Design {
    split: Split::Sealed,
    fewest_pairs: 20,
    most_pairs: 100,
    saving: 2.4,
    parity: 2.3,
};

pub struct CostGate {
    design: &'static Design,
    random: fastrand::Rng,
}

impl CostGate {
    pub fn new(design: &'static Design, seed: u64) -> Self {
        Self {
            design,
            random: fastrand::Rng::with_seed(seed),
        }
    }
}

#[derive(Default)]
struct Pairs {
    count: usize,
    /// The pairs that only the candidate passed, and only the champion.
    won: f64,
    lost: f64,
    savings: Vec<f64>,
}

impl Pairs {
    fn record(&mut self, candidate: Trial, champion: Trial) {
        self.count += 1;
        let ratio = champion.tokens.max(1) as f64 / candidate.tokens.max(1) as f64;
        match (candidate.passed, champion.passed) {
            (true, true) => self.savings.push(ratio.ln()),
            (true, false) => self.won += 1.0,
            (false, true) => self.lost += 1.0,
            (false, false) => {}
        }
    }

    /// The mean saving beyond the least, in standard errors.
    fn saving(&self) -> f64 {
        let n = self.savings.len() as f64;
        if n < FEWEST_SAVINGS {
            return 0.0;
        }
        let mean = self.savings.iter().sum::<f64>() / n;
        let variance = self
            .savings
            .iter()
            .map(|saving| (saving - mean).powi(2))
            .sum::<f64>()
            / (n - 1.0);
        (mean - LEAST_SAVING) / (variance.max(1e-9) / n).sqrt()
    }

    /// How far the difference in pass rates stands above the margin, in standard errors (Agresti
    /// and Min).
    fn parity(&self) -> f64 {
        let n = self.count as f64 + 2.0;
        let lead = self.won - self.lost;
        (lead + MARGIN * n) / (self.won + self.lost + 1.0 - lead * lead / n).sqrt()
    }
}

impl Gate for CostGate {
    fn start(&mut self, source: &mut dyn RolloutSource) -> Result<Count> {
        sweep(source, self.design.split, Arm::Champion, &mut Vec::new())
    }

    fn decide(&mut self, source: &mut dyn RolloutSource) -> Result<Decision> {
        let Design {
            split,
            fewest_pairs,
            most_pairs,
            saving,
            parity,
        } = *self.design;
        let mut order: Vec<_> = (0..source.size(split)).collect();
        self.random.shuffle(&mut order);
        let none = vec![Count::default(); order.len()];
        let mut decision = Decision {
            accepted: false,
            candidate: none.clone(),
            champion: none,
        };
        let mut pairs = Pairs::default();
        while pairs.count < most_pairs && !decision.accepted {
            let stories: Vec<_> = (pairs.count..)
                .take(PAIRS_PER_LOOK)
                .map(|turn| order[turn % order.len()])
                .collect();
            let batch: Vec<_> = stories
                .iter()
                .flat_map(|story| [(Arm::Candidate, *story), (Arm::Champion, *story)])
                .collect();
            for (story, pair) in stories
                .into_iter()
                .zip(source.run(split, &batch)?.chunks(2))
            {
                decision.candidate[story].record(pair[0]);
                decision.champion[story].record(pair[1]);
                pairs.record(pair[0], pair[1]);
            }
            if pairs.count >= fewest_pairs {
                decision.accepted = pairs.saving() >= saving && pairs.parity() >= parity;
                if pairs.saving() < 0.0 || pairs.parity() < HOPELESS_PARITY {
                    break;
                }
            }
        }
        Ok(decision)
    }

    fn most_rollouts(&self, _: &dyn RolloutSource) -> usize {
        2 * self.design.most_pairs
    }
}
