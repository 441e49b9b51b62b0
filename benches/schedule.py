"""Times ralph beside the two other runners that work in parallel, with a stand-in agent that only sleeps.

    npm install --prefix RIVALS ralph-tui ralphy-cli bun
    cargo build --release && python3 benches/schedule.py [--rivals RIVALS] [--prds FOLDER] [PART]...

Without `--rivals`, only ralph runs. Every runner gets an empty environment, a new home and no network.
"""

import argparse
import json
import os
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from project import RALPH, Project

# The seconds that a story's work, its checks and its review take, where stories are reviewed.
WORK, CHECK, REVIEW = 4, 1, 2

# The rivals run no check themselves, so there the agent does: every runner pays for one check a story.
STAND_IN = r"""#!/bin/sh
[ "$1" = --version ] && { echo '2.1.0 (Claude Code)'; exit; }
id=${RALPH_STORY_ID:-$({ echo "$*"; cat; } | grep -A1 -E '^(## Your Task|## Task|TASK)|-p ' | grep -oE 'US-[0-9]+' | head -n1)}
text='<promise>COMPLETE</promise>\n<status>done</status>'
if [ "$RALPH_ROLE" = review ]; then
  sleep "$REVIEW"
  text='<review>accept</review>'
  if [ -e "$PLAN/reject-$RALPH_STORY_ID" ]; then rm "$PLAN/reject-$id"; text='No. <review>reject</review>'; fi
elif [ -n "$id" ]; then
  read -r seconds needs <"$PLAN/$id"
  for need in $needs; do [ -e "$need.txt" ] || echo "$id" >>"$PLAN/too-early"; done
  sleep "$seconds"
  echo "$id" >>"$id.txt"
  [ -z "$COLLIDES" ] || echo "$id, attempt $RALPH_ATTEMPT" >shared.txt
  [ -n "$RALPH_STORY_ID" ] || ./check.sh
  [ -z "$AGENT_COMMITS" ] || { git add "$id.txt" && git commit -qm "$id"; }
fi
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
    """Each story's seconds and the stories that it needs."""

    stories: list[tuple[float, list[int]]]
    check: float = 0
    review: float = 0
    files: int = 0
    # As after a clone, or after the clean-up that git starts by itself when it has this many objects.
    is_packed: bool = True
    jobs: int = 8
    # The stories that the reviewer rejects once.
    rejected: frozenset[int] = frozenset()
    # Every attempt rewrites the same line, so whatever was written on top of rejected work conflicts.
    collides: bool = False

    def critical_path(self, extra: float) -> float:
        """With `extra` seconds for each story on it."""

        @cache
        def end(index: int) -> float:
            seconds, needs = self.stories[index]
            return seconds + extra + max(map(end, needs), default=0)

        return max(map(end, range(len(self.stories))))

    def lower_bound(self) -> float:
        """The critical path, or all the work shared evenly if that is longer. It allows for no rejection."""
        verification = self.check + self.review
        shared_evenly = sum(seconds + verification for seconds, _ in self.stories) / self.jobs
        if not self.review:
            return max(self.critical_path(self.check), shared_evenly)
        # The first check, the workers, and then the verification of the last story and of the branch.
        return max(self.check + self.critical_path(0) + 2 * verification, shared_evenly)

    def with_rejections(self) -> "Workload":
        count = len(self.stories)
        return replace(self, rejected=frozenset(random.Random(count).sample(range(count), -(-count // 5))))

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
        for index in self.rejected:
            project.write(f"../plan/reject-{name(index)}", "")
        project.env["PLAN"] = str(project.root / "plan")
        project.env["REVIEW"] = str(self.review)
        project.env["COLLIDES"] = "yes" if self.collides else ""
        project.run("git add -A && git commit -qm start")
        if self.is_packed:
            project.run("git gc -q")


def name(index: int) -> str:
    return f"US-{index + 1:03}"


def ralph(_: Project, workload: Workload) -> str:
    review = "always" if workload.review else "never"
    return f"{RALPH} loop --jobs {workload.jobs} --review {review} --check ./check.sh --allow-write $PLAN"


def ralph_tui(project: Project, workload: Workload) -> str:
    project.write(".ralph-tui/config.toml", TUI_SETTINGS)
    project.write(".git/info/exclude", ".ralph-tui/\n")
    modules = OPTIONS.rivals.resolve() / "node_modules"
    flags = f"--headless --no-setup --no-notify --iterations 999 --parallel {workload.jobs} --direct-merge"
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
    program = OPTIONS.rivals.resolve() / "node_modules/ralphy-cli/dist/ralphy-linux-x64"
    flags = f"--max-iterations 999 --retry-delay 1 --no-browser --parallel --max-parallel {workload.jobs}"
    return f"AGENT_COMMITS=1 {program} --claude --json tasks.json {flags}"


def waste(project: Project) -> str:
    lines = (project.dir / ".git/ralph/journal.jsonl").read_text().splitlines()
    events = list(map(json.loads, lines))
    wasted = {event["attempt"] for event in events if event.get("is_wasted")}
    calls = [event["attempt"] for event in events if event["type"] == "agent.finished"]
    return f"{sum(attempt in wasted for attempt in calls)} of {len(calls)} calls wasted"


def race(title: str, workload: Workload) -> None:
    runners: list[Callable[[Project, Workload], str]] = [ralph]
    # The rivals review nothing, and so reject nothing.
    if OPTIONS.rivals and not workload.rejected:
        runners += [ralph_tui, ralphy]
    cells = []
    for runner in runners:
        with Project() as project:
            workload.lay_out(project)
            seconds = project.time(runner(project, workload), check=runner is ralph)
            missing = len(workload.stories) - len(project.run("git ls-tree --name-only HEAD | grep US- || true").split())
            early = len(set(project.run("cat $PLAN/too-early 2>/dev/null || true").split()))
            notes = [waste(project)] if workload.rejected else []
        notes += [f"{count} {what}" for count, what in [(missing, "not landed"), (early, "started too early")] if count]
        cells.append(", ".join([f"{seconds:.1f} s, {seconds / workload.lower_bound():.2f}x", *notes]))
    print(f"| {title} | {workload.lower_bound():.1f} s | {' | '.join(cells)} |", flush=True)


def reviewed(needs: list[list[int]], jobs: int) -> Workload:
    return Workload([(WORK, needed) for needed in needs], check=CHECK, review=REVIEW, jobs=jobs)


def one_chain() -> None:
    workload = reviewed([[n - 1] if n else [] for n in range(12)], jobs=3)
    race("12 stories in one chain, 3 jobs", workload)
    race("The same, a fifth rejected", workload.with_rejections())
    race("The same, and every rejection makes a conflict", replace(workload.with_rejections(), collides=True))


def graphs_in(folder: Path) -> Iterator[tuple[str, list[list[int]]]]:
    """The name and the graph of each PRD in which some story depends on another."""

    def needs_of(story: dict[str, Any]) -> list[str]:
        lists = (story.get(key) for key in ["dependsOn", "depends_on", "dependencies"])
        return [str(need) for needs in lists if isinstance(needs, list) for need in needs]

    for path in sorted(folder.glob("*.json")):
        try:
            prd = json.loads(path.read_bytes())
        except ValueError:
            continue
        for stories in prd.values() if isinstance(prd, dict) else [prd]:
            if isinstance(stories, list) and all(isinstance(story, dict) for story in stories):
                places = {str(story.get("id")): place for place, story in enumerate(stories)}
                graph = [[places[need] for need in needs_of(story) if need in places] for story in stories]
                if any(graph):
                    yield f"{path.stem.replace('+', '/')}, {len(graph)} stories", graph


def real() -> None:
    if not OPTIONS.prds:
        print("The real graphs are left out, for want of --prds.")
        return
    for title, graph in graphs_in(OPTIONS.prds):
        race(title, reviewed(graph, jobs=8))
        race("The same, a fifth rejected", reviewed(graph, jobs=8).with_rejections())


def eight_chains() -> Workload:
    """Of three stories each, with the one long story at a different place from chain to chain."""
    return Workload([(8.0 if n % 3 == n // 3 % 3 else 1.0, [n - 1] if n % 3 else []) for n in range(24)])


def chains() -> None:
    race("24 stories in 8 chains", eight_chains())


def large() -> None:
    workload = replace(eight_chains(), files=20_000)
    race("24 stories in 8 chains, with 20,000 files", workload)
    race("The same, with git's objects not packed", replace(workload, is_packed=False))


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
    "one-chain": one_chain,
    "real": real,
    "chains": chains,
    "large": large,
    "graphs": graphs,
    "serial": serial,
    "flat": flat,
}

PARSER = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
PARSER.add_argument("--rivals", type=Path, help="the folder that the other runners were installed in")
PARSER.add_argument("--prds", type=Path, help="a folder of real backlogs, for the part `real`")
PARSER.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
OPTIONS = PARSER.parse_args()

if __name__ == "__main__":
    print("| Workload | Lower bound | ralph | ralph-tui | ralphy |\n| --- | --- | --- | --- | --- |")
    for part in OPTIONS.parts or PARTS:
        PARTS[part]()
