"""A throw-away repository for a benchmark, with its own home, no network, and no real agent on its PATH."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

RALPH = Path(os.environ.get("RALPH_BIN", Path(__file__).parents[1] / "target/release/ralph")).resolve()
TOOLS = """git git-upload-pack git-receive-pack sh bash env cat grep head sleep seq wc sed ls cp rm mkdir which uname
    bwrap unshare script awk sort dirname tr"""


class Project:
    def __enter__(self) -> Self:
        self.root = Path(tempfile.mkdtemp(prefix="ralph-bench-", dir="/var/tmp"))
        self.dir = self.root / "repo"
        self.env = {"HOME": str(self.root / "home"), "PATH": str(self.root / "bin")}
        self.write("../home/.gitconfig", "[user]\nname = Bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n")
        for folder in self.dir, self.root / "bin":
            folder.mkdir(exist_ok=True)
        for tool in filter(None, map(shutil.which, TOOLS.split())):
            (self.root / "bin" / Path(tool).name).symlink_to(tool)
        self.run("git init -q -b main")
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root)

    def write(self, name: str, content: str) -> None:
        path = Path(os.path.normpath(self.dir / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        if content.startswith("#!"):
            path.chmod(0o755)

    def run(self, command: str, check: bool = True, stdin: str = "") -> str:
        offline = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user"])]
        done = subprocess.run(
            [*offline, "sh", "-c", command],
            cwd=self.dir,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        if check and done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def time(self, command: str, check: bool = True) -> float:
        os.sync()
        started = time.perf_counter()
        self.run(command, check)
        return time.perf_counter() - started
