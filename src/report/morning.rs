//! The morning report: what landed, what needs a person and why, and what it cost. One set of facts
//! fills every format.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::evidence::Evidence;
use super::summary::{self, Row};
use crate::backlog::Backlog;
use crate::journal::{AttemptRecord, History, RunRecord};
use crate::model::clock::{self, Time};
use crate::model::{AttemptId, Usage, template, text};
use crate::run::status::Liveness;
use crate::run::status::State;

/// A page shows this many of the latest attempts in full.
const MOST_ATTEMPTS: usize = 200;
const MOST_NOTICES: usize = 50;

// In bytes.
const LONGEST_REASON: usize = 400;
const LONGEST_COMMAND: usize = 200;
const LONGEST_TITLE: usize = 100;

#[derive(Serialize)]
pub struct Morning {
    title: String,
    branch: String,
    started: String,
    ending: String,
    time: String,
    seconds: f64,
    usage: String,
    tokens: String,
    cost: String,
    stories: Vec<Story>,
    flaky: Vec<String>,
    notices: Vec<String>,
    attempts: Vec<Attempt>,
}

#[derive(Serialize)]
struct Story {
    id: String,
    title: String,
    state: State,
    /// Whether the last run landed it.
    is_new: bool,
    needs_person: bool,
    commit: Option<String>,
    attempts: usize,
    seconds: f64,
    time: String,
    tokens: String,
    cost: String,
    /// Dollars or, where none were reported, tokens or seconds: what its bar is drawn by.
    weight: f64,
    reason: Option<String>,
    detail: String,
    saved: Option<String>,
    remedy: Option<String>,
    unverified: Vec<String>,
    /// Of the attempt that landed.
    findings: Vec<String>,
    unmeasured: Vec<String>,
}

/// One attempt on the page's timeline.
#[derive(Serialize)]
struct Attempt {
    number: AttemptId,
    id: String,
    title: String,
    worker: usize,
    /// Seconds after the start of the timeline.
    from: f64,
    seconds: f64,
    time: String,
    at: String,
    until: String,
    usage: Option<String>,
    /// The class that colours it.
    kind: &'static str,
    verdict: String,
    diff: String,
    checks: String,
    trace: String,
}

impl Story {
    fn of(row: &Row, history: &History) -> Self {
        let reference = row.status.story.reference();
        let state = row.status.state;
        let usage = row.usage();
        let landing = row.landing();
        // A sum of no numbers is -0.0, which a report would print with its sign.
        let seconds = row.seconds().abs();
        let weight = if history.usage.cost.is_some() {
            usage.cost.unwrap_or(0.0)
        } else if history.usage.tokens() > 0 {
            usage.tokens() as f64
        } else {
            seconds
        };
        let detail = match row.ends().next_back() {
            Some(last) if state == State::Parked => last.verdict.detail.clone(),
            _ => String::new(),
        };
        let first_of_last_run = summary::first_attempt_of_last_run(history);
        Self {
            id: reference.id,
            title: reference.title,
            state,
            is_new: landing.is_some_and(|end| end.attempt >= first_of_last_run),
            needs_person: matches!(state, State::Parked | State::Blocked)
                && !row.status.is_dependent,
            commit: landing
                .and_then(|end| end.commit)
                .map(|commit| commit.short()),
            attempts: row.attempts.len(),
            seconds,
            time: clock::span(row.seconds()),
            tokens: usage.show_tokens(),
            cost: usage.show_cost(),
            weight,
            reason: row
                .reason()
                .map(|reason| text::one_line(&reason, LONGEST_REASON)),
            detail,
            saved: row.saved().cloned(),
            remedy: row
                .retry_command()
                .map(|command| text::one_line(&command, LONGEST_COMMAND)),
            findings: landing
                .iter()
                .flat_map(|end| &end.findings)
                .map(ToString::to_string)
                .collect(),
            unmeasured: landing
                .map(|end| end.unmeasured.clone())
                .unwrap_or_default(),
            unverified: landing
                .map(|end| end.unverified.clone())
                .unwrap_or_default(),
        }
    }
}

