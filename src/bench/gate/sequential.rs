//! Screen and confirm: one statistic, two straight stopping lines, and rollouts spent where stories
//! can tell the skills apart.

use anyhow::Result;

use super::{Arm, Count, Decision, Gate, RolloutSource, sweep};
use crate::model::Split;

/// Rollouts between two looks at the evidence. The error rates are calibrated for this number.
const BATCH: usize = 4;

/// A number of excess wins that depends on their variance.
#[derive(Clone, Copy)]
struct Line {
    height: f64,
    slope: f64,
}

impl Line {
    fn at(self, variance: f64) -> f64 {
        self.height + self.slope * variance
    }
}

pub struct Design {
    split: Split,
    /// How often the champion runs each story before any candidate does.
    champion_passes: u32,
    /// The candidate wins on or above this line, and loses on or below the next.
    accept: Line,
    reject: Line,
    /// No batch starts after this many rollouts.
    cap: usize,
    tries_per_story: u32,
}

pub const SCREEN: Design = Design {
    split: Split::Validation,
    champion_passes: 2,
    accept: Line {
        height: 2.5,
        slope: 0.0,
    },
    reject: Line {
        height: -1.0,
        slope: 0.5,
    },
    cap: 80,
    tries_per_story: 6,
};

pub const CONFIRM: Design = Design {
    split: Split::Sealed,
    champion_passes: 0,
    accept: Line {
        height: 3.5,
        slope: 0.2,
    },
    reject: Line {
        height: -3.0,
        slope: 0.6,
    },
    cap: 160,
    tries_per_story: 8,
};

pub struct Sequential {
    design: &'static Design,
    /// The champion's rollouts, which every candidate is compared with.
    pool: Vec<Count>,
    /// Other versions' rollouts. They only say which stories are worth running.
    past: Vec<Count>,
    random: fastrand::Rng,
}

/// The Cochran-Mantel-Haenszel score: the candidate's excess wins, and their variance if nothing
/// changed.
pub fn score(candidate: &[Count], champion: &[Count]) -> (f64, f64) {
    let both = candidate
        .iter()
        .zip(champion)
        .filter(|(new, old)| new.tries > 0 && old.tries > 0);
    let mut excess_wins = 0.0;
    let mut variance = 0.0;
    for (new, old) in both {
        let new_tries = f64::from(new.tries);
        let old_tries = f64::from(old.tries);
        let tries = new_tries + old_tries;
        let passes = f64::from(new.passes + old.passes);
        excess_wins = excess_wins + f64::from(new.passes) - new_tries * passes / tries;
        variance +=
            new_tries * old_tries * passes * (tries - passes) / (tries * tries * (tries - 1.0));
    }
    (excess_wins, variance)
}

