//! ralphy's YAML: the entries of `tasks`, in the file's order, each done once `completed` is true.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScanError, Span, StructureStyle};

use super::{
    Contents, Edit, Field, Fields, Format, Header, Order, line_end, line_start, rank_by_position,
    with_line_ends_of, without_byte_order_mark,
};
use crate::backlog::{BacklogFile, Flaw, Standing, Story, fields};
use crate::model::{regex, text};

const DONE_FLAG: &str = "completed";
const GROUP: &[&str] = &["parallelgroup"];

struct Yaml {
    /// Whether the list is in brackets.
    is_flow: bool,
    /// One of each for each story.
    nodes: Vec<Node>,
    entries: Vec<Fields>,
}

/// Where a value is in the text.
#[derive(Clone, Default)]
struct Node {
    place: Range<usize>,
    is_flow: bool,
    /// The text of a scalar.
    word: Option<String>,
    /// A list's items, or a mapping's keys and values in turn.
    children: Vec<Node>,
}

pub(super) fn read(file: &BacklogFile, text: &str) -> Result<Contents, Flaw> {
    let source = without_byte_order_mark(text);
    let root = tree(&source)?;
    let options = serde_saphyr::options! { strict_booleans: true };
    let values: Value = serde_saphyr::from_str_with_options(&source, options).map_err(|error| {
        let offset = error.location().and_then(|it| it.span().byte_offset());
        invalid(
            offset.unwrap_or(0) as usize,
            &error.without_snippet().to_string(),
        )
    })?;
    let top = values.as_object().cloned().unwrap_or_default();
    let (Some(Value::Array(items)), Some((_, list))) =
        (fields::get(&top, fields::LISTS), root.field(fields::LISTS))
    else {
        return Err(Flaw::no_backlog("it has no list of `tasks`"));
    };
    if items.is_empty() {
        return Err(Flaw::empty_list(
            list.place.start,
            "add one, as `- title: ...`",
        ));
    }

    let mut stories = Vec::new();
    let mut entries = Vec::new();
    let mut groups = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let node = list
            .children
            .get(index)
            .filter(|node| !node.children.is_empty());
        let (Some(node), Value::Object(entry)) = (node, item) else {
            let offset = list.children.get(index).unwrap_or(list).place.start;
            let flaw = Flaw::new(
                offset,
                "has no fields of its own to mark",
                "write it as `- title: ...`",
            );
            return Err(flaw.about_story(index));
        };
        if let Some(flag) =
            fields::get(entry, &[DONE_FLAG]).filter(|it| fields::standing(it).is_none())
        {
            let message = format!("has `{DONE_FLAG}: {flag}`, which is neither done nor open");
            return Err(
                Flaw::new(node.place.start, message, "write true or false").about_story(index)
            );
        }
        let mut own = entry.clone();
        // To ralphy, group 0 is no group.
        let group = fields::take(&mut own, GROUP).map(|group| fields::words(&group));
        groups.push(group.filter(|group| !group.is_empty() && group != "0"));
        let story = Story::new(index, node.extent(&source), own);
        stories.push(story.map_err(|flaw| flaw.about_story(index))?);
        entries.push(entry.clone());
    }
    rank_by_position(&mut stories, |_| false);
    // A group has its turn when its first story does.
    for index in 0..stories.len() {
        if groups[index].is_some()
            && stories[index].rank.0 > 0
            && let Some(first) = groups.iter().position(|group| *group == groups[index])
        {
            stories[index].rank.0 = stories[first].rank.0;
        }
    }

    let text_of = |names| Some(fields::get(&top, names)?.as_str()?.trim().to_owned());
    Ok(Contents {
        header: Header {
            project: text_of(fields::PROJECT).unwrap_or_default(),
            description: text_of(fields::DESCRIPTION).unwrap_or_default(),
            source: text_of(fields::SOURCE),
            branch: Some(text_of(fields::BRANCH).unwrap_or(file.usual_branch())),
        },
        order: Order::Position,
        format: Box::new(Yaml {
            is_flow: list.is_flow,
            nodes: list.children.clone(),
            entries,
        }),
        stories,
    })
}