impl Attempt {
    fn of(record: &AttemptRecord, timeline_start: Time, evidence: &Evidence) -> Self {
        let seconds = match &record.end {
            Some(end) => end.seconds,
            None => Time::now().since(record.started).as_secs_f64(),
        };
        let ended = record.started + Duration::from_secs_f64(seconds);
        let kind = match &record.end {
            Some(end) if end.commit.is_some() => "good",
            Some(end) if end.verdict.cause.counts() => "bad",
            _ => "other",
        };
        Self {
            number: record.start.attempt,
            id: record.start.story.id.clone(),
            title: record.start.story.title.clone(),
            worker: record.start.worker,
            from: record.started.since(timeline_start).as_secs_f64(),
            seconds,
            time: clock::span(seconds),
            at: record.started.local("%H:%M:%S"),
            until: ended.local("%H:%M:%S"),
            usage: (record.usage != Usage::default()).then(|| record.usage.to_string()),
            kind,
            verdict: record
                .end
                .as_ref()
                .map_or("running".to_owned(), summary::outcome),
            diff: evidence.diff(record),
            checks: evidence.checks(record),
            trace: evidence.trace(record),
        }
    }
}

impl Morning {
    pub fn of(backlog: &Backlog, history: &History, liveness: Liveness) -> Self {
        let runs = history.last_runs();
        let (usage, seconds) = summary::totals(runs);
        let ending = match runs.last().map(|run| &run.stop) {
            Some(Some(stop)) => {
                // The report gives next steps of its own.
                let whole = stop.to_string();
                let without_hints = whole.split("\nhint").next().unwrap_or_default();
                text::one_line(without_hints, LONGEST_REASON)
            }
            Some(None) if liveness == Liveness::Live => "it is still running".to_owned(),
            Some(None) => "the runner died; `ralph loop` resumes it".to_owned(),
            None => "there has been no run yet".to_owned(),
        };
        Self {
            title: title(backlog),
            branch: runs
                .last()
                .map(|run| run.info.branch.clone())
                .unwrap_or_default(),
            started: runs
                .first()
                .map(|run| run.started.local("%Y-%m-%d %H:%M"))
                .unwrap_or_default(),
            time: clock::span(seconds),
            usage: usage.to_string(),
            tokens: usage.show_tokens(),
            cost: usage.show_cost(),
            stories: Row::all(backlog, history, liveness, 0)
                .iter()
                .map(|row| Story::of(row, history))
                .collect(),
            flaky: flaky_tests(runs),
            notices: notices(runs),
            attempts: Vec::new(),
            seconds: seconds.abs(),
            ending,
        }
    }

    /// Adds the last run's attempts, which only the page shows.
    pub fn with_attempts(self, history: &History, evidence: &Evidence) -> Self {
        let all: Vec<_> = history
            .attempts
            .range(summary::first_attempt_of_last_run(history)..)
            .map(|(_, attempt)| attempt)
            .collect();
        let shown = &all[all.len().saturating_sub(MOST_ATTEMPTS)..];
        let start = shown.first().map_or(Time::default(), |first| first.started);
        let attempts = shown
            .iter()
            .map(|record| Attempt::of(record, start, evidence));
        Self {
            attempts: attempts.collect(),
            ..self
        }
    }

    /// `format` is the ending of a template's name: txt, md, xml or html.
    pub fn render(&self, format: &str) -> Result<String> {
        template::render(&format!("report/run.{format}"), self)
    }
}

pub fn title(backlog: &Backlog) -> String {
    let named = [
        backlog.project(),
        backlog.branch().unwrap_or_default(),
        "Backlog",
    ]
    .into_iter()
    .find(|name| !name.is_empty());
    text::one_line(named.unwrap_or_default(), LONGEST_TITLE)
}

/// Each with how often it flaked, the worst first.
fn flaky_tests(runs: &[RunRecord]) -> Vec<String> {
    let mut flakes: BTreeMap<&String, u32> = BTreeMap::new();
    for (test, times) in runs.iter().flat_map(|run| &run.flakes) {
        *flakes.entry(test).or_default() += times;
    }
    let mut flakes = Vec::from_iter(flakes);
    flakes.sort_by_key(|(_, times)| Reverse(*times));
    let describe = |(test, times): &(&String, u32)| {
        format!(
            "{} ({})",
            text::one_line(test, LONGEST_COMMAND),
            text::count(*times as usize, "time")
        )
    };
    flakes.iter().take(MOST_NOTICES).map(describe).collect()
}

fn notices(runs: &[RunRecord]) -> Vec<String> {
    let mut notices = Vec::new();
    for run in runs {
        if let Some(repair) = &run.repair {
            notices.push(super::live::repaired(repair));
        }
        notices.extend_from_slice(&run.notices);
    }
    let shown = notices.iter().take(MOST_NOTICES);
    shown
        .map(|notice| text::plain(notice).into_owned())
        .collect()
}
