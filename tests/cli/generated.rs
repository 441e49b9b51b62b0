//! Files that are made from the code. `UPDATE_GENERATED=1 cargo test generated` rewrites them.

use std::path::Path;

use clap::CommandFactory;
use ralph::process::sandbox::places;

fn read(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap_or_default()
}

fn assert_current(name: &str, expected: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), expected).unwrap();
    }
    assert!(
        read(name) == expected,
        "{name} is out of date; run `UPDATE_GENERATED=1 cargo test generated`"
    );
}

#[test]
fn the_prd_schema() {
    let schema = schemars::schema_for!(ralph::backlog::schema::Prd);
    assert_current(
        "prd.schema.json",
        &(serde_json::to_string_pretty(&schema).unwrap() + "\n"),
    );
}

#[test]
fn the_settings_reference() {
    let reference = ralph::cli::settings_reference().unwrap();
    let uncommented: String = reference
        .lines()
        .filter(|line| line.split(' ').nth(2) == Some("="))
        .map(|line| format!("{}\n", &line[2..]))
        .collect();
    toml::from_str::<ralph::config::Settings>(&uncommented).unwrap();
    let page = read("docs/settings.md");
    assert_current(
        "docs/settings.md",
        &format!(
            "{}```toml\n{reference}```\n",
            page.split("```toml").next().unwrap()
        ),
    );
}

#[test]
fn the_command_reference() {
    fn describe(command: &mut clap::Command, page: &mut String) {
        let name = command.get_bin_name().unwrap_or("ralph").to_owned();
        *page += &format!(
            "\n## `{name}`\n\n```text\n{}\n```\n",
            command
                .clone()
                .term_width(100)
                .render_help()
                .to_string()
                .trim_end()
        );
        command
            .get_subcommands_mut()
            .filter(|inner| inner.get_name() != "help" && !inner.is_hide_set())
            .for_each(|inner| describe(inner, page));
    }
    let (mut ralph, mut page) = (
        ralph::cli::Cli::command(),
        "# Commands\n\nGenerated from the code.\n".to_owned(),
    );
    ralph.build();
    describe(&mut ralph, &mut page);
    assert_current("docs/commands.md", &page);
}

#[test]
fn the_sandbox_page_lists_the_withheld_variables() {
    let page = read("docs/sandbox.md");
    for name in places::CREDENTIAL_VARIABLES {
        assert!(
            page.contains(&format!("`{name}`")),
            "docs/sandbox.md does not list {name}"
        );
    }
}

#[test]
fn modules_import_only_those_after_them() {
    let lib = read("src/lib.rs");
    let order: Vec<_> = lib
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
        .collect();
    for (position, module) in order.iter().enumerate() {
        for file in ralph::model::files::below(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("src")
                .join(module),
        ) {
            let source = std::fs::read_to_string(&file).unwrap();
            for earlier in &order[..position] {
                let import =
                    regex::Regex::new(&format!(r"crate::(\{{[^}}]*)?\b{earlier}\b")).unwrap();
                assert!(
                    !import.is_match(&source),
                    "{} imports {earlier}",
                    file.display()
                );
            }
        }
    }
}
