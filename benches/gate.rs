//! Drives the product's gates through a simulated world, and fails if one misses its target.
//!
//! A story is a logit, and a rollout is one draw. `cargo bench --bench gate -- SEED` picks other
//! worlds.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ralph::bench::gate::{
    self, Arm, Count, Decision, Gate, Objective, RolloutSource, Rule, TrainingBatches, Trial,
};
use ralph::model::Split;

const STORIES: usize = 20;
/// Unseen stories, on which the true gain is measured. The first 20 also serve as the sealed split.
const FUTURE: usize = 60;
const BUDGET: usize = 600;
const DECISIONS: usize = 20_000;
const SEARCHES: usize = 4000;

/// The shares of stories that always pass, that are middling, and that always fail.
const MIXES: [(&str, [f64; 3]); 4] = [
    ("typical", [0.30, 0.45, 0.25]),
    ("easy", [0.60, 0.30, 0.10]),
    ("hard", [0.10, 0.35, 0.55]),
    ("strong agent", [0.85, 0.12, 0.03]),
];

/// How likely each true effect is, in points.
type Proposer = &'static [(i32, f64)];
const FAIR: Proposer = &[
    (-15, 0.08),
    (-5, 0.22),
    (0, 0.40),
    (5, 0.20),
    (10, 0.07),
    (20, 0.03),
];
const POOR: Proposer = &[(-15, 0.15), (-5, 0.30), (0, 0.47), (5, 0.06), (10, 0.02)];
const USELESS: Proposer = &[(-15, 0.15), (-5, 0.35), (0, 0.50)];

fn chance(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[(T, f64)]) -> T {
    let mut left = random.f64();
    let reached = choices.iter().find(|(_, share)| {
        left -= share;
        left < 0.0
    });
    reached.unwrap_or(&choices[0]).0
}

struct Mix {
    shares: [f64; 3],
    /// The gain in pass rate from each tenth of a logit, upward and downward.
    gains: [Vec<f64>; 2],
}

impl Mix {
    fn new(shares: [f64; 3]) -> Self {
        let mut mix = Self {
            shares,
            gains: Default::default(),
        };
        let sample = mix.stories(&mut Rng::with_seed(0), 20_000);
        let rate = |shift: f64| mean(sample.iter().map(|logit| chance(logit + shift)));
        mix.gains = [1.0, -1.0].map(|sign| {
            (0..=60)
                .map(|step| (rate(sign * f64::from(step) / 10.0) - rate(0.0)).abs())
                .collect()
        });
        mix
    }

    fn stories(&self, random: &mut Rng, count: usize) -> Vec<f64> {
        let kinds = [
            (5.0, self.shares[0]),
            (0.0, self.shares[1]),
            (-5.0, self.shares[2]),
        ];
        (0..count)
            .map(|_| pick(random, &kinds) + 1.1 * normal(random))
            .collect()
    }

    /// A candidate worth `points`: it either nudges every story or flips a few.
    fn mutate(&self, random: &mut Rng, logits: &[f64], points: i32, churn: f64) -> Vec<f64> {
        let (gains, size, sign) = (
            &self.gains[usize::from(points < 0)],
            f64::from(points.abs()) / 100.0,
            f64::from(points.signum()),
        );
        let above = gains.partition_point(|gain| *gain < size).clamp(1, 60);
        let shift = ((above - 1) as f64
            + ((size - gains[above - 1]) / (gains[above] - gains[above - 1])).min(1.0))
            / 10.0;
        let is_sparse = random.bool();
        let mut change = || {
            sign * if is_sparse {
                6.0 * f64::from(u8::from(random.f64() < size / gains[60]))
            } else {
                shift
            } + churn * normal(random)
        };
        logits
            .iter()
            .map(|logit| (logit + change()).clamp(-8.0, 8.0))
            .collect()
    }
}

struct World {
    /// The champion's logits and the candidate's: validation, then training, then the future.
    logits: [Vec<f64>; 2],
    /// The candidate's tokens, as a share of the champion's.
    thrift: f64,
    random: Rng,
    spent: usize,
}

impl World {
    fn new(mix: &Mix, random: &mut Rng) -> Self {
        let stories = mix.stories(random, 2 * STORIES + FUTURE);
        Self {
            logits: [stories.clone(), stories],
            thrift: 1.0,
            random: random.fork(),
            spent: 0,
        }
    }
}

impl RolloutSource for World {
    fn size(&self, _: Split) -> usize {
        STORIES
    }

