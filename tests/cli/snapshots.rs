//! What users see, word for word.
//!
//! After a deliberate change, run `INSTA_UPDATE=always cargo test snapshots` and read the diff.

use serde_json::json;

use crate::world::*;

/// Nothing here is left to a default, so that a new default does not rewrite every snapshot.
const LOOP: &str = "loop --review always --check 'sh check.sh' --max-attempts 2";

/// Patterns for what differs from run to run, and what stands in their place. Order matters.
const REDACTIONS: [(&str, &str); 12] = [
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[0-9:.]*Z?", "[date]"),
    (r"\d\d-\d\d \d\d:\d\d", "[date]"),
    (r"\d\d:\d\d:\d\d", "[clock]"),
    (r#""seconds":[0-9.e-]+"#, r#""seconds":"[time]""#),
    (r#"time="[0-9.e-]+""#, r#"time="[time]""#),
    (r"\b(\d+m ?)?\d+(\.\d)?s\b", "[time]"),
    (r"\b[0-9a-f]{40}\b", "[object]"),
    (r"\b[0-9a-f]{7}\b", "[hash]"),
    (r#"(sandbox: |"sandbox":")[^"\n]+"#, "$1[sandbox]"),
    // The padding after a time depends on its digits.
    (r"\[time\] {2,}", "[time]  "),
    // Which lines of a running agent or check get shown depends on timing.
    (r#"(?m)^(\[clock\] \S*   |.*"attempt.activity").*\n"#, ""),
    (r"(?m) +$", ""),
];

/// Each command as it would look in a terminal, with its exit status.
fn transcript(world: &World, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let ran = world.ralph(command);
        text += &format!("$ ralph {command}\n{}[exit {}]\n\n", ran.text, ran.code);
    }
    text.replace(world.root.to_str().unwrap(), "[root]")
}

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_filters(REDACTIONS);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// S1 lands, S2 lands once its review is answered, S3 is parked, and S4 waits for S3.
fn project() -> World {
    let mut backlog = stories(4);
    backlog[0]["acceptanceCriteria"] = json!(["S1.txt exists"]);
    backlog[3]["dependsOn"] = json!(["S3"]);
    let world = World::with(&backlog);
    let worker = r#"
        echo "$ID, try $N" >$ID.txt
        [ $ID != S3 ] || echo "FAIL: total is $N, not 3" >broken
        claim"#;
    let reviewer = r#"
        if [ "$ID" = S2 ] && once; then
          echo 'It ignores <empty> input.'; echo '<review>reject</review>'
        else
          echo '<review>accept</review>'
        fi"#;
    world
        .configure("prices = { per_call = 0.25 }")
        .agents(worker, reviewer);
    world
}

#[test]
fn a_run_and_all_that_is_said_of_it_afterwards() {
    let world = project();
    let pages: [(&str, &[&str]); 7] = [
        ("before_a_run", &["status", "log", "report"]),
        ("loop", &[LOOP]),
        ("status", &["status", "status --json"]),
        ("log", &["log", "log S3 --diff", "log S3 --checks"]),
        ("report_text", &["report"]),
        ("report_markdown", &["report --markdown -"]),
        ("report_junit", &["report --junit -"]),
    ];
    for (name, commands) in pages {
        assert_snapshot(name, &transcript(&world, commands));
    }
}

#[test]
fn a_run_as_json() {
    let commands = [&format!("{LOOP} --json"), "log --json --last 1"];
    assert_snapshot("loop_json", &transcript(&project(), &commands));
}

#[test]
fn mistakes_on_the_command_line() {
    let commands = [
        "story retry S9",
        "story add Later --depends-on S9",
        "log 7",
        "stop",
        "status --prd missing.json",
        "report e7",
        "bench run",
        "skill show signing",
        "skill adopt e1-1",
        "skill revert",
        "skill import missing",
    ];
    assert_snapshot("command_errors", &transcript(&project(), &commands));
}

#[test]
fn mistakes_in_files() {
    let backlogs = [
        "",
        r#"{"userStories": [{"id": "A" "title": "a"}]}"#,
        r#"{"project": "x"}"#,
        r#"{"userStories": []}"#,
        r#"{"userStories": [3]}"#,
        r#"[{"id": "A", "passes": false}]"#,
        r#"[{"title": "a", "passes": "maybe"}]"#,
        r#"[{"title": "a", "passes": true, "passes": false}]"#,
        r#"[{"id": "A", "title": "a", "dependsOn": ["Z9"], "passes": false}]"#,
        r#"[{"id": "A", "title": "a", "dependsOn": ["A"], "passes": false}]"#,
    ];
    let settings = ["max_atempts = 2", "jobs = 'many'", "checks = ["];

    let world = World::bare();
    let mut text = transcript(&world, &["status"]);
    for (file, contents) in [("prd.json", &backlogs[..]), ("ralph.toml", &settings)] {
        for content in contents {
            world.write(file, content);
            text += &format!("# {file}: {content}\n{}", transcript(&world, &["status"]));
        }
    }
    assert_snapshot("file_errors", &text);
}
