//! Which story starts when, and how a run ends. These functions of the backlog and the journal's
//! history run nothing.

use std::collections::HashSet;

use crate::backlog::{Backlog, Standing, Story};
use crate::journal::{History, Hold};
use crate::model::{Cause, Stop, Verdict, text};

/// However few stories a run began with, agents may add this many.
const LEAST_GROWTH: usize = 10;

pub struct Schedule<'a> {
    pub backlog: &'a Backlog,
    pub history: &'a History,
    /// The keys of the only stories that may start, if not all may.
    pub scope: Option<&'a HashSet<String>>,
}

impl<'a> Schedule<'a> {
    /// The stories to start beside those that are `running`, until there are `most` in all.
    pub fn next_stories(&self, running: &[&Story], most: usize) -> Vec<&'a Story> {
        let mut chosen: Vec<&'a Story> = Vec::new();
        for story in self.backlog.ready() {
            if running.len() + chosen.len() >= most {
                break;
            }
            let mut others = running.iter().chain(&chosen);
            if !self.allows(story)
                || self.history.hold(&story.key).is_some()
                || self.history.is_unwanted(&story.key)
                || others.clone().any(|other| self.clash(story, other))
            {
                continue;
            }
            // A PRD with no dependencies means its priorities as an order.
            if !self.backlog.declares_dependencies() && others.any(|other| other.rank != story.rank)
            {
                break;
            }
            chosen.push(story);
        }
        chosen
    }

    /// The first story that takes dropped work out, and can start.
    pub fn next_revert(&self) -> Option<&'a Story> {
        let mut reverts = self
            .backlog
            .ready()
            .filter(|story| !story.reverts().is_empty());
        reverts.find(|story| self.allows(story) && self.history.hold(&story.key).is_none())
    }

    fn allows(&self, story: &Story) -> bool {
        self.scope.is_none_or(|scope| scope.contains(&story.key))
    }

    /// Of stories that conflicted in the same files, only the first to finish could land.
    fn clash(&self, one: &Story, other: &Story) -> bool {
        let conflict = |story: &Story| {
            let last = self.history.failures_of(&story.key).next_back()?;
            (last.verdict.cause == Cause::Conflict).then_some(&last.verdict.summary)
        };
        one.key == other.key || conflict(one).is_some() && conflict(one) == conflict(other)
    }

    /// The verdict that `story` is to be parked for, if it is to be.
    pub fn reason_to_park(&self, story: &Story, max_attempts: u32) -> Option<Verdict> {
        let record = self
            .history
            .stories
            .get(&story.key)
            .filter(|record| record.hold.is_none())?;
        let last = self.history.failures_of(&story.key).next_back()?;
        (last.verdict.cause == Cause::Blocked || record.spent >= max_attempts)
            .then(|| last.verdict.clone())
    }

    /// How the run ends, once nothing runs and nothing will. `red_check` is one that fails on the branch.
    pub fn ending(&self, stop: Option<Stop>, red_check: Option<&str>) -> Stop {
        let left = self.backlog.count(Standing::Open) + self.backlog.count(Standing::Blocked);
        let is_skipped = |story: &&Story| self.history.hold(&story.key) == Some(&Hold::Skipped);
        let stories = text::count(left, "story");
        match (stop, red_check) {
            (Some(stop @ (Stop::Error(_) | Stop::Signal(_))), _) => stop,
            (_, None) if left == 0 => Stop::Complete,
            (_, Some(check)) if left == 0 => Stop::Stuck(format!(
                "every story is marked done, but `{check}` fails\nhint: `ralph story add` a story that fixes it"
            )),
            (Some(stop), _) => stop,
            (None, _) if self.backlog.open().any(|story| !self.allows(story)) => Stop::Stuck(
                format!("{stories} left\nhint: `ralph loop` goes on with those that are open"),
            ),
            (None, _) if self.backlog.open().filter(is_skipped).count() == left => {
                Stop::Stuck(format!("{stories} skipped"))
            }
            (None, _) => Stop::Stuck(format!("{stories} cannot go on")),
        }
    }
}

/// The cap on a run's attempts: `--max-iterations`, or else enough for each story to use all of its own.
pub struct IterationCap {
    given: Option<u64>,
    max_attempts: u32,
    stories: usize,
    /// How far stories that an agent may have written can still raise it. Without a limit, an agent
    /// could keep itself busy for ever.
    growth_left: usize,
    retries_at_start: u64,
}

impl IterationCap {
    pub fn new(
        given: Option<u64>,
        max_attempts: u32,
        backlog: &Backlog,
        history: &History,
    ) -> Self {
        let open = backlog.count(Standing::Open);
        Self {
            given,
            max_attempts,
            stories: open,
            growth_left: open.max(LEAST_GROWTH),
            retries_at_start: history.retries,
        }
    }

    pub fn allow_for(&mut self, by_user: usize, by_others: usize) {
        let growth = by_others.min(self.growth_left);
        self.growth_left -= growth;
        self.stories += by_user + growth;
    }