    fn run(&mut self, split: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>> {
        let offset = STORIES
            * [Split::Validation, Split::Train, Split::Sealed]
                .iter()
                .position(|it| *it == split)
                .unwrap_or(0);
        self.spent += batch.len();
        let mut trial = |&(arm, story): &(Arm, usize)| {
            // Stories differ a lot in size, and two runs of one story by about 40%.
            let tokens = 1e5
                * (1 + story) as f64
                * (0.4 * normal(&mut self.random)).exp()
                * [1.0, self.thrift][arm as usize];
            Trial {
                passed: self.random.f64() < chance(self.logits[arm as usize][offset + story]),
                tokens: tokens as u64,
            }
        };
        Ok(batch.iter().map(&mut trial).collect())
    }
}

/// GEPA's rule, without its Pareto pool: win on 3 training stories that the parent did not ace,
/// then beat the best validation score.
struct Gepa {
    best: usize,
    random: Rng,
}

fn passes(
    source: &mut dyn RolloutSource,
    split: Split,
    arm: Arm,
    stories: impl IntoIterator<Item = usize>,
) -> Result<usize> {
    let batch: Vec<_> = stories.into_iter().map(|story| (arm, story)).collect();
    Ok(source
        .run(split, &batch)?
        .iter()
        .filter(|trial| trial.passed)
        .count())
}

impl Gate for Gepa {
    fn start(&mut self, source: &mut dyn RolloutSource) -> Result<Count> {
        self.best = passes(source, Split::Validation, Arm::Champion, 0..STORIES)?;
        Ok(Count::default())
    }

    fn decide(&mut self, source: &mut dyn RolloutSource) -> Result<Decision> {
        let (mut minibatch, mut before) = (Vec::new(), 3);
        for _ in 0..6 {
            if before == 3 {
                minibatch = self.random.choose_multiple(0..STORIES, 3);
                before = passes(source, Split::Train, Arm::Champion, minibatch.clone())?;
            }
        }
        let is_promising = passes(source, Split::Train, Arm::Candidate, minibatch)? > before;
        let score = if is_promising {
            passes(source, Split::Validation, Arm::Candidate, 0..STORIES)?
        } else {
            0
        };
        let accepted = score > self.best;
        self.best = self.best.max(score);
        Ok(Decision {
            accepted,
            candidate: Vec::new(),
            champion: Vec::new(),
        })
    }

