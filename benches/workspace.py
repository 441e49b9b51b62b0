"""Times the start of a run beside `cp -a`, on a project with 50,000 ignored files and a warm Cargo `target`.

    cargo build --release && python3 benches/workspace.py TARGET [NODE_MODULES]

TARGET is any Cargo build folder. NODE_MODULES is copied in as often as it takes to reach 50,000 files;
without it, small files are made up.
The time is for a whole `ralph loop` on a finished backlog, which fills the workspace and runs one check there.
"""

import json
import shutil
import statistics
import sys
from pathlib import Path

from project import RALPH, Project

FILES = 50_000
ROUNDS = 3


def count_files(folder: Path) -> int:
    return sum(1 for path in folder.rglob("*") if not path.is_dir())


def lay_out(project: Project, target: Path, modules: Path | None) -> None:
    project.write("prd.json", json.dumps({"userStories": [{"id": "S1", "title": "Done", "passes": True}]}))
    project.write(".gitignore", "node_modules\ntarget\n")
    project.run("git add -A && git commit -qm start")
    shutil.copytree(target, project.dir / "target", symlinks=True)
    if modules is None:
        for index in range(FILES):
            project.write(f"node_modules/package-{index // 50}/lib-{index % 5}/{index}.js", "// code\n" * 400)
        return
    for copy in range(-(-FILES // count_files(modules))):
        shutil.copytree(modules, project.dir / f"packages/{copy}/node_modules", symlinks=True)


def main(target: Path, modules: Path | None) -> None:
    loop = f"{RALPH} loop --agent-cmd true --check 'test -e target/CACHEDIR.TAG'"
    times: dict[str, list[float]] = {"cp -a": [], "first start": [], "later start": []}
    with Project() as project:
        lay_out(project, target, modules)
        size = sum(path.lstat().st_size for path in project.dir.rglob("*")) / 1e9
        print(f"{count_files(project.dir):,} files, {size:.1f} GB")
        for _ in range(ROUNDS):
            times["cp -a"].append(project.time("cp -a . ../copy"))
            project.run("rm -r ../copy")
            times["first start"].append(project.time(loop))
            times["later start"].append(project.time(loop))
            project.run(f"{RALPH} prune --all")
    floor = statistics.median(times["cp -a"])
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds):.2f} s, {statistics.median(seconds) / floor:.2f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else None)
