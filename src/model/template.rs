//! The prompts, skills and pages in `templates/`, embedded at build time.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use minijinja::{Environment, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

pub static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// Fills a template. Values are data: they are never read as template text.
pub fn render(name: &str, values: impl Serialize) -> Result<String> {
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build();
        environment.set_syntax(syntax.expect("the delimiters are the default ones"));
        environment.add_filter("inert", super::text::inert_markdown);
        environment.add_filter("code", super::text::markdown_code);
        environment.set_loader(|name| {
            Ok(TEMPLATES
                .get_file(name)
                .and_then(|file| file.contents_utf8())
                .map(str::to_owned))
        });
        environment
    });
    ENVIRONMENT
        .get_template(name)?
        .render(Serde(values))
        .with_context(|| format!("cannot fill the template {name}"))
}

/// The files below one folder of `templates/`, by their path within it.
pub fn folder(name: &str) -> Vec<(&'static std::path::Path, &'static [u8])> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = TEMPLATES.get_dir(name).into_iter().collect();
    while let Some(folder) = pending.pop() {
        pending.extend(folder.dirs());
        found.extend(
            folder
                .files()
                .filter_map(|file| Some((file.path().strip_prefix(name).ok()?, file.contents()))),
        );
    }
    found
}
