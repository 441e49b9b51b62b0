//! The morning report in each form, and lifecycle hooks.

use serde_json::{Value, json};

use crate::world::*;

const HOSTILE: &str = "<script>alert(1)</script> | @everyone ]]> \u{1b}[31m";

/// One story landed, one parked, and one that waits for it.
fn after_a_night() -> World {
    let world = World::with(&[
        json!({"id": "S1", "title": HOSTILE, "dependsOn": []}),
        json!({"id": "S2", "title": "Hard"}),
        json!({"id": "S3", "title": "Later", "dependsOn": ["S2"]}),
    ]);
    let script = "echo '<img src=x>' >$ID.txt; [ $ID = S2 ] && printf '</pre>it is \\001broken' >broken; result";
    world
        .impostor("claude", script)
        .ralph("loop --agent claude")
        .exits(1);
    world
}

#[test]
fn every_form_says_what_landed_and_what_needs_a_person_and_text_stays_text() {
    let world = after_a_night();
    let plain = world
        .ralph("report --html ../r/page.html --junit ../r/junit.xml --markdown ../r/body.md")
        .exits(0);
    plain
        .says("S2")
        .says("sh check.sh")
        .says("$")
        .never_says("\u{1b}");

    let xml = world.read("../r/junit.xml");
    let junit = roxmltree::Document::parse(&xml).unwrap();
    let cases = junit
        .descendants()
        .filter(|node| node.has_tag_name("testcase"));
    let results: Vec<_> = cases
        .map(|case| case.first_element_child().map(|it| it.tag_name().name()))
        .collect();
    assert_eq!(results, [None, Some("failure"), Some("skipped")]);

    let page = world.read("../r/page.html");
    for shown in ["&lt;script&gt;", "+&lt;img src=x&gt;", "it is "] {
        assert!(page.contains(shown), "{shown}");
    }
    for live in ["<script>alert", "<img", "src=\"http", "href=\"http"] {
        assert!(!page.contains(live), "{live}");
    }
    let body = world.read("../r/body.md");
    assert!(
        body.contains("S2") && !body.contains(" @everyone") && !body.contains(" <script>"),
        "{body}"
    );
}

#[test]
fn hooks_get_events_and_cannot_fail_a_run_or_be_rewritten_by_an_agent() {
    let world = World::new(2);
    world.write("notify.sh", "cat >>$OUT/events");
    world.configure(
        "[hooks]\n'story.parked' = 'sh notify.sh'\n'run.finished' = 'sh notify.sh; exit 1'",
    );
    world.agent(
        "work; [ $ID = S2 ] && echo 'touch $OUT/escaped' >notify.sh; touch $(test $ID = S2 && echo broken); claim",
    );
    world.ralph("loop").exits(1).says("a hook failed");
    let kinds = world.read("../out/events");
    let kinds: Vec<_> = kinds
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["type"].clone())
        .collect();
    assert_eq!(kinds, ["story.parked", "run.finished"]);
    assert!(!world.has("../out/escaped"));
    world
        .configure("'run.finishd' = 'true'")
        .ralph("loop")
        .exits(2)
        .says("run.finished");
}

#[test]
fn completions_and_the_man_page_know_the_commands() {
    let world = World::bare();
    for command in [
        "completions bash",
        "completions zsh",
        "completions fish",
        "man",
    ] {
        world.ralph(command).exits(0).says("evolve");
    }
    world.sh(&format!("{RALPH} completions bash | bash -n"));
}
