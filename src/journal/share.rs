//! The part of the journal that another machine needs in order to go on with one branch.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::Journal;
use super::merge::story_key;

impl Journal {
    /// The records of the runs on `branch`, and what was said between runs of the stories with these `keys`.
    /// An attempt that has not ended is left out, since only this machine could finish it.
    pub fn records_of(&self, branch: &str, keys: &HashSet<&str>) -> Result<Vec<Value>> {
        let all = self.lines()?;
        let ended: HashSet<_> = all
            .iter()
            .filter(|line| line["type"] == "attempt.finished")
            .filter_map(|line| line["attempt"].as_u64())
            .collect();
        let mut chosen = Vec::new();
        // `None` between runs.
        let mut is_run_ours = None;
        for (index, line) in all.iter().enumerate() {
            let is_start = |line: &&Value| line["type"] == "run.started";
            if is_start(&line) {
                is_run_ours = Some(line["branch"] == branch);
            }
            let is_ours = match (is_run_ours, story_key(line)) {
                (Some(is_run_ours), _) => is_run_ours,
                (None, Some(key)) => keys.contains(key),
                (None, None) => {
                    let is_for_next_run =
                        ["story.queued", "story.amended", "story.added", "hint.given"]
                            .iter()
                            .any(|kind| line["type"] == *kind);
                    let next_run = || all[index..].iter().find(is_start);
                    is_for_next_run && next_run().is_none_or(|run| run["branch"] == branch)
                }
            };
            let is_unfinished = line["type"] == "attempt.landing"
                || (line["attempt"].as_u64()).is_some_and(|id| id != 0 && !ended.contains(&id));
            if is_ours && !is_unfinished {
                chosen.push(line.clone());
            }
            if line["type"] == "run.finished" || line["type"] == "run.recovered" {
                is_run_ours = None;
            }
        }
        Ok(chosen)
    }
}
