//! Taking in another machine's copy of the journal. Both may have gone on since they were the same.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::{FILE, Journal, Record, VERSION};
use crate::model::{Event, files};

impl Journal {
    /// Appends the records that only `copy` has. Its new attempts are numbered on from those here.
    pub fn take_in(&self, copy: &[u8]) -> Result<()> {
        let (ours, theirs) = (
            lines(&files::read(&self.dir.join(FILE))?.unwrap_or_default()),
            lines(copy),
        );
        let known: HashMap<_, _> = ours
            .iter()
            .map(|line| (identity(line), line["attempt"].as_u64()))
            .collect();
        let (mut numbers, mut next) = (
            HashMap::new(),
            self.history(|history| history.next_attempt()),
        );
        let (mut shared, mut news) = (HashSet::new(), String::new());
        for mut line in theirs {
            let name = identity(&line);
            let here = known.get(&name);
            if line["type"] == "attempt.started" {
                numbers.insert(
                    line["attempt"].as_u64(),
                    here.copied().flatten().unwrap_or(next),
                );
                next += u64::from(here.is_none());
            }
            if here.is_none() {
                renumber(&mut line, &|number| {
                    numbers.get(&Some(number)).copied().unwrap_or(number)
                });
                news += &format!("{line}\n");
            }
            shared.insert(name);
        }
        if news.is_empty() {
            return Ok(());
        }
        // What the user asked for here must not be overruled by what the other machine did unaware of it.
        for line in ours
            .iter()
            .filter(|line| line["v"] == VERSION && !shared.contains(&identity(line)))
        {
            let Ok(Record { event, .. }) = serde_json::from_value(line.clone()) else {
                continue;
            };
            let stands = self.history(|history| match &event {
                Event::Retried { story } => history
                    .stories
                    .get(&story.key)
                    .is_some_and(|it| it.is_fresh()),
                Event::Skipped { story } => history.hold(&story.key) == Some(&super::Hold::Skipped),
                _ => false,
            });
            if stands {
                news += &format!("{}\n", serde_json::to_string(&Record::now(event))?);
            }
        }
        self.append_lines(&news)
    }
}

fn lines(journal: &[u8]) -> Vec<Value> {
    journal
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

/// The same for one record in any copy.
fn identity(line: &Value) -> String {
    let mut line = line.clone();
    renumber(&mut line, &|_| 0);
    line.to_string()
}

fn renumber(record: &mut Value, new: &impl Fn(u64) -> u64) {
    if let Some(number) = record["attempt"].as_u64() {
        record["attempt"] = new(number).into();
    }
    record
        .get_mut("attempts")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(|it| renumber(it, new));
}