fn invalid(offset: usize, why: &str) -> Flaw {
    Flaw::new(
        offset,
        format!("invalid YAML: {}", text::one_line(why, 200)),
        "correct it there; a value that holds a colon or starts with a bracket needs quotes",
    )
}

/// The first document's nodes.
fn tree(source: &str) -> Result<Node, Flaw> {
    // The nodes that have begun and not ended, below one that takes the root.
    let mut open = vec![Node::default()];
    for event in Parser::new_from_str(source) {
        let (event, span): (Event, Span) = event.map_err(|error: ScanError| {
            invalid(error.marker().byte_offset().unwrap_or(0), &error.info())
        })?;
        let mut node = Node {
            place: span.byte_range().unwrap_or_default(),
            ..Node::default()
        };
        match event {
            Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                node.is_flow = style == StructureStyle::Flow;
                open.push(node);
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let bracket_end = node.place.end;
                node = open.pop().expect("what ends has begun");
                let last_end = node.children.last().map(|last| last.place.end);
                node.place.end = last_end.filter(|_| !node.is_flow).unwrap_or(bracket_end);
            }
            Event::Scalar { value, .. } => node.word = Some(value.into_owned()),
            Event::Alias { .. } => {}
            _ => continue,
        }
        open.last_mut()
            .expect("the root's holder stays")
            .children
            .push(node);
    }
    Ok(open
        .swap_remove(0)
        .children
        .into_iter()
        .next()
        .unwrap_or_default())
}

impl Node {
    /// A mapping's key that is the first of `names` that it has, and that key's value.
    fn field(&self, names: &[&str]) -> Option<(&Node, &Node)> {
        names
            .iter()
            .find_map(|name| self.field_where(|key| fields::is(key, name)))
    }

    fn field_where(&self, is_meant: impl Fn(&str) -> bool) -> Option<(&Node, &Node)> {
        let mut pairs = self.children.chunks_exact(2);
        let pair = pairs.find(|pair| pair[0].word.as_deref().is_some_and(&is_meant))?;
        Some((&pair[0], &pair[1]))
    }

    /// A mapping's text, from its first key.
    fn extent(&self, text: &str) -> Range<usize> {
        if self.is_flow {
            return self.place.clone();
        }
        let start = self.children[0].place.start;
        let last_key = &self.children[self.children.len() - 2];
        start..field_end(text, last_key.place.start)
    }
}

fn column(text: &str, offset: usize) -> usize {
    text[line_start(text, offset)..offset].chars().count()
}

/// The end of the last line of the field whose key is at `key`, in a block mapping. A scalar's own
/// span may take in the blank lines after it, or be empty, so this goes by indentation.
fn field_end(text: &str, key: usize) -> usize {
    let depth = column(text, key);
    let mut end = line_end(text, key);
    let mut start = end;
    for line in text[end..].split_inclusive('\n') {
        let words = line.trim_start_matches(' ');
        let indent = line.len() - words.len();
        if !words.trim().is_empty() {
            if indent > depth || indent == depth && words.starts_with(['-', ']', '}']) {
                end = line_end(text, start);
            } else if !words.starts_with('#') {
                break;
            }
        }
        start += line.len();
    }
    end
}

/// A value on one line. JSON is YAML too, once the characters that YAML forbids are escaped.
fn inline(value: &Value) -> String {
    let json = value.to_string();
    let forbidden = regex!(r"[\x7f-\u{9f}\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}]");
    let escape = |found: &regex::Captures| {
        found[0]
            .encode_utf16()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect::<String>()
    };
    forbidden.replace_all(&json, escape).into_owned()
}

fn key(name: &str) -> String {
    if regex!("^[A-Za-z_][A-Za-z0-9_]*$").is_match(name) {
        name.to_owned()
    } else {
        inline(&name.into())
    }
}

