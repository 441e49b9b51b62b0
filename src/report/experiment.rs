//! How an evolution or a comparison is shown, as it runs and at its end.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::live::{Json, Lines};
use super::{print, table};
use crate::bench::compare::Comparison;
use crate::bench::gate::{Count, interval};
use crate::evolve::Conclusion;
use crate::journal::{Display, Record};
use crate::model::{Event, SearchResult, Usage, clock, text};

/// Where there is no terminal for a bar, a line is printed after this many rollouts.
const MILESTONE: u64 = 20;

pub fn display(json: bool) -> Box<dyn Display> {
    if json {
        return Box::new(Json);
    }
    let style = ProgressStyle::with_template("{bar:24} {pos} of at most {len} rollouts, {msg}")
        .expect("a valid template");
    Box::new(Progress {
        bar: ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style),
        lines: Lines::default(),
        usage: Usage::default(),
    })
}

struct Progress {
    bar: ProgressBar,
    lines: Lines,
    usage: Usage,
}

impl Display for Progress {
    fn show(&mut self, record: &Record) {
        match &record.event {
            Event::Activity { .. } => return,
            Event::Phase {
                most_rollouts: most @ 1..,
                ..
            } => self.bar.set_length(*most as u64),
            Event::Rollout(rollout) => {
                self.usage += rollout.usage;
                self.bar.set_message(self.usage.to_string());
                self.bar.inc(1);
                if self.bar.is_hidden() && self.bar.position().is_multiple_of(MILESTONE) {
                    print(format!(
                        "{} {} rollouts so far; {}",
                        record.at.local("%H:%M:%S"),
                        self.bar.position(),
                        self.usage
                    ));
                }
            }
            _ => {}
        }
        self.lines.line(record).into_iter().for_each(|line| {
            if self.bar.position() == 0 {
                print(line)
            } else {
                self.bar.suspend(|| print(line))
            }
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn tokens_each(count: Count) -> String {
    Usage {
        input: count.tokens / u64::from(count.tries.max(1)),
        ..Usage::default()
    }
    .show_tokens()
}

pub fn comparison(result: &Comparison) -> String {
    let rows = result
        .standings
        .iter()
        .zip(["a", "b"])
        .map(|(standing, arm)| {
            let (count, each) = (
                standing.count,
                clock::span(standing.seconds / f64::from(standing.count.tries)),
            );
            let passed = format!("{} of {}", count.passes, count.tries);
            vec![
                arm.to_owned(),
                passed,
                standing.pass_rate.to_string(),
                tokens_each(count),
                each,
                standing.usage.show_cost(),
                standing.label.clone(),
            ]
        });
    let heading = [
        "ARM",
        "PASSED",
        "RATE (95%)",
        "TOKENS EACH",
        "TIME EACH",
        "COST",
        "SKILL, AGENT",
    ]
    .map(str::to_owned)
    .to_vec();
    let mut text = table::render(&[heading].into_iter().chain(rows).collect::<Vec<_>>());
    if let Some(difference) = result.difference {
        let reading = if difference.low > 0.0 {
            "b is better"
        } else if difference.high < 0.0 {
            "a is better"
        } else {
            "no difference is shown"
        };
        text += &format!("\nb against a: {}; {reading}.\n", difference.in_points());
    }
    if result.stories < 10 {
        text += &format!(
            "With {}, this is too small to tell anything but a very large effect.\n",
            text::count(result.stories, "story")
        );
    }
    if result
        .standings
        .iter()
        .all(|standing| standing.pass_rate.estimate >= 0.95)
    {
        text += "These stories are too easy to tell pass rates apart; compare tokens instead.\n";
    }
    text
}

/// The verdict, the raw counts and the diff.
pub fn conclusion(conclusion: &Conclusion, diff: &str, usage: Usage) -> String {
    let Conclusion {
        verdict,
        candidate,
        why,
        evidence,
        rollouts,
        ..
    } = conclusion;
    let mut text = format!(
        "Verdict: {verdict}{}: {why}\n",
        candidate
            .as_ref()
            .map(|id| format!(" ({id})"))
            .unwrap_or_default()
    );
    if let Some(decision) = evidence {
        let row = |name: &str, count: Count| {
            vec![
                format!("  {name}"),
                format!("passed {} of {}", count.passes, count.tries),
                format!("{} tokens each", tokens_each(count)),
            ]
        };
        let [new, old] = decision.totals();
        text += &table::render(&[
            row("candidate", new),
            row(
                if *verdict == SearchResult::Selected {
                    "champion before"
                } else {
                    "installed"
                },
                old,
            ),
        ]);
        let gain = interval::difference(&decision.candidate, &decision.champion).in_points();
        text += &format!(
            "  On the stories tried: {gain}. A test that stops early flatters its winner.\n"
        );
    }
    text += &format!("{}; {usage}\n", text::count(*rollouts, "rollout"));
    match candidate {
        Some(id) if *verdict == SearchResult::NotShownBetter => {
            text + &format!("\n{diff}\nNothing has changed. {id} stays in the archive.\n")
        }
        Some(id) => {
            text + &format!("\n{diff}\nNothing has changed. To use it: ralph skill adopt {id}\n")
        }
        None => text,
    }
}
