//! Money, tokens and time, counted across all the agents of a run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::agent::Agent;
use crate::config::{Prices, Settings};
use crate::model::clock::Time;
use crate::model::{AgentKind, AttemptId, Role, Stop, Usage, lock};

/// Charged against a cost cap when an agent is ended before it says what it cost. High, so that the cap still holds.
pub const WORST_CASE: Prices = Prices {
    input: 15.0,
    cached: Some(1.5),
    output: 75.0,
    per_call: 0.0,
};

/// A call is taken to need this many times the dearest of its kind so far.
const HEADROOM: f64 = 1.5;
const CENT: f64 = 0.01;

pub struct Meter {
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    max_time: Option<Duration>,
    /// Every agent reports its cost as it goes, so none has to be held to a share.
    sees_all: bool,
    started: Time,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    finished: Usage,
    time_carried: Duration,
    /// For each running agent, its usage so far and the dollars that it was allowed.
    live: HashMap<AttemptId, (Usage, f64)>,
    expected: usize,
    /// The most dollars, and the most tokens, that one call has taken.
    most: BTreeMap<Role, (f64, u64)>,
}

impl Tally {
    /// The most that a call of this role has taken, once one has taken anything.
    /// For an agent that cannot be stopped, another role's is a safer guess than nothing.
    fn precedent(&self, role: Role, agent: &Agent) -> Option<(f64, u64)> {
        let known = || self.most.iter().filter(|(_, most)| **most != (0.0, 0));
        let other = || {
            known()
                .filter(|_| agent.reports_late())
                .max_by_key(|(_, (_, tokens))| tokens)
        };
        known()
            .find(|(of, _)| **of == role)
            .or_else(other)
            .map(|(_, most)| *most)
    }
}

/// What one agent may spend. Dropping it frees the money, so nobody waits for an agent that never started.
pub struct Share<'a> {
    meter: &'a Meter,
    attempt: AttemptId,
    pub dollars: Option<f64>,
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        lock(&self.meter.tally).live.remove(&self.attempt);
    }
}

impl Meter {
    pub fn new(settings: &Settings) -> Self {
        let Settings {
            max_cost,
            max_tokens,
            max_time,
            ..
        } = *settings;
        Self {
            max_cost,
            max_tokens,
            max_time: max_time.map(|span| span.0),
            sees_all: settings
                .named_agents()
                .all(|kind| kind == Some(AgentKind::Builtin)),
            started: Time::now(),
            tally: Mutex::default(),
        }
    }

    /// Starts from what was spent before a crash.
    pub fn carry(&self, usage: Usage, time: Duration) {
        let mut tally = lock(&self.tally);
        tally.finished += usage;
        tally.time_carried += time;
    }

    /// A cap that could not be enforced is an error, not a hope.
    pub fn ensure_measurable(&self, agent: &Agent) -> Result<()> {
        let counts_tokens = agent.format.is_some();
        ensure!(
            self.max_tokens.is_none() || counts_tokens,
            "--max-tokens cannot be enforced: {agent} reports no tokens\nhint: set `agent_format` if it wraps a known agent, or use --max-time or --max-iterations"
        );
        let is_priced = agent
            .prices
            .is_some_and(|prices| counts_tokens || prices.per_call > 0.0);
        ensure!(
            self.max_cost.is_none() || agent.reports_cost() || is_priced,
            "--max-cost cannot be enforced: {agent} reports no cost\nhint: give its prices in ralph.toml, such as `prices = {}`",
            if counts_tokens {
                "{ input = 1.25, cached = 0.125, output = 10 }"
            } else {
                "{ per_call = 0.50 }"
            }
        );
        Ok(())
    }

    /// The same, once an agent has ended well and so should have reported.
    pub fn ensure_measured(&self, agent: &Agent, usage: &Usage) -> Result<()> {
        let advice = "hint: give its `prices` in ralph.toml, or use --max-time or --max-iterations";
        ensure!(
            self.max_cost.is_none() || usage.cost.is_some(),
            "--max-cost cannot be enforced: {agent} finished without reporting a cost\n{advice}"
        );
        ensure!(
            self.max_tokens.is_none() || usage.tokens() > 0,
            "--max-tokens cannot be enforced: {agent} finished without reporting tokens\nhint: use --max-time or --max-iterations"
        );
        Ok(())
    }

    pub fn spent(&self) -> Usage {
        let tally = lock(&self.tally);
        tally.finished + tally.live.values().map(|(usage, _)| *usage).sum()
    }

    /// What the running agents have consumed, and the journal does not know yet.
    pub fn unrecorded(&self) -> Usage {
        lock(&self.tally)
            .live
            .values()
            .map(|(usage, _)| *usage)
            .sum()
    }

