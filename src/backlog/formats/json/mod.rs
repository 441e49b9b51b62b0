//! `prd.json`, and any other list of stories in JSON.

mod lists;
mod objects;
mod spelling;

use jsonc_parser::ast::{Object, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::Value;

use super::{Contents, Fields, Header, Order};
use crate::backlog::{Flaw, Story, fields};
pub(super) use objects::{Objects, Place};
pub(super) use spelling::Spelling;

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

pub(super) fn read(text: &str, root: &Node) -> Result<Contents, Flaw> {
    let lists = lists::story_lists(root);
    if lists.is_empty() {
        return Err(Flaw::no_backlog(format!(
            "it has no list of stories, such as {EXAMPLE}"
        )));
    }
    let mut stories = Vec::new();
    let mut places = Vec::new();
    for (group, list) in lists.iter().enumerate() {
        for node in &list.elements {
            let index = stories.len();
            let (object, fields) = object_of(node).map_err(|flaw| flaw.about_story(index))?;
            let mut story = Story::new(index, node.start()..node.end(), fields)
                .map_err(|flaw| flaw.about_story(index))?;
            story.rank.0 = group;
            places.push(Place::of(object, &story));
            stories.push(story);
        }
    }
    if stories.is_empty() {
        let hint = format!("add a story, as in {EXAMPLE}");
        return Err(Flaw::empty_list(lists[0].start(), hint));
    }
    Ok(Contents {
        header: Header {
            project: text_of(root, fields::PROJECT).unwrap_or_default(),
            description: text_of(root, fields::DESCRIPTION).unwrap_or_default(),
            source: text_of(root, fields::SOURCE),
            branch: text_of(root, fields::BRANCH),
        },
        format: Box::new(Objects {
            spelling: Spelling::of(text, &stories, &places),
            places,
        }),
        order: Order::Priority,
        stories,
    })
}

pub(super) fn tree(source: &str) -> Result<Node<'_>, Flaw> {
    match jsonc_parser::parse_to_ast(source, &CollectOptions::default(), &DIALECT) {
        Ok(parsed) => parsed
            .value
            .ok_or_else(|| Flaw::new(0, "the file is empty", format!("ralph expects {EXAMPLE}"))),
        Err(_) if !source.trim_start().starts_with(['{', '[', '/']) => Err(Flaw::no_backlog(
            "it is not JSON, and its name ends in neither .md nor .yaml",
        )),
        Err(error) => {
            let message = format!("invalid JSON: {}", error.kind());
            Err(Flaw::new(error.range().start, message, "correct it there"))
        }
    }
}

/// The story that is written in `json`. A flaw's message lacks its subject.
pub fn fields_in(json: &str) -> Result<Fields, Flaw> {
    let node = tree(json).map_err(|_| Flaw::new(0, "is not valid JSON", "correct it"))?;
    Ok(object_of(&node)?.1)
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

/// The same for an object's text, unless that is blank.
pub(super) fn text_of(node: &Node, names: &[&str]) -> Option<String> {
    let value = property(node.as_object()?, names)?.as_string_lit()?;
    Some(value.value.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A story's object, and its fields. One may be repeated, but only with the same value.
pub(super) fn object_of<'a>(node: &'a Node<'a>) -> Result<(&'a Object<'a>, Fields), Flaw> {
    let Some(object) = node.as_object() else {
        return Err(Flaw::new(
            node.start(),
            "is not an object, so this is not a list of stories",
            format!("ralph expects {EXAMPLE}"),
        ));
    };
    let mut all = Fields::new();
    for property in &object.properties {
        let name = property.name.as_str();
        let earlier = all.insert(name.to_owned(), Value::from(property.value.clone()));
        if earlier.is_some_and(|earlier| earlier != all[name]) {
            let message = format!("gives \"{name}\" twice, with different values");
            return Err(Flaw::new(property.start(), message, "delete one of them"));
        }
    }
    Ok((object, all))
}