impl Sequential {
    pub fn new(design: &'static Design, seed: u64) -> Self {
        Self {
            design,
            pool: Vec::new(),
            past: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The stories whose outcome is least certain. This goes by totals over all versions, never by
    /// who won.
    fn next_batch(&self, candidate: &[Count], order: &[usize]) -> Vec<(Arm, usize)> {
        let worth = |story: usize| {
            let p = (self.past[story] + self.pool[story] + candidate[story]).smoothed();
            p * (1.0 - p) / f64::from(candidate[story].tries + 1)
        };
        let mut open: Vec<_> = order
            .iter()
            .copied()
            .filter(|story| candidate[*story].tries < self.design.tries_per_story)
            .collect();
        open.sort_by(|a, b| worth(*b).total_cmp(&worth(*a)));
        let arm = |story: usize| {
            if self.pool[story].tries <= candidate[story].tries {
                Arm::Champion
            } else {
                Arm::Candidate
            }
        };
        open.into_iter()
            .take(BATCH)
            .map(|story| (arm(story), story))
            .collect()
    }
}

impl Gate for Sequential {
    fn start(&mut self, source: &mut dyn RolloutSource) -> Result<Count> {
        let mut seen = Count::default();
        for _ in 0..self.design.champion_passes {
            seen = sweep(source, self.design.split, Arm::Champion, &mut self.pool)?;
            if seen.passes == 0 {
                break;
            }
        }
        Ok(seen)
    }

    fn decide(&mut self, source: &mut dyn RolloutSource) -> Result<Decision> {
        let Design {
            split,
            accept,
            reject,
            cap,
            ..
        } = *self.design;
        let mut candidate = vec![Count::default(); source.size(split)];
        self.pool.resize(candidate.len(), Count::default());
        self.past.resize(candidate.len(), Count::default());
        let mut order: Vec<_> = (0..candidate.len()).collect();
        self.random.shuffle(&mut order);
        let mut spent = 0;
        let accepted = loop {
            let batch = self.next_batch(&candidate, &order);
            if batch.is_empty() || spent >= cap {
                break false;
            }
            spent += batch.len();
            for (&(arm, story), trial) in batch.iter().zip(source.run(split, &batch)?) {
                match arm {
                    Arm::Champion => self.pool[story].record(trial),
                    Arm::Candidate => candidate[story].record(trial),
                }
            }
            let (excess_wins, variance) = score(&candidate, &self.pool);
            if excess_wins >= accept.at(variance) {
                break true;
            }
            if excess_wins <= reject.at(variance) {
                break false;
            }
        };
        let decision = Decision {
            accepted,
            candidate: candidate.clone(),
            champion: self.pool.clone(),
        };
        let retired = if accepted {
            std::mem::replace(&mut self.pool, candidate)
        } else {
            candidate
        };
        for (past, count) in self.past.iter_mut().zip(retired) {
            *past = *past + count;
        }
        Ok(decision)
    }

    fn most_rollouts(&self, source: &dyn RolloutSource) -> usize {
        (self.design.cap + BATCH - 1)
            .min(source.size(self.design.split) * 2 * self.design.tries_per_story as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Trial;
    use super::*;

    #[test]
    fn the_score_matches_a_worked_example() {
        let rows = [(2, 2, 1, 4), (1, 1, 0, 2), (1, 2, 3, 3), (0, 1, 0, 2)];
        let count = |passes, tries| Count {
            passes,
            tries,
            tokens: 0,
        };
        let (z, v) = score(
            &rows.map(|row| count(row.0, row.1)),
            &rows.map(|row| count(row.2, row.3)),
        );
        assert!((z - 1.066_667).abs() < 1e-6);
        assert!((v - 0.862_222).abs() < 1e-6);
    }

    struct Coins {
        odds: Vec<[f64; 2]>,
        random: fastrand::Rng,
        spent: usize,
    }

    impl RolloutSource for Coins {
        fn size(&self, _: Split) -> usize {
            self.odds.len()
        }

        fn run(&mut self, _: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>> {
            self.spent += batch.len();
            Ok(batch
                .iter()
                .map(|(arm, story)| Trial {
                    passed: self.random.f64() < self.odds[*story][*arm as usize],
                    tokens: 0,
                })
                .collect())
        }
    }

    #[test]
    fn on_any_bench_a_decision_keeps_to_its_limits_and_never_accepts_a_sure_tie() {
        let mut random = fastrand::Rng::with_seed(6);
        for seed in 0..400 {
            let is_tie = seed % 2 == 0;
            let mut odds = || {
                if is_tie {
                    [f64::from(u8::from(random.bool())); 2]
                } else {
                    [random.f64(), random.f64()]
                }
            };
            let mut source = Coins {
                odds: (0..1 + seed % 30).map(|_| odds()).collect(),
                random: random.fork(),
                spent: 0,
            };
            let mut gate = Sequential::new(if seed % 3 == 0 { &SCREEN } else { &CONFIRM }, seed);
            let decision = gate.decide(&mut source).unwrap();
            assert!(source.spent <= gate.most_rollouts(&source));
            assert!(!(is_tie && decision.accepted));
            assert!(
                decision
                    .candidate
                    .iter()
                    .zip(&decision.champion)
                    .all(|(new, old)| new.tries <= old.tries)
            );
        }
    }
}
