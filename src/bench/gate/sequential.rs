//! Screen and confirm: one statistic, two straight stopping lines, and rollouts spent where stories
//! can tell the skills apart.

use anyhow::Result;

use super::{Arm, Count, Decision, Gate, RolloutSource, sweep};
use crate::model::Split;

/// Rollouts between two looks at the evidence. The error rates are calibrated for this number.
const BATCH: usize = 4;

pub struct Design {
    split: Split,
    champion_passes: u32,
    /// Each line is a height and a slope: Z against V.
    accept: (f64, f64),
    reject: (f64, f64),
    /// No batch starts after this many rollouts.
    cap: usize,
    tries_per_story: u32,
}

pub const SCREEN: Design = Design {
    split: Split::Validation,
    champion_passes: 2,
    accept: (2.5, 0.0),
    reject: (-1.0, 0.5),
    cap: 80,
    tries_per_story: 6,
};

pub const CONFIRM: Design = Design {
    split: Split::Sealed,
    champion_passes: 0,
    accept: (3.5, 0.2),
    reject: (-3.0, 0.6),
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
    both.fold((0.0, 0.0), |(z, v), (new, old)| {
        let [x, m, n, t] =
            [new.passes, new.tries, old.tries, new.passes + old.passes].map(f64::from);
        let total = m + n;
        (
            z + x - m * t / total,
            v + m * n * t * (total - t) / (total * total * (total - 1.0)),
        )
    })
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
                if arm == Arm::Champion {
                    &mut self.pool[story]
                } else {
                    &mut candidate[story]
                }
                .record(trial);
            }
            let (z, v) = score(&candidate, &self.pool);
            if z >= accept.0 + accept.1 * v || z <= reject.0 + reject.1 * v {
                break z >= accept.0 + accept.1 * v;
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
        self.past
            .iter_mut()
            .zip(retired)
            .for_each(|(past, count)| *past = *past + count);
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
        assert!((z - 1.066_667).abs() < 1e-6 && (v - 0.862_222).abs() < 1e-6);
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
    fn on_any_bench_a_judgement_keeps_to_its_limits_and_never_accepts_a_sure_tie() {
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
            assert!(source.spent <= gate.most_rollouts(&source) && !(is_tie && decision.accepted));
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
