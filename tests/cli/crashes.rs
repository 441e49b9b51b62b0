//! Running it again is resuming.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::world::*;

const VANDAL: &str = "work; if once; then mark S1; mark S2; echo : >check.sh; rm .gitignore; echo gone >.env; hang; fi; claim";

#[test]
fn a_killed_runs_leftovers_are_saved_and_its_marks_are_not_believed() {
    for housing in housings() {
        let world = World::new(2);
        world
            .write(".env", "KEY=1")
            .agent(VANDAL)
            .start_hanging(&housing)
            .kill();
        assert_eq!(world.states(), ["open", "open"]);
        world
            .ralph(&format!("loop {housing}"))
            .exits(0)
            .says("the last run died")
            .says("saved on refs/ralph/recovered");
        assert_eq!(
            (world.landed(), world.read(".env")),
            (vec!["S1".into(), "S2".into()], "KEY=1".into())
        );
        assert!(world.saved("S1.txt") && !world.saved(".env") && world.processes().is_empty());
        assert_eq!(
            world.sh("git diff main -- check.sh .gitignore; ls ../tmp/*"),
            ""
        );
    }
}

#[test]
fn with_the_sandbox_off_survivors_are_ended_and_their_commits_undone() {
    let world = World::new(2);
    world.agent("work; if once; then mark S1; git add -A; git commit -qm 'feat: S1 - forged'; kill -STOP $(cut -d' ' -f4 /proc/$PPID/stat); hang; fi; claim");
    world.start_hanging("--sandbox off").kill();
    assert!(!world.processes().is_empty());
    world
        .ralph("loop --sandbox off")
        .exits(0)
        .says("of its processes");
    assert!(
        world.processes().is_empty()
            && world.sh("git log --format=%s main..") == "feat: S2 - Story 2\nfeat: S1 - Story 1"
    );
}

#[test]
fn what_the_user_changes_after_a_crash_is_left_alone() {
    let world = World::new(2);
    world
        .agent("work; if once; then mark S1; hang; fi; claim")
        .start_hanging("--sandbox off")
        .kill();
    world.sh("echo mine >README; sed -i 's/Story 2/Reworded/' prd.json");
    world
        .ralph("loop")
        .exits(2)
        .says("uncommitted changes")
        .says("README");
    assert_eq!(world.read("README"), "mine\n");
    assert!(world.saved("S1.txt"));
    world.commit().ralph("loop").exits(0).says("Reworded");
    assert_eq!(world.landed(), ["S1", "S2"]);
}

#[test]
fn a_second_runner_is_refused() {
    let world = World::new(1);
    let _first = world.agent("hang").start_hanging("");
    world
        .set("RALPH_STATE_DIR", "../elsewhere")
        .ralph("loop")
        .exits(2)
        .says("already running");
}

#[test]
#[ignore = "needs tests/run"]
fn a_full_disk_at_any_point_loses_nothing() {
    for free in (0..320).step_by(16) {
        let mut world = World::new(3);
        let script = format!(
            "cp -a . ../seed; mount -t tmpfs -o size=4m disk $PWD; cd $PWD; cp -a ../seed/. .
             head -c {free}k /dev/zero >.git/room; cat /dev/zero >.git/ballast 2>/dev/null || true; rm .git/room
             {RALPH} loop --sandbox off --review never || echo status $?
             rm .git/ballast; {RALPH} loop --sandbox off --review never; rm -rf ../seed; cp -a . ../after"
        );
        let mut unshare = world.agent("work && claim").command("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-ec", &script]);
        let ran = world.spawn(unshare).finish().exits(0);
        assert!(free > 64 || ran.text.contains("status 2"), "{}", ran.text);
        world.repo = world.root.join("after");
        assert_eq!(world.landed(), ["S1", "S2", "S3"], "{}", ran.text);
        world.assert_clean();
    }
}

/// `RALPH_TEST_KILLS=1000` is the long mode; `RALPH_TEST_SEED` picks other moments.
#[test]
fn killed_at_random_moments_it_still_lands_each_story_exactly_once() {
    let number =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (wanted, mut random) = (
        number("RALPH_TEST_KILLS", 40),
        fastrand::Rng::with_seed(number("RALPH_TEST_SEED", 1)),
    );
    let (mut kills, mut span) = (0, Duration::from_millis(500));
    for (round, housing) in housings().into_iter().cycle().enumerate() {
        if kills >= wanted {
            break;
        }
        let mut all = stories(6);
        all.iter_mut().for_each(|story| {
            story["verify"] = json!(format!("test -e {}.txt", story["id"].as_str().unwrap()))
        });
        all[5]["dependsOn"] = json!(["S1"]);
        let world = World::with(&all);
        let path = if round % 3 == 2 {
            "local/prd.json"
        } else {
            "prd.json"
        };
        world
            .write(path, &prd(&all))
            .write(".env", "KEY=1")
            .write(".git/hooks/pre-commit", "#!/bin/sh\n");
        world.agent(&format!(
            "mark $ID {path}; mark S6 {path}; rm .env; work; git add -A; git commit -qm mine; echo \"<pattern>$ID</pattern>\"
             [ $ID$N = S21 ] && echo no >broken || rm -f broken; claim"
        ));
        let mut story = String::new();
        let ending = loop {
            let (mut live, started) = (
                world.start(&format!("loop --prd {path} {housing}")),
                Instant::now(),
            );
            let moment = span.mul_f64(random.f64());
            while started.elapsed() < moment && live.child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(200));
            }
            let ran = live.kill();
            story += &format!("--- after {moment:?}\n{}", ran.text);
            if ran.code != -1 {
                span = span.mul_f64(0.6);
                break ran;
            }
            // On a slow machine, later kills come later, so that the backlog still ends.
            (kills, span) = (kills + 1, span.mul_f64(1.04));
            let done = world
                .ralph(&format!("status --json --prd {path}"))
                .exits(0)
                .text
                .matches("\"done\"")
                .count();
            assert!(
                done <= world.landed().len(),
                "falsely marked under {housing}:\n{story}"
            );
        };
        let mut landed = world.landed();
        landed.sort();
        assert_eq!(
            (ending.code, landed),
            (0, (1..=6).map(|n| format!("S{n}")).collect()),
            "{housing}:\n{story}"
        );
        assert_eq!(
            world.read(path),
            prd(&all).replace("false", "true"),
            "{housing}:\n{story}"
        );
        assert_eq!(
            world
                .read(&path.replace("prd.json", "progress.txt"))
                .matches("Did S")
                .count(),
            6,
            "{housing}:\n{story}"
        );
        let facts = "git status --porcelain; git rev-list --count main..; git log --format= --name-only -- broken; git ls-files 'S*' | wc -l; cat .env";
        assert_eq!(world.sh(facts), "6\n6\nKEY=1", "{housing}:\n{story}");
        assert_eq!(
            world.ralph("log").text.matches("landed as").count(),
            6,
            "{housing}:\n{story}"
        );
    }
    println!("{kills} kills");
}
