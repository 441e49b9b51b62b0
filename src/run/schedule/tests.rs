use serde_json::json;

use super::*;
use crate::journal::Record;
use crate::model::{AttemptFinished, AttemptStarted, Event, Role, RunStarted, Usage};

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

fn begin_run() -> History {
    let run = json!({"prd": "", "branch": "", "agent": "", "checks": [], "sandbox": "", "jobs": 1, "total": 0, "done": 0});
    let run: RunStarted = serde_json::from_value(run).unwrap();
    let mut history = History::default();
    history.apply(Record::now(Event::RunStarted(run)));
    history
}

/// Records an attempt with one call, and returns its end for the caller to record.
fn attempt(history: &mut History, story: &Story, cause: Cause) -> AttemptFinished {
    let attempt = history.next_attempt();
    history.apply(Record::now(Event::AttemptStarted(AttemptStarted {
        attempt,
        story: story.reference(),
        number: 1,
        worker: 0,
        under: Vec::new(),
    })));
    history.apply(Record::now(Event::AgentFinished {
        attempt,
        role: Role::Work,
        agent: String::new(),
        usage: Usage::default(),
        seconds: 0.0,
    }));
    let verdict = Verdict::new(cause, "in one file");
    AttemptFinished::new(attempt, story.reference(), verdict, 0.0, Usage::default())
}

struct Attempt {
    story: Story,
    under: Vec<StoryRef>,
    is_being_judged: bool,
}

/// A run in which attempts move on in a random order, and end in random ways.
struct World {
    random: fastrand::Rng,
    jobs: usize,
    order: Order,
    backlog: Backlog,
    history: History,
    attempts: Vec<Attempt>,
    started_ahead: usize,
}

impl World {
    fn schedule(&self) -> Schedule<'_> {
        Schedule {
            backlog: &self.backlog,
            history: &self.history,
            scope: None,
            order: self.order,
        }
    }

    fn running(&self) -> Vec<Running<'_>> {
        let mut running = Vec::new();
        for attempt in &self.attempts {
            let progress = match self.schedule().footing(&attempt.under) {
                Footing::Landed if attempt.is_being_judged => Progress::Written,
                Footing::Landed => Progress::Writing,
                _ => Progress::Ahead,
            };
            let story = &attempt.story;
            running.push(Running { story, progress });
        }
        running
    }

    /// What has to land before `story` may, worked out apart from the schedule.
    fn must_precede(&self, story: &Story) -> Vec<StoryRef> {
        let precedes = |other: &&Story| {
            if self.backlog.declares_dependencies() {
                self.backlog.awaited(story).any(|it| it.key == other.key)
            } else {
                other.rank < story.rank && self.history.hold(&other.key).is_none()
            }
        };
        let earlier = self.backlog.open().filter(precedes);
        earlier.map(Story::reference).collect()
    }

    fn start(&mut self, story: Story, under: Vec<StoryRef>) {
        assert!(self.history.hold(&story.key).is_none(), "it is parked");
        assert!(
            self.attempts.iter().all(|it| it.story.key != story.key),
            "it runs twice"
        );
        for earlier in self.must_precede(&story) {
            assert!(
                under.iter().any(|it| it.key == earlier.key),
                "it lacks {}",
                earlier.id
            );
        }
        for reference in &under {
            let is_it = |it: &&Attempt| it.story.key == reference.key;
            let below = self.attempts.iter().find(is_it).unwrap();
            assert!(below.is_being_judged, "nothing has been written there");
            assert!(
                self.must_precede(&below.story).is_empty(),
                "it is two stories ahead"
            );
        }
        self.attempts.push(Attempt {
            story,
            under,
            is_being_judged: false,
        });
        assert!(self.attempts.len() <= self.jobs);
    }

    fn start_work(&mut self) {
        while self.attempts.len() < self.jobs {
            let schedule = self.schedule();
            let running = self.running();
            let ready = schedule.next_stories(&running, self.jobs).first().copied();
            if let Some((story, under)) = schedule.next_ahead(&running, ready).first() {
                let under = under.iter().map(|it| it.reference()).collect();
                self.start((*story).clone(), under);
                self.started_ahead += 1;
            } else if let Some(story) = ready {
                self.start(story.clone(), Vec::new());
            } else {
                break;
            }
        }
    }

    fn move_one_on(&mut self) {
        let footing = |attempt: &Attempt| self.schedule().footing(&attempt.under);
        let mut movable = Vec::from_iter(self.attempts.iter().map(footing).enumerate());
        movable.retain(|(_, footing)| *footing != Footing::Pending);
        assert!(!movable.is_empty(), "every attempt waits for another");
        let (place, footing) = movable.swap_remove(self.random.usize(..movable.len()));
        if footing != Footing::Landed {
            return self.end(place, Cause::Interrupted);
        }
        if !self.attempts[place].is_being_judged {
            self.attempts[place].is_being_judged = true;
            return;
        }
        let cause = match self.random.u8(..5) {
            0 => Cause::CheckFailed,
            1 => Cause::Conflict,
            _ => Cause::Passed,
        };
        self.end(place, cause);
    }

    fn end(&mut self, place: usize, cause: Cause) {
        let story = self.attempts.swap_remove(place).story;
        let end = attempt(&mut self.history, &story, cause);
        self.history.apply(Record::now(Event::AttemptFinished(end)));
        if cause == Cause::Passed {
            assert!(
                self.must_precede(&story).is_empty(),
                "it landed out of turn"
            );
            self.backlog.mark(story.index);
        }
        if let Some(verdict) = self.schedule().reason_to_park(&story, MAX_ATTEMPTS) {
            assert_eq!(self.history.stories[&story.key].spent, MAX_ATTEMPTS);
            self.history.apply(Record::now(Event::Parked {
                story: story.reference(),
                why: verdict.summary,
            }));
        }
    }
}