    /// Whether the cap that the user gave is reached. A run that follows a crash inherits its attempts.
    pub fn is_given_reached(&self, history: &History) -> bool {
        let started: usize = history
            .last_runs()
            .iter()
            .map(|run| run.attempts.len())
            .sum();
        self.given.is_some_and(|cap| started as u64 >= cap)
    }

    pub fn is_reached(&self, history: &History) -> bool {
        if self.given.is_some() {
            return self.is_given_reached(history);
        }
        let started = history
            .runs
            .last()
            .map(|run| &run.attempts[..])
            .unwrap_or_default();
        let retried = (history.retries - self.retries_at_start) as usize;
        let cap = (self.stories + retried) * self.max_attempts as usize;
        // A conflict or an interruption uses up no attempt.
        started.len() >= cap
            && started.len()
                - history
                    .ends(started)
                    .filter(|end| !end.verdict.cause.counts())
                    .count()
                >= cap
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::journal::Record;
    use crate::model::{AttemptFinished, AttemptStarted, Event, Usage};

    const MAX_ATTEMPTS: u32 = 2;

    fn random_backlog(random: &mut fastrand::Rng) -> Backlog {
        let has_dependencies = random.bool();
        let story = |index: usize| {
            let mut story = json!({"id": format!("S{index}"), "title": "t", "priority": random.u8(..3), "passes": false});
            if has_dependencies {
                story["dependsOn"] = (0..index)
                    .filter(|_| random.u8(..4) == 0)
                    .map(|needed| format!("S{needed}"))
                    .collect();
            }
            story
        };
        Backlog::parse(
            json!({"userStories": (0..10).map(story).collect::<Vec<_>>()})
                .to_string()
                .into(),
        )
        .unwrap()
    }

    fn try_once(history: &mut History, story: &Story, cause: Cause) {
        let attempt = history.next_attempt();
        let story = story.reference();
        history.apply(Record::now(Event::AttemptStarted(AttemptStarted {
            attempt,
            story: story.clone(),
            number: 1,
            worker: 0,
        })));
        let finished = AttemptFinished::new(
            attempt,
            story,
            Verdict::new(cause, "in one file"),
            0.0,
            Usage::default(),
        );
        history.apply(Record::now(Event::AttemptFinished(finished)));
    }

    #[test]
    fn stories_start_in_order_once_each_and_the_run_ends_only_when_none_can() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut backlog = random_backlog(&mut random);
            let mut history = History::default();
            let mut running: Vec<Story> = Vec::new();
            let jobs = random.usize(1..5);
            loop {
                let schedule = Schedule {
                    backlog: &backlog,
                    history: &history,
                    scope: None,
                };
                let next = schedule.next_stories(&Vec::from_iter(&running), jobs);
                running.extend(next.into_iter().cloned());
                assert!(running.len() <= jobs, "seed {seed}");
                for (place, story) in running.iter().enumerate() {
                    assert!(
                        backlog.awaited(story).next().is_none(),
                        "seed {seed}: started before its dependency"
                    );
                    assert!(
                        history.hold(&story.key).is_none(),
                        "seed {seed}: a parked story runs"
                    );
                    assert!(
                        running[..place].iter().all(|other| other.key != story.key),
                        "seed {seed}: it runs twice"
                    );
                    assert!(
                        backlog.declares_dependencies() || story.rank == running[0].rank,
                        "seed {seed}: out of turn"
                    );
                }
                if running.is_empty() {
                    break;
                }
                let story = running.swap_remove(random.usize(..running.len()));
                let cause = [
                    Cause::Passed,
                    Cause::Passed,
                    Cause::Passed,
                    Cause::CheckFailed,
                    Cause::Conflict,
                ][random.usize(..5)];
                try_once(&mut history, &story, cause);
                if cause == Cause::Passed {
                    backlog.mark(story.index);
                }
                let schedule = Schedule {
                    backlog: &backlog,
                    history: &history,
                    scope: None,
                };
                if let Some(verdict) = schedule.reason_to_park(&story, MAX_ATTEMPTS) {
                    assert_eq!(
                        history.stories[&story.key].spent, MAX_ATTEMPTS,
                        "seed {seed}"
                    );
                    history.apply(Record::now(Event::Parked {
                        story: story.reference(),
                        why: verdict.summary,
                    }));
                }
            }
            assert!(
                backlog
                    .ready()
                    .all(|story| history.hold(&story.key).is_some()),
                "seed {seed}: a story was left"
            );
            let ending = Schedule {
                backlog: &backlog,
                history: &history,
                scope: None,
            }
            .ending(None, None);
            assert_eq!(
                ending == Stop::Complete,
                backlog.open().next().is_none(),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn stories_that_agents_add_raise_the_default_cap_only_so_far() {
        let backlog = random_backlog(&mut fastrand::Rng::with_seed(1));
        let mut cap = IterationCap::new(None, 1, &backlog, &History::default());
        cap.allow_for(2, 500);
        cap.allow_for(1, 500);
        assert_eq!(cap.stories, 10 + 3 + LEAST_GROWTH);
    }
}
