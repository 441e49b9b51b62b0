//! What the runner's verdicts say about one version of a skill.
//!
//! A pass rate alone says how hard the stories were. So the skill is sometimes withheld by lot from a story that it
//! was chosen for, and only the difference can retire it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use statrs::distribution::{Beta, ContinuousCDF};

use super::LibrarySkill;
use super::library_skill::CHANGE;
use crate::bench::gate::interval::Interval;
use crate::bench::gate::{self, Count, Trial};
use crate::journal::History;
use crate::library::audit::weakness;
use crate::model::{
    AttemptFinished, AttemptId, Cause, SkillArm, SkillOffer, SkillStatus, display_as_serialized,
};

/// The arms are compared within runs of this many draws, since both the stories and the odds of the draw drift.
const BLOCK: u32 = 20;
/// The height and slope of the line that excess losses must cross. A harmless skill ever does so 1 time in exp(2 × 3 × 0.5) = 20.
const HARM: (f64, f64) = (3.0, 0.5);
const LEAST_USES: u32 = 3;
const STEADY: f64 = 0.72;
/// A shorter skill has too little to save.
const WORTH_COMPRESSING: usize = 400;

/// Enough of the evidence to choose a skill, or to retire one.
#[derive(Clone, Default)]
pub struct Arms {
    pub shown: Count,
    pub withheld: Count,
    /// Shown and withheld, of the attempts that were assigned by lot.
    blocks: Vec<[Count; 2]>,
}

#[derive(Default)]
pub struct Evidence {
    pub arms: Arms,
    /// Of the attempts that it was shown to.
    pub seconds: f64,
    pub contexts: BTreeMap<String, Arms>,
    /// The commonest is first.
    pub modes: Vec<Mode>,
    /// Those that it was shown to, oldest first: the context, and whether it passed.
    pub attempts: Vec<(AttemptId, String, bool)>,
}

#[derive(Serialize)]
pub struct Mode {
    pub cause: Cause,
    pub example: String,
    pub attempts: Vec<AttemptId>,
    stories: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Explore,
    Keep,
    Patch,
    Split,
    Compress,
    Retire,
}

display_as_serialized!(Action);

/// The rate that the Beta(1, 1) posterior of `count` is below with this probability.
pub fn quantile(count: Count, probability: f64) -> f64 {
    let [passes, failures] = [count.passes, count.tries - count.passes].map(|n| f64::from(n + 1));
    Beta::new(passes, failures)
        .expect("both are at least 1")
        .inverse_cdf(probability)
}

pub fn posterior(count: Count) -> Interval {
    Interval {
        estimate: count.smoothed(),
        low: quantile(count, 0.025),
        high: quantile(count, 0.975),
    }
}

/// An interruption, a conflict or an agent's word that it is blocked says nothing about a skill.
fn outcomes<'a>(
    history: &'a History,
    lesson: &LibrarySkill,
) -> impl Iterator<Item = (&'a SkillOffer, &'a AttemptFinished)> {
    let attempts = history
        .skills
        .get(&lesson.reference().key)
        .into_iter()
        .flatten()
        .filter_map(|id| history.attempts.get(id));
    let ended = attempts.filter_map(|attempt| attempt.skills.as_ref().zip(attempt.end.as_ref()));
    ended.filter(|(_, end)| end.verdict.cause.counts() && end.verdict.cause != Cause::Blocked)
}

fn trial(end: &AttemptFinished) -> Trial {
    Trial {
        passed: end.verdict.cause == Cause::Passed,
        tokens: end.usage.tokens(),
    }
}

impl Arms {
    pub fn of(history: &History, lesson: &LibrarySkill) -> Self {
        let mut arms = Self::default();
        outcomes(history, lesson).for_each(|(offer, end)| arms.record(offer.arm, trial(end)));
        arms
    }

    pub fn record(&mut self, arm: SkillArm, trial: Trial) {
        let is_withheld = arm == SkillArm::Withheld;
        if is_withheld {
            &mut self.withheld
        } else {
            &mut self.shown
        }
        .record(trial);
        if arm != SkillArm::Assigned {
            let open = self
                .blocks
                .pop_if(|[shown, withheld]| shown.tries + withheld.tries < BLOCK);
            let mut block = open.unwrap_or_default();
            block[usize::from(is_withheld)].record(trial);
            self.blocks.push(block);
        }
    }

