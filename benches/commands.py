"""Times the commands on real repositories, under the default settings.

    cargo build --release && python3 benches/commands.py REPOSITORY[:STORIES]...

The backlog has 20 stories unless STORIES says otherwise, and the records have ten attempts for each story.
Each repository is cloned, and none of its code is run: the agent is a stand-in, and so is each tool of the
checks and installs that ralph detects.
"""

import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from project import RALPH, Project

# A worker copies one of the project's tests and touches one of its sources, so that there is a change to examine.
AGENT = r"""#!/bin/sh
prompt=$(cat)
case $RALPH_ROLE:$prompt in
*"about to join a benchmark"*) echo '<verdict>keep</verdict>' ;;
review:*) echo '<review>accept</review>' ;;
plan:*"Write the PRD"*) echo '# A plan' ;;
plan:*"Turn the material"*) cat "$ANSWERS/backlog" ;;
plan:*"Break it into"*) cat "$ANSWERS/split" ;;
plan:*) cat "$ANSWERS/deps" ;;
learn:*"library of small skills"*) cp "$ANSWERS"/skill/* "$RALPH_SKILL_DIR" ;;
learn:*) echo "Rule $$." >>"$RALPH_SKILL_DIR/SKILL.md" ;;
work:*)
  [ -n "$SLOW" ] && sleep 600
  echo "$RALPH_STORY_ID" >"$RALPH_STORY_ID.txt"
  cp "$A_TEST" "${A_TEST%/*}/test_$RALPH_STORY_ID${A_TEST##*/}"
  echo >>"$(echo "$SOURCES" | sed -n "$((${RALPH_STORY_ID##*[!0-9]} % 20 + 1))p")"
  echo 'It now does what the story asks for. There is a test of that, too.'
  echo '<status>done</status>' ;;
esac
"""
TOOL = "#!/bin/sh\n"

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
    "skill show",
    "skill search words",
    "bench list",
    "mcp <../requests",
    "watch",
    "completions bash",
    "man ../man",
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
    "loop 1",
    "loop 4 --jobs 4",
    "loop 1 --push",
    "loop 3 --push",
    "sync",
    "story rework US-0 words",
    "story drop LAST",
    "init --ci github",
    "bench import ../bench",
    "bench show B-0",
    "bench reword B-0 words",
    "bench check B-1",
    "bench drop B-2",
    "bench run --split train",
    "evolve --yes --freeze-learn --rounds 1 --gate one-pass",
    "skill import ../answers/skill",
    "skill export --to ../exported",
    "demo --dir ../demo",
]

# These are timed in this order, on a new backlog of two stories. Their `verify` cannot pass, so they are parked.
AFTER_FAILURE = [
    "plan 'An idea' --yes --prd next.json",
    "plan split US-001 --yes --prd next.json",
    "repair --prd next.json",
    "skill improve",
    "prune --all",
]

# These are timed beside a run whose agent is busy.
STEERING = ["pause", "resume", "stop"]

# What must have happened first, for a command to have something to do.
PREPARATIONS = {
    "sync": "git switch -q $TRUNK && : >new && git add new && git commit -qm new && git push -q && git switch -q -",
    "repair": f"git add -A && git commit -qm plan && ! {RALPH} loop --prd next.json",
}
OPEN_STORIES = 12


def install_stand_ins(project: Project) -> None:
    project.write("../bin/agent", AGENT)
    project.write("ralph.toml", f"agent_cmd = 'agent'\nallow_read = ['{project.root}/answers']\n")
    for row in project.run(f"{RALPH} checks").splitlines()[1:]:
        if len(cells := re.split("  +", row)) < 3:
            continue
        _, folder, command, *_ = cells
        program, *arguments = [word for word in command.split() if "=" not in word]
        if program == "sh" or "/" in program:
            project.write(f"{folder}/{arguments[0] if program == 'sh' else program}", TOOL)
        else:
            project.write(f"../bin/{program}", TOOL)
    code = re.findall(r"(?m)^[\w/.-]+\.(?:py|js|ts|go|rs|java)$", project.run("git ls-files"))
    tests = [path for path in code if re.search(r"/test_\w+\.py|[._](test|spec)\.|Tests?\.java|tests/.*\.rs", path)]
    sources = [path for path in code if "test" not in path.lower() and "config" not in path]
    project.env["A_TEST"] = tests[0]
    project.env["SOURCES"] = "\n".join(sources[-1 - n % len(sources)] for n in range(20))


