//! The morning report: what landed, what needs a person and why, and what it cost. One set of facts fills every format.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::Evidence;
use super::summary::{self, Row};
use crate::backlog::Backlog;
use crate::journal::{AttemptRecord, History};
use crate::model::clock::{self, Time};
use crate::model::{Usage, template, text};
use crate::run::status::State;

/// A page shows this many of the latest attempts in full.
const MOST_ATTEMPTS: usize = 200;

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
    notices: Vec<String>,
    attempts: Vec<Value>,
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
}

impl Morning {
    pub fn of(backlog: &Backlog, history: &History, is_live: bool) -> Self {
        let (runs, first) = (
            history.last_runs(),
            summary::first_attempt_of_last_run(history),
        );
        let (usage, seconds) = summary::totals(runs);
        let weigh = |row: &Row| match row.usage() {
            own if history.usage.cost.is_some() => own.cost.unwrap_or(0.0),
            own if history.usage.tokens() > 0 => own.tokens() as f64,
            _ => row.seconds(),
        };
        let story = |row: &Row| {
            let (named, state, last) = (
                row.status.story.reference(),
                row.status.state,
                row.ends().next_back(),
            );
            Story {
                is_new: row.landing().is_some_and(|end| end.attempt >= first),
                needs_person: matches!(state, State::Parked | State::Blocked)
                    && !row.status.is_dependent,
                commit: row
                    .landing()
                    .and_then(|end| end.commit)
                    .map(|commit| commit.short()),
                attempts: row.attempts.len(),
                seconds: row.seconds().abs(),
                time: clock::span(row.seconds()),
                tokens: row.usage().show_tokens(),
                cost: row.usage().show_cost(),
                weight: weigh(row).abs(),
                reason: row.reason().map(|reason| text::one_line(&reason, 400)),
                detail: last
                    .filter(|_| state == State::Parked)
                    .map(|end| end.verdict.detail.clone())
                    .unwrap_or_default(),
                saved: row.saved().cloned(),
                remedy: row.remedy().map(|command| text::one_line(&command, 200)),
                unverified: row
                    .landing()
                    .map(|end| end.unverified.clone())
                    .unwrap_or_default(),
                id: named.id,
                title: named.title,
                state,
            }
        };
        let ending = match runs.last().map(|run| &run.stop) {
            Some(Some(stop)) => text::one_line(
                stop.to_string().split("\nhint").next().unwrap_or_default(),
                400,
            ),
            Some(None) if is_live => "it is still running".to_owned(),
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
            stories: Row::all(backlog, history, is_live, 0)
                .iter()
                .map(story)
                .collect(),
            notices: runs
                .iter()
                .flat_map(|run| {
                    run.repair
                        .iter()
                        .map(super::live::repaired)
                        .chain(run.notices.iter().cloned())
                })
                .take(50)
                .map(|notice| text::plain(&notice).into_owned())
                .collect(),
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
        let origin = shown.first().map_or(Time::default(), |first| first.started);
        let describe = |attempt: &&AttemptRecord| {
            let (start, end) = (&attempt.start, attempt.end.as_ref());
            let seconds = end.map_or(Time::now().since(attempt.started).as_secs_f64(), |end| {
                end.seconds
            });
            json!({
                "number": start.attempt, "id": start.story.id, "title": start.story.title, "worker": start.worker,
                "from": attempt.started.since(origin).as_secs_f64(), "seconds": seconds, "time": clock::span(seconds),
                "at": attempt.started.local("%H:%M:%S"), "until": (attempt.started + std::time::Duration::from_secs_f64(seconds)).local("%H:%M:%S"),
                "usage": (attempt.usage != Usage::default()).then(|| attempt.usage.to_string()),
                "kind": end.map_or("other", |end| if end.commit.is_some() { "good" } else if end.verdict.cause.counts() { "bad" } else { "other" }),
                "verdict": end.map_or("running".to_owned(), |end| end.commit.map_or(end.verdict.to_string(), |commit| format!("landed as {}", commit.short()))),
                "diff": evidence.diff(attempt), "checks": evidence.checks(attempt), "trace": evidence.trace(attempt),
            })
        };
        Self {
            attempts: shown.iter().map(describe).collect(),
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
    text::one_line(named.unwrap_or_default(), 100)
}
