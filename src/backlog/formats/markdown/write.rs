//! Changes to a checklist.

use anyhow::Result;
use serde_json::Value;

use super::outline::Outline;
use super::units::{Checklist, Shape};
use super::{Markdown, line};
use crate::backlog::formats::{Edit, Field, Fields, Format, line_end, with_line_ends_of};
use crate::backlog::{Standing, Story, fields};
use crate::model::{regex, text};

/// A heading may say "Completed" or "Low priority", so added items get one of their own.
pub const HEADING_FOR_ADDITIONS: &str = "Added later";

/// Text from an agent must not begin a comment, since ralph's own can allow changes to protected files.
fn escaped(words: &str) -> String {
    text::plain(words).replace("<!--", r"<\!--")
}

pub fn unescaped(words: &str) -> String {
    words.replace(r"<\!--", "<!--")
}

impl Format for Markdown {
    fn marking(&self, text: &str, story: &Story, standing: Standing) -> Vec<Edit> {
        let entry = &self.entries[story.index];
        if standing == Standing::Cancelled {
            let words = line::split(&text[entry.words.clone()]).0;
            let start = entry.words.start;
            return vec![(start..start + words.len(), format!("~~{words}~~"))];
        }
        let wants_tick = standing == Standing::Done;
        let new = if wants_tick { self.tick } else { " " };
        let marks = entry.marks.iter();
        marks
            .filter(|mark| text[**mark..].starts_with(['x', 'X']) != wants_tick)
            .map(|mark| (*mark..mark + 1, new.to_owned()))
            .collect()
    }

    fn setting(&self, text: &str, story: &Story, field: Field, value: Value) -> Edit {
        let place = self.entries[story.index].words.clone();
        let old = &text[place.clone()];
        let mut commented = line::commented(old).expect("it has been read before");
        let (names, name) = match field {
            Field::Answers => (fields::ANSWERS, "answers"),
            Field::Dependencies => (fields::DEPENDENCIES, "dependsOn"),
        };
        fields::take(&mut commented, names);
        commented.insert(name.to_owned(), value);
        (place, line::joined(line::split(old).0, commented))
    }

    fn adding(&self, text: &str, last: &Story, stories: Vec<Fields>) -> Result<Edit> {
        let shape = &self.entries[last.index].shape;
        let lead = match (shape, self.level_for_additions) {
            (Shape::Item, Some(level)) => {
                format!("\n\n{} {HEADING_FOR_ADDITIONS}\n\n", "#".repeat(level))
            }
            (Shape::Item, None) if !text[last.place.clone()].contains('\n') => "\n".to_owned(),
            _ => "\n\n".to_owned(),
        };
        let end = line_end(text, last.place.end);
        Ok((
            end..end,
            with_line_ends_of(text, lead + &written(shape, stories)),
        ))
    }

    fn replacing(&self, text: &str, story: &Story, parts: Vec<Fields>) -> Result<Edit> {
        let old = &text[story.place.clone()];
        let indent = &old[..old.len() - old.trim_start().len()];
        let parts = textwrap::indent(&written(&self.entries[story.index].shape, parts), indent);
        Ok((story.place.clone(), with_line_ends_of(text, parts)))
    }

    fn json_of(&self, _: &str, story: &Story) -> String {
        Value::from(self.entries[story.index].fields.clone()).to_string()
    }
}

fn written(shape: &Shape, stories: Vec<Fields>) -> String {
    let stories: Vec<_> = stories
        .into_iter()
        .map(|story| one_written(shape, story))
        .collect();
    let is_terse = stories.iter().all(|story| !story.contains('\n'));
    stories.join(if is_terse { "\n" } else { "\n\n" })
}

fn one_written(shape: &Shape, mut story: Fields) -> String {
    story.retain(|name, value| {
        !fields::is_blank(value) || fields::is_any(name, fields::DEPENDENCIES)
    });
    let id = fields::take(&mut story, fields::ID).map(|id| fields::words(&id));
    let mut details = fields::list(fields::take(&mut story, fields::DESCRIPTION).as_ref());
    let criteria = fields::list(fields::take(&mut story, fields::CRITERIA).as_ref());
    let title = fields::take(&mut story, fields::TITLE).map(|title| fields::words(&title));
    let first_line = details
        .iter()
        .chain(&criteria)
        .find_map(|it| it.lines().next());
    let title = title.unwrap_or(first_line.unwrap_or_default().to_owned());
    if !criteria.is_empty() {
        let as_checkbox = |it: &String| format!("- [ ] {}", text::one_line(it, usize::MAX));
        details.push(
            criteria
                .iter()
                .map(as_checkbox)
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    let details = escaped(&details.join("\n\n"));

    let Shape::Section { level, .. } = shape else {
        return item(
            &line::written(shape, id.as_deref(), &title, &story),
            &details,
        );
    };
    let hashes = "#".repeat(*level);
    let heading = format!(
        "{hashes} {}",
        line::written(shape, id.as_deref(), &title, &story)
    );
    if is_a_whole_section(&details, *level) {
        return format!("{heading}\n\n{details}");
    }
    let words = escaped(&text::one_line(&title, usize::MAX)).replace('~', r"\~");
    format!("{heading}\n\n{}", item(&words, &details))
}

/// Whatever `details` hold, such as a heading or half a code fence, ends with the item.
fn item(words: &str, details: &str) -> String {
    if details.is_empty() {
        return format!("- [ ] {words}");
    }
    let gap = if regex!(r"^- \S").is_match(details) {
        "\n"
    } else {
        "\n\n"
    };
    format!("- [ ] {words}{gap}{}", textwrap::indent(details, "  "))
}

/// Whether `details` have an open checkbox, and nothing that would end their section or swallow the next.
fn is_a_whole_section(details: &str, level: usize) -> bool {
    let text = &format!("{} Before\n\n{details}\n\n# After", "#".repeat(level));
    let outline = &Outline::of(text);
    let checklist = Checklist { text, outline };
    let is_open = |it| {
        checklist.is_wanted(it) && checklist.is_required(it) && it.parent.is_none() && !it.is_ticked
    };
    outline.headings[0].section_end == text.len() - "# After".len()
        && outline.boxes.iter().any(is_open)
        && outline.lost_checkbox(text).is_none()
}
