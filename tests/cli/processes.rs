//! No process outlives its attempt, and no amount of output overwhelms the runner.

use rustix::process::Signal;

use crate::world::*;

const STUBBORN: &str = "(setsid sh -c 'trap \"\" TERM HUP INT; sleep 600' &)";

#[test]
fn leftovers_are_gone_before_the_checks_run() {
    for housing in housings() {
        let world = World::new(1);
        world.agent(&format!(
            "{STUBBORN}; (setsid env -i PATH=$PATH sh -c \"while :; do echo >>$OUT/ticks; done\" &); work; claim"
        ));
        world
            .ralph(&format!(
                "loop {housing} --check ': >$OUT/ticks; sleep 0.1; test ! -s $OUT/ticks'"
            ))
            .exits(0);
        assert!(world.processes().is_empty());
    }
}

#[test]
fn a_signal_stops_everything_saves_the_work_and_costs_no_attempt() {
    let signals = [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)];
    for (housing, (signal, code)) in housings().into_iter().zip(signals.into_iter().cycle()) {
        let world = World::new(1);
        world.agent(&format!(
            "work; if once; then trap 'touch $OUT/warned; exit' TERM; {STUBBORN}; hang; fi; echo $N >number; claim"
        ));
        let live = world.start_hanging(&housing);
        live.signal(signal);
        live.finish().exits(code);
        assert!(
            world.processes().is_empty() && world.saved("S1.txt") && world.has("../out/warned"),
            "{housing}"
        );
        world.assert_clean();
        world.ralph(&format!("loop {housing}")).exits(0);
        assert_eq!(world.read("number"), "1\n");
    }
}

#[test]
fn the_second_interrupt_does_not_wait() {
    let world = World::new(1);
    world.agent(
        "work; if once; then trap 'touch $OUT/warned' TERM; while :; do hang; done; fi; claim",
    );
    let live = world.start_hanging("");
    live.signal(Signal::INT);
    eventually("the first signal to arrive", || world.has("../out/warned"));
    live.signal(Signal::INT);
    live.finish().exits(130);
    eventually("the agent to go", || world.processes().is_empty());
    world.ralph("loop").exits(0);
    assert!(world.saved("S1.txt"));
}

#[test]
fn ctrl_z_suspends_the_agent_too_and_that_time_counts_toward_no_timeout() {
    let world = World::new(1);
    world.agent("touch $OUT/hanging; until [ -e $OUT/go ]; do sleep 0.05; done; touch $OUT/went; work; claim");
    let live =
        world.start_hanging("--timeout 6s --idle-timeout 6s --max-attempts 1 --review never");
    live.signal(Signal::TSTP);
    let status = format!("/proc/{}/status", live.child.id());
    eventually("the runner to stop", || {
        std::fs::read_to_string(&status)
            .unwrap()
            .contains("(stopped)")
    });
    world.write("../out/go", "");
    std::thread::sleep(std::time::Duration::from_secs(7));
    assert!(!world.has("../out/went"));
    live.signal(Signal::CONT);
    live.finish().exits(0);
}

#[test]
fn under_nohup_a_hang_up_is_ignored() {
    let world = World::new(1);
    let mut nohup = world
        .agent(
            "touch $OUT/started; until [ -e $OUT/go ]; do sleep 0.2; done; sleep 0.3; work; claim",
        )
        .command("nohup");
    nohup.args([RALPH, "loop"]);
    let live = world.spawn(nohup);
    eventually("the agent", || world.has("../out/started"));
    live.signal(Signal::HUP);
    world.write("../out/go", "");
    live.finish().exits(0);
}

#[test]
fn timeouts_end_an_agent_and_its_work_is_still_judged() {
    let cases = [
        ("hang", "--timeout 2s", "timeout"),
        ("hang", "--idle-timeout 2s", "timeout"),
        (
            "work; while :; do echo busy; sleep 0.2; done",
            "--timeout 3s",
            "passed",
        ),
    ];
    for (script, flags, cause) in cases {
        let world = World::new(1);
        assert_eq!(
            world
                .agent(script)
                .ralph(&format!("loop --json --max-attempts 1 {flags}"))
                .causes(),
            [cause]
        );
        assert!(world.processes().is_empty());
    }
    let ran = World::new(1)
        .agent("work; claim")
        .ralph("loop --max-attempts 1 --check-timeout 2s --check '! test -e S1.txt || sleep 600'");
    ran.exits(1).says("timed out");
}

#[test]
fn an_agent_that_has_answered_but_stays_is_ended_and_a_quiet_one_is_not() {
    World::new(1)
        .agent("work; claim; hang")
        .ralph("loop")
        .exits(0);
    World::new(1)
        .impostor("claude", "work; result; hang")
        .ralph("loop")
        .exits(0)
        .says("$0.75");
    let late = r#"event '{"type":"assistant","message":{"content":[{"type":"text","text":"<status>done</status>"}]}}'; sleep 7; work; result"#;
    World::new(1)
        .impostor("claude", late)
        .ralph("loop --max-attempts 1 --review never")
        .exits(0)
        .says("$0.25");
}

#[test]
fn killing_the_warden_frees_nothing() {
    let world = World::new(1);
    world
        .agent(&format!(
            "{STUBBORN}; work; claim; kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600"
        ))
        .ralph("loop --sandbox off")
        .exits(0);
    assert!(world.processes().is_empty());
}

/// The runner's peak memory in megabytes, and what it printed. Its code is left out: a debug build has several times a release's.
fn peak(world: &World, flags: &str) -> (u64, Ran) {
    let (mut live, mut peak) = (world.start(&format!("loop --review never {flags}")), 0);
    while live.child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", live.child.id()))
            .unwrap_or_default();
        let field = |name| {
            status.lines().find_map(|line| {
                line.strip_prefix(name)?
                    .trim()
                    .trim_end_matches(" kB")
                    .parse::<u64>()
                    .ok()
            })
        };
        peak = peak.max(
            field("VmHWM:")
                .zip(field("RssFile:"))
                .map_or(0, |(all, code)| (all - code) / 1000),
        );
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    (peak, live.finish())
}

#[test]
#[cfg(target_os = "linux")]
fn floods_of_output_take_little_memory_and_disk() {
    let size = std::env::var("RALPH_TEST_FLOOD").unwrap_or("60M".into());
    let lines = format!("yes \"error: $(seq -s ' ' 200)\" | head -c {size}; echo");
    let one_line = format!("head -c {size} /dev/zero | tr '\\0' x; echo");
    let not_utf8 = format!("head -c {size} /dev/zero | tr '\\0' '\\377' >&2");
    let dense_json =
        "for n in 1 2 3; do printf '{\"a\":['; yes '{},' | head -n 330000 | tr -d '\\n'; echo '0]}'; done".to_owned();
    for flood in [lines, one_line, not_utf8, dense_json] {
        let world = World::new(1);
        world
            .write("../bin/flood", &format!("#!/bin/sh\n{flood}\n"))
            .impostor("claude", "flood; work; result")
            .agent("flood; work; claim");
        for flags in [
            "--agent claude --check '! test -e S1.txt || ! flood' --max-attempts 1",
            "--max-attempts 2",
        ] {
            let (megabytes, ran) = peak(&world, flags);
            assert!((1..30).contains(&megabytes), "{megabytes} MB for {flood}");
            ran.exits(i32::from(flags.contains("claude")));
            world.ralph("story retry --all");
        }
        // A log keeps its first 15 MB, and the last megabyte of each of a failing check's three runs.
        assert_eq!(world.sh("find .git/ralph -size +19M"), "");
    }
}
