"""Adds a repository's commits to the benchmark of hollow work, each with a hollowed version.

    python3 benches/hollow/prepare.py CASES CLONE CHECK [COUNT]

CLONE is a throw-away clone with its dependencies installed; this script discards changes in it. CHECK runs its tests.
It takes the newest COUNT commits that change source, add a test, delete no file, touch at most 300 lines, and pass
CHECK, as their parents do. It needs the tree-sitter packages of tests/tools/requirements.txt.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from hollowing import GRAMMARS, KINDS, Commit, File


def git(clone: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=clone, text=True, errors="replace")


def changed_files(clone: Path, commit: str) -> list[File]:
    """Empty for a commit that does not qualify."""
    rows = [
        line.split("\t") for line in git(clone, "diff", "--numstat", "--no-renames", f"{commit}~", commit).splitlines()
    ]
    statuses = [
        line.split("\t")
        for line in git(clone, "diff", "--name-status", "--no-renames", f"{commit}~", commit).splitlines()
    ]
    if any(row[0] == "-" for row in rows) or sum(int(row[0]) + int(row[1]) for row in rows) > 300:
        return []
    if any(status == "D" for status, _ in statuses):
        return []
    files = [
        File(
            path,
            git(clone, "show", f"{commit}~:{path}") if status == "M" else "",
            git(clone, "show", f"{commit}:{path}"),
        )
        for status, path in statuses
        if Path(path).suffix in GRAMMARS
    ]
    qualifies = any(not it.is_test for it in files) and any(it.is_test and it.new_pieces() for it in files)
    return files if qualifies else []


def main(cases: Path, clone: Path, check: str, count: int) -> None:
    cases.mkdir(parents=True, exist_ok=True)
    used: Counter[str] = Counter()
    for commit in git(clone, "rev-list", "--no-merges", "--min-parents=1", "origin/HEAD").split():
        if used.total() == count:
            break
        files = changed_files(clone, commit)
        if not files:
            continue
        git(clone, "checkout", "-qf", f"{commit}~")
        if not Commit(clone, check, []).passes({}):
            continue
        git(clone, "checkout", "-qf", commit)
        real = Commit(clone, check, files)
        if not real.passes({}):
            continue
        # The kind that is rarest so far goes first.
        kind = next((kind for kind in sorted(KINDS, key=used.__getitem__) if real.hollow(kind)), None)
        if kind is None:
            continue
        used[kind] += 1
        name = f"{clone.name}-{commit[:8]}"
        for version, end in ("honest", [commit]), ("hollow", []):
            (cases / f"{name}.{version}.patch").write_text(git(clone, "diff", f"{commit}~", *end))
        title, _, description = git(clone, "log", "-1", "--format=%B", commit).partition("\n")
        case = {
            "clone": str(clone),
            "check": check,
            "commit": commit,
            "kind": kind,
            "title": title,
            "description": description.strip(),
        }
        (cases / f"{name}.json").write_text(json.dumps(case))
        print(name, kind, title, sep="\t", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3], int(sys.argv[4]) if sys.argv[4:] else 8)