    pub fn elapsed(&self) -> Duration {
        Time::now().since(self.started) + lock(&self.tally).time_carried
    }

    pub fn out_of_time(&self) -> Option<Stop> {
        self.out_of_time_in(Duration::ZERO)
    }

    pub fn out_of_time_in(&self, wait: Duration) -> Option<Stop> {
        self.max_time
            .filter(|limit| self.elapsed() + wait >= *limit)
            .map(|_| Stop::Budget("--max-time".into()))
    }

    /// The budget that leaves nothing for another agent, if any.
    pub fn exhausted(&self) -> Option<Stop> {
        let spent = self.spent();
        let cost = self
            .max_cost
            .filter(|cap| spent.cost.unwrap_or(0.0) >= *cap)
            .map(|_| "--max-cost");
        let tokens = self
            .max_tokens
            .filter(|cap| spent.tokens() >= *cap)
            .map(|_| "--max-tokens");
        cost.or(tokens).map(|flag| Stop::Budget(flag.into()))
    }

    /// Whether some budget would be passed, were all that has been spent to grow by this factor.
    pub fn would_run_out(&self, growth: f64) -> bool {
        self.would_overspend(growth)
            || self
                .max_time
                .is_some_and(|cap| self.elapsed().mul_f64(growth) > cap)
    }

    /// The same for money and tokens alone.
    pub fn would_overspend(&self, growth: f64) -> bool {
        let spent = self.spent();
        self.max_cost
            .is_some_and(|cap| spent.cost.unwrap_or(0.0) * growth > cap)
            || self
                .max_tokens
                .is_some_and(|cap| spent.tokens() as f64 * growth > cap as f64)
    }

    /// How many attempts the money has to be shared among just now.
    pub fn expect(&self, attempts: usize) {
        lock(&self.tally).expected = attempts;
    }

    /// Registers an agent that is about to start, with its share of the money that no other has been promised.
    /// It waits for the others while too little is left for it to finish: half-done work is money lost.
    pub fn open(
        &self,
        attempt: AttemptId,
        role: Role,
        agent: &Agent,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<Share<'_>> {
        loop {
            go_on()?;
            self.exhausted().map_or(Ok(()), Err)?;
            let mut tally = lock(&self.tally);
            let precedent = tally.precedent(role, agent);
            let is_capped = self.max_cost.is_some() || self.max_tokens.is_some();
            let goes_alone = is_capped && agent.reports_late() && precedent.is_none();
            let (dearest, longest) = precedent.unwrap_or_default();
            let need = (dearest * HEADROOM).max(agent.prices.map_or(0.0, |prices| prices.per_call));
            let left = self
                .max_cost
                .map(|cap| cap - tally.finished.cost.unwrap_or(0.0));
            let promised: f64 = tally
                .live
                .values()
                .map(|(usage, share)| share.max(usage.cost.unwrap_or(0.0)))
                .sum();
            let free = left.map(|left| left - promised);
            let tokens_needed = tally.finished.tokens() + longest * (tally.live.len() as u64 + 1);
            let has_room = free.is_none_or(|free| free >= need.max(CENT))
                && self.max_tokens.is_none_or(|cap| tokens_needed <= cap);
            if has_room && !goes_alone || tally.live.is_empty() {
                let takers = tally.expected.saturating_sub(tally.live.len()).max(1) as f64;
                let share = free.map(|free| (free / takers).max(need).min(free));
                tally
                    .live
                    .insert(attempt, (Usage::default(), share.unwrap_or(0.0)));
                return Ok(Share {
                    meter: self,
                    attempt,
                    dollars: if self.sees_all { left } else { share },
                });
            }
            drop(tally);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn update(&self, attempt: AttemptId, usage: Usage) {
        lock(&self.tally).live.entry(attempt).or_default().0 = usage;
    }

    pub fn close(&self, attempt: AttemptId, role: Role, usage: Usage) {
        let mut tally = lock(&self.tally);
        let (dollars, tokens) = tally.most.entry(role).or_default();
        (*dollars, *tokens) = (
            dollars.max(usage.cost.unwrap_or(0.0)),
            usage.tokens().max(*tokens),
        );
        tally.live.remove(&attempt);
        tally.finished += usage;
    }

    /// A stand-in cost for `usage`, if a cap is set and it has none.
    pub fn worst_case(&self, usage: &Usage) -> Option<f64> {
        (self.max_cost.is_some() && usage.cost.is_none() && usage.tokens() > 0)
            .then(|| WORST_CASE.of(usage))
    }

    /// What to add to a crashed run's unrecorded usage, so that it counts against the cap.
    pub fn priced(&self, usage: Usage) -> Usage {
        Usage {
            cost: usage.cost.or(self.worst_case(&usage)),
            ..usage
        }
    }
}
