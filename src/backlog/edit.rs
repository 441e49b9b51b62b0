//! Changes to the text, in the file's own spelling.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Value};

use super::schema::UserStory;
use super::story::Place;
use super::{Backlog, Standing, Story, fields, parse};
use crate::model::{Author, text};

/// A part of the text, and what replaces it.
pub(super) type Edit = (Range<usize>, String);

/// In a PRD without dependencies, the parts of a story of priority 3 get 3, 3.01, 3.02 and so on.
const STEPS_PER_PRIORITY: f64 = 100.0;

impl Backlog {
    pub fn mark(&mut self, index: usize) {
        self.marked[index] = self.file.stories[index].standing != Standing::Done;
    }

    /// The file as it should now be.
    pub fn text(&self) -> String {
        let marked = self
            .stories()
            .iter()
            .filter(|story| self.marked[story.index]);
        splice(
            &self.file.text,
            marked.flat_map(|story| self.marking(story)),
        )
    }

    fn marking(&self, story: &Story) -> Vec<Edit> {
        let text = &self.file.text;
        let spelling = &self.file.spelling;
        if let Some((field, values)) = &story.place.done_field {
            let mark = |value: &Range<usize>| {
                let done = spelling.done_for(field, &text[value.clone()]);
                (value.clone(), done)
            };
            return values.iter().map(mark).collect();
        }
        // The story has no such field yet, so it gets one after its last.
        let last = &story.place.last_field;
        let gap = space_before(text, last.start);
        let name = Value::from(spelling.field.as_str());
        let done = spelling.done_for(&spelling.field, &spelling.open);
        vec![(last.end..last.end, format!(",{gap}{name}: {done}"))]
    }

    /// The same backlog with the `open` stories open again, and the ids of those that were marked;
    /// `None` if none was.
    pub fn without_marks<'a>(
        &self,
        open: impl Iterator<Item = &'a Story>,
    ) -> Result<Option<(Self, String)>> {
        let mut marked: Vec<_> = open
            .filter_map(|story| self.counterpart(story))
            .filter(|story| story.standing == Standing::Done)
            .collect();
        if marked.is_empty() {
            return Ok(None);
        }
        marked.sort_by_key(|story| story.index);
        marked.dedup_by_key(|story| story.index);
        let spelling = &self.file.spelling;
        let mut edits = Vec::new();
        for (field, values) in marked.iter().flat_map(|story| &story.place.done_field) {
            let open = if *field == spelling.field {
                &spelling.open
            } else {
                "false"
            };
            edits.extend(values.iter().map(|value| (value.clone(), open.to_owned())));
        }
        let ids = text::listing(marked.iter().map(|story| &story.id), ", ");
        Ok(Some((self.edited(edits)?, ids)))
    }

    /// One story's JSON, as it was written.
    pub fn source(&self, story: &Story) -> &str {
        &self.file.text[story.place.whole.clone()]
    }

    /// The same backlog with more stories at the end, all of them open. One that is there already
    /// is passed over.
    pub(super) fn extended(&self, additions: &[(&str, Author)]) -> Result<Self> {
        let current = self.reparsed()?;
        let last = current.stories().last().expect("a backlog is never empty");
        let layout = Layout::of(&current.file.text, &last.place);
        let mut present: HashSet<_> = self
            .stories()
            .iter()
            .map(|story| (story.own_id.clone(), story.title.clone()))
            .collect();
        let mut inserted = String::new();
        for (json, author) in additions {
            let node = parse::tree(json)?;
            let new = parse::story(&node, 0, 0).map_err(|flaw| flaw.about("the story").problem)?;
            if !present.insert((new.own_id, new.title)) {
                continue;
            }
            let mut story = into_fields(node.into());
            story.retain(|name, _| {
                !fields::is_any(name, fields::DONE_FLAGS)
                    && !fields::is_any(name, fields::STATUS)
                    && author.may_write(name)
            });
            current.set_open(&mut story)?;
            inserted += &layout.separator();
            inserted += &layout.write(&story)?;
        }
        let end = last.place.whole.end;
        current.edited([(end..end, inserted)])
    }

    /// The same backlog with these stories, by index, depending on these ids as well.
    pub fn with_dependencies(&self, mut needs: Vec<(usize, Vec<Value>)>) -> Result<Self> {
        needs.sort_by_key(|(index, _)| *index);
        let mut edits = Vec::new();
        for (index, more) in needs {
            let story = &self.stories()[index];
            let mut ids = story.depends_on.clone();
            ids.extend(more.iter().map(fields::words));
            let mut seen = HashSet::new();
            ids.retain(|id| seen.insert(id.clone()));
            let quoted: Vec<_> = ids
                .into_iter()
                .map(|id| Value::from(id).to_string())
                .collect();
            let list = format!("[{}]", quoted.join(", "));
            edits.push(match &story.place.dependencies {
                Some(written) => (written.clone(), list),
                None => {
                    let start = story.place.last_field.start;
                    let gap = space_before(&self.file.text, start);
                    (start..start, format!("\"dependsOn\": {list},{gap}"))
                }
            });
        }
        self.edited(edits)
    }

    /// The same backlog with `parts` in the place of `story`, in order. The last part keeps the
    /// story's id, so the stories that waited for it still do.
    pub fn split(&self, story: &Story, parts: Vec<UserStory>) -> Result<Self> {
        let layout = Layout::of(&self.file.text, &story.place);
        let original = into_fields(parse::tree(self.source(story))?.into());
        let priority = original
            .iter()
            .find(|(name, _)| fields::is_any(name, fields::PRIORITY))
            .map(|(_, value)| value);
        // In such a PRD, a single `dependsOn` would say that priorities no longer give the order.
        let is_ordered_by_priority = !self.declares_dependencies();

        let count = parts.len();
        let mut depends_on = story.depends_on.clone();
        let mut written = Vec::new();
        for (position, (mut part, letter)) in parts.into_iter().zip('a'..).enumerate() {
            if position + 1 == count {
                part.id = story.id.clone();
                part.verify.extend_from_slice(&story.verify);
            } else {
                part.id = format!("{}{letter}", story.id);
            }
            part.allow_changes = story.allow_changes.clone();
            part.agent = story.agent;
            part.model = story.model.clone();
            part.priority = None;
            part.depends_on = depends_on;
            depends_on = vec![part.id.clone()];

            let mut part = into_fields(serde_json::to_value(part)?);
            part.shift_remove("passes");
            if story.own_id.is_none() {
                part.shift_remove("id");
            }
            if is_ordered_by_priority {
                part.shift_remove("dependsOn");
            }
            if let Some(priority) = priority {
                let steps = if is_ordered_by_priority { position } else { 0 };
                part.insert("priority".to_owned(), stepped(priority, steps));
            }
            self.set_open(&mut part)?;
            written.push(layout.write(&part)?);
        }
        self.edited([(story.place.whole.clone(), written.join(&layout.separator()))])
    }

    fn set_open(&self, story: &mut Map<String, Value>) -> Result<()> {
        let spelling = &self.file.spelling;
        story.insert(
            spelling.field.clone(),
            serde_json::from_str(&spelling.open)?,
        );
        Ok(())
    }

    /// The edits apply to the text as it was parsed, without the marks made since.
    pub(super) fn edited(&self, edits: impl IntoIterator<Item = Edit>) -> Result<Self> {
        Self::parse(splice(&self.file.text, edits).into_bytes())
    }

    /// An id that follows the last one's pattern: `US-008` after `US-007`.
    pub fn next_id(&self) -> String {
        let last = self
            .stories()
            .iter()
            .rev()
            .find_map(|story| story.own_id.as_deref())
            .unwrap_or("US-000");
        let prefix = last.trim_end_matches(|c: char| c.is_ascii_digit());
        let taken = self.stories().iter().map(|story| &story.id);
        let highest = taken
            .filter_map(|id| id.strip_prefix(prefix)?.parse::<u32>().ok())
            .max()
            .unwrap_or(0);
        format!(
            "{prefix}{:0width$}",
            u64::from(highest) + 1,
            width = last.len() - prefix.len()
        )
    }
}

