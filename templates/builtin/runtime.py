"""The process behind the `python` tool. It reads a request a line, and answers with what the code changed."""

from __future__ import annotations

import ast
import contextlib
import json
import linecache
import os
import reprlib
import sys
import threading
import traceback
import types
from pathlib import Path
from typing import Any

# Private copies, so that nothing the code reads or prints can reach the agent as a message.
REQUESTS, REPLIES = open(os.dup(0), encoding="utf-8"), open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
VARIABLES = Path(os.environ["VARS"])
# Held by whoever reads REQUESTS next, so that no thread gets what is meant for another.
ASKING, OWNER = threading.Lock(), os.getpid()


class Scope(dict):  # type: ignore[type-arg]
    """Long outputs are read when first named, so they cost nothing until then and survive a restart."""

    def __missing__(self, name: str) -> str:
        if not (VARIABLES / name).is_file():
            raise KeyError(name)
        stored[name] = self[name] = (VARIABLES / name).read_bytes().decode("utf-8", "replace")
        return stored[name]


class Main(types.ModuleType):
    """Where pickle, and so multiprocessing, looks for what the code has defined."""

    def __getattr__(self, name: str) -> Any:
        if name not in scope:
            raise AttributeError(name)
        return scope[name]


class Sketch(reprlib.Repr):
    """Looks far enough into a value to notice most changes in place."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = self.maxdeque = 40

    def repr_instance(self, x: Any, level: int) -> str:
        has_fields = level > 0 and hasattr(x, "__dict__") and not isinstance(x, types.ModuleType)
        return self.repr1(dict(vars(x)), level - 1) if has_fields else super().repr_instance(x, level)


def send(message: dict[str, Any]) -> None:
    print(json.dumps(message, ensure_ascii=False).encode("utf-8", "replace").decode(), file=REPLIES, flush=True)


def llm_query(prompt: str) -> str:
    if os.getpid() != OWNER:
        raise RuntimeError("llm_query works in this process and its threads, and not in a child process")
    with ASKING:
        send({"query": str(prompt)})
        answer = json.loads(REQUESTS.readline())
    if "Err" in answer:
        raise RuntimeError(answer["Err"])
    return str(answer["Ok"])


def describe(value: Any) -> str:
    kind = type(value).__name__
    if isinstance(getattr(value, "shape", None), tuple):
        return f"{kind} of shape {tuple(value.shape)}"
    if isinstance(value, (str, bytes, list, tuple, dict, set)):
        return f"{kind} of {len(value)} {'characters' if isinstance(value, str) else 'items'}"
    return kind


def survey() -> dict[str, tuple[str, int, str]]:
    found = {}
    for name, value in list(scope.items()):
        if not name.startswith("__") and value is not llm_query and value is not stored.get(name, scope):
            try:
                found[name] = (describe(value), id(value), Sketch().repr(value))
            except Exception:  # noqa: BLE001
                found[name] = (type(value).__name__, id(value), "")
    return found


def run(code: str, name: str) -> None:
    """As a notebook does, it shows the value of a final expression."""
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    try:
        tree = ast.parse(code, name)
        # A class body looks names up without calling __missing__.
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                with contextlib.suppress(KeyError):
                    scope[node.id]
        *body, last = tree.body or [ast.parse("pass").body[0]]
        exec(compile(ast.Module(body, []), name, "exec"), scope)  # noqa: S102
        if not isinstance(last, ast.Expr):
            exec(compile(ast.Module([last], []), name, "exec"), scope)  # noqa: S102
        elif (value := eval(compile(ast.Expression(last.value), name, "eval"), scope)) is not None:
            print(value)
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        traceback.print_exception(type(error), error, None if isinstance(error, SyntaxError) else frames and frames.tb_next)


stored: dict[str, str] = {}
scope = Scope(__name__="__main__", llm_query=llm_query)
runtime, sys.modules["__main__"] = sys.modules["__main__"], Main("__main__")
sys.path[0] = ""
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
before = survey()
ASKING.acquire()
for number, line in enumerate(iter(REQUESTS.readline, "")):
    ASKING.release()
    run(json.loads(line)["code"], f"<call {number + 1}>")
    ASKING.acquire()
    after = survey()
    changed = [f"{name}: {seen[0]}" for name, seen in after.items() if before.get(name) != seen]
    send({"changed": changed + [f"{name}: deleted" for name in before if name not in after], "names": list(after)})
    before = after
# A thread that still waits to ask must not keep this process alive.
os._exit(0)
