//! From bytes to stories, keeping each one's place in the text.

use std::collections::HashMap;
use std::ops::Range;

use jsonc_parser::ast::{Object, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::{Map, Value};

use super::lists::story_lists;
use super::spelling::Spelling;
use super::story::Place;
use super::{Document, Standing, Story, fields, graph};
use crate::model::{AgentKind, Problem, fingerprint};

/// Comments and trailing commas are harmless. The other liberties could hide a mistake.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

const EXAMPLE: &str = r#"{"userStories": [{"id": "US-001", "title": "...", "passes": false}]}"#;

/// A problem at one place in the text.
pub(super) struct Flaw {
    pub offset: usize,
    pub problem: Problem,
}

impl Flaw {
    pub fn new(offset: usize, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            offset,
            problem: Problem::new(message).hint(hint),
        }
    }

    /// Completes a message that lacks its subject, such as "has no title".
    pub fn about(mut self, subject: &str) -> Self {
        self.problem.message = format!("{subject} {}", self.problem.message);
        self
    }

    /// The problem, with its line and column in `text`.
    fn located(mut self, text: &str) -> Problem {
        let before = &text[..text.floor_char_boundary(self.offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        self.problem.message = format!("line {line}, column {column}: {}", self.problem.message);
        self.problem
    }
}

pub(super) fn document(bytes: Vec<u8>) -> Result<Document, Problem> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        let byte = error.as_bytes()[offset];
        Problem::new(format!("not UTF-8: byte {byte:#04x} at offset {offset}"))
            .hint("save the file as UTF-8")
    })?;
    // A byte-order mark is three bytes long, so three spaces in its place keep every offset right.
    let source = match text.strip_prefix('\u{feff}') {
        Some(rest) => format!("   {rest}"),
        None => text.clone(),
    };
    let root = tree(&source)?;
    let top_level_text = |names| {
        let value = property(root.as_object()?, names)?.as_string_lit()?;
        Some(value.value.trim().to_owned())
    };
    let branch = top_level_text(&["branchname"]).filter(|name| !name.is_empty());

    let mut stories = stories_in(&root, &text)?;
    assign_keys(&mut stories, branch.as_deref());
    graph::link(&mut stories).map_err(|flaw| flaw.located(&text))?;
    let mut order: Vec<_> = (0..stories.len()).collect();
    order.sort_by(|a, b| {
        stories[*a]
            .rank
            .partial_cmp(&stories[*b].rank)
            .expect("JSON has no NaN")
    });
    Ok(Document {
        project: top_level_text(&["project", "projectname", "name", "title"]).unwrap_or_default(),
        description: top_level_text(fields::DESCRIPTION).unwrap_or_default(),
        source: top_level_text(&["source", "sourcedocument", "sourceprd"]),
        spelling: Spelling::of(&text, &stories),
        text,
        branch,
        stories,
        order,
    })
}

fn stories_in(root: &Node, text: &str) -> Result<Vec<Story>, Problem> {
    let lists = story_lists(root);
    if lists.is_empty() {
        return Err(Problem::new("no list of stories").hint(format!("ralph expects {EXAMPLE}")));
    }
    let mut stories = Vec::new();
    for (group, list) in lists.iter().enumerate() {
        for node in &list.elements {
            let index = stories.len();
            let story = story(node, index, group)
                .map_err(|flaw| flaw.about(&format!("story #{}", index + 1)).located(text))?;
            stories.push(story);
        }
    }
    if stories.is_empty() {
        let flaw = Flaw::new(
            lists[0].start(),
            "the list of stories is empty, which is not the same as done",
            format!("add a story, as in {EXAMPLE}"),
        );
        return Err(flaw.located(text));
    }
    Ok(stories)
}

pub(super) fn tree(source: &str) -> Result<Node<'_>, Problem> {
    match jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &DIALECT) {
        Ok(parsed) => parsed.value.ok_or_else(|| {
            Problem::new("the file is empty").hint(format!("ralph expects {EXAMPLE}"))
        }),
        Err(error) => {
            let message = format!("invalid JSON: {}", error.kind());
            Err(Flaw::new(error.range().start, message, "correct it there").located(source))
        }
    }
}

/// The value under the first of `names` that `object` has, however it is spelled there.
pub(super) fn property<'a>(object: &'a Object<'a>, names: &[&str]) -> Option<&'a Node<'a>> {
    let named = |name: &&str| {
        object
            .properties
            .iter()
            .find(|property| fields::is(property.name.as_str(), name))
    };
    names.iter().find_map(named).map(|property| &property.value)
}

