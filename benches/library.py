"""Recall on a model-labelled set, and time with 1,000 skills, through `ralph skill search` and `ralph loop`.

    cargo build --release --features embeddings && python3 benches/library.py MODEL-FOLDER

MODEL-FOLDER holds all-MiniLM-L6-v2's config.json, tokenizer.json and model.safetensors.
"""

import json
import random
import shlex
import statistics
import sys
from datetime import datetime
from pathlib import Path

from project import RALPH, Project

SET = json.loads((Path(__file__).parent / "retrieval.json").read_text())


def add_skill(project: Project, name: str, description: str, body: str) -> None:
    front = f"name: {name}\ndescription: {json.dumps(description)}"
    project.write(f".ralph/skills/{name}/SKILL.md", f"---\n{front}\n---\n{body}\n")


def recall(project: Project) -> list[str]:
    for name, (description, body) in SET["skills"].items():
        add_skill(project, name, description, body)
    results = []
    for title, wanted in SET["stories"]:
        lines = project.run(f"{RALPH} skill search --json {shlex.quote(title)}").splitlines()
        results.append((wanted, [json.loads(line)["name"] for line in lines]))
    needy = [(wanted, found) for wanted, found in results if wanted]
    others = [found for wanted, found in results if not wanted]
    return [
        f"{sum(found[:1] == [wanted] for wanted, found in needy)} of {len(needy)}",
        f"{sum(wanted in found for wanted, found in needy)} of {len(needy)}",
        f"{sum(map(bool, others))} of {len(others)}",
    ]


def times(project: Project) -> list[str]:
    draw = random.Random(1)
    words = " ".join(text for texts in SET["skills"].values() for text in texts).split()
    for number in range(1000 - len(SET["skills"])):
        add_skill(project, f"skill-{number}", " ".join(draw.sample(words, 12)), " ".join(draw.sample(words, 150)))
    search = f"{RALPH} skill search 'Add a priority column to the orders table'"
    first, later = project.time(search), statistics.median(project.time(search) for _ in range(5))

    stories = [{"id": f"S{n}", "title": title} for n, (title, _) in enumerate(SET["stories"])]
    project.write("prd.json", json.dumps({"userStories": stories}))
    project.run("git add -A && git commit -qm start")
    agent = "cat >/dev/null; echo x >$RALPH_STORY_ID; echo '<status>done</status>'"
    events = map(json.loads, project.run(f"{RALPH} loop --json --review never --agent-cmd {shlex.quote(agent)}").splitlines())
    moments = {(event["type"], event.get("attempt")): datetime.fromisoformat(event["at"]) for event in events}
    choices = [at - moments["attempt.started", n] for (kind, n), at in moments.items() if kind == "attempt.skills"]
    each = statistics.median(choice.total_seconds() for choice in choices)
    return [f"{first:.2f} s", f"{later:.2f} s", f"{1000 * each:.0f} ms"]


if __name__ == "__main__":
    print("| Ranking | First | Among those shown | Needless | First search | Later searches | Each story |")
    for title, model in [("BM25", "none"), ("BM25 and MiniLM", str(Path(sys.argv[1]).resolve()))]:
        with Project() as project:
            project.env["RALPH_EMBEDDING_MODEL"] = model
            project.run("mkdir .git/ralph")
            print(f"| {' | '.join([title, *recall(project), *times(project)])} |", flush=True)
