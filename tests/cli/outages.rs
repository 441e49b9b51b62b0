//! Outages are not story failures.

use crate::world::*;

fn error(fields: &str) -> String {
    format!(r#"event '{{"type":"result","is_error":true,{fields}}}'; exit 1"#)
}

fn limit(seconds: u32) -> String {
    let event = format!(
        r#"event '{{"type":"rate_limit_event","rate_limit_info":{{"status":"rejected","resetsAt":'$(($(date +%s) + {seconds}))'}}}}'"#
    );
    format!("{event}; {}", error(r#""result":"Limit reached""#))
}

#[test]
fn a_limit_or_an_overload_is_waited_out_with_the_files_kept_and_no_attempt_spent() {
    let plain_notice = "echo \"Claude AI usage limit reached|$(($(date +%s) + 2))\"; exit 1";
    for outage in [
        &limit(2),
        &error(r#""api_error_status":529,"result":"Overloaded""#),
        plain_notice,
    ] {
        let world = World::new(1);
        world.impostor(
            "claude",
            &format!("if once; then work; {outage}; fi; result"),
        );
        let ran = world
            .ralph("loop --json --max-attempts 1 --max-iterations 1")
            .exits(0);
        assert!(
            ran.events("agent.waiting").len() == 1 && world.has("S1.txt"),
            "{}",
            ran.text
        );
    }
    for outage in [plain_notice, "echo 'try again in 1s' >&2; exit 75"] {
        World::new(1)
            .agent(&format!("if once; then {outage}; fi; work; claim"))
            .ralph("loop 1")
            .exits(0)
            .says("waiting until");
    }
}

#[test]
fn all_workers_wait_together() {
    let world = World::with(&equals(4));
    world.impostor(
        "claude",
        &format!("if once $ID; then {}; fi; work; result", limit(2)),
    );
    let ran = world
        .ralph("loop --json --jobs 4 --max-attempts 1")
        .exits(0);
    assert_eq!(ran.causes(), ["passed"; 4]);
    let ends: Vec<_> = ran
        .events("agent.waiting")
        .iter()
        .map(|event| event["until"].to_string())
        .collect();
    assert_eq!(
        ends.len(),
        std::collections::HashSet::<_>::from_iter(&ends).len(),
        "each wait is announced once"
    );
}

#[test]
fn a_reset_beyond_the_time_budget_ends_the_run_now() {
    World::new(1)
        .impostor("claude", &limit(7200))
        .ralph("loop --max-time 1h")
        .exits(3)
        .says("--max-time");
}

#[test]
fn a_fallback_takes_over_and_hands_back() {
    let world = World::new(2);
    world
        .configure("fallback = { agent_cmd = 'agent' }")
        .agent("echo fallback >$ID.txt; sleep 6; claim")
        .set("RALPH_AGENT_CMD", "");
    world
        .impostor(
            "claude",
            &format!("if once; then {}; fi; echo main >$ID.txt; result", limit(4)),
        )
        .ralph("loop")
        .exits(0);
    assert_eq!(world.sh("cat S1.txt S2.txt"), "fallback\nmain");
}

#[test]
fn an_unusable_agent_stops_the_run_at_once_and_parks_nothing() {
    let refusals = r#"while :; do event '{"type":"system","subtype":"api_retry","error_status":401,"error":"authentication_failed"}'; sleep 1; done"#;
    let cases = [
        (error(r#""api_error_status":401,"result":"Invalid key""#), 1),
        (error(r#""result":"Credit balance is too low""#), 1),
        (refusals.to_owned(), 1),
        (
            "echo 'cannot be launched inside another session' >&2; exit 1".to_owned(),
            3,
        ),
    ];
    for (script, calls) in cases {
        let world = World::new(3);
        world
            .impostor("claude", &script)
            .ralph("loop")
            .exits(4)
            .says("hint:");
        assert_eq!(
            (world.calls().len(), world.states()),
            (calls, vec!["open".into(); 3]),
            "{script}"
        );
    }
    World::new(3)
        .agents("work; claim", "echo unknown model; exit 1")
        .ralph("loop")
        .exits(4)
        .says("unknown model");
    World::new(1)
        .ralph("loop --agent-cmd no-such-program")
        .exits(4)
        .says("not found");
}

#[test]
fn one_crash_is_only_a_hiccup() {
    let world = World::new(2);
    world.impostor(
        "claude",
        "if [ $ID = S2 ] && once; then echo 'Error: No messages returned' >&2; exit 1; fi; work; result",
    );
    world.ralph("loop --max-attempts 1").exits(0);
}

#[test]
fn what_an_agent_wrote_or_read_is_never_an_outage() {
    let words = "You have hit your 5-hour limit, usage limit reached, resets 1pm. 401 @upstash/ratelimit overloaded";
    let read = format!(
        r#"event '{{"type":"user","message":{{"content":[{{"type":"tool_result","content":"{words}"}}]}}}}'"#
    );
    let wrote = format!(
        r#"event '{{"type":"assistant","message":{{"content":[{{"type":"text","text":"{words}"}}]}}}}'"#
    );
    let cases = [
        (format!("{read}; hang"), "timeout"),
        (format!("{wrote}; work; exit 1"), "passed"),
        (
            format!(r#"work; event '{{"type":"result","result":"{words}"}}'"#),
            "passed",
        ),
    ];
    for (script, cause) in cases {
        let ran = World::new(1)
            .impostor("claude", &script)
            .ralph("loop --json --max-attempts 1 --timeout 3s");
        assert_eq!(ran.never_says("agent.waiting").causes(), [cause]);
    }
    World::new(1)
        .agent(&format!("work; echo '{words}'; echo '{words}' >&2; exit 1"))
        .ralph("loop")
        .exits(0)
        .never_says("waiting");
}

#[test]
fn after_an_overflow_the_next_attempt_is_told_to_take_smaller_steps() {
    let world = World::new(1);
    world.impostor(
        "claude",
        &format!(
            "work; if once; then {}; fi; result",
            error(r#""terminal_reason":"prompt_too_long","result":"Too long""#)
        ),
    );
    assert_eq!(
        world.ralph("loop --json").exits(0).causes(),
        ["context_overflow", "passed"]
    );
    assert!(world.prompt("S1", 2).contains("smaller steps"));
}