/// A flaw's message lacks its subject: see [`Flaw::about`].
pub(super) fn story(node: &Node, index: usize, group: usize) -> Result<Story, Flaw> {
    let Some(object) = node.as_object() else {
        return Err(Flaw::new(
            node.start(),
            "is not an object, so this is not a list of stories",
            format!("ralph expects {EXAMPLE}"),
        ));
    };
    // Each known field is taken out of this, and what remains are the story's extras.
    let mut rest = fields_of(object)?;
    let (done_field, mut standing) = standing(&rest, node.start())?;
    rest.retain(|name, value| {
        !fields::is_blank(value)
            && !fields::is_any(name, fields::STATUS)
            && Some(name) != done_field.as_ref()
    });
    let agent = rest
        .get("agent")
        .and_then(|name| AgentKind::named(name.as_str()?));
    if agent.is_some() {
        rest.shift_remove("agent");
    }
    // In any other shape, a field of this name means something else.
    let written_answers = rest.get("answers").cloned();
    let answers = written_answers.and_then(|answers| serde_json::from_value(answers).ok());
    if answers.is_some() {
        rest.shift_remove("answers");
    }
    let mut take = |names: &[&str]| {
        let name = names
            .iter()
            .find_map(|name| rest.keys().find(|written| fields::is(written, name)))?
            .clone();
        rest.shift_remove(&name)
    };
    let own_id = take(fields::ID).as_ref().map(fields::words);
    let description = fields::list(take(fields::DESCRIPTION).as_ref()).join("\n");
    let criteria = fields::list(take(fields::CRITERIA).as_ref());
    let title = take(fields::TITLE)
        .as_ref()
        .map(fields::words)
        .or_else(|| description.lines().next().map(str::to_owned))
        .or_else(|| criteria.first().cloned());
    let Some(title) = title else {
        return Err(Flaw::new(
            node.start(),
            "has no title, description or criteria",
            "say what it should do, or delete it",
        ));
    };
    let depends_on = fields::list(take(fields::DEPENDENCIES).as_ref());
    // Tools write "blocked" for a story that only waits for its dependencies.
    if standing == Standing::Blocked && !depends_on.is_empty() {
        standing = Standing::Open;
    }
    Ok(Story {
        index,
        id: own_id.clone().unwrap_or_else(|| format!("#{}", index + 1)),
        verify: fields::list(take(fields::VERIFY).as_ref()),
        allow_changes: fields::list(take(fields::ALLOW_CHANGES).as_ref()),
        model: take(&["model"]).as_ref().map(fields::words),
        rank: (group, fields::priority(take(fields::PRIORITY).as_ref())),
        place: place_of(object, done_field),
        // These two are filled in once all the stories are known.
        key: String::new(),
        needs: Vec::new(),
        extras: rest,
        answers: answers.unwrap_or_default(),
        standing,
        agent,
        own_id,
        title,
        description,
        criteria,
        depends_on,
    })
}

/// A field may be repeated, but only with the same value.
fn fields_of(object: &Object) -> Result<Map<String, Value>, Flaw> {
    let mut all = Map::new();
    for property in &object.properties {
        let name = property.name.as_str();
        let earlier = all.insert(name.to_owned(), property.value.clone().into());
        if earlier.is_some_and(|earlier| earlier != all[name]) {
            let message = format!("gives \"{name}\" twice, with different values");
            return Err(Flaw::new(property.start(), message, "delete one of them"));
        }
    }
    Ok(all)
}

fn place_of(object: &Object, done_field: Option<String>) -> Place {
    fn range(node: &impl Ranged) -> Range<usize> {
        node.start()..node.end()
    }
    let done_field = done_field.map(|name| {
        let repeats = object
            .properties
            .iter()
            .filter(|field| field.name.as_str() == name);
        let values = repeats.map(|field| range(&field.value)).collect();
        (name, values)
    });
    Place {
        whole: range(object),
        dependencies: property(object, fields::DEPENDENCIES).map(range),
        last_field: object.properties.last().map(range).unwrap_or_default(),
        done_field,
    }
}

/// The field that says whether the story is done, and what it says.
fn standing(all: &Map<String, Value>, offset: usize) -> Result<(Option<String>, Standing), Flaw> {
    let named = |names: &'static [&str]| {
        names
            .iter()
            .filter_map(|name| all.iter().find(|(written, _)| fields::is(written, name)))
    };
    let status = named(fields::STATUS).find(|(_, value)| value.is_string() || value.is_boolean());
    let by_status = status
        .and_then(|(_, value)| fields::standing(value))
        .unwrap_or(Standing::Open);
    // `"completed": "2026-03-01"` is only a note, but a `passes` that cannot be read is an error.
    let flag = named(fields::DONE_FLAGS).find(|(name, value)| {
        fields::is(name, "passes")
            || fields::standing(value).is_some() && (status.is_none() || value.is_boolean())
    });
    let Some((name, value)) = flag else {
        return Ok((status.map(|(name, _)| name.clone()), by_status));
    };
    let standing = match fields::standing(value) {
        // A status may say why an open story is not to be worked on, but not that it is done.
        Some(Standing::Open) if by_status != Standing::Done => by_status,
        Some(standing) => standing,
        None => {
            let message = format!("has \"{name}\": {value}, which is neither done nor open");
            return Err(Flaw::new(offset, message, "write true or false"));
        }
    };
    Ok((Some(name.clone()), standing))
}

/// Rewording a story makes it a new one, with fresh attempts. Marking, ranking, moving or answering
/// it does not.
fn assign_keys(stories: &mut [Story], branch: Option<&str>) {
    let mut seen: HashMap<String, usize> = HashMap::new();
    for story in stories {
        let brief = story.request();
        let content = fingerprint([
            branch.unwrap_or_default(),
            story.own_id.as_deref().unwrap_or_default(),
            &brief[story.id.len()..],
        ]);
        let twins = seen
            .entry(content.clone())
            .and_modify(|count| *count += 1)
            .or_default();
        story.key = if *twins == 0 {
            content
        } else {
            format!("{content}-{twins}")
        };
    }
}
