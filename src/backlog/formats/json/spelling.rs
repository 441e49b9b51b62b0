//! How one file says that a story is done or open, so that ralph can say it the same way.

use super::Place;
use crate::backlog::{Standing, Story, fields};

/// The values are JSON text, such as `true` or `"pending"`.
pub struct Spelling {
    pub field: String,
    pub open: String,
    /// `None` until some story in the file is done.
    pub done: Option<String>,
}

impl Spelling {
    pub fn of(text: &str, stories: &[Story], places: &[Place]) -> Self {
        let field = stories
            .iter()
            .find_map(|story| story.done_field.as_deref())
            .unwrap_or("passes");
        let example = |standing| {
            let story = stories.iter().find(|story| {
                story.standing == standing && story.done_field.as_deref() == Some(field)
            })?;
            Some(text[places[story.index].done_values[0].clone()].to_owned())
        };
        let usual_open = if fields::is_any(field, fields::STATUS) {
            "\"pending\""
        } else {
            "false"
        };
        Self {
            field: field.to_owned(),
            done: example(Standing::Done),
            open: example(Standing::Open).unwrap_or(usual_open.into()),
        }
    }

    /// What replaces the value `open` in `field`: `"PENDING"` becomes `"COMPLETED"`.
    pub fn done_for(&self, field: &str, open: &str) -> String {
        if let Some(done) = &self.done
            && field == self.field
            && is_string(done) == is_string(open)
        {
            return done.clone();
        }
        let word = open.trim_matches('"');
        let done = match word.to_lowercase().as_str() {
            "0" => "1",
            "no" => "yes",
            "pending" => "completed",
            "failing" => "passing",
            "false" | "null" => "true",
            _ => "done",
        };
        let leading_capitals = word.chars().take(2).filter(char::is_ascii_uppercase);
        let cased = match leading_capitals.count() {
            0 => done.to_owned(),
            1 => done[..1].to_uppercase() + &done[1..],
            _ => done.to_uppercase(),
        };
        if is_string(open) {
            format!("\"{cased}\"")
        } else {
            cased
        }
    }
}

fn is_string(json: &str) -> bool {
    json.starts_with('"')
}
