//! Drives the product's confirmation through a simulated world, and fails if it misses a target.
//!
//! A story is a logit, and a rollout is one draw. `cargo bench --bench gate -- SEED` picks other
//! worlds.

use anyhow::{Result, ensure};
use fastrand::Rng;
use ralph::bench::gate::regression::{Belief, chance};
use ralph::bench::gate::{self, Arm, Objective, RolloutSource, Room, Trial};
use ralph::model::Split;

const STORIES: usize = 20;
const DECISIONS: usize = 20_000;

/// The shares of stories that always pass, that are middling, and that always fail.
const MIXES: [(&str, [f64; 3]); 4] = [
    ("typical", [0.30, 0.45, 0.25]),
    ("easy", [0.60, 0.30, 0.10]),
    ("hard", [0.10, 0.35, 0.55]),
    ("strong agent", [0.85, 0.12, 0.03]),
];

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn normal(random: &mut Rng) -> f64 {
    let standard = Belief {
        mean: 0.0,
        deviation: 1.0,
    };
    standard.draw(random)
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
    fn mutate(&self, random: &mut Rng, logits: &[f64], points: i32) -> Vec<f64> {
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
            }
        };
        logits
            .iter()
            .map(|logit| (logit + change()).clamp(-8.0, 8.0))
            .collect()
    }
}

struct World {
    /// The champion's logits and the candidate's.
    logits: [Vec<f64>; 2],
    /// The candidate's tokens, as a share of the champion's.
    thrift: f64,
    random: Rng,
    spent: usize,
}

impl World {
    fn new(mix: &Mix, random: &mut Rng) -> Self {
        let stories = mix.stories(random, STORIES);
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

    fn run(&mut self, _: Split, batch: &[(Arm, usize)]) -> Result<Vec<Trial>> {
        self.spent += batch.len();
        let mut trial = |&(arm, story): &(Arm, usize)| {
            // Stories differ a lot in size, and two runs of one story by about 40%.
            let tokens = 1e5
                * (1 + story) as f64
                * (0.4 * normal(&mut self.random)).exp()
                * [1.0, self.thrift][arm as usize];
            Trial {
                passed: self.random.f64() < chance(self.logits[arm as usize][story]),
                tokens: tokens as u64,
            }
        };
        Ok(batch.iter().map(&mut trial).collect())
    }
}

/// The share of candidates that confirm accepts, and its mean rollouts.
fn confirm(
    mix: &Mix,
    objective: Objective,
    points: i32,
    thrift: f64,
    at_once: usize,
    random: &mut Rng,
) -> Result<(f64, f64)> {
    let (mut accepted, mut spent) = (0, 0);
    for _ in 0..DECISIONS {
        let mut world = World {
            thrift,
            ..World::new(mix, random)
        };
        world.logits[1] = mix.mutate(random, &world.logits[0], points);
        let room = Room {
            rollouts: usize::MAX,
            at_once,
        };
        let decision = gate::confirm(objective, random.u64(..), room, &mut world)?;
        accepted += usize::from(decision.accepted);
        spent += world.spent;
    }
    Ok((
        100.0 * accepted as f64 / DECISIONS as f64,
        spent as f64 / DECISIONS as f64,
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
    for (mix, jobs) in [(0, 4), (1, 4), (2, 4), (0, 16), (0, 40)] {
        let (name, mix) = &mixes[mix];
        let [none, ten, twenty] =
            [0, 10, 20].map(|points| confirm(mix, Objective::Pass, points, 1.0, jobs, random));
        let ((none, rollouts), (ten, _), (twenty, _)) = (none?, ten?, twenty?);
        println!("| {name}, {jobs} jobs | {none:.1}% | {rollouts:.0} | {ten:.0}% | {twenty:.1}% |");
        target(
            name,
            "confirm",
            none <= 5.0 && (jobs > 4 || rollouts <= 130.0 && ten >= 60.0 && twenty >= 95.0),
        );
    }

    println!(
        "\n| Stories | Accepts a no-op | Accepts 30% cheaper, 10 points worse | Power at 30% \
         cheaper | Rollouts for that |\n| --- | --- | --- | --- | --- |"
    );
    for (name, mix) in [&mixes[0], &mixes[1], &mixes[3]] {
        let [none, worse, cheaper] = [(0, 1.0), (-10, 0.7), (0, 0.7)]
            .map(|(points, thrift)| confirm(mix, Objective::Cost, points, thrift, 4, random));
        let (none, worse, (cheaper, rollouts)) = (none?.0, worse?.0, cheaper?);
        println!("| {name} | {none:.1}% | {worse:.1}% | {cheaper:.0}% | {rollouts:.0} |");
        target(name, "cost", none <= 5.0);
    }
    ensure!(missed.is_empty(), "missed: {}", missed.join(", "));
    Ok(())
}
