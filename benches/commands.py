"""Times the everyday commands on real repositories, with short records and with long ones.

    cargo build --release && python3 benches/commands.py REPOSITORY...

Each repository is cloned, and none of its code is run: the agent is a stand-in, and the tools of the checks
that ralph detects are not on its PATH.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from project import RALPH, Project

AGENT = """#!/bin/sh
cat >/dev/null
[ "$RALPH_ROLE" = review ] && { echo '<review>accept</review>'; exit; }
[ "$RALPH_ROLE" = plan ] && { echo "$PLAN"; exit; }
[ -n "$SLOW" ] && sleep 600
echo "$RALPH_STORY_ID" >"$RALPH_STORY_ID.txt"
echo 'It now does what the story asks for. There is a test of that, too.'
echo '<status>done</status>'
"""

MCP_REQUESTS = """\
{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},\
"clientInfo":{"name":"bench","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
"""

# These change nothing, and are timed three times.
READING = [
    "status",
    "log",
    "log 1",
    "report",
    "report --html ../report.html",
    "loop --dry-run",
    "checks",
    "skill list",
    "skill search words",
    "bench list",
    "mcp <../requests",
    "watch",
]

# These are timed once, in this order. The last story is open, and the first has landed.
WRITING = [
    "doctor",
    "hint words",
    "story add More",
    "story answer LAST words",
    "story skip LAST",
    "story retry LAST",
    "plan deps --yes",
    "repair",
    "loop 1",
    "loop 4 --jobs 4",
    "loop 1 --push",
    "loop 3 --push",
    "sync",
    "story rework US-0 words",
    "story drop LAST",
    "prune --all",
    "init --ci github",
]

# These are timed last, beside a run whose agent is busy.
STEERING = ["pause", "resume", "stop"]
OPEN_STORIES = 12


def commit_backlog(project: Project, count: int, done: int) -> None:
    stories = []
    for n in range(count):
        criteria = [f"Criterion {number} of story {n} holds" for number in range(5)]
        story = {"id": f"US-{n}", "title": f"Story {n}", "description": "words " * 60, "acceptanceCriteria": criteria}
        stories.append(story | {"dependsOn": [f"US-{n // 2}"] if n else [], "passes": n < done})
    project.write("prd.json", json.dumps({"branchName": "ralph/bench", "userStories": stories}, indent=2))
    entries = (f"## 2026-01-01 - US-{n}\n{'words ' * 60}\n---\n" for n in range(done))
    project.write("progress.txt", "".join(entries))
    project.run("git add -A && git commit -qm backlog")


def fill_journal(project: Project, count: int, attempts: int) -> None:
    """Lands the first story, and repeats that run's records for the others that are to be done, 100 attempts to a run."""
    journal = project.dir / ".git/ralph/journal.jsonl"
    project.run(f"{RALPH} loop 1", check=False)
    text = journal.read_text()
    run = list(map(json.loads, text.splitlines()))
    # A skip is the shortest way to the journal's own names for the stories.
    project.run(f"{RALPH} story skip {' '.join(f'US-{n}' for n in range(1, count - OPEN_STORIES))}")
    stories = [json.loads(line)["story"] for line in journal.read_text().removeprefix(text).splitlines()]

    records: list[dict[str, Any]] = []
    for number in range(2, attempts + 1):
        if number % 100 == 2:
            records += [run[-1], run[0]] if records else [run[0]]
        for record in run:
            if "attempt" in record:
                story = {"story": stories[number % len(stories)]} if "story" in record else {}
                records.append(record | {"attempt": number} | story)
    journal.write_text(text + "".join(json.dumps(it, separators=(",", ":")) + "\n" for it in [*records, run[-1]]))


def seconds(project: Project, command: str) -> float:
    if command == "watch":
        # In a terminal, until it has drawn its first screen and read the key that ends it.
        return project.time(f"printf q | script -qec '{RALPH} watch' /dev/null")
    if command == "stop":
        return project.time(f"{RALPH} stop && while kill -0 $(cat ../pid); do sleep 0.01; done")
    # A run that stops at its cap exits with 3, and `doctor` with 1 if it has a complaint.
    return project.time(f"{RALPH} {command} >../output 2>&1 || [ $? != 2 ] || ! cat ../output")


def measure(repository: Path, count: int, attempts: int) -> dict[str, float]:
    with Project() as project:
        project.run(f"git clone -q --bare {repository} ../origin && rm -rf .git && git clone -q ../origin .")
        project.write("../bin/agent", AGENT)
        project.write("../requests", MCP_REQUESTS)
        project.write("ralph.toml", "agent_cmd = 'agent'\nsetup = 'true'\n")
        commit_backlog(project, count, done=0)
        project.run("git push -q")
        fill_journal(project, count, attempts)
        commit_backlog(project, count, done=count - OPEN_STORIES)
        times = {command: statistics.median(seconds(project, command) for _ in range(3)) for command in READING}
        project.env["PLAN"] = json.dumps({f"US-{n}": [f"US-{n // 2}"] for n in range(count - OPEN_STORIES, count)})
        times |= {command: seconds(project, command.replace("LAST", f"US-{count - 1}")) for command in WRITING}
        project.run("git add -A && git commit -qm nightly")
        project.run(f"SLOW=1 {RALPH} loop >../live 2>&1 & echo $! >../pid")
        project.run("until grep -q started ../live; do kill -0 $(cat ../pid) || exit; sleep 0.1; done")
        return times | {command: seconds(project, command) for command in STEERING}


if __name__ == "__main__":
    columns = {
        f"{Path(repository).name}, {count:,} stories": measure(Path(repository).resolve(), count, attempts)
        for repository in sys.argv[1:]
        for count, attempts in [(20, 30), (1000, 10_000)]
    }
    print(f"| Command | {' | '.join(columns)} |\n| --- |{' --- |' * len(columns)}")
    for command in READING + WRITING + STEERING:
        print(f"| `{command}` | {' | '.join(f'{times[command]:.2f} s' for times in columns.values())} |")
