//! From bytes to stories, keeping each one's place in the text.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use jsonc_parser::ast::{Array, Object, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::{Map, Value};

use super::story::Place;
use super::{Document, Standing, Story, edit, fields, graph};
use crate::model::{AgentKind, fingerprint};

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

pub(super) fn document(bytes: Vec<u8>) -> Result<Document> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        anyhow!(
            "not UTF-8: byte {:#04x} at offset {offset}\nhint: save the file as UTF-8",
            error.as_bytes()[offset]
        )
    })?;
    // Spaces in place of a byte-order mark keep every offset right.
    let source = text
        .strip_prefix('\u{feff}')
        .map_or_else(|| text.clone(), |rest| format!("   {rest}"));
    let root = tree(&source)?;
    let lists = story_lists(&root);
    if lists.is_empty() {
        bail!("no list of stories\nhint: ralph expects {EXAMPLE}");
    }
    let setting = |names| {
        root.as_object()
            .and_then(|top| property(top, names)?.as_string_lit())
            .map(|it| it.value.trim().to_owned())
    };
    let branch = setting(&["branchname"]).filter(|name| !name.is_empty());
    let mut stories = Vec::new();
    for (group, list) in lists.iter().enumerate() {
        for node in &list.elements {
            let story = story(node, stories.len(), group);
            stories.push(story.map_err(|(offset, why)| {
                anyhow!(
                    "{}: story #{} {why}",
                    location(&text, offset),
                    stories.len() + 1
                )
            })?);
        }
    }
    if stories.is_empty() {
        bail!(
            "{}: the list of stories is empty, which is not the same as done\nhint: add a story, as in {EXAMPLE}",
            location(&text, lists[0].start())
        );
    }
    assign_keys(&mut stories, branch.as_deref());
    graph::link(&mut stories).map_err(|(index, why)| {
        anyhow!(
            "{}: {why}",
            location(&text, stories[index].place.whole.start)
        )
    })?;
    let mut order: Vec<_> = (0..stories.len()).collect();
    order.sort_by(|a, b| {
        stories[*a]
            .rank
            .partial_cmp(&stories[*b].rank)
            .expect("JSON has no NaN")
    });
    Ok(Document {
        project: setting(&["project", "projectname", "name", "title"]).unwrap_or_default(),
        description: setting(fields::DESCRIPTION).unwrap_or_default(),
        spelling: edit::Spelling::of(&text, &stories),
        text,
        branch,
        stories,
        order,
    })
}

pub(super) fn tree(source: &str) -> Result<Node<'_>> {
    let parsed = jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &DIALECT).map_err(
        |error| {
            anyhow!(
                "{}: invalid JSON: {}\nhint: correct it there",
                location(source, error.range().start),
                error.kind()
            )
        },
    )?;
    parsed
        .value
        .ok_or_else(|| anyhow!("the file is empty\nhint: ralph expects {EXAMPLE}"))
}

fn location(text: &str, offset: usize) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before
        .rsplit('\n')
        .next()
        .unwrap_or_default()
        .chars()
        .count()
        + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}

fn property<'a>(object: &'a Object<'a>, names: &[&str]) -> Option<&'a Node<'a>> {
    let named = |name: &&str| {
        object
            .properties
            .iter()
            .find(|property| fields::is(property.name.as_str(), name))
    };
    names.iter().find_map(named).map(|property| &property.value)
}

/// The lists that hold the stories: one, or one for each phase.
fn story_lists<'a>(node: &'a Node<'a>) -> Vec<&'a Array<'a>> {
    let objects = |list: &'a Array<'a>| list.elements.iter().filter_map(Node::as_object);
    let has = |list: &'a Array<'a>, names: &[&str]| {
        objects(list).any(|item| property(item, names).is_some())
    };
    let is_tracked =
        |list: &'a Array<'a>| has(list, fields::DONE_FLAGS) || has(list, fields::STATUS);
    let within = |groups: &'a Array<'a>| -> Vec<_> {
        let inner = groups
            .elements
            .iter()
            .filter(|group| group.as_object().is_some())
            .flat_map(story_lists);
        inner
            .filter(|list| objects(list).next().is_some())
            .collect()
    };
    // A list whose items have no flag of their own but hold tracked lists is a list of groups.
    let unfold = |list: &'a Array<'a>| match within(list) {
        inner if !has(list, fields::DONE_FLAGS) && inner.iter().any(|list| is_tracked(list)) => {
            inner
        }
        _ => vec![list],
    };
    let Node::Object(object) = node else {
        return node.as_array().map(unfold).unwrap_or_default();
    };
    let arrays = |names: &'static [&str]| {
        names
            .iter()
            .filter_map(|name| property(object, &[name])?.as_array())
    };
    let mut candidates: Vec<Vec<_>> = arrays(fields::LISTS)
        .map(unfold)
        .chain(arrays(fields::GROUPS).map(within))
        .collect();
    // Under any other name, only `passes` shows that a list is a backlog.
    let others = object
        .properties
        .iter()
        .map(|property| story_lists(&property.value));
    if !candidates
        .iter()
        .flatten()
        .any(|list| objects(list).next().is_some())
    {
        candidates.push(
            others
                .flatten()
                .filter(|list| has(list, &["passes"]))
                .collect(),
        );
    }
    let merit = |lists: &Vec<&'a Array<'a>>| {
        (
            lists.iter().any(|list| is_tracked(list)),
            lists.iter().any(|list| objects(list).next().is_some()),
            !lists.is_empty(),
        )
    };
    // Two lists that both say `passes` are both the backlog: dropping one would end a run early.
    let mut passing: Vec<_> = candidates
        .iter()
        .filter(|lists| lists.iter().any(|list| has(list, &["passes"])))
        .flatten()
        .copied()
        .collect();
    passing.sort_by_key(|list| list.start());
    if passing.is_empty() {
        candidates
            .into_iter()
            .rev()
            .max_by_key(merit)
            .unwrap_or_default()
    } else {
        passing
    }
}

