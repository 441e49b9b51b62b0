//! Taking in another machine's copy of the journal. Both may have gone on since they were the same.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::{History, Hold, Journal, Record, VERSION};
use crate::model::{Event, files};

impl Journal {
    /// Appends the records that only `copy` has. Its new attempts are numbered on from those here.
    pub fn take_in(&self, copy: &[u8]) -> Result<()> {
        let ours = self.lines()?;
        let theirs = lines(copy);
        let mut additions = only_theirs(&ours, &theirs, self.history(History::next_attempt));
        if additions.is_empty() {
            return Ok(());
        }
        // What the user asked for here is said again after the other machine's records, which were
        // written unaware of it and would otherwise overrule it.
        let known_there: HashSet<_> = theirs.iter().map(identity).collect();
        let mut only_here = History::default();
        for line in ours {
            if line["v"] != VERSION || known_there.contains(&identity(&line)) {
                continue;
            }
            match serde_json::from_value::<Record>(line) {
                Ok(Record { event, .. })
                    if self.history(|history| is_standing_request(&event, history)) =>
                {
                    additions += &format!("{}\n", serde_json::to_string(&Record::now(event))?);
                }
                Ok(record) => only_here.apply(record),
                Err(_) => {}
            }
        }
        let mut waiting = only_here.queued;
        waiting.retain(|amendment| self.history(|history| history.queued.contains(amendment)));
        self.append_lines(&additions)?;
        // The other machine's run counted only its own queue, when it said how much it had dealt with.
        for amendment in waiting {
            if !self.history(|history| history.queued.contains(&amendment)) {
                self.append(&Record::now(Event::Amended { amendment }))?;
            }
        }
        Ok(())
    }

    pub(super) fn lines(&self) -> Result<Vec<Value>> {
        Ok(lines(&files::read(&self.path())?.unwrap_or_default()))
    }
}

/// The lines that we lack, with each attempt under the number that it has, or will have, here.
fn only_theirs(ours: &[Value], theirs: &[Value], mut next_attempt: u64) -> String {
    let known: HashMap<_, _> = ours.iter().map(|line| (identity(line), line)).collect();
    let mut our_numbers = HashMap::new();
    let mut additions = String::new();
    for line in theirs {
        let our_line = known.get(&identity(line));
        if line["type"] == "attempt.started" {
            let our_number = our_line.and_then(|line| line["attempt"].as_u64());
            our_numbers.insert(line["attempt"].as_u64(), our_number.unwrap_or(next_attempt));
            if our_line.is_none() {
                next_attempt += 1;
            }
        }
        if our_line.is_none() {
            let mut line = line.clone();
            if line["type"] == "run.started" {
                line["is_remote"] = true.into();
            }
            renumber(&mut line, &|number| {
                our_numbers.get(&Some(number)).copied().unwrap_or(number)
            });
            additions += &format!("{line}\n");
        }
    }
    additions
}

/// Whether `event` is a retry or a skip that nothing has overtaken since.
fn is_standing_request(event: &Event, history: &History) -> bool {
    match event {
        Event::Retried { story } => history
            .stories
            .get(&story.key)
            .is_some_and(|it| it.is_fresh()),
        Event::Skipped { story } => history.hold(&story.key) == Some(&Hold::Skipped),
        _ => false,
    }
}

fn lines(journal: &[u8]) -> Vec<Value> {
    journal
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

/// The key of the story that a record is about, if it is about one.
pub(super) fn story_key(line: &Value) -> Option<&str> {
    let of_amendment = line["amendment"]["story"]["key"].as_str();
    line["story"]["key"].as_str().or(of_amendment)
}

/// The same for one record in any copy, whatever number its attempt has there, and whatever was masked in it.
fn identity(line: &Value) -> String {
    json!([
        line["at"],
        line["type"],
        story_key(line),
        line["role"],
        line["skill"]["key"]
    ])
    .to_string()
}

fn renumber(record: &mut Value, new: &impl Fn(u64) -> u64) {
    if let Some(number) = record["attempt"].as_u64() {
        record["attempt"] = new(number).into();
    }
    if let Some(Value::Array(attempts)) = record.get_mut("attempts") {
        for attempt in attempts {
            renumber(attempt, new);
        }
    }
}
