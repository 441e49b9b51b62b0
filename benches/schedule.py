"""Times ralph beside the two other runners that work in parallel, with a stand-in agent that only sleeps.

    npm install --prefix DIR ralph-tui ralphy-cli bun
    cargo build --release && RIVALS=DIR python3 benches/schedule.py [chains|large|graphs|serial|flat]...

Without RIVALS, only ralph runs. Every runner gets an empty environment, a new home and no network.
"""

import json
import os
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path

from project import RALPH, Project

JOBS = 8

# The rivals run no check themselves, so there the agent does: every runner pays for one check a story.
STAND_IN = r"""#!/bin/sh
[ "$1" = --version ] && { echo '2.1.0 (Claude Code)'; exit; }
id=${RALPH_STORY_ID:-$({ echo "$*"; cat; } | grep -A1 -E '^(## Your Task|## Task|TASK)|-p ' | grep -oE 'US-[0-9]+' | head -n1)}
if [ -n "$id" ]; then
  read -r seconds needs <"$PLAN/$id"
  for need in $needs; do [ -e "$need.txt" ] || echo "$id" >>"$PLAN/too-early"; done
  sleep "$seconds"
  echo "$id" >"$id.txt"
  [ -n "$RALPH_STORY_ID" ] || ./check.sh
  [ -z "$AGENT_COMMITS" ] || { git add "$id.txt" && git commit -qm "$id"; }
fi
text='<promise>COMPLETE</promise>\n<status>done</status>'
printf '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$text"
printf '{"type":"result","subtype":"success","is_error":false,"result":"%s","usage":{"output_tokens":1}}\n' "$text"
"""

TUI_SETTINGS = """configVersion = "2.1"
defaultAgent = "claude"
tracker = "json"
autoCommit = true
iterationDelay = 0
agents = [{ name = "claude", plugin = "claude", default = true }]
notifications.enabled = false
"""


@dataclass(frozen=True)
class Workload:
    """Each story's seconds and the earlier stories that it needs."""

    stories: list[tuple[float, list[int]]]
    check: float = 0
    files: int = 0

    def lower_bound(self) -> float:
        """The critical path, or all the work shared evenly, with one check a story."""
        ends: list[float] = []
        for seconds, needs in self.stories:
            ends.append(seconds + self.check + max((ends[need] for need in needs), default=0))
        return max(*ends, sum(seconds + self.check for seconds, _ in self.stories) / JOBS)

    def lay_out(self, project: Project) -> None:
        stories = []
        for index, (seconds, needs) in enumerate(self.stories):
            story = {"id": name(index), "title": f"Story {index}", "description": "Do it.", "priority": index + 1}
            stories.append(story | {"acceptanceCriteria": [], "dependsOn": list(map(name, needs)), "passes": False})
            project.write(f"../plan/{name(index)}", f"{seconds} {' '.join(map(name, needs))}\n")
        project.write("prd.json", json.dumps({"name": "bench", "userStories": stories}, indent=2))
        project.write("check.sh", f"#!/bin/sh\nsleep {self.check}\n" if self.check else "#!/bin/sh\n")
        project.write("../bin/claude", STAND_IN)
        for index in range(self.files):
            project.write(f"src/{index // 100}/{index}.txt", f"{index}\n" * 50)
        project.env["PLAN"] = str(project.root / "plan")
        project.run("git add -A && git commit -qm start")


def name(index: int) -> str:
    return f"US-{index + 1:03}"


def ralph(project: Project, _: Workload) -> str:
    return f"{RALPH} loop --jobs {JOBS} --review never --check ./check.sh --allow-write $PLAN"


def ralph_tui(project: Project, _: Workload) -> str:
    project.write(".ralph-tui/config.toml", TUI_SETTINGS)
    project.write(".git/info/exclude", ".ralph-tui/\n")
    modules = Path(os.environ["RIVALS"]) / "node_modules"
    flags = f"--headless --no-setup --no-notify --iterations 999 --parallel {JOBS} --direct-merge"
    return f"{modules}/.bin/bun {modules}/ralph-tui/dist/cli.js run --prd ./prd.json {flags}"


