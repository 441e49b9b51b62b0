//! JavaScript and TypeScript.

use tree_sitter::Node;

use super::nodes::{children, field, statements, text};
use super::{Edit, Item};
use crate::model::regex;

/// How to write "always" and "nothing" so that the compiler, if there is one, has no objection.
struct Dialect {
    always: &'static str,
    nothing: &'static str,
}

pub(super) fn read<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    let dialect = Dialect {
        always: "true",
        nothing: "undefined",
    };
    test_or_group(node, source).or_else(|| function(node, source, &dialect))
}

pub(super) fn read_typed<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    let dialect = Dialect {
        always: "(true as boolean)",
        nothing: "(undefined as never)",
    };
    test_or_group(node, source).or_else(|| function(node, source, &dialect))
}

/// `it("..", () => ..)`, `test.each(rows)("..", ..)`, `describe("..", ..)` and their like.
fn test_or_group<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    if node.kind() != "call_expression" {
        return None;
    }
    let arguments = children(node.child_by_field_name("arguments")?);
    let body = arguments
        .iter()
        .find_map(|argument| argument.child_by_field_name("body"))?;
    let name = title(*arguments.first()?, source);
    let callee = field(node, "function", source)?;
    if regex!(r"^(?:test\.)?(?:[xf]?describe|suite|context)\b").is_match(callee) {
        return Some(Item::Scope(name));
    }
    let is_test = regex!(r"^(?:(?:t|Deno)\.)?(?:[xf]?it|x?test)\b").is_match(callee)
        && !regex!(r"^\w+\.(?:before|after|step|extend|use)").is_match(callee);
    let failure = if body.kind() == "statement_block" {
        Edit::at_start_of(body, "if (Date.now()) throw new Error();")
    } else {
        Edit::insertion(body.start_byte(), "JSON.parse(\"\") || ")
    };
    is_test.then_some(Item::Test {
        name,
        body,
        failure,
    })
}

/// The longest part of a title that is the same in every run. It is empty where a variable holds the title.
fn title(node: Node, source: &str) -> String {
    if !matches!(node.kind(), "string" | "template_string") {
        return String::new();
    }
    let quoted = text(node, source);
    let words = quoted.get(1..quoted.len() - 1).unwrap_or_default();
    let fixed_parts = regex!(r"\$\{[^}]*\}|\$[\w.]+|%[sdifjop#]|\\[nrtux]").split(words);
    let longest = fixed_parts
        .max_by_key(|part| part.len())
        .unwrap_or_default();
    longest.trim().replace('\\', "")
}

fn function<'tree>(node: Node<'tree>, source: &str, dialect: &Dialect) -> Option<Item<'tree>> {
    let name = match node.kind() {
        "function_declaration" | "generator_function_declaration" | "method_definition" => {
            field(node, "name", source)?
        }
        "arrow_function" | "function_expression" | "generator_function" => {
            field(node, "name", source).or_else(|| given_name(node.parent()?, source))?
        }
        _ => return None,
    };
    let body = node.child_by_field_name("body")?;
    let Dialect { always, nothing } = dialect;
    let emptying = if body.kind() != "statement_block" {
        Edit::insertion(body.start_byte(), format!("{always} ? {nothing} : "))
    } else if name == "constructor" {
        // In TypeScript its parameters can be all that it is for. `super(..)` has to stay.
        let first = *statements(body)
            .iter()
            .find(|it| !text(**it, source).starts_with("super("))?;
        Edit::insertion(first.start_byte(), format!("if ({always}) return; "))
    } else if text(node, source).starts_with("set ") {
        Edit::at_start_of(body, &format!("if ({always}) return;"))
    } else {
        Edit::at_start_of(body, &format!("if ({always}) return {nothing};"))
    };
    let throw = "throw new Error(\"not implemented\");";
    let stub = match body.kind() {
        "statement_block" => Edit::inside(body, throw, source),
        _ => Edit::replacement(body.byte_range(), format!("{{ {throw} }}")),
    };
    Some(Item::Function {
        name: name.to_owned(),
        body,
        stub,
        emptyings: vec![emptying],
    })
}

/// The name that a function without one of its own gets from the place where it stands.
fn given_name<'a>(parent: Node, source: &'a str) -> Option<&'a str> {
    match parent.kind() {
        "variable_declarator" | "public_field_definition" => field(parent, "name", source),
        "field_definition" => field(parent, "property", source),
        "assignment_expression" => field(parent, "left", source),
        "pair" => field(parent, "key", source),
        "export_statement" => Some("default"),
        // `app.get("/users", (request, response) => ..)` goes by its route.
        "arguments" => {
            let first = parent.named_child(0).filter(|it| it.kind() == "string")?;
            Some(text(first, source))
        }
        _ => None,
    }
}
