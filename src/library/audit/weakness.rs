//! Groups failures by cause, behaviour and mechanism, so that a proposer starts from patterns and
//! not anecdotes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::ecosystem::is_test_file;
use crate::model::{Cause, Verdict, regex, text};

/// In bytes.
const LONGEST_MECHANISM: usize = 200;

#[derive(Serialize)]
pub struct Weakness<T> {
    pub cause: Cause,
    /// What the worker did.
    pub behaviour: &'static str,
    /// The first error, as one of the traces gave it.
    pub mechanism: String,
    pub traces: Vec<T>,
}

/// Each trace comes with its verdict and its patch. The commonest weakness is first.
pub fn mine<'a, T>(traces: impl IntoIterator<Item = (T, &'a Verdict, String)>) -> Vec<Weakness<T>> {
    let mut groups = BTreeMap::new();
    for (trace, verdict, patch) in traces
        .into_iter()
        .filter(|(_, verdict, _)| verdict.cause != Cause::Passed)
    {
        let Some((mechanism, shape)) = mechanism(verdict) else {
            continue;
        };
        let cause = verdict.cause;
        let behaviour = behaviour(&patch);
        let group = groups.entry((cause, behaviour, shape));
        group
            .or_insert(Weakness {
                cause,
                behaviour,
                mechanism,
                traces: Vec::new(),
            })
            .traces
            .push(trace);
    }
    let mut weaknesses: Vec<_> = groups.into_values().collect();
    weaknesses.sort_by_key(|weakness| std::cmp::Reverse(weakness.traces.len()));
    weaknesses
}

/// A failure's first error, and its shape: the same without names, paths and numbers. `None` if the
/// machine was at fault, which no skill can fix.
pub fn mechanism(verdict: &Verdict) -> Option<(String, String)> {
    let is_broken_machine = regex!(
        "(?i)no space left|could not resolve host|network is unreachable|out of memory|\
         the set-up command failed"
    );
    if is_broken_machine.is_match(&format!("{verdict} {}", verdict.detail)) {
        return None;
    }
    let first_error = verdict
        .detail
        .lines()
        .find(|line| regex!(r"^E  |(?i)error|fail[^u]|expected").is_match(line));
    let mechanism = text::one_line(
        first_error
            .filter(|_| verdict.cause == Cause::CheckFailed)
            .unwrap_or(&verdict.summary),
        LONGEST_MECHANISM,
    );
    let shape = regex!(r#"'[^']*'|"[^"]*"|`[^`]*`|\S*[0-9/._]\S*"#)
        .replace_all(&mechanism, "")
        .into_owned();
    Some((mechanism, shape))
}

fn behaviour(patch: &str) -> &'static str {
    let paths: Vec<_> = patch
        .lines()
        .filter_map(|line| line.strip_prefix("diff --git a/")?.rsplit_once(" b/"))
        .map(|(_, path)| Path::new(path))
        .collect();
    match paths.iter().filter(|path| is_test_file(path)).count() {
        _ if paths.is_empty() => "changed nothing",
        0 => "changed code and wrote no test",
        tests if tests == paths.len() => "changed only tests",
        _ => "changed code and tests",
    }
}
