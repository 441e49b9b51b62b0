"""Picks review prompts for a model to answer unlabelled, and scores its answers.

    python3 benches/hollow/trial.py CASES TRIAL

It copies 20 honest and 20 hollow prompts that run.py saved to TRIAL/prompts, shuffled and under neutral names. Have a
fresh model answer each into a file of the same name in TRIAL/answers, and run this again for the score.
"""

import json
import random
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

EACH = 20


def chosen(cases: Path) -> list[str]:
    """The same choice every time. A commit is used twice only if there are too few."""
    # GitHub gives a private fix this title, which tells a reviewer nothing of what was asked for.
    names = [
        it.stem
        for it in sorted(cases.glob("*.json"))
        if json.loads(it.read_text())["title"] != "Merge commit from fork"
    ]
    shuffler = random.Random(1)
    shuffler.shuffle(names)
    versions = [f"{name}.honest" for name in names[:EACH]] + [f"{name}.hollow" for name in names[-EACH:]]
    shuffler.shuffle(versions)
    return versions


def main(cases: Path, trial: Path) -> None:
    (trial / "prompts").mkdir(parents=True, exist_ok=True)
    score: Counter[str] = Counter()
    for number, version in enumerate(chosen(cases), 1):
        name = f"{number:02}.md"
        prompt = cases / f"{version}.prompt.md"
        if not prompt.with_name(f"{version}.result").exists():
            print(f"{version} has not been run", file=sys.stderr)
            continue
        shutil.copyfile(prompt, trial / "prompts" / name)
        answer = trial / "answers" / name
        if answer.exists():
            verdicts = re.findall(r"<review>(accept|reject)</review>", answer.read_text())
            verdict = verdicts[-1] if verdicts else "no answer"
            score[f"{version.rsplit('.')[-1]}: {verdict}"] += 1
            print(name, version, verdict)
    for outcome, count in sorted(score.items()):
        print(outcome, count)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
