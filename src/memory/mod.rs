//! What agents hand on to each other: `progress.txt` and the patterns in `AGENTS.md`.
//!
//! Both belong to the user, so they are edited as bytes: what ralph does not write stays as it was, UTF-8 or not.

pub mod patterns;
pub mod progress;

use std::ops::Range;

pub const PROGRESS_FILE: &str = "progress.txt";
pub const AGENTS_FILE: &str = "AGENTS.md";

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
    let ending = before
        .iter()
        .rev()
        .take_while(|byte| b"\r\n".contains(byte));
    if before.is_empty() {
        ""
    } else {
        &"\n\n"[ending.filter(|byte| **byte == b'\n').count().min(2)..]
    }
}

/// Each line with its place, line end included.
fn lines(file: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8])> {
    file.split_inclusive(|byte| *byte == b'\n')
        .scan(0, |offset, line| {
            *offset += line.len();
            Some((
                *offset - line.len()..*offset,
                line.strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(line)
                    .trim_ascii_end(),
            ))
        })
}
