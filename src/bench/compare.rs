//! Scoring a skill, an agent or a model on a bench, alone or against another.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::experiment::Experiment;
use super::{Order, RolloutRunner};
use crate::bench::gate::interval::{self, Interval};
use crate::bench::gate::{Count, Trial};
use crate::config::AgentChoice;
use crate::model::{Event, Role, Rollout, Split, Usage, text};
use crate::skill::Skill;

pub const ARM_NAMES: [&str; 2] = ["a", "b"];

/// One side of a comparison.
#[derive(Clone)]
pub struct Arm {
    /// Says which skill this is.
    pub label: String,
    pub skill: Skill,
    pub worker: AgentChoice,
}

/// How one arm did.
#[derive(Serialize, Deserialize)]
pub struct Score {
    pub label: String,
    pub count: Count,
    pub pass_rate: Interval,
    pub usage: Usage,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub stories: usize,
    #[serde(rename = "standings")]
    pub scores: Vec<Score>,
    /// The second arm's pass rate less the first's.
    pub difference: Option<Interval>,
}

pub fn trial(rollout: &Rollout) -> Trial {
    Trial {
        passed: rollout.passed(),
        tokens: rollout.usage.tokens(),
    }
}

pub fn run(
    runner: &RolloutRunner,
    experiment: &mut Experiment,
    arms: &[Arm],
    splits: &[Split],
    repeats: usize,
) -> Result<Comparison> {
    let tasks = runner.bench.tasks_in(splits)?;
    let agents = arms
        .iter()
        .map(|it| runner.context.agent_over(Role::Work, it.worker.clone()))
        .collect::<Result<Vec<_>>>()?;
    if splits.contains(&Split::Sealed) {
        experiment.use_sealed(runner)?;
    }
    // The two take turns, so that a service which drifts is fair to both.
    let mut turns = Vec::new();
    for repeat in 0..repeats {
        for task in 0..tasks.len() {
            turns.extend((0..arms.len()).map(|arm| (repeat, task, arm)));
        }
    }
    let order = |&(repeat, task, arm): &(usize, usize, usize)| {
        let traces = experiment.dir.join("traces").join(ARM_NAMES[arm]);
        let story = text::slug(&tasks[task].story.id);
        Order {
            arm: ARM_NAMES[arm],
            skill: &arms[arm].skill,
            advice: None,
            worker: arms[arm].worker.clone(),
            task: tasks[task],
            dir: traces.join(format!("{task}-{story}.{repeat}")),
        }
    };
    runner.context.reporter.emit(Event::Phase {
        text: format!(
            "{} on {}",
            text::count(turns.len(), "rollout"),
            text::count(tasks.len(), "story")
        ),
        most_rollouts: turns.len(),
    })?;
    let rollouts = runner.run(&turns.iter().map(order).collect::<Vec<_>>())?;
    let mut counts = vec![vec![Count::default(); tasks.len()]; arms.len()];
    for ((_, task, arm), rollout) in turns.iter().zip(&rollouts) {
        counts[*arm][*task].record(trial(rollout));
    }
    let score = |arm: usize| {
        let own = || rollouts.iter().skip(arm).step_by(arms.len());
        Score {
            label: format!("{}, {}", arms[arm].label, agents[arm]),
            count: counts[arm].iter().copied().sum(),
            pass_rate: interval::pass_rate(&counts[arm]),
            usage: own().map(|rollout| rollout.usage).sum(),
            seconds: own().map(|rollout| rollout.seconds).sum(),
        }
    };
    let difference = counts
        .get(1)
        .map(|second| interval::difference(second, &counts[0]));
    Ok(Comparison {
        stories: tasks.len(),
        scores: (0..arms.len()).map(score).collect(),
        difference,
    })
}