def ralphy(project: Project, workload: Workload) -> str:
    @cache
    def depth(index: int) -> int:
        return 1 + max(map(depth, workload.stories[index][1]), default=0)

    order = sorted(range(len(workload.stories)), key=depth)
    tasks = [{"title": name(n), "description": name(n), "completed": False, "parallel_group": depth(n)} for n in order]
    project.write("tasks.json", json.dumps({"tasks": tasks}))
    project.write(".git/info/exclude", ".ralphy*/\n")
    project.run("git add -A && git commit -qm tasks")
    program = Path(os.environ["RIVALS"]) / "node_modules/ralphy-cli/dist/ralphy-linux-x64"
    flags = f"--max-iterations 999 --retry-delay 1 --no-browser --parallel --max-parallel {JOBS}"
    return f"AGENT_COMMITS=1 {program} --claude --json tasks.json {flags}"


def race(title: str, workload: Workload) -> None:
    runners: list[Callable[[Project, Workload], str]] = [ralph, ralph_tui, ralphy]
    cells = []
    for runner in runners if "RIVALS" in os.environ else runners[:1]:
        with Project() as project:
            workload.lay_out(project)
            seconds = project.time(runner(project, workload), check=runner is ralph)
            missing = len(workload.stories) - len(project.run("git ls-tree --name-only HEAD | grep US- || true").split())
            early = len(set(project.run("cat $PLAN/too-early 2>/dev/null || true").split()))
        faults = [f"{count} {what}" for count, what in [(missing, "not landed"), (early, "started too early")] if count]
        cells.append(", ".join([f"{seconds:.1f} s, {seconds / workload.lower_bound():.2f}x", *faults]))
    print(f"| {title} | {workload.lower_bound():.1f} s | {' | '.join(cells)} |", flush=True)


def chains(files: int = 0) -> None:
    """Eight chains of three, with the one long story at a different place from chain to chain."""
    stories = [(8.0 if n % 3 == n // 3 % 3 else 1.0, [n - 1] if n % 3 else []) for n in range(24)]
    race(f"24 stories in 8 chains, {files:,} files", Workload(stories, files=files))


def graphs() -> None:
    first = int(os.environ.get("SEED", random.randrange(10_000)))
    for seed in range(first, first + 3):
        draw = random.Random(seed)
        needs = [draw.sample(range(n), min(n, draw.choice([0, 1, 1, 2]))) for n in range(24)]
        stories = [(round(min(draw.lognormvariate(1.1, 0.7), 12), 1), earlier) for earlier in needs]
        race(f"Random graph {seed}, 2 s checks", Workload(stories, check=2))


AGENT = "cat >/dev/null; sleep 0.04; echo x >$RALPH_STORY_ID.txt; echo Done.; echo '<status>done</status>'"
IN_SERIES = f"{RALPH} loop --review never --check ./check.sh --agent-cmd agent --json"


def in_series(project: Project, count: int) -> None:
    Workload([(0, [])] * count).lay_out(project)
    project.write("../bin/agent", f"#!/bin/sh\n{AGENT}\n")


def serial() -> None:
    bare = "for n in $(seq 30); do RALPH_STORY_ID=$n agent <prd.json && ./check.sh && git add -A && git commit -qm $n; done"
    times: dict[str, list[float]] = {bare: [], IN_SERIES: []}
    for command in [bare, IN_SERIES] * 5:
        with Project() as project:
            in_series(project, 30)
            times[command].append(project.time(command))
    floor, ours = map(statistics.median, times.values())
    print(f"30 stories in series: {ours:.2f} s against a shell loop's {floor:.2f} s, {ours / floor:.2f}x,", end=" ")
    print(f"{(ours - floor) / 30 * 1000:.0f} ms more a story")


def flat() -> None:
    """The median over the 15 stories around the tenth, and over the last 15 of a thousand."""
    with Project() as project:
        in_series(project, 1001)
        events = map(json.loads, project.run(IN_SERIES).splitlines())
        starts = [datetime.fromisoformat(event["at"]) for event in events if event["type"] == "attempt.started"]
        gaps = [(later - earlier).total_seconds() * 1000 for earlier, later in pairwise(starts)]
        early, late = statistics.median(gaps[2:17]), statistics.median(gaps[-15:])
        small, large = (int(project.run(f"wc -c <.git/ralph/attempts/{n}/prompt.md")) for n in (10, 1000))
    print(f"Story 1,000 against story 10: {late:.0f} ms to {early:.0f} ms, {late / early:.2f}x;", end=" ")
    print(f"{large} bytes to {small}, {large / small:.2f}x")


PARTS: dict[str, Callable[[], None]] = {
    "chains": chains,
    "large": lambda: chains(20_000),
    "graphs": graphs,
    "serial": serial,
    "flat": flat,
}

if __name__ == "__main__":
    print("| Workload | Lower bound | ralph | ralph-tui | ralphy |\n| --- | --- | --- | --- | --- |")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
