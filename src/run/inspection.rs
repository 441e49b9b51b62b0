//! Deals with edits that were made to the books while an agent ran.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::books::{Book, Books, State};
use crate::backlog::{Backlog, Standing, Story};
use crate::journal::Reporter;
use crate::memory::progress;
use crate::model::{Event, files, fingerprint};

/// What an agent on a classic prompt wrote into the books itself.
#[derive(Default)]
pub struct Handwritten {
    pub claimed: bool,
    pub note: String,
    pub patterns: Vec<String>,
}

pub struct Inspection<'a> {
    pub books: &'a Books,
    pub reporter: &'a Reporter,
    pub expected: &'a State,
    /// The story whose agent may mark it, and write a note about it.
    pub story: Option<&'a Story>,
    pub shelf: PathBuf,
}

impl Inspection<'_> {
    /// Looks at the copies in `dir`: the loose ones, and the others too if `all`.
    pub fn of_folder(&self, dir: &Path, all: bool) -> Result<Handwritten> {
        let (books, mut handwritten) = (self.books, Handwritten::default());
        let is_wanted = |book: &Book| (all || book.is_loose) && books.has_copy(book, dir);
        if is_wanted(&books.prd) {
            handwritten.claimed = self.of_prd(files::read_untrusted(&books.prd.within(dir))?)?;
        }
        let log = is_wanted(&books.progress)
            .then(|| files::read_untrusted(&books.progress.within(dir)))
            .transpose()?
            .flatten();
        match log.filter(|log| *log != *self.expected.progress) {
            Some(log) if self.story.is_some() => {
                (handwritten.note, handwritten.patterns) =
                    progress::additions(&self.expected.progress, &log)
            }
            Some(log) => self.set_aside(&books.progress, Some(&log), "was edited")?,
            None => {}
        }
        Ok(handwritten)
    }

    /// Queues the stories that were added, and sets any other edit aside. Returns whether the agent marked its story.
    pub fn of_prd(&self, found: Option<Vec<u8>>) -> Result<bool> {
        let (expected, prd) = (&self.expected.backlog, &self.books.prd);
        let Some(found) = found else {
            return self.set_aside(prd, None, "was deleted").map(|()| false);
        };
        if found == expected.text().as_bytes() {
            return Ok(false);
        }
        let Ok(edited) = Backlog::parse(found.clone()) else {
            return self
                .set_aside(prd, Some(&found), "was damaged")
                .map(|()| false);
        };
        self.queue_additions(&edited)?;
        if !edited.agrees_with(expected, self.story) {
            self.set_aside(prd, Some(&found), "was edited")?;
        }
        let own = self.story.and_then(|story| edited.counterpart(story));
        Ok(own.is_some_and(|own| edited.standing(own) == Standing::Done))
    }

    pub fn queue_additions(&self, edited: &Backlog) -> Result<()> {
        let stories = edited.sources_added_since(&self.expected.backlog);
        if stories.is_empty() {
            Ok(())
        } else {
            self.reporter.emit(Event::Queued {
                stories,
                by_user: false,
            })
        }
    }

    fn set_aside(&self, book: &Book, content: Option<&[u8]>, what: &str) -> Result<()> {
        let mut text = format!(
            "{} {what} while an agent ran; ralph's version stands",
            book.name()
        );
        if let Some(content) = content {
            let name = book.path.file_name().unwrap_or_default();
            let copy = self.shelf.join(&fingerprint([content])[..6]).join(name);
            files::write(&copy, content)?;
            text += &format!(
                ", and the other is set aside in {}\nhint: to edit it during a run, use `ralph pause` first",
                copy.display()
            );
        }
        self.reporter.notice(text)
    }
}
