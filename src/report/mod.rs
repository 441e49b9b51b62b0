//! Displays. They are fed by events and by the journal, and nothing depends on them.

pub mod board;
pub mod evidence;
pub mod evolution;
pub mod experiment;
pub mod hooks;
pub mod library;
pub mod live;
pub mod morning;
pub mod summary;
pub mod table;
pub mod watch;

use std::io::Write;

use crate::model::text;

/// Prints text that may have come from an agent. A closed pipe or terminal is no reason to abandon a run.
pub fn print(text: impl AsRef<str>) {
    let _ = writeln!(
        std::io::stdout().lock(),
        "{}",
        text::plain(text.as_ref().strip_suffix('\n').unwrap_or(text.as_ref()))
    );
}

pub fn print_error(text: impl AsRef<str>) {
    let _ = writeln!(
        std::io::stderr().lock(),
        "{}",
        text::plain(text.as_ref().strip_suffix('\n').unwrap_or(text.as_ref()))
    );
}

pub fn print_json(value: &impl serde::Serialize) {
    let json = serde_json::to_string(value).expect("events and reports have string keys");
    // JSON may hold these raw, and a terminal would obey them.
    let escaped = crate::model::regex!(r"[\x7f-\u{9f}\u{202a}-\u{202e}\u{2066}-\u{2069}]")
        .replace_all(&json, |found: &regex::Captures| {
            found[0]
                .chars()
                .map(|c| format!("\\u{:04x}", u32::from(c)))
                .collect::<String>()
        });
    let _ = writeln!(std::io::stdout().lock(), "{escaped}");
}
