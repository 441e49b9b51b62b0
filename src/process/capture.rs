//! Holding a child's output in bounded memory and bounded disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::files;

/// A longer line arrives in pieces.
const LONGEST_LINE: usize = 1 << 20;
const LOG_HEAD: usize = 15 << 20;
const LOG_TAIL: usize = 1 << 20;

/// Cuts a stream of bytes into blocks of whole lines.
#[derive(Default)]
pub(super) struct Lines(Vec<u8>);

impl Lines {
    /// An empty `bytes` is the end of the stream. Returns text that ends in a line break, if any is ready.
    pub fn push(&mut self, bytes: &[u8]) -> Option<String> {
        self.0.extend_from_slice(bytes);
        let unfinished = match memchr::memrchr(b'\n', bytes) {
            Some(last) => bytes.len() - last - 1,
            None if self.0.len() >= LONGEST_LINE || (bytes.is_empty() && !self.0.is_empty()) => {
                self.0.push(b'\n');
                0
            }
            None => return None,
        };
        let whole = self.0.len() - unfinished;
        let block = String::from_utf8_lossy(&self.0[..whole]).into_owned();
        self.0.drain(..whole);
        Some(block)
    }
}

/// A file that keeps the start and the end of what is written to it.
pub struct Log {
    path: PathBuf,
    file: BufWriter<File>,
    room: usize,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Log {
    /// Appends to `path`.
    pub fn open(path: &Path) -> Result<Self> {
        files::make_parent(path)?;
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let room = LOG_HEAD.saturating_sub(file.metadata()?.len() as usize);
        Ok(Self {
            path: path.to_owned(),
            file: BufWriter::new(file),
            room,
            tail: VecDeque::new(),
            dropped: 0,
        })
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        let (head, rest) = text.as_bytes().split_at(text.len().min(self.room));
        self.room -= head.len();
        // Room is made first, so that the tail never grows past its limit.
        let kept = &rest[rest.len().saturating_sub(LOG_TAIL)..];
        let excess = (self.tail.len() + kept.len()).saturating_sub(LOG_TAIL);
        self.tail.drain(..excess);
        self.tail.extend(kept);
        self.dropped += excess + rest.len() - kept.len();
        self.put(head)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.dropped > 0 {
            self.put(format!("\n[ralph left out {} bytes here]\n", self.dropped).as_bytes())?;
        }
        let tail = Vec::from(std::mem::take(&mut self.tail));
        self.put(&tail)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes).and_then(|()| self.file.flush());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_gives_the_same_lines() {
        let text = "première\n\n添加 🦀\r\nlast";
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut lines, mut joined, mut rest) =
                (Lines::default(), String::new(), text.as_bytes());
            while !rest.is_empty() {
                let (chunk, after) = rest.split_at(random.usize(1..=rest.len()));
                joined.extend(lines.push(chunk));
                rest = after;
            }
            joined.extend(lines.push(&[]));
            assert_eq!(joined, format!("{text}\n"));
        }
    }
}