    /// The gate's statistic: the skill's excess wins, and their variance if it does nothing.
    fn score(&self) -> (f64, f64) {
        let (shown, withheld): (Vec<_>, Vec<_>) = self
            .blocks
            .iter()
            .map(|[shown, withheld]| (*shown, *withheld))
            .unzip();
        gate::score(&shown, &withheld)
    }

    pub fn is_harmful(&self) -> bool {
        let (wins, variance) = self.score();
        -wins >= HARM.0 + HARM.1 * variance
    }

    /// The pass rate with it less the rate without, as Mantel and Haenszel weigh the blocks.
    pub fn lift(&self) -> Option<Interval> {
        let spreads =
            [self.shown, self.withheld].map(|arm| arm.smoothed() * (1.0 - arm.smoothed()));
        let (mut total, mut variance) = (0.0, 0.0);
        for [m, n] in self
            .blocks
            .iter()
            .map(|block| block.map(|arm| f64::from(arm.tries)))
            .filter(|[m, n]| m * n > 0.0)
        {
            let weight = m * n / (m + n);
            total += weight;
            variance += weight * weight * (spreads[0] / m + spreads[1] / n);
        }
        let (estimate, reach) = (self.score().0 / total, 1.96 * f64::sqrt(variance) / total);
        (total > 0.0).then(|| Interval {
            estimate,
            low: (estimate - reach).max(-1.0),
            high: (estimate + reach).min(1.0),
        })
    }
}

impl Evidence {
    pub fn of(history: &History, lesson: &LibrarySkill) -> Self {
        let (mut evidence, mut modes) = (Self::default(), BTreeMap::new());
        for (offer, end) in outcomes(history, lesson) {
            let trial = trial(end);
            evidence.arms.record(offer.arm, trial);
            evidence
                .contexts
                .entry(offer.context.clone())
                .or_default()
                .record(offer.arm, trial);
            if offer.arm == SkillArm::Withheld {
                continue;
            }
            evidence.seconds += end.seconds;
            evidence
                .attempts
                .push((end.attempt, offer.context.clone(), trial.passed));
            if let Some((example, shape)) =
                weakness::mechanism(&end.verdict).filter(|_| !trial.passed)
            {
                let (cause, (attempts, stories)) = (end.verdict.cause, Default::default());
                let mode = modes.entry((cause, shape)).or_insert(Mode {
                    cause,
                    example,
                    attempts,
                    stories,
                });
                mode.attempts.push(end.attempt);
                mode.stories.insert(end.story.key.clone());
            }
        }
        evidence.modes = modes.into_values().collect();
        evidence
            .modes
            .sort_by_key(|mode| std::cmp::Reverse((mode.stories.len(), mode.attempts.len())));
        evidence
    }

    /// A context where it does well, and one where it does badly although the control does not.
    pub fn divide(&self) -> Option<[&str; 2]> {
        let tried = || {
            self.contexts
                .iter()
                .filter(|(_, arms)| arms.shown.tries >= LEAST_USES)
        };
        let (good, _) = tried().find(|(_, arms)| arms.shown.smoothed() >= STEADY)?;
        let (bad, _) = tried().find(|(_, arms)| {
            arms.shown.smoothed() <= 0.4 && arms.withheld.smoothed() > arms.shown.smoothed() + 0.1
        })?;
        Some([good, bad])
    }

    /// `None` for a skill that is not in use.
    pub fn action(&self, lesson: &LibrarySkill) -> Option<Action> {
        let shown = self.arms.shown;
        let recurs = |mode: &Mode| {
            mode.stories.len() >= 2 && 4 * mode.attempts.len() >= shown.tries as usize
        };
        let can_shrink = lesson.body.len() > WORTH_COMPRESSING
            && lesson
                .extras
                .get(CHANGE)
                .is_none_or(|last| last != "compress");
        Some(match () {
            _ if lesson.status != SkillStatus::Active => return None,
            _ if shown.tries < LEAST_USES => Action::Explore,
            _ if self.divide().is_some() => Action::Split,
            _ if self.arms.is_harmful() => Action::Retire,
            _ if self.modes.first().is_some_and(recurs) => Action::Patch,
            _ if shown.smoothed() >= STEADY && can_shrink => Action::Compress,
            _ if self.arms.lift().is_some_and(|lift| lift.low > 0.0)
                && self.arms.withheld.tries >= LEAST_USES =>
            {
                Action::Keep
            }
            _ => Action::Explore,
        })
    }
}
