//! The progress log: one entry for each landed story, of which a prompt shows only a few.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::{lines, paragraph_break, patterns, splice};
use crate::model::clock::Time;
use crate::model::{StoryRef, regex, text};

pub const TITLE: &str = "# Ralph Progress Log\n";

// In bytes: an entry as it is written, and as a prompt shows it.
const LONGEST_ENTRY: usize = 2000;
const LONGEST_EXCERPT: usize = 1000;
/// A prompt's room is shared so that at least this many entries fit.
const LEAST_SHOWN: usize = 3;
// A prompt shows the latest entries, and those that are most like its story.
const RECENT: usize = 2;
const RELEVANT: usize = 4;
/// How many of a story's words are looked for in the log.
const KEYWORDS: usize = 24;
/// A shorter word says too little, and a longer one is a hash or the like.
const KEYWORD_BYTES: Range<usize> = 4..40;

pub fn entry(story: &StoryRef, at: Time, note: &str) -> String {
    let note = text::plain(note.trim());
    // A line of the note must not read as the start of an entry or a section.
    let quiet = regex!(r"(?m)^(#+ |---+|===+)|[ \t]+$").replace_all(&note, "");
    let note = text::head(quiet.trim(), LONGEST_ENTRY);
    let body = if note.is_empty() {
        String::new()
    } else {
        format!("{note}\n\n")
    };
    format!(
        "## {} - {} - {}\n\n{body}---\n",
        at.local("%Y-%m-%d %H:%M"),
        story.id,
        story.title
    )
}

pub fn append(log: &[u8], entry: &str) -> Vec<u8> {
    let log = if log.is_empty() {
        TITLE.as_bytes()
    } else {
        log
    };
    splice(
        log,
        log.len()..log.len(),
        &format!("{}{entry}", paragraph_break(log)),
    )
}

/// `log` without the entry that was written when `story` last landed.
pub fn without_entry(log: &[u8], story: &StoryRef) -> Vec<u8> {
    let ending = format!(" - {} - {}", story.id, story.title);
    let is_its_own = |entry: &&Range<usize>| {
        let heading = lines(&log[(*entry).clone()]).next();
        heading.is_some_and(|(_, heading)| heading.ends_with(ending.as_bytes()))
    };
    let Some(entry) = entries(log).iter().rfind(is_its_own).cloned() else {
        return log.to_vec();
    };
    // The rule that closes it goes too.
    let closing =
        lines(&log[entry.end..]).take_while(|(_, line)| *line == b"---" || line.is_empty());
    let closing_length = closing.last().map_or(0, |(place, _)| place.end);
    splice(log, entry.start..entry.end + closing_length, "")
}

/// `log` with the entries that another copy of it gained between `before` and `after`.
pub fn with_new_entries(log: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    let texts = |log: &[u8]| -> Vec<String> {
        let text = |entry: Range<usize>| {
            String::from_utf8_lossy(log[entry].trim_ascii()).replace('\r', "")
        };
        entries(log).into_iter().map(text).collect()
    };
    let known: HashSet<_> = texts(log).into_iter().chain(texts(before)).collect();
    let mut merged = log.to_vec();
    for entry in texts(after).iter().filter(|entry| !known.contains(*entry)) {
        merged = append(&merged, &format!("{entry}\n\n---\n"));
    }
    merged
}

/// A new log that keeps only the old one's patterns.
pub fn fresh(old: &[u8]) -> Vec<u8> {
    match patterns::section(old) {
        Some(body) => [
            TITLE.as_bytes(),
            b"\n## Codebase Patterns\n",
            old[body].trim_ascii_end(),
            b"\n\n---\n",
        ]
        .concat(),
        None => TITLE.into(),
    }
}

/// What an agent on a classic prompt wrote into the log itself: a note, and patterns.
pub fn additions(before: &[u8], after: &[u8]) -> (String, Vec<String>) {
    let known: HashSet<_> = patterns::in_log(before).into_iter().collect();
    let new_patterns = patterns::in_log(after)
        .into_iter()
        .filter(|pattern| !known.contains(pattern))
        .collect();
    // Counted, since entries repeat their headings.
    let mut old_lines: HashMap<Vec<u8>, usize> = HashMap::new();
    for (_, line) in lines(before) {
        *old_lines.entry(line.into()).or_default() += 1;
    }
    let section = patterns::section(after).unwrap_or_default();
    let mut note = Vec::new();
    for (place, line) in lines(after) {
        let is_patterns_heading = place.end == section.start;
        let is_pattern = section.contains(&place.start) && line.starts_with(b"- ");
        if let Some(left) = old_lines.get_mut(line)
            && *left > 0
        {
            *left -= 1;
        } else if !is_patterns_heading && !is_pattern {
            note.push(String::from_utf8_lossy(line));
        }
    }
    (note.join("\n"), new_patterns)
}

