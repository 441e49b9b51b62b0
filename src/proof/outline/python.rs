//! Python.

use tree_sitter::Node;

use super::nodes::{attributes, field, statements, text};
use super::{Edit, Item};
use crate::model::regex;

pub(super) fn read<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    match node.kind() {
        "class_definition" => Some(Item::Scope(field(node, "name", source)?.to_owned())),
        "function_definition" => function(node, source),
        _ => None,
    }
}

fn function<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    let name = field(node, "name", source)?.to_owned();
    let body = node.child_by_field_name("body")?;
    let is_decorated = |pattern: &regex::Regex| {
        attributes(node)
            .into_iter()
            .any(|decorator| pattern.is_match(text(decorator, source)))
    };
    if name.starts_with("test") && !is_decorated(regex!("fixture")) {
        let failure = before(body, "assert False", source);
        return Some(Item::Test {
            name,
            body,
            failure,
        });
    }
    let first = statements(body).first().copied();
    let only_declares = first.is_some_and(|statement| text(statement, source) == "...");
    if only_declares || is_decorated(regex!("abstract|overload")) {
        return None;
    }
    Some(Item::Function {
        name,
        body,
        emptyings: vec![before(first.unwrap_or(body), "return", source)],
        stub: stub(first.unwrap_or(body), body, source),
    })
}

/// Keeps the docstring, and takes the comments just above the `first` statement along.
fn stub(first: Node, body: Node, source: &str) -> Edit {
    let comments = std::iter::successors(Some(first), |node| {
        let before = node.prev_sibling().or_else(|| body.prev_sibling())?;
        let is_aligned = before.start_position().column == first.start_position().column;
        (before.kind() == "comment" && is_aligned).then_some(before)
    });
    let start = comments.last().unwrap_or(first).start_byte();
    let end = source[..body.end_byte()].trim_end().len().max(start);
    Edit::replacement(start..end, "raise NotImplementedError")
}

/// Inserts a statement before another.
fn before(statement: Node, inserted: &str, source: &str) -> Edit {
    let start = statement.start_byte();
    let indentation = source[..start].rsplit('\n').next().unwrap_or_default();
    if indentation.trim().is_empty() {
        Edit::insertion(start, format!("{inserted}\n{indentation}"))
    } else {
        Edit::insertion(start, format!("{inserted}; "))
    }
}