    fn most_rollouts(&self, _: &dyn RolloutSource) -> usize {
        21 + STORIES
    }
}

/// The share of candidates that confirm accepts, and its mean rollouts.
fn confirm(
    mix: &Mix,
    objective: Objective,
    points: i32,
    thrift: f64,
    random: &mut Rng,
) -> Result<(f64, f64)> {
    let (mut accepted, mut spent) = (0, 0);
    for _ in 0..DECISIONS {
        let mut world = World {
            thrift,
            ..World::new(mix, random)
        };
        world.logits[1] = mix.mutate(random, &world.logits[0], points, 0.0);
        let mut gate = gate::for_confirming(Rule::ScreenConfirm, objective, random.u64(..))
            .expect("this rule confirms");
        accepted += usize::from(gate.decide(&mut world)?.accepted);
        spent += world.spent;
    }
    Ok((
        100.0 * accepted as f64 / DECISIONS as f64,
        spent as f64 / DECISIONS as f64,
    ))
}

/// The mean true gain of a search within the budget, and the share of runs that announce a win.
/// `None` is GEPA's rule.
fn search(
    mix: &Mix,
    rule: Option<Rule>,
    proposer: Proposer,
    random: &mut Rng,
) -> Result<(f64, f64)> {
    let (mut gain, mut wins) = (0.0, 0);
    for _ in 0..SEARCHES {
        let mut world = World::new(mix, random);
        let first = world.logits[0].clone();
        let mut gate = rule.map_or_else(
            || {
                Box::new(Gepa {
                    best: 0,
                    random: world.random.fork(),
                }) as _
            },
            |rule| gate::for_search(rule, Objective::Pass, random.u64(..)),
        );
        gate.start(&mut world)?;
        let (mut syllabus, mut traced) = (TrainingBatches::default(), HashSet::new());
        loop {
            // Every rule pays for a proposal as the product does. GEPA's first minibatch is part of
            // that.
            let fresh = syllabus
                .next_batch(STORIES)
                .into_iter()
                .filter(|story| traced.insert(*story))
                .count();
            world.spent += fresh.saturating_sub(if rule.is_none() { 3 } else { 0 })
                + TrainingBatches::PROPOSER_CALLS;
            let points = pick(random, proposer);
            world.logits[1] = mix.mutate(random, &world.logits[0], points, 0.3);
            let accepted = gate.decide(&mut world)?.accepted;
            if world.spent > BUDGET {
                break;
            } else if accepted {
                world.logits.swap(0, 1);
                traced.clear();
            }
        }
        world.logits = [first, world.logits[0].clone()];
        let [before, after] = world
            .logits
            .each_ref()
            .map(|logits| mean(logits[2 * STORIES..].iter().map(|logit| chance(*logit))));
        gain += 100.0 * (after - before);
        let last_word =
            rule.and_then(|rule| gate::for_confirming(rule, Objective::Pass, random.u64(..)));
        wins += usize::from(
            world.logits[0] != world.logits[1]
                && last_word.map_or(Ok(true), |mut gate| {
                    gate.decide(&mut world).map(|it| it.accepted)
                })?,
        );
    }
    Ok((
        gain / SEARCHES as f64,
        100.0 * wins as f64 / SEARCHES as f64,
    ))
}

fn main() -> Result<()> {
    let seed = std::env::args()
        .find_map(|argument| argument.parse().ok())
        .unwrap_or(2027);
    let (random, mut missed) = (&mut Rng::with_seed(seed), Vec::new());
    let mixes = MIXES.map(|(name, shares)| (name, Mix::new(shares)));
    let mut target = |mix: &str, what: &str, is_met: bool| {
        missed.extend((mix == "typical" && !is_met).then(|| what.to_owned()))
    };

    println!(
        "Seed {seed}\n\n| Stories | Accepts a no-op | Rollouts for a no-op | Power at +10 | \
         Power at +20 |\n| --- | --- | --- | --- | --- |"
    );
    for (name, mix) in &mixes[..3] {
        let [none, ten, twenty] =
            [0, 10, 20].map(|points| confirm(mix, Objective::Pass, points, 1.0, random));
        let ((none, rollouts), (ten, _), (twenty, _)) = (none?, ten?, twenty?);
        println!("| {name} | {none:.1}% | {rollouts:.0} | {ten:.0}% | {twenty:.1}% |");
        target(
            name,
            "confirm",
            none <= 5.0 && rollouts <= 130.0 && ten >= 60.0 && twenty >= 95.0,
        );
    }

    println!(
        "\n| Stories | Rule | Gain, fair proposer | Gain, poor proposer | Wins announced, \
         useless proposer |\n| --- | --- | --- | --- | --- |"
    );
    for (name, mix) in &mixes[..3] {
        let mut rows = Vec::new();
        for rule in [
            Some(Rule::ScreenConfirm),
            Some(Rule::OnePass),
            Some(Rule::TwoSplit),
            None,
        ] {
            let [fair, poor, useless] =
                [FAIR, POOR, USELESS].map(|proposer| search(mix, rule, proposer, random));
            let (fair, poor, useless) = (fair?.0, poor?.0, useless?.1);
            println!(
                "| {name} | {} | {fair:.1} | {poor:.1} | {useless:.1}% |",
                rule.map_or("GEPA's".into(), |rule| rule.to_string())
            );
            rows.push((fair, poor, useless));
        }
        target(name, "false wins", rows[0].2 <= 4.0);
        target(name, "gain against two-split", rows[0].0 >= 4.0 * rows[2].0);
        target(
            name,
            "gain against GEPA's rule",
            rows[0].1 >= 1.5 * rows[3].1,
        );
    }

    println!(
        "\n| Stories | Accepts a no-op | Accepts 30% cheaper, 10 points worse | Power at 30% \
         cheaper | Rollouts for that |\n| --- | --- | --- | --- | --- |"
    );
    for (name, mix) in [&mixes[0], &mixes[1], &mixes[3]] {
        let [none, worse, cheaper] = [(0, 1.0), (-10, 0.7), (0, 0.7)]
            .map(|(points, thrift)| confirm(mix, Objective::Cost, points, thrift, random));
        let (none, worse, (cheaper, rollouts)) = (none?.0, worse?.0, cheaper?);
        println!("| {name} | {none:.1}% | {worse:.1}% | {cheaper:.0}% | {rollouts:.0} |");
        target(name, "cost", none <= 5.0);
    }
    ensure!(missed.is_empty(), "missed: {}", missed.join(", "));
    Ok(())
}
