#!/usr/bin/env python3
"""What a flaky suite costs: 100 good stories, and 20 whose first attempt really breaks the flaky test."""

import argparse
import json
import random
from pathlib import Path

from project import RALPH, Project

GOOD, BREAKING, FLAKE_PERCENT = 100, 20, 30

# Each run takes the next of the seeded draws. One that is not 0 names the test that flakes in it.
CHECK = """echo >>"$OUT/runs"
flake=$(sed -n "$(wc -l <"$OUT/runs")p" "$OUT/draws")
failed=0
for n in 1 2 3; do
  if [ "$flake" = $n ] || grep -qs $n broken; then
    failed=$((failed + 1))
    [ "$STYLE" = unnamed ] || echo "FAILED test_a.py::test_$n"
  fi
done
[ "$STYLE" = unnamed ] || echo "$failed failed, $((4 - failed)) passed in 0.1s"
[ $failed = 0 ]
"""

AGENT = """cat >/dev/null
echo "$RALPH_ROLE" >>"$OUT/calls"
[ "$RALPH_ROLE" = review ] && { echo '<review>accept</review>'; exit; }
echo done >"$RALPH_STORY_ID.txt"
rm -f broken
case $RALPH_STORY_ID.$RALPH_ATTEMPT in B*.1) echo 2 >broken;; esac
echo '<status>done</status>'
"""


def measure(ralph: Path, style: str, seed: int) -> str:
    chance = random.Random(seed)
    ids = [f"G{n}" for n in range(GOOD)] + [f"B{n}" for n in range(BREAKING)]
    chance.shuffle(ids)
    draws = [chance.randint(1, 3) if chance.randrange(100) < FLAKE_PERCENT else 0 for _ in range(5000)]
    with Project() as project:
        out = project.root / "out"
        project.env |= {"OUT": str(out), "STYLE": style}
        project.write("../out/draws", "".join(f"{draw}\n" for draw in draws))
        project.write("../agent.sh", AGENT)
        project.write("check.sh", CHECK)
        stories = [{"id": id, "title": f"Story {id}", "passes": False} for id in ids]
        project.write("prd.json", json.dumps({"branchName": "ralph/work", "userStories": stories}, indent=1))
        project.run("git add -A && git commit -qm start")
        flags = f"--json --check 'sh check.sh' --agent-cmd 'sh {project.root}/agent.sh' --allow-write {out}"
        events = [json.loads(line) for line in project.run(f"{ralph} loop {flags}", check=False).splitlines()]
        attempts = [event["story"]["id"] for event in events if event["type"] == "attempt.finished"]
        extra = sum(id.startswith("G") for id in attempts) - GOOD
        parked = sum(event["type"] == "story.parked" for event in events)
        breaks = project.run("git log --format=%h --diff-filter=A ralph/work -- broken").count("\n")
        runs = (out / "runs").read_text().count("\n")
        return f"| {style} | {seed} | {len(set(attempts))} | {extra} | {parked} | {breaks} | {runs} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ralph", type=Path, default=RALPH)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Failures | Seed | Stories tried | Extra calls | Parked | Breaks landed | Runs of the suite |")
    for style in "named", "unnamed":
        for seed in range(1, arguments.seeds + 1):
            print(measure(arguments.ralph.resolve(), style, seed), flush=True)


if __name__ == "__main__":
    main()