/// An error is an offset and the rest of a sentence about the story.
pub(super) fn story(node: &Node, index: usize, group: usize) -> Result<Story, (usize, String)> {
    let Some(object) = node.as_object() else {
        return Err((
            node.start(),
            format!(
                "is not an object, so this is not a list of stories\nhint: ralph expects {EXAMPLE}"
            ),
        ));
    };
    let mut all = Map::new();
    for property in &object.properties {
        let (name, value) = (property.name.as_str(), Value::from(property.value.clone()));
        if all
            .insert(name.to_owned(), value)
            .is_some_and(|earlier| earlier != all[name])
        {
            return Err((
                property.start(),
                format!("gives \"{name}\" twice, with different values\nhint: delete one of them"),
            ));
        }
    }
    let (done_field, standing) = standing(&all).map_err(|why| (node.start(), why))?;
    all.retain(|name, value| {
        !fields::is_blank(value)
            && !fields::is_any(name, fields::STATUS)
            && Some(name) != done_field.as_ref()
    });
    let mut take = |names: &[&str]| {
        let name = names
            .iter()
            .find_map(|name| all.keys().find(|written| fields::is(written, name)))?
            .clone();
        all.shift_remove(&name)
    };
    let own_id = take(fields::ID).as_ref().map(fields::words);
    let description = fields::list(take(fields::DESCRIPTION).as_ref()).join("\n");
    let criteria = fields::list(take(fields::CRITERIA).as_ref());
    let title = take(fields::TITLE).as_ref().map(fields::words);
    let Some(title) = title
        .or_else(|| description.lines().next().map(str::to_owned))
        .or_else(|| criteria.first().cloned())
    else {
        return Err((
            node.start(),
            "has no title, description or criteria\nhint: say what it should do, or delete it"
                .to_owned(),
        ));
    };
    let range = |node: &dyn Ranged| -> Range<usize> { node.start()..node.end() };
    let values_of = |name: &str| {
        object
            .properties
            .iter()
            .filter(|it| it.name.as_str() == name)
            .map(|it| range(&it.value))
            .collect()
    };
    let depends_on = fields::list(take(fields::DEPENDENCIES).as_ref());
    Ok(Story {
        index,
        id: own_id.clone().unwrap_or_else(|| format!("#{}", index + 1)),
        key: String::new(),
        verify: fields::list(take(fields::VERIFY).as_ref()),
        allow_changes: fields::list(take(fields::ALLOW_CHANGES).as_ref()),
        model: take(&["model"]).as_ref().map(fields::words),
        rank: (group, fields::priority(take(fields::PRIORITY).as_ref())),
        // Tools write "blocked" for a story that only waits for its dependencies.
        standing: if standing == Standing::Blocked && !depends_on.is_empty() {
            Standing::Open
        } else {
            standing
        },
        agent: all
            .get("agent")
            .and_then(|name| AgentKind::named(name.as_str()?))
            .inspect(|_| drop(all.shift_remove("agent"))),
        place: Place {
            whole: range(node),
            dependencies: property(object, fields::DEPENDENCIES).map(|value| range(value)),
            last_field: object
                .properties
                .last()
                .map(|last| range(last))
                .unwrap_or_default(),
            done_field: done_field.map(|name| (name.clone(), values_of(&name))),
        },

        needs: Vec::new(),
        extras: all,
        own_id,
        title,
        description,
        criteria,
        depends_on,
    })
}

/// The field that says whether the story is done, and what it says.
fn standing(all: &Map<String, Value>) -> Result<(Option<String>, Standing), String> {
    let named = |names: &'static [&str]| {
        names
            .iter()
            .filter_map(|name| all.iter().find(|(written, _)| fields::is(written, name)))
    };
    let status = named(fields::STATUS).find(|(_, value)| value.is_string() || value.is_boolean());
    // `"completed": "2026-03-01"` is a note, but a `passes` that cannot be read is a question.
    let flag = named(fields::DONE_FLAGS).find(|(name, value)| {
        fields::is(name, "passes")
            || fields::standing(value).is_some() && (status.is_none() || value.is_boolean())
    });
    let by_status = status.and_then(|(_, value)| fields::standing(value));
    let standing = match flag.map(|(name, value)| (name, value, fields::standing(value))) {
        Some((name, value, None)) => {
            return Err(format!(
                "has \"{name}\": {value}, which is neither done nor open\nhint: write true or false"
            ));
        }
        Some((_, _, Some(Standing::Open))) => by_status
            .filter(|it| *it != Standing::Done)
            .unwrap_or(Standing::Open),
        Some((_, _, Some(standing))) => standing,
        None => by_status.unwrap_or(Standing::Open),
    };
    Ok((flag.or(status).map(|(name, _)| name.clone()), standing))
}

/// Rewording a story makes it a new one, with fresh attempts. Marking, ranking or moving it does not.
fn assign_keys(stories: &mut [Story], branch: Option<&str>) {
    let mut seen: HashMap<String, usize> = HashMap::new();
    for story in stories {
        let brief = story.brief();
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