#[test]
fn stories_land_in_order_start_at_most_one_ahead_and_the_run_ends_only_when_none_can_start() {
    let mut started_ahead = 0;
    for seed in 0..500 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let jobs = random.usize(1..6);
        let mut world = World {
            jobs,
            order: [Order::ByPriority, Order::LongChainsFirst { jobs }][random.usize(..2)],
            backlog: random_backlog(&mut random),
            history: begin_run(),
            attempts: Vec::new(),
            started_ahead: 0,
            random,
        };
        world.start_work();
        while !world.attempts.is_empty() {
            world.move_one_on();
            world.start_work();
        }
        let is_held = |story: &Story| world.history.hold(&story.key).is_some();
        assert!(world.backlog.ready().all(is_held), "a story was left");
        let is_complete = world.schedule().ending(None, None) == Stop::Complete;
        assert_eq!(is_complete, world.backlog.open().next().is_none());
        started_ahead += world.started_ahead;
    }
    assert!(started_ahead > 500);
}

#[test]
fn going_ahead_stops_after_waste_until_that_is_under_a_tenth_of_the_latest_calls() {
    let backlog = random_backlog(&mut fastrand::Rng::with_seed(1));
    let mut history = begin_run();
    let mut pays_after = |wasted: usize, others: usize| {
        for number in 0..wasted + others {
            let mut end = attempt(&mut history, &backlog.stories()[0], Cause::Conflict);
            end.is_wasted = number < wasted;
            history.apply(Record::now(Event::AttemptFinished(end)));
        }
        let schedule = Schedule {
            backlog: &backlog,
            history: &history,
            scope: None,
            order: Order::ByPriority,
        };
        schedule.going_ahead_pays()
    };
    assert!(pays_after(0, 0));
    assert!(!pays_after(1, 9));
    assert!(pays_after(0, 1));
    assert!(pays_after(0, 200));
    assert!(
        !pays_after(2, 0),
        "a long good start must not hide new waste"
    );
    assert!(pays_after(0, 19));
}

#[test]
fn stories_that_agents_add_raise_the_default_cap_only_so_far() {
    let backlog = random_backlog(&mut fastrand::Rng::with_seed(1));
    let mut cap = IterationCap::new(None, 1, &backlog, &History::default());
    cap.allow_for(2, 500);
    cap.allow_for(1, 500);
    assert_eq!(cap.stories, 10 + 3 + LEAST_GROWTH);
}

#[test]
fn a_chain_goes_before_its_priority_only_when_it_would_make_the_run_longer() {
    let first_beside = |others: usize, settings: Settings| {
        let mut stories: Vec<_> = (0..others)
            .map(|number| json!({"id": format!("S{number}"), "title": "t", "priority": 1}))
            .collect();
        for (id, needs) in [("c", vec!["b"]), ("a", vec![]), ("b", vec!["a"])] {
            stories.push(json!({"id": id, "title": "t", "priority": 2, "dependsOn": needs}));
        }
        let backlog = Backlog::parse(json!({"userStories": stories}).to_string().into()).unwrap();
        assert_eq!(backlog.chains()[others..], [1, 3, 2]);
        let schedule = Schedule {
            backlog: &backlog,
            history: &begin_run(),
            scope: None,
            order: Order::for_run(&settings),
        };
        schedule.next_stories(&[], 1)[0].id.clone()
    };
    let two_jobs = || Settings {
        jobs: 2,
        ..Settings::default()
    };
    assert_eq!(first_beside(3, two_jobs()), "a");
    assert_eq!(first_beside(5, two_jobs()), "S0");
    assert_eq!(first_beside(3, Settings::default()), "S0");
    assert_eq!(
        first_beside(
            3,
            Settings {
                max_cost: Some(9.0),
                ..two_jobs()
            }
        ),
        "S0"
    );
}