/// The latest entries and those most like `story`, oldest first, within `limit` bytes.
pub fn excerpt(log: &[u8], story: &str, limit: usize) -> String {
    let entries = entries(log);
    let recent = (0..entries.len()).rev().take(RECENT);
    let mut chosen = BTreeMap::new();
    let mut room = limit;
    for index in recent
        .chain(by_relevance(log, &entries, story))
        .take(RECENT + RELEVANT)
    {
        let whole = String::from_utf8_lossy(&log[entries[index].clone()]).replace('\r', "");
        let shown = format!(
            "{}\n\n",
            text::head(
                whole.trim().trim_end_matches('-').trim_end(),
                LONGEST_EXCERPT.min(limit / LEAST_SHOWN)
            )
        );
        if shown.len() <= room && !chosen.contains_key(&index) {
            room -= shown.len();
            chosen.insert(index, shown);
        }
    }
    chosen
        .into_values()
        .collect::<String>()
        .trim_end()
        .to_owned()
}

/// Where each entry is, in a log that ralph or any other loop wrote. The patterns are no entry.
fn entries(log: &[u8]) -> Vec<Range<usize>> {
    let starts_entry = |line: &[u8]| {
        let is_dated = matches!(
            line.strip_prefix(b"[").unwrap_or(line),
            [b'2', b'0', _, _, b'-', ..]
        );
        line.starts_with(b"## ")
            || line.starts_with(b"=== ")
            || line.starts_with(b"---")
            || is_dated
    };
    let starts = memchr::memchr_iter(b'\n', log)
        .map(|end| end + 1)
        .filter(|start| starts_entry(&log[*start..]));
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([log.len()]).collect();
    let section = patterns::section(log).map(|body| body.start);
    let ranges = bounds
        .windows(2)
        .map(|pair| pair[0]..pair[1])
        .filter(|range| section.is_none_or(|at| at <= range.start || at > range.end));
    let says_something = |range: &Range<usize>| {
        log[range.clone()] != *TITLE.as_bytes()
            && log[range.clone()].iter().any(u8::is_ascii_alphanumeric)
    };
    ranges.filter(says_something).collect()
}

/// The entries that share words with `story`, best first. A rare word counts for more.
fn by_relevance(log: &[u8], entries: &[Range<usize>], story: &str) -> Vec<usize> {
    let mut seen = HashSet::new();
    let words = story
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| KEYWORD_BYTES.contains(&word.len()));
    let keywords: Vec<_> = words
        .map(str::to_lowercase)
        .filter(|word| seen.insert(word.clone()))
        .take(KEYWORDS)
        .collect();
    let Ok(finder) = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(&keywords)
    else {
        return Vec::new();
    };
    let found: Vec<BTreeSet<_>> = entries
        .iter()
        .map(|entry| {
            finder
                .find_iter(&log[entry.clone()])
                .map(|hit| hit.pattern().as_usize())
                .collect()
        })
        .collect();
    let mut holders = vec![0.0; keywords.len()];
    for word in found.iter().flatten() {
        holders[*word] += 1.0;
    }
    let score = |index: usize| {
        let rarity: f64 = found[index]
            .iter()
            .map(|word| f64::ln(entries.len() as f64 / holders[*word]))
            .sum();
        // A long entry holds many words by chance.
        rarity / f64::sqrt(1.0 + entries[index].len() as f64 / LONGEST_EXCERPT as f64)
    };
    let mut scored: Vec<_> = (0..entries.len())
        .rev()
        .map(|index| (score(index), index))
        .filter(|(score, _)| *score > 0.0)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, index)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_entry_on_the_same_subject_is_shown_beside_the_latest() {
        let mut log = b"## Codebase Patterns\n- a pattern\n---\n".to_vec();
        log.extend(b"=== Iteration 1 ===\nThe websocket needs a heartbeat\n");
        for number in 0..500 {
            log.extend(format!("## 2026-01-01 - S{number}\nAdded screen {number}\n---\n").bytes());
        }
        let shown = excerpt(&log, "Reconnect the WebSocket screen", 2000);
        assert!(
            shown.starts_with("=== Iteration 1 ===\nThe websocket"),
            "{shown}"
        );
        assert!(shown.ends_with("Added screen 499"), "{shown}");
        assert!(!shown.contains("a pattern"));
    }

    #[test]
    fn a_classic_agents_own_additions_are_found() {
        let before = b"## Codebase Patterns\n- old\n---\n- did it\n---\n";
        let after =
            b"## Codebase Patterns\n- old\n- new\n---\n- did it\n---\n## Today - US-1\n- did it\n";
        assert_eq!(
            additions(before, after),
            (
                "## Today - US-1\n- did it".to_owned(),
                vec!["new".to_owned()]
            )
        );
    }
}
