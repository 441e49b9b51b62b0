//! Go.

use tree_sitter::Node;

use super::nodes::{children, field, text};
use super::{Edit, Item};
use crate::model::regex;

pub(super) fn read<'tree>(node: Node<'tree>, source: &str) -> Option<Item<'tree>> {
    if !matches!(node.kind(), "function_declaration" | "method_declaration") {
        return None;
    }
    let name = field(node, "name", source)?.to_owned();
    let body = node.child_by_field_name("body")?;
    // An example is run only if it says what it prints.
    let is_example = name.starts_with("Example")
        && regex!("(?i)// *(?:unordered )?output:").is_match(text(body, source));
    if is_example || name != "TestMain" && regex!("^(?:Test|Fuzz)(?:$|[^a-z])").is_match(&name) {
        let failure = Edit::at_start_of(body, "if true { panic(1) };");
        return Some(Item::Test {
            name,
            body,
            failure,
        });
    }
    let early_return = format!(
        "if true {{ return {} }};",
        zero_values(node, source).join(", ")
    );
    Some(Item::Function {
        name,
        body,
        emptyings: vec![Edit::at_start_of(body, &early_return)],
        stub: Edit::inside(body, "panic(\"not implemented\")", source),
    })
}

/// What an early `return` must give. Named results need nothing.
fn zero_values(function: Node, source: &str) -> Vec<String> {
    let zero = |type_name: &str| format!("*new({type_name})");
    match function.child_by_field_name("result") {
        None => Vec::new(),
        Some(list) if list.kind() == "parameter_list" => children(list)
            .into_iter()
            .filter(|result| result.child_by_field_name("name").is_none())
            .map(|result| zero(text(result, source)))
            .collect(),
        Some(result) => vec![zero(text(result, source))],
    }
}
