//! From an idea to a backlog, with a stand-in planner.

use serde_json::{Value, json};

use crate::world::*;

const BACKLOG: &str = r#"{"branchName":"ralph/tags","userStories":[{"id":"US-001","title":"Store tags","acceptanceCriteria":["kept"]},{"id":"US-002","title":"Show tags","acceptanceCriteria":["shown"],"dependsOn":["US-001"]}]}"#;

/// The planner keeps every prompt in `prompts`, and answers by the step that it is asked for.
fn planner<'a>(world: &'a World, otherwise: &str) -> &'a World {
    world.agent(&format!(
        r#"[ $RALPH_ROLE = work ] && {{ work; claim; exit; }}
        echo "$PROMPT" >>$OUT/prompts; touch by-the-planner
        case $PROMPT in
        *'Ask up to five'*) echo '<question>Who sees them?</question>';;
        *'Write the PRD for'*) printf '# PRD: Tags\n\nNotes get tags.\n';;
        *) {otherwise};;
        esac"#
    ))
}

fn without_a_backlog() -> World {
    let world = World::new(1);
    world.sh("git rm -q prd.json");
    world.commit();
    world
}

fn stories_of(world: &World) -> Vec<Value> {
    serde_json::from_str::<Value>(&world.read("prd.json")).unwrap()["userStories"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn an_idea_becomes_a_backlog_that_the_loop_finishes() {
    for sandbox in sandboxes() {
        let world = without_a_backlog();
        planner(&world, &format!("echo 'Here it is:'; echo '{BACKLOG}'"));
        let shown = world.sh(&format!(
            "printf 'Everyone\\ny\\n' | {RALPH} plan 'tags for notes' --sandbox {sandbox}"
        ));
        assert!(
            shown.contains("US-002  US-001  Show tags\n    - shown\n"),
            "{shown}"
        );
        assert!(
            world
                .read("../out/prompts")
                .contains("Q: Who sees them?\nA: Everyone")
        );
        assert_eq!(
            world.read("tasks/prd-tags.md"),
            "# PRD: Tags\n\nNotes get tags.\n"
        );
        assert!(!world.has("by-the-planner"));
        world.ralph("loop").exits(0);
        assert_eq!(
            world.sh("git log --format=%s ralph/tags | grep -c '^feat: US'"),
            "2"
        );
    }
}

#[test]
fn nothing_is_paid_for_if_nobody_can_agree_to_it() {
    let world = without_a_backlog();
    planner(&world, &format!("echo '{BACKLOG}'"));
    world
        .ralph("plan 'tags for notes'")
        .exits(2)
        .says("nobody to ask");
    assert!(!world.has("../out/calls"));
}

#[test]
fn invalid_output_goes_back_with_the_error() {
    let (world, circular) = (
        without_a_backlog(),
        BACKLOG.replace(r#"["kept"]"#, r#"["kept"],"dependsOn":["US-002"]"#),
    );
    world.write("../list.md", "- [ ] tags");
    planner(&world, "echo sorry")
        .ralph("plan --from ../list.md --yes")
        .exits(1)
        .says("no usable answer in 3 tries");
    assert!(!world.has("prd.json"));
    planner(
        &world,
        &format!("if once; then echo '{circular}'; else echo '{BACKLOG}'; fi"),
    );
    world.ralph("plan --from ../list.md --yes").exits(0);
    assert!(
        world
            .read("../out/plan..1")
            .contains("It could not be used")
            && world.read("../out/plan..1").contains("cycle")
    );
}

#[test]
fn nothing_is_written_unasked_or_over_unfinished_work() {
    let world = World::new(1);
    planner(&world, &format!("echo '{BACKLOG}'"))
        .ralph("plan more --yes")
        .exits(2)
        .says("still has 1 story to do");
    assert!(world.calls().is_empty());
    world.ralph("loop").exits(0);
    let finished = world.read("prd.json");
    world.ralph("plan --from README").exits(2).says("--yes");
    world.sh(&format!("! echo n | {RALPH} plan --from README"));
    assert_eq!(world.read("prd.json"), finished);
    world.ralph("plan --from README --yes").exits(0);
    world.ralph("loop").exits(0);
    assert_eq!(world.sh("cat archive/*/prd.json"), finished.trim());
}

#[test]
fn issues_come_through_gh() {
    let world = without_a_backlog();
    world.write(
        "../bin/gh",
        "#!/bin/sh\necho \"$*\" >$OUT/gh; echo '[{\"number\":7,\"title\":\"Tags\",\"body\":\"{{ 1 + 1 }}\"}]'",
    );
    planner(&world, &format!("echo '{BACKLOG}'"))
        .ralph("plan --from github:ready --yes")
        .exits(0);
    assert!(world.read("../out/gh").contains("--label=ready"));
    assert!(
        world
            .read("../out/prompts")
            .contains("## Issue 7: Tags\n\n{{ 1 + 1 }}")
    );
}

#[test]
fn dependencies_are_added_and_a_parked_story_is_split() {
    let world = World::new(3);
    planner(&world, r#"echo '{"S1":[],"S2":[],"S3":["S2"]}'"#)
        .ralph("plan deps --yes")
        .exits(0);
    let needs = || {
        stories_of(&world)
            .iter()
            .map(|story| story["dependsOn"].clone())
            .collect::<Value>()
    };
    assert_eq!(needs(), json!([[], [], ["S2"]]));

    world
        .agent("work; [ $ID = S2 ] && echo 'too much at once' >broken; claim")
        .ralph("loop")
        .exits(1);
    let part = |title| json!({"title": title, "acceptanceCriteria": ["works"]});
    planner(
        &world,
        &format!("echo '{}'", json!([part("Half"), part("The rest")])),
    )
    .ralph("plan split S2 --yes")
    .exits(0);
    assert!(world.read("../out/prompts").contains("too much at once"));
    world.ralph("loop").exits(0);
    let landed = world.sh("git log --reverse --format=%s | sed -n 's/^feat: .* - //p'");
    assert_eq!(landed, "Story 1\nHalf\nThe rest\nStory 3");
}

#[test]
fn the_example_from_init_is_replaced_and_not_archived() {
    let world = without_a_backlog();
    world.ralph("init").exits(0);
    planner(world.commit(), &format!("echo '{BACKLOG}'"))
        .ralph("plan tags --yes")
        .exits(0);
    world.ralph("loop").exits(0);
    assert!(!world.has("archive"));
}

#[test]
fn what_no_story_covers_is_named_and_the_user_can_have_it_changed() {
    let world = without_a_backlog();
    world.write(
        "../list.md",
        "- [x] Notes\n- [ ] Keep tags\n- [ ] List tags\n- [ ] Back up\n",
    );
    let first = BACKLOG
        .replace(r#"["kept"]"#, r#"["kept"],"covers":[1]"#)
        .replace(r#"["shown"]"#, r#"["shown"],"covers":[2]"#);
    let second = first
        .replace("[2]", "[2,3]")
        .replace("Show tags", "Show and save");
    planner(
        &world,
        &format!("if once; then echo '{first}'; else echo '{second}'; fi"),
    );
    let shown = world.sh(&format!(
        "printf 'do the backups too\\ny\\n' | {RALPH} plan --from ../list.md"
    ));
    assert_eq!(
        shown.matches("No story covers:\n  Back up\n").count(),
        1,
        "{shown}"
    );
    let prompts = world.read("../out/prompts");
    assert!(prompts.contains("3. Back up\n"), "{prompts}");
    assert!(prompts.contains("- do the backups too\n"), "{prompts}");
    assert_eq!(stories_of(&world)[1]["title"], "Show and save");
    assert!(!world.read("prd.json").contains("covers"));
}

#[test]
fn the_planner_knows_what_is_protected_may_wait_for_a_person_and_verifies_with_no_grep() {
    let world = without_a_backlog();
    world.configure("protect = ['migrations/**']").commit();
    let backlog = BACKLOG
        .replace(
            r#"["kept"]"#,
            r#"["kept"],"verify":["grep -q tags README","sh check.sh"]"#,
        )
        .replace(r#"["shown"]"#, r#"["shown"],"waitingFor":"Which colour?""#);
    planner(&world, &format!("echo '{backlog}'"))
        .ralph("plan --from README --yes")
        .exits(0)
        .says("runs: sh check.sh")
        .says("waits for you: Which colour?");
    assert!(
        world
            .read("../out/prompts")
            .contains("check.sh, ralph.toml, migrations/**")
    );
    assert_eq!(stories_of(&world)[0]["verify"], json!(["sh check.sh"]));

    world
        .ralph("loop")
        .exits(1)
        .says("Which colour?")
        .says("ralph story answer US-002");
    assert_eq!(world.states(), ["done", "blocked"]);
    world.ralph("story answer US-002 green").exits(0);
    world.ralph("loop").exits(0);
    assert!(
        world
            .prompt("US-002", 1)
            .contains("The user answered: green")
    );
}

#[test]
fn the_report_closes_an_issue_once_all_its_stories_are_done() {
    let world = without_a_backlog();
    let issues =
        json!([7, 8, 9].map(|number| json!({"number": number, "title": "Wish", "body": ""})));
    world.write("../bin/gh", &format!("#!/bin/sh\necho '{issues}'"));
    let backlog = BACKLOG
        .replace(r#"["kept"]"#, r#"["kept"],"covers":[1,2],"closes":[99]"#)
        .replace(r#"["shown"]"#, r#"["shown"],"covers":[2]"#);
    planner(&world, &format!("echo '{backlog}'"))
        .ralph("plan --from github --yes")
        .says("No story covers:\n  Issue 9: Wish");
    let closed = || {
        world.sh(&format!(
            "{RALPH} report --markdown ../out/body >/dev/null; grep Closes ../out/body"
        ))
    };
    world.ralph("loop 1").exits(3);
    assert_eq!(closed(), "Closes #7.");
    world.ralph("loop").exits(0);
    assert_eq!(closed(), "Closes #7.\nCloses #8.");
}
