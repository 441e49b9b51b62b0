//! The live view on a terminal: what has happened scrolls by, and what is happening stays at the bottom.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use super::live::Lines;
use crate::journal::{Display, Record};
use crate::model::clock::{self, Time};
use crate::model::{AttemptId, Event, Usage, lock, text};

const BAR: usize = 16;

#[derive(Default)]
struct Now {
    started: Time,
    total: usize,
    done: usize,
    parked: usize,
    usage: Usage,
    /// Each running attempt's story, start and latest action.
    attempts: BTreeMap<AttemptId, (String, Time, String)>,
    wait: Option<(String, Time)>,
}

pub struct Board {
    now: Arc<Mutex<Now>>,
    footer: ProgressBar,
    lines: Lines,
}

impl Board {
    pub fn on_terminal() -> Option<Self> {
        if !Term::stdout().is_term() || console::is_dumb() {
            return None;
        }
        let now: Arc<Mutex<Now>> = Arc::default();
        let shown = Arc::clone(&now);
        let draw = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = out.write_str(&lock(&shown).footer(Term::stdout().size()))
        };
        let style = ProgressStyle::with_template("{now}")
            .expect("a valid template")
            .with_key("now", draw);
        Some(Self {
            now,
            footer: ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
                .with_style(style),
            lines: Lines::default(),
        })
    }
}

impl Display for Board {
    fn show(&mut self, record: &Record) {
        lock(&self.now).apply(record);
        let line = self
            .lines
            .line(record)
            .map(|line| text::plain(&line).into_owned());
        let line = match (&record.event, line) {
            (Event::RunFinished { .. }, _) => return self.footer.finish_and_clear(),
            (Event::Activity { .. } | Event::AttemptStarted(_), _) | (_, None) => return,
            (Event::AttemptFinished(end), Some(line)) if end.commit.is_some() => {
                style(line).green()
            }
            (Event::Parked { .. }, Some(line)) => style(line).red(),
            (Event::AttemptFinished(_) | Event::Waiting { .. }, Some(line)) => style(line).yellow(),
            (_, Some(line)) => style(line),
        };
        self.footer
            .suspend(|| drop(Term::stdout().write_line(&line.to_string())));
        if matches!(record.event, Event::RunStarted(_)) {
            self.footer.enable_steady_tick(Duration::from_millis(200));
        }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.footer.finish_and_clear();
    }
}

impl Now {
    fn apply(&mut self, Record { at, event, .. }: &Record) {
        match event {
            Event::RunStarted(run) => {
                (self.started, self.total, self.done) = (*at, run.total, run.done)
            }
            Event::Added { ids, .. } => self.total += ids.len(),
            Event::Parked { .. } => self.parked += 1,
            Event::AgentFinished { usage, .. } => self.usage += *usage,
            Event::Waiting { agent, until, .. } => self.wait = Some((agent.clone(), *until)),
            Event::AttemptStarted(start) => {
                self.attempts.remove(&0);
                let again = if start.number > 1 {
                    format!(" (try {})", start.number)
                } else {
                    String::new()
                };
                self.attempts.insert(
                    start.attempt,
                    (
                        format!("{}{again} {}", start.story.id, start.story.title),
                        *at,
                        "starting".to_owned(),
                    ),
                );
            }
            Event::Activity { attempt, text } => text.clone_into(
                &mut self
                    .attempts
                    .entry(*attempt)
                    .or_insert(("before starting".to_owned(), *at, String::new()))
                    .2,
            ),
            Event::AttemptFinished(end) => {
                self.attempts.remove(&end.attempt);
                self.done += usize::from(end.commit.is_some());
            }
            _ => {}
        }
    }

    fn footer(&self, (height, width): (u16, u16)) -> String {
        let (now, width) = (Time::now(), usize::from(width).saturating_sub(1));
        if self.total == 0 {
            return String::new();
        }
        let since =
            |time: Time| clock::span(now.since(time).as_secs_f64().floor()).replace(".0s", "s");
        let filled = BAR * self.done.min(self.total) / self.total;
        let parked = (self.parked > 0).then(|| format!("{} parked", self.parked));
        let facts = [format!("{}/{} done", self.done, self.total)]
            .into_iter()
            .chain(parked)
            .chain([since(self.started)])
            .chain((self.usage != Usage::default()).then(|| self.usage.to_string()));
        let mut lines = vec![format!(
            "{}{} {}",
            style("━".repeat(filled)).green(),
            style("─".repeat(BAR - filled)).dim(),
            facts.collect::<Vec<_>>().join(" · ")
        )];
        let wait = self.wait.as_ref().filter(|(_, until)| *until > now);
        lines.extend(wait.map(|(agent, until)| {
            style(format!(
                "waiting for {agent} until {}",
                until.local("%a %H:%M:%S")
            ))
            .yellow()
            .to_string()
        }));
        for (story, started, action) in self.attempts.values().take(usize::from(height) / 2) {
            let story = console::pad_str(story, width * 2 / 5, console::Alignment::Left, Some("…"));
            lines.push(format!(
                "{} {:>6} {}",
                style(story).bold(),
                since(*started),
                style(action).dim()
            ));
        }
        lines
            .iter()
            .map(|line| truncate_str(line, width, "…"))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
