//! Why a file cannot be read as a backlog.

use std::path::Path;

use crate::model::{Problem, text};

pub(super) enum Flaw {
    /// A backlog with a mistake at `offset`.
    At { offset: usize, problem: Problem },
    /// Some other kind of file, and what shows that.
    NoBacklog(String),
}

impl Flaw {
    pub fn new(offset: usize, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::At {
            offset,
            problem: Problem::new(message).hint(hint),
        }
    }

    pub fn no_backlog(why: impl Into<String>) -> Self {
        Self::NoBacklog(why.into())
    }

    pub fn empty_list(offset: usize, hint: impl Into<String>) -> Self {
        let message = "the list of stories is empty, which is not the same as done";
        Self::new(offset, message, hint)
    }

    /// Completes a message that lacks its subject, such as "has no title".
    pub fn about_story(mut self, index: usize) -> Self {
        if let Self::At { problem, .. } = &mut self {
            problem.message = format!("story #{} {}", index + 1, problem.message);
        }
        self
    }

    /// The same for a story that is in no file yet.
    pub fn about_new_story(self) -> Problem {
        match self {
            Self::At { problem, .. } => Problem {
                message: format!("the story {}", problem.message),
                ..problem
            },
            Self::NoBacklog(why) => Problem::new(why),
        }
    }

    /// The problem, with its line and column in `content`, which is that of the file at `path`.
    pub fn in_file(self, path: &Path, content: &str) -> Problem {
        match self {
            Self::At {
                offset,
                mut problem,
            } => {
                let before = &content[..content.floor_char_boundary(offset)];
                let line = before.matches('\n').count() + 1;
                let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
                problem.message = format!("line {line}, column {column}: {}", problem.message);
                problem
            }
            Self::NoBacklog(why) => {
                let here = std::env::current_dir().unwrap_or_default();
                let path = path.strip_prefix(here).unwrap_or(path).to_string_lossy();
                Problem::new(format!("this is no backlog that ralph can work in: {why}")).hint(
                    format!(
                        "`ralph plan --from {}` makes one from it",
                        text::quoted(&path)
                    ),
                )
            }
        }
    }
}
