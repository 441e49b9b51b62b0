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

#[derive(Clone)]
pub struct Contestant {
    /// Says which skill this is.
    pub label: String,
    pub skill: Skill,
    pub worker: AgentChoice,
}

#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub label: String,
    pub count: Count,
    pub pass_rate: Interval,
    pub usage: Usage,
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub stories: usize,
    pub standings: Vec<Standing>,
    /// The second contestant's pass rate less the first's.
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
    contestants: &[Contestant],
    splits: &[Split],
    repeats: usize,
) -> Result<Comparison> {
    let tasks = runner.bench.tasks_in(splits)?;
    let agents = contestants
        .iter()
        .map(|it| runner.context.agent_over(Role::Work, it.worker.clone()))
        .collect::<Result<Vec<_>>>()?;
    if splits.contains(&Split::Sealed) {
        experiment.use_sealed(runner)?;
    }
    // The two take turns, so that a service which drifts is fair to both.
    let turns: Vec<_> = (0..repeats)
        .flat_map(|repeat| {
            (0..tasks.len())
                .flat_map(move |task| (0..contestants.len()).map(move |side| (repeat, task, side)))
        })
        .collect();
    let order = |&(repeat, task, side): &(usize, usize, usize)| {
        let (arm, Contestant { skill, worker, .. }) = (["a", "b"][side], &contestants[side]);
        let dir = experiment.dir.join("traces").join(arm).join(format!(
            "{task}-{}.{repeat}",
            text::slug(&tasks[task].story.id)
        ));
        Order {
            arm,
            skill,
            advice: None,
            worker: worker.clone(),
            task: tasks[task],
            dir,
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
    let mut counts = vec![vec![Count::default(); tasks.len()]; contestants.len()];
    turns
        .iter()
        .zip(&rollouts)
        .for_each(|((_, task, side), rollout)| counts[*side][*task].record(trial(rollout)));
    let standing = |side: usize| {
        let own = || rollouts.iter().skip(side).step_by(contestants.len());
        let (usage, seconds) = (
            own().map(|it| it.usage).sum(),
            own().map(|it| it.seconds).sum(),
        );
        let label = format!("{}, {}", contestants[side].label, agents[side]);
        Standing {
            label,
            count: counts[side].iter().copied().sum(),
            pass_rate: interval::pass_rate(&counts[side]),
            usage,
            seconds,
        }
    };
    let difference = counts
        .get(1)
        .map(|second| interval::difference(second, &counts[0]));
    Ok(Comparison {
        stories: tasks.len(),
        standings: (0..contestants.len()).map(standing).collect(),
        difference,
    })
}