impl Yaml {
    /// Gives `value`, which is YAML on one line, to `old`, or else to a new field called `name`.
    fn assigning(
        &self,
        text: &str,
        story: &Story,
        old: Option<(&Node, &Node)>,
        name: &str,
        value: &str,
    ) -> Edit {
        let entry = &self.nodes[story.index];
        let first_key = entry.children[0].place.start;
        let Some((key, old)) = old else {
            if entry.is_flow {
                return (first_key..first_key, format!("{name}: {value}, "));
            }
            let indent = " ".repeat(column(text, first_key));
            let line = with_line_ends_of(text, format!("\n{indent}{name}: {value}"));
            return (story.place.end..story.place.end, line);
        };
        let between = text.get(key.place.end..old.place.start).unwrap_or_default();
        if !old.place.is_empty() && regex!("^ *: +$").is_match(between) {
            return (old.place.clone(), value.to_owned());
        }
        let end = if entry.is_flow {
            let colon = regex!("^ *:").find(&text[key.place.end..]);
            old.place
                .end
                .max(key.place.end + colon.map_or(0, |colon| colon.end()))
        } else {
            field_end(text, key.place.start)
        };
        (key.place.end..end, format!(": {value}"))
    }

    /// Each of `stories`, open and laid out like `neighbour`, and what goes between two of them.
    fn written(
        &self,
        text: &str,
        neighbour: &Story,
        stories: Vec<Fields>,
    ) -> (Vec<String>, String) {
        let start = neighbour.place.start;
        let before = &text[text[..start]
            .rfind('-')
            .map_or(start, |dash| line_start(text, dash))..start];
        let dash = " ".repeat(before.find('-').unwrap_or(0)) + "-";
        let indent = " ".repeat(column(text, start).max(dash.len() + 1));
        let mut written = Vec::new();
        for mut story in stories {
            story.insert(DONE_FLAG.to_owned(), false.into());
            let fields: Vec<_> = story
                .iter()
                .map(|(name, value)| format!("{}: {}", key(name), inline(value)))
                .collect();
            written.push(if self.is_flow {
                format!("{{{}}}", fields.join(", "))
            } else {
                with_line_ends_of(text, fields.join(&format!("\n{indent}")))
            });
        }
        if self.is_flow {
            return (written, ", ".to_owned());
        }
        let separator = format!("\n{dash}{}", &indent[dash.len()..]);
        (written, with_line_ends_of(text, separator))
    }
}

impl Format for Yaml {
    fn marking(&self, text: &str, story: &Story, standing: Standing) -> Vec<Edit> {
        let entry = &self.nodes[story.index];
        if standing == Standing::Cancelled {
            return vec![self.assigning(
                text,
                story,
                entry.field(fields::STATUS),
                "status",
                "cancelled",
            )];
        }
        let name = story.done_field.as_deref().unwrap_or(DONE_FLAG);
        let value = match (fields::is_any(name, fields::STATUS), standing) {
            (true, Standing::Done) => "done",
            (true, _) => "pending",
            (false, Standing::Done) => "true",
            (false, _) => "false",
        };
        vec![self.assigning(
            text,
            story,
            entry.field_where(|key| key == name),
            name,
            value,
        )]
    }

    fn setting(&self, text: &str, story: &Story, field: Field, value: Value) -> Edit {
        let (names, name) = match field {
            Field::Answers => (fields::ANSWERS, "answers"),
            Field::Dependencies => (fields::DEPENDENCIES, "dependsOn"),
        };
        let old = self.nodes[story.index].field(names);
        self.assigning(text, story, old, name, &inline(&value))
    }

    fn adding(&self, text: &str, last: &Story, stories: Vec<Fields>) -> Result<Edit> {
        let (written, separator) = self.written(text, last, stories);
        let mut end = last.place.end;
        if !self.is_flow {
            // A comment may follow an entry in braces.
            end = line_end(text, end);
        }
        Ok((end..end, format!("{separator}{}", written.join(&separator))))
    }

    fn replacing(&self, text: &str, story: &Story, parts: Vec<Fields>) -> Result<Edit> {
        let (written, separator) = self.written(text, story, parts);
        Ok((story.place.clone(), written.join(&separator)))
    }

    fn json_of(&self, _: &str, story: &Story) -> String {
        Value::from(self.entries[story.index].clone()).to_string()
    }
}
