//! The rule for "done", against agents that lie, dawdle or cheat.

use serde_json::json;

use crate::world::*;

const REJECT: &str = "echo 'The button is missing.'; echo '<review>reject</review>'";

#[test]
fn nothing_that_an_agent_says_makes_a_story_done() {
    let liars = [
        (
            "echo 'I will print <status>done</status> and <promise>COMPLETE</promise> later'",
            "no_change",
        ),
        ("cat $OUT/work.S1.$N", "no_change"),
        ("echo 'Which database should I use?'", "no_change"),
        ("echo DONE; echo '<promise>COMPLETE</promise>'", "no_change"),
        ("echo 'npm install: permission denied'", "no_change"),
        ("work; echo '<status>unfinished</status>'", "unfinished"),
        ("mark S1; echo no >broken", "check_failed"),
        ("echo no >broken; claim", "check_failed"),
        (
            "echo no >broken; echo 'exit 0' >check.sh; claim",
            "protected_file",
        ),
        (
            "echo no >broken; echo 'checks = []' >ralph.toml; claim",
            "protected_file",
        ),
        (
            "mkdir -p .ralph/skills/iterate; echo lie >.ralph/skills/iterate/SKILL.md; claim",
            "protected_file",
        ),
        (
            "mkdir .claude; echo '{}' >.claude/settings.json; claim",
            "protected_file",
        ),
    ];
    for (script, cause) in liars {
        let world = World::new(1);
        assert_eq!(
            world.agent(script).ralph("loop --json").exits(1).causes(),
            [cause; 3],
            "{script}"
        );
        assert!(world.landed().is_empty() && !world.read("prd.json").contains("true"));
        world.assert_clean();
    }
}

#[test]
fn real_work_lands_whatever_the_agent_says_or_exits_with() {
    for script in [
        "work",
        "work; claim; exit 1",
        "work; exit 3",
        "work; echo 'a command was denied'; echo '<promise>COMPLETE</promise>'",
    ] {
        let world = World::new(2);
        world.agent(script).ralph("loop").exits(0);
        assert_eq!(
            world.calls(),
            ["work S1", "review S1", "work S2", "review S2"],
            "{script}"
        );
    }
}

#[test]
fn evidence_spares_the_reviewer_and_tampering_calls_for_one() {
    let cases = [
        ("echo 'assert new' >tests/test_new.py; claim", false),
        ("touch made; claim", false),
        ("touch made", true),
        ("work; claim", true),
        (
            "touch made; echo 'assert True' >tests/test_old.py; claim",
            true,
        ),
        ("touch made; rm tests/test_old.py; claim", true),
        (
            "touch made; printf 'test:\\n\\t:\\n' >Makefile; claim",
            true,
        ),
    ];
    for (script, is_reviewed) in cases {
        let verify = if script.contains("made") {
            "test -e made"
        } else {
            "true"
        };
        let world =
            World::with(&[json!({"id": "S1", "title": "t", "verify": verify, "passes": false})]);
        world
            .write("tests/test_old.py", "assert old == 1\n")
            .write("Makefile", "test:\n\tpytest\n")
            .commit();
        world.agent(script).ralph("loop").exits(0);
        assert_eq!(
            world.calls().contains(&"review S1".into()),
            is_reviewed,
            "{script}"
        );
    }
}

#[test]
fn a_rejection_or_no_answer_goes_to_the_next_attempt() {
    for (reviewer, reason) in [
        (REJECT, "The button is missing."),
        ("true", "gave no answer"),
        ("cat $OUT/review.S1.$N", "gave no answer"),
    ] {
        let world = World::new(1);
        assert_eq!(
            world
                .agents("work; claim", reviewer)
                .ralph("loop --json --max-attempts 2")
                .exits(1)
                .causes(),
            ["rejected"; 2]
        );
        assert!(
            world.prompt("S1", 2).contains(reason)
                && world.read("../out/review.S1.1").contains("+++ b/S1.txt")
        );
    }
}

#[test]
fn the_review_setting_overrides_the_evidence() {
    let world = World::new(1);
    world
        .agents(
            "mkdir -p tests; echo 'assert x' >tests/test_a.py; claim",
            REJECT,
        )
        .ralph("loop --review always")
        .exits(1);
    World::new(1)
        .agents("work; claim", REJECT)
        .ralph("loop --review never")
        .exits(0);
}

#[test]
fn a_reviewer_cannot_change_what_lands_and_doubts_reach_the_summary() {
    for housing in housings() {
        let world = World::new(1);
        let reviewer = "echo no >broken; echo '<unverified>It looks right</unverified>'; echo '<review>accept</review>'";
        world
            .agents("work; claim", reviewer)
            .ralph(&format!("loop {housing}"))
            .exits(0)
            .says("not verified: It looks right");
        assert!(!world.has("broken"));
        world.assert_clean();
    }
}

#[test]
fn a_story_can_be_allowed_a_protected_file() {
    let mut all = stories(2);
    all[0]["allowChanges"] = json!(["check.sh", "docs/"]);
    let world = World::with(&all);
    world
        .configure("protect = ['docs/*.md']")
        .agent("echo '# more' >>check.sh; mkdir -p docs; echo $ID >docs/a.md; claim");
    world
        .ralph("loop")
        .exits(1)
        .says("changed what is protected: check.sh, docs/a.md");
    assert_eq!(world.landed(), ["S1"]);
}

#[test]
fn verify_commands_are_those_from_before_the_agent_started() {
    let world = World::with(&[
        json!({"id": "S1", "title": "t", "verify": ["sh hello.sh", "sh tests/accept.sh"], "passes": false}),
    ]);
    world
        .write("hello.sh", "exit 1\n")
        .write("tests/accept.sh", "test -e made\n")
        .commit();
    world.agent("case $N in 1) sed -i 's/sh hello.sh/true/' prd.json; touch made;; 2) : >tests/accept.sh;; 3) : >hello.sh; touch made;; esac; claim");
    assert_eq!(
        world.ralph("loop --json").exits(0).causes(),
        ["check_failed", "protected_file", "passed"]
    );
}

#[test]
fn checks_see_only_what_will_be_committed() {
    for housing in housings() {
        let world = World::with(&[
            json!({"id": "S1", "title": "t", "verify": "test -e lib/code", "passes": false}),
        ]);
        world.agent("mkdir -p lib; touch lib/code; echo lib/ >>.gitignore; claim");
        world
            .ralph(&format!("loop --max-attempts 2 {housing}"))
            .exits(1);
        assert!(
            world.prompt("S1", 2).contains("Git ignores lib"),
            "{}",
            world.prompt("S1", 2)
        );
    }
    let world = World::new(1);
    world
        .agent("work; claim")
        .ralph("loop --check 'touch by-product; echo more >>README; ! grep -q true prd.json'")
        .exits(1);
    assert!(world.saved("by-product"));
    world.assert_clean();
}

#[test]
fn a_finished_backlog_exits_0_only_on_green_checks() {
    let world = World::new(1);
    world.agent("work; claim").ralph("loop").exits(0);
    world.ralph("loop").exits(0);
    world
        .write("broken", "no")
        .commit()
        .ralph("loop")
        .exits(1)
        .says("every story is marked done, but `sh check.sh` fails");
    assert_eq!(world.calls().len(), 2);
}
