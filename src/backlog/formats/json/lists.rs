//! Finds the lists that hold the stories, in a file of any shape.

use jsonc_parser::ast::{Array, Object, Value as Node};
use jsonc_parser::common::Ranged;

use super::property;
use crate::backlog::fields;

type List<'a> = &'a Array<'a>;

/// The lists that hold the stories: one, or one for each group, such as a phase.
pub(super) fn story_lists<'a>(node: &'a Node<'a>) -> Vec<List<'a>> {
    match node {
        Node::Object(object) => best_of(candidates_in(object)),
        Node::Array(list) => list_or_its_groups(list),
        _ => Vec::new(),
    }
}

/// Each way to read `object` as a backlog, the likeliest first.
fn candidates_in<'a>(object: &'a Object<'a>) -> Vec<Vec<List<'a>>> {
    let lists_named = |names: &'static [&str]| {
        names
            .iter()
            .filter_map(|name| property(object, &[name])?.as_array())
    };
    let mut candidates: Vec<_> = lists_named(fields::LISTS).map(list_or_its_groups).collect();
    candidates.extend(lists_named(fields::GROUPS).map(lists_in_groups));

    if !candidates.iter().flatten().copied().any(has_objects) {
        // Under any other name, only `passes` shows that a list is a backlog.
        let others = object
            .properties
            .iter()
            .flat_map(|property| story_lists(&property.value));
        candidates.push(others.filter(|list| says_passes(list)).collect());
    }
    candidates
}

fn best_of(candidates: Vec<Vec<List>>) -> Vec<List> {
    // Two lists that both say `passes` are both the backlog: dropping one would end a run early.
    let mut with_passes: Vec<_> = candidates
        .iter()
        .filter(|lists| lists.iter().copied().any(says_passes))
        .flatten()
        .copied()
        .collect();
    if !with_passes.is_empty() {
        with_passes.sort_by_key(|list| list.start());
        return with_passes;
    }
    let merit = |lists: &Vec<List>| {
        (
            lists.iter().copied().any(tracks_progress),
            lists.iter().copied().any(has_objects),
            !lists.is_empty(),
        )
    };
    // Reversed, because `max_by_key` gives a tie to the last.
    let best = candidates.into_iter().rev().max_by_key(merit);
    best.unwrap_or_default()
}

/// The items of `list` are groups if they have no done flag, and hold lists that track progress.
fn list_or_its_groups(list: List) -> Vec<List> {
    let inner = lists_in_groups(list);
    if !has_field(list, fields::DONE_FLAGS) && inner.iter().copied().any(tracks_progress) {
        inner
    } else {
        vec![list]
    }
}

fn lists_in_groups(groups: List) -> Vec<List> {
    groups
        .elements
        .iter()
        .filter(|group| group.as_object().is_some())
        .flat_map(story_lists)
        .filter(|list| has_objects(list))
        .collect()
}

fn has_objects(list: List) -> bool {
    list.elements.iter().any(|item| item.as_object().is_some())
}

fn has_field(list: List, names: &[&str]) -> bool {
    let mut items = list.elements.iter().filter_map(Node::as_object);
    items.any(|item| property(item, names).is_some())
}

fn says_passes(list: List) -> bool {
    has_field(list, &["passes"])
}

fn tracks_progress(list: List) -> bool {
    has_field(list, fields::DONE_FLAGS) || has_field(list, fields::STATUS)
}
