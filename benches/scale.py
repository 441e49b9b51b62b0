"""Times the commands that read records, on usual inputs and on ten times the usual.

cargo build --release && python3 benches/scale.py
"""

import json
import statistics

from project import RALPH, Project


def fill_journal(project: Project, stories: int, attempts: int) -> None:
    """Repeats the records of one real failed attempt."""
    backlog = [{"id": f"US-{n}", "title": f"Story {n}", "description": "words " * 60} for n in range(stories)]
    project.write("prd.json", json.dumps({"userStories": backlog}, indent=2))
    project.run(f"{RALPH} loop 1 --agent-cmd 'echo x >broken' --check '! ls broken'", check=False)
    journal = project.dir / ".git/ralph/journal.jsonl"
    opening, *attempt, closing = map(json.loads, journal.read_text().splitlines())
    copies = (record | {"attempt": number} for number in range(1, attempts + 1) for record in attempt)
    journal.write_text("".join(json.dumps(it, separators=(",", ":")) + "\n" for it in [opening, *copies, closing]))


def fill_history(project: Project, commits: int) -> None:
    """Only the first commits change both source and tests, so a bench has to look at them all."""

    def file(path: str, content: str) -> str:
        return f"M 644 inline {path}\ndata {len(content)}\n{content}\n"

    stream = []
    for n in range(commits):
        stream.append(f"commit refs/heads/main\ncommitter B <b@example.invalid> {n} +0000\ndata <<.\nAdd {n}\n.\n")
        stream.append(file(f"src/{n // 100}/{n}.txt", f"{n}\n"))
        stream.append(file(f"tests/{n}.sh", f"test -e src/0/{n}.txt\n") if n <= 10 else "")
    project.run("git fast-import --quiet && git reset -q --hard", stdin="".join(stream))


def median_ms(project: Project, command: str, repeats: int = 5) -> float:
    return 1000 * statistics.median(project.time(f"{RALPH} {command} >/dev/null") for _ in range(repeats))


def measure(scale: int) -> dict[str, float]:
    with Project() as project:
        fill_journal(project, 500 * scale, 5000 * scale)
        times = {command: median_ms(project, command) for command in ["status", "log", "report", "report --html r"]}
    with Project() as project:
        fill_history(project, 1000 * scale)
        check = "for t in tests/*; do sh $t || exit; done"
        times["bench build"] = median_ms(project, f"bench build --unchecked --check '{check}'", 3)
    with Project() as project:
        fill_history(project, 1000 * scale)
        project.write("../in/prd.json", json.dumps([{"title": "Make it", "verify": "test -e made"}]))
        project.write("../in/hidden/none", "")
        project.run(f"{RALPH} bench import ../in")
        times["a whole rollout"] = median_ms(project, "bench run --split train --agent-cmd ': >made'", 3)
    return times


if __name__ == "__main__":
    usual, large = measure(1), measure(10)
    print("| Command | Usual | Ten times |\n| --- | --- | --- |")
    for command in usual:
        print(f"| `{command}` | {usual[command]:.0f} ms | {large[command]:.0f} ms |")