def write_inputs(project: Project, count: int) -> None:
    """What the stand-in answers, and what some commands read."""
    project.env["ANSWERS"] = f"{project.root}/answers"
    story = {"title": "Step", "description": "words", "acceptanceCriteria": ["It holds"], "verify": ["test -e never"]}
    tasks = [{"id": f"B-{n}", "title": f"Task {n}", "verify": f"sh hidden/t.sh B-{n} {n % 2}"} for n in range(11)]
    documents = {
        "answers/deps": {f"US-{n}": [f"US-{n // 2}"] for n in range(count - OPEN_STORIES, count + 1)},
        "answers/backlog": {"branchName": "ralph/next", "userStories": [story | {"id": "US-001", "priority": 1}]},
        "answers/split": [story, story | {"title": "Next step"}],
        "answers/skill/tests.yaml": [{"task": "Make a file", "verify": "ls ./*.txt"}],
        "bench/prd.json": {"userStories": tasks},
    }
    for name, document in documents.items():
        project.write(f"../{name}", json.dumps(document))
    project.write("../answers/skill/SKILL.md", "---\nname: skill\ndescription: Step words\n---\n\nMake the file.\n")
    project.write("../bench/hidden/t.sh", "test -e $1.txt && [ $2 = 0 ]\n")
    project.write("../requests", MCP_REQUESTS)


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
    if preparation := PREPARATIONS.get(command.split()[0]):
        project.run(preparation)
    if command == "watch":
        # In a terminal, until it has drawn its first screen and read the key that ends it.
        return project.time(f"printf q | script -qec '{RALPH} watch' /dev/null")
    if command == "stop":
        return project.time(f"{RALPH} stop && until [ -e ../ended ]; do sleep 0.01; done")
    # A run that stops at its cap exits with 3. These two exit with 1 for a complaint, or a story that stays parked.
    excused = 1 if command.startswith(("doctor", "repair")) else 3
    return project.time(f"{RALPH} {command} >../output 2>&1 || [ $? = {excused} ] || ! cat ../output")


def measure(repository: Path, count: int) -> dict[str, float]:
    with Project() as project:
        project.run(f"git clone -q --bare {repository} ../origin && rm -rf .git && git clone -q ../origin .")
        project.env["TRUNK"] = project.run("git branch --show-current").strip()
        install_stand_ins(project)
        write_inputs(project, count)
        commit_backlog(project, count, done=0)
        project.run("git push -q")
        fill_journal(project, count, attempts=10 * count)
        commit_backlog(project, count, done=count - OPEN_STORIES)
        times = {command: statistics.median(seconds(project, command) for _ in range(3)) for command in READING}
        times |= {command: seconds(project, command.replace("LAST", f"US-{count - 1}")) for command in WRITING}

        project.run("git add -A && git commit -qm nightly")
        project.run(f"(SLOW=1 {RALPH} loop; : >../ended) >../live 2>&1 &")
        project.run("until grep -q started ../live; do [ -e ../ended ] && exit 1; sleep 0.1; done")
        times |= {command: seconds(project, command) for command in STEERING}
        return times | {command: seconds(project, command) for command in AFTER_FAILURE}


if __name__ == "__main__":
    columns = {}
    for argument in sys.argv[1:]:
        repository, _, count = argument.partition(":")
        columns[Path(argument).name] = measure(Path(repository).resolve(), int(count or 20))
    print(f"| Command | {' | '.join(columns)} |\n| --- |{' --- |' * len(columns)}")
    for command in READING + WRITING + STEERING + AFTER_FAILURE:
        print(f"| `{command}` | {' | '.join(f'{times[command]:.2f} s' for times in columns.values())} |")
