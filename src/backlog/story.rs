use std::fmt::Write;
use std::ops::Range;

use serde_json::{Map, Value};

use super::schema::UserStory;
use crate::config::AgentChoice;
use crate::model::{AgentKind, Answer, StoryRef, text};

// A reference goes into every record about the story, so it is cut to these many bytes.
const LONGEST_ID: usize = 100;
const LONGEST_TITLE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Open,
    Done,
    /// The PRD says that it will not be done.
    Cancelled,
    /// The PRD says that it cannot be done yet.
    Blocked,
}

#[derive(Clone, Debug)]
pub struct Story {
    /// Its position in the file, from 0.
    pub index: usize,
    /// `#N` where the file gives none.
    pub id: String,
    /// What the journal knows it by: a hash of its branch, id and words.
    pub key: String,
    pub title: String,
    pub description: String,
    pub criteria: Vec<String>,
    pub verify: Vec<String>,
    /// Globs for the protected files that this story may change.
    pub allow_changes: Vec<String>,
    pub agent: Option<AgentKind>,
    pub model: Option<String>,
    pub answers: Vec<Answer>,
    /// Its group's position, then its priority. Lower comes first.
    pub rank: (usize, f64),

    /// The id that the file gives, if any.
    pub(super) own_id: Option<String>,
    /// As it was parsed. `Backlog::standing` also knows of later marks.
    pub(super) standing: Standing,
    /// The ids of its dependencies, as they were written.
    pub(super) depends_on: Vec<String>,
    /// The indexes of its dependencies.
    pub(super) needs: Vec<usize>,
    /// The fields that ralph gives no meaning to. The agent may find one.
    pub(super) extras: Map<String, Value>,
    pub(super) place: Place,
}

/// Where a story is in the text.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub whole: Range<usize>,
    pub last_field: Range<usize>,
    pub dependencies: Option<Range<usize>>,
    /// The field that says whether it is done, and each value given for it.
    pub done_field: Option<(String, Vec<Range<usize>>)>,
}

impl Story {
    pub fn reference(&self) -> StoryRef {
        StoryRef {
            key: self.key.clone(),
            id: text::one_line(&self.id, LONGEST_ID),
            title: text::one_line(&self.title, LONGEST_TITLE),
        }
    }

    /// What the story says of its worker.
    pub fn choice(&self) -> AgentChoice {
        AgentChoice {
            agent: self.agent,
            model: self.model.clone(),
            ..AgentChoice::default()
        }
    }

    /// What kind of story the PRD says that it is.
    pub fn label(&self) -> Option<String> {
        let field = |name| {
            self.extras
                .iter()
                .find(|(written, _)| super::fields::is(written, name))
                .map(|(_, value)| value)
        };
        ["category", "area", "labels", "tags", "type"]
            .into_iter()
            .find_map(|name| super::fields::list(field(name)).into_iter().next())
    }

    /// An `agent` that names no adapter. Some PRDs use the field for a job title.
    pub fn unknown_agent(&self) -> Option<&str> {
        self.extras
            .get("agent")?
            .as_str()
            .filter(|name| !name.is_empty())
    }

    /// What the story asks for, in ralph's own spelling, without the fields that ralph gives no
    /// meaning to.
    pub fn canonical(&self) -> UserStory {
        UserStory {
            id: self.id.clone(),
            title: self.title.clone(),
            description: self.description.clone(),
            acceptance_criteria: self.criteria.clone(),
            verify: self.verify.clone(),
            allow_changes: self.allow_changes.clone(),
            ..UserStory::default()
        }
    }

    /// The id of the landed story that this one changes.
    pub fn reworks(&self) -> Option<String> {
        self.extras.get("reworks").map(super::fields::words)
    }

    /// The ids of the dropped stories whose work this one takes out.
    pub fn reverts(&self) -> Vec<String> {
        super::fields::list(self.extras.get("reverts"))
    }

    /// The comment or the failed check, on the pull request, that it was made from.
    pub fn origin(&self) -> Option<&str> {
        self.extras.get("origin")?.as_str()
    }

    /// All that the story asks for and that the user has answered, in Markdown.
    pub fn brief(&self) -> String {
        let mut brief = self.request();
        for Answer {
            question, answer, ..
        } in &self.answers
        {
            if !question.is_empty() {
                let _ = write!(brief, "\nAn earlier attempt asked: {question}");
            }
            let _ = write!(brief, "\nThe user answered: {answer}\n");
        }
        brief
    }

    pub(super) fn request(&self) -> String {
        let mut brief = format!("{} - {}\n", self.id, self.title);
        if !self.description.is_empty() && self.description != self.title {
            let _ = write!(brief, "\n{}\n", self.description);
        }
        let extras = self
            .extras
            .iter()
            .map(|(name, value)| format!("{name}: {}", super::fields::words(value)))
            .collect();
        let sections = [
            ("Acceptance criteria", &self.criteria),
            ("Commands that must pass for this story", &self.verify),
            (
                "Protected files that this story may change",
                &self.allow_changes,
            ),
            ("Also in the story", &extras),
        ];
        for (heading, items) in sections.into_iter().filter(|(_, items)| !items.is_empty()) {
            let _ = write!(brief, "\n{heading}:\n- {}\n", items.join("\n- "));
        }
        brief
    }
}
