//! Changes to stories that are JSON objects, in the file's own spelling and layout.

use std::ops::Range;

use anyhow::Result;
use jsonc_parser::ast::Object;
use jsonc_parser::common::Ranged;
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::PrettyFormatter;

use super::{Spelling, property};
use crate::backlog::formats::{Edit, Field, Fields, Format};
use crate::backlog::{Standing, Story, fields};

pub struct Objects {
    /// One for each story.
    pub places: Vec<Place>,
    pub spelling: Spelling,
}

/// Where a story's values are in the text.
pub struct Place {
    last_field: Range<usize>,
    dependencies: Option<Range<usize>>,
    answers: Option<Range<usize>>,
    status: Option<Range<usize>>,
    /// Each value that is given for the story's done field.
    pub(super) done_values: Vec<Range<usize>>,
}

impl Place {
    pub fn of(object: &Object, story: &Story) -> Self {
        fn range(node: &impl Ranged) -> Range<usize> {
            node.start()..node.end()
        }
        let done_fields = object
            .properties
            .iter()
            .filter(|field| Some(field.name.as_str()) == story.done_field.as_deref());
        Self {
            last_field: object.properties.last().map(range).unwrap_or_default(),
            dependencies: property(object, fields::DEPENDENCIES).map(range),
            answers: property(object, fields::ANSWERS).map(range),
            status: property(object, fields::STATUS).map(range),
            done_values: done_fields.map(|field| range(&field.value)).collect(),
        }
    }

    /// Gives the story one more field, after its last. `value` is JSON text.
    fn appending(&self, text: &str, name: &str, value: &str) -> Edit {
        let end = self.last_field.end;
        let gap = space_before(text, self.last_field.start);
        (end..end, format!(",{gap}{}: {value}", Value::from(name)))
    }

    fn assigning(&self, text: &str, old: &Option<Range<usize>>, name: &str, value: &str) -> Edit {
        match old {
            Some(old) => (old.clone(), value.to_owned()),
            None => self.appending(text, name, value),
        }
    }
}

impl Objects {
    /// Sets the story's dependencies. `name` is for a story that has no such field yet.
    pub fn depending(&self, text: &str, story: &Story, name: &str, ids: &Value) -> Edit {
        let place = &self.places[story.index];
        let ids: Vec<_> = ids
            .as_array()
            .into_iter()
            .flatten()
            .map(Value::to_string)
            .collect();
        let list = format!("[{}]", ids.join(", "));
        if let Some(written) = &place.dependencies {
            return (written.clone(), list);
        }
        // The last field is usually the mark, and stays the last.
        let start = place.last_field.start;
        let gap = space_before(text, start);
        (start..start, format!("\"{name}\": {list},{gap}"))
    }

    /// Each of `stories`, open and laid out like `neighbour`, and what goes between two of them.
    fn written(
        &self,
        text: &str,
        neighbour: &Story,
        stories: Vec<Fields>,
    ) -> Result<(Vec<String>, String)> {
        let layout = Layout {
            before_brace: space_before(text, neighbour.place.start),
            before_field: space_before(text, self.places[neighbour.index].last_field.start),
        };
        let open: Value = serde_json::from_str(&self.spelling.open)?;
        let mut written = Vec::new();
        for mut story in stories {
            story.insert(self.spelling.field.clone(), open.clone());
            written.push(layout.write(&story)?);
        }
        Ok((written, format!(",{}", layout.before_brace)))
    }
}

impl Format for Objects {
    fn marking(&self, text: &str, story: &Story, standing: Standing) -> Vec<Edit> {
        let place = &self.places[story.index];
        let spelling = &self.spelling;
        if standing == Standing::Cancelled {
            return vec![place.assigning(text, &place.status, "status", "\"cancelled\"")];
        }
        let Some(field) = &story.done_field else {
            // The usual field may hold a note here, such as a date.
            if story.extras.contains_key(&spelling.field) {
                return vec![place.appending(text, "passes", "true")];
            }
            let done = spelling.done_for(&spelling.field, &spelling.open);
            return vec![place.appending(text, &spelling.field, &done)];
        };
        let word = |old: &str| match standing {
            Standing::Done => spelling.done_for(field, old),
            _ if *field == spelling.field => spelling.open.clone(),
            _ => "false".to_owned(),
        };
        let values = place.done_values.iter();
        values
            .map(|value| (value.clone(), word(&text[value.clone()])))
            .collect()
    }

    fn setting(&self, text: &str, story: &Story, field: Field, value: Value) -> Edit {
        let place = &self.places[story.index];
        match field {
            Field::Answers => place.assigning(text, &place.answers, "answers", &value.to_string()),
            Field::Dependencies => self.depending(text, story, "dependsOn", &value),
        }
    }

    fn adding(&self, text: &str, last: &Story, stories: Vec<Fields>) -> Result<Edit> {
        let (written, separator) = self.written(text, last, stories)?;
        let end = last.place.end;
        Ok((end..end, format!("{separator}{}", written.join(&separator))))
    }

    fn replacing(&self, text: &str, story: &Story, parts: Vec<Fields>) -> Result<Edit> {
        let (written, separator) = self.written(text, story, parts)?;
        Ok((story.place.clone(), written.join(&separator)))
    }

    fn json_of(&self, text: &str, story: &Story) -> String {
        text[story.place.clone()].to_owned()
    }
}

/// The white space of one story, so that a new neighbour can look like it.
struct Layout<'a> {
    before_brace: &'a str,
    before_field: &'a str,
}

impl Layout<'_> {
    fn write(&self, story: &Fields) -> Result<String> {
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

fn space_before(text: &str, offset: usize) -> &str {
    &text[text[..offset].trim_end().len()..offset]
}