/// A priority that is not a number, such as "high", stays as it is.
fn stepped(priority: &Value, steps: usize) -> Value {
    match priority.as_f64() {
        Some(first) if steps > 0 => {
            (((first * STEPS_PER_PRIORITY).round() + steps as f64) / STEPS_PER_PRIORITY).into()
        }
        _ => priority.clone(),
    }
}

fn into_fields(story: Value) -> Map<String, Value> {
    match story {
        Value::Object(fields) => fields,
        _ => unreachable!("only an object is parsed as a story"),
    }
}

/// The white space of one story, so that a new neighbour can look like it.
struct Layout<'a> {
    before_brace: &'a str,
    before_field: &'a str,
}

impl<'a> Layout<'a> {
    fn of(text: &'a str, place: &Place) -> Self {
        Self {
            before_brace: space_before(text, place.whole.start),
            before_field: space_before(text, place.last_field.start),
        }
    }

    fn separator(&self) -> String {
        format!(",{}", self.before_brace)
    }

    fn write(&self, story: &Map<String, Value>) -> Result<String> {
        let indent = match self.before_field.strip_prefix(self.before_brace) {
            Some(indent) if self.before_brace.contains('\n') => indent,
            _ => return Ok(serde_json::to_string(story)?),
        };
        let mut pretty = Vec::new();
        let formatter = PrettyFormatter::with_indent(indent.as_bytes());
        story.serialize(&mut serde_json::Serializer::with_formatter(
            &mut pretty,
            formatter,
        ))?;
        Ok(String::from_utf8(pretty)?.replace('\n', self.before_brace))
    }
}

pub(super) fn space_before(text: &str, offset: usize) -> &str {
    &text[text[..offset].trim_end().len()..offset]
}

/// The edits must be in order.
fn splice(text: &str, edits: impl IntoIterator<Item = Edit>) -> String {
    let mut spliced = String::with_capacity(text.len());
    let mut copied = 0;
    for (range, replacement) in edits {
        spliced.extend([&text[copied..range.start], &replacement]);
        copied = range.end;
    }
    spliced + &text[copied..]
}
