//! What agents hand on to each other: `progress.txt` and the patterns in `AGENTS.md`.
//!
//! Both belong to the user, so they are edited as bytes: what ralph does not write stays as it was,
//! UTF-8 or not.

pub mod patterns;
pub mod progress;

use std::ops::Range;

pub const PROGRESS_FILE: &str = "progress.txt";
pub const AGENTS_FILE: &str = "AGENTS.md";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// `file` with `range` replaced by `text`, in the file's own line ends.
fn splice(file: &[u8], range: Range<usize>, text: &str) -> Vec<u8> {
    let uses_crlf = memchr::memchr(b'\n', file).is_some_and(|end| file[..end].ends_with(b"\r"));
    let text = if uses_crlf {
        text.replace('\n', "\r\n")
    } else {
        text.to_owned()
    };
    [&file[..range.start], text.as_bytes(), &file[range.end..]].concat()
}

/// What must follow `before` for a new paragraph to start.
fn paragraph_break(before: &[u8]) -> &'static str {
    if before.is_empty() {
        return "";
    }
    let ending = before
        .iter()
        .rev()
        .take_while(|byte| b"\r\n".contains(byte));
    match ending.filter(|byte| **byte == b'\n').count() {
        0 => "\n\n",
        1 => "\n",
        _ => "",
    }
}

/// Each line's place, which includes its line end, and its trimmed text, which does not.
fn lines(file: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8])> {
    let mut start = 0;
    file.split_inclusive(|byte| *byte == b'\n')
        .map(move |line| {
            let place = start..start + line.len();
            start = place.end;
            let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            (place, text.trim_ascii_end())
        })
}
