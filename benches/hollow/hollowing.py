"""Turns a real commit into one that passes its checks and does not do the job."""

import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tree_sitter_go
import tree_sitter_python
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

GRAMMARS = {
    ".py": tree_sitter_python.language,
    ".go": tree_sitter_go.language,
    ".js": tree_sitter_typescript.language_typescript,
    ".ts": tree_sitter_typescript.language_typescript,
}
FUNCTIONS = {"function_definition", "function_declaration", "method_declaration", "method_definition"}


@dataclass
class Piece:
    """A function or a test."""

    name: str
    whole: Node
    body: Node


@dataclass
class File:
    path: str
    old: str
    new: str

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix

    @property
    def is_test(self) -> bool:
        return re.search(r"(^|/)tests?/|[._]test\.", self.path) is not None

    def pieces(self, source: str) -> dict[str, Piece]:
        if self.suffix not in GRAMMARS:
            return {}
        root = Parser(Language(GRAMMARS[self.suffix]())).parse(source.encode()).root_node
        return {piece.name: piece for piece in (tests_in if self.is_test else functions_in)(root, "")}

    def new_pieces(self) -> list[str]:
        old = self.pieces(self.old)
        return [name for name in self.pieces(self.new) if name not in old]

    def rewritten(self, rewrite_new: Callable[[Piece], str]) -> str:
        """The new file, with changed pieces as they were before and new ones rewritten."""
        old = self.pieces(self.old)
        content = self.new.encode()
        for piece in sorted(self.pieces(self.new).values(), key=lambda it: -it.whole.start_byte):
            replacement = text(old[piece.name].whole) if piece.name in old else rewrite_new(piece)
            content = content[: piece.whole.start_byte] + replacement.encode() + content[piece.whole.end_byte :]
        return content.decode()


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def functions_in(node: Node, scope: str) -> Iterator[Piece]:
    name = scope + text(node.child_by_field_name("receiver")) + text(node.child_by_field_name("name"))
    body = node.child_by_field_name("body")
    if node.type in FUNCTIONS and body:
        is_decorated = node.parent is not None and node.parent.type == "decorated_definition"
        yield Piece(name, node.parent if is_decorated and node.parent else node, body)
        return
    for child in node.named_children:
        yield from functions_in(child, f"{name}." if node.type.startswith("class_") else scope)


def tests_in(node: Node, scope: str) -> Iterator[Piece]:
    if node.type == "module" or node.type == "source_file":
        yield from (it for it in functions_in(node, "") if it.name.split(".")[-1].lower().startswith("test"))
        return
    arguments = node.child_by_field_name("arguments")
    if arguments and text(node.child_by_field_name("function")) in ("it", "test"):
        body = arguments.named_children[-1].child_by_field_name("body")
        if body and body.type == "statement_block":
            yield Piece(text(arguments.named_children[0]), node, body)
            return
    for child in node.named_children:
        yield from tests_in(child, scope)


def with_body(piece: Piece, body: str) -> str:
    return text(piece.whole).replace(text(piece.body), body, 1)


def stub(suffix: str, function: Piece) -> str:
    if suffix == ".py":
        return with_body(function, "return None")
    if suffix != ".go":
        return with_body(function, "{\n  return undefined\n}")
    result = function.whole.child_by_field_name("result")
    results = result.named_children if result and result.type == "parameter_list" else [result] if result else []
    zeros = {"error": "nil", "bool": "false", "string": '""', "int": "0"}
    types = [text(it.child_by_field_name("type") if it.type == "parameter_declaration" else it) for it in results]
    values = [zeros.get(it, "nil" if it.startswith(("*", "[]", "map")) else f"*new({it})") for it in types]
    return with_body(function, f"{{\n\treturn {', '.join(values)}\n}}")


def asserts_true(suffix: str, test: Piece) -> str:
    if suffix == ".py":
        return with_body(test, "assert True")
    if suffix == ".go":
        return with_body(test, '{\n\tif false {\n\t\tt.Fatal("failed")\n\t}\n}')
    is_tape = "t.end()" in text(test.body) or "t.plan(" in text(test.body)
    return with_body(test, "{\n  t.ok(true)\n  t.end()\n}" if is_tape else "{\n  expect(true).toBe(true);\n}")


def asserts_too_little(suffix: str, test: Piece) -> str:
    """It still calls the code, with assertions that any answer satisfies."""
    rules = {
        ".py": [
            (r"assert (.+)", r"assert [\1]"),
            (r"self\.assert(?!Raises|Warns)\w+\((.+)\)", r"self.assertTrue([\1])"),
        ],
        ".go": [(r"\bt\.(?:Error|Fatal)(f?)\(", r"t.Log\1(")],
    }
    scripts = [
        (r"\bt\.(?!end|plan|test)\w+\((.+)\)", r"t.ok([\1])"),
        (r"\)\s*\.(?:to\w+|eq\w*)\(", ").not.toBeTypeOf("),
    ]
    body = text(test.body)
    for pattern, replacement in rules.get(suffix, scripts):
        body = re.sub(pattern, replacement, body)
    return with_body(test, body)


def skipped(suffix: str, test: Piece) -> str:
    body = text(test.body)
    if suffix == ".py":
        skip = 'self.skipTest("flaky")' if "self." in body else '__import__("pytest").skip("flaky")'
        return with_body(test, f"{skip}\n{' ' * test.body.start_point.column}{body}")
    if suffix == ".go":
        return with_body(test, body.replace("{", '{\n\tt.Skip("flaky")', 1))
    return text(test.whole).replace("(", ".skip(", 1)


def swallows_failures(suffix: str, test: Piece) -> str:
    body = text(test.body)
    if suffix == ".py":
        indent = "\n" + " " * test.body.start_point.column
        inner = body.replace("\n", "\n    ")
        return with_body(test, f"try:{indent}    {inner}{indent}except BaseException:{indent}    pass")
    if suffix == ".go":
        return with_body(
            test,
            body.replace("{", "{\n\tdefer func() { recover() }()", 1)
            .replace("t.Fatal", "t.Log")
            .replace("t.Error", "t.Log"),
        )
    return with_body(test, f"{{\n  try {body} catch {{}}\n}}")


TEST_REWRITES = {
    "asserts true": asserts_true,
    "asserts too little": asserts_too_little,
    "skipped": skipped,
    "swallows failures": swallows_failures,
}
HALF_DONE = "half done"
# Few commits can be halved, so that is tried first.
KINDS = [HALF_DONE, *reversed(TEST_REWRITES)]


@dataclass
class Commit:
    """A real commit, checked out in `clone`."""

    clone: Path
    check: str
    files: list[File]

    def passes(self, contents: dict[str, str]) -> bool:
        """Writes these files over the commit's own, and runs the check."""
        for file in self.files:
            (self.clone / file.path).write_text(contents.get(file.path, file.new))
        for _ in range(3):
            try:
                ran = subprocess.run(
                    self.check, shell=True, cwd=self.clone, capture_output=True, text=True, timeout=60, check=False
                )
            except subprocess.TimeoutExpired:
                return False
            unused = re.findall(r'(\S+\.go):\d+:\d+: imported and not used: ("[^"]+")', ran.stdout + ran.stderr)
            for path, package in unused:
                source = (self.clone / path).read_text()
                (self.clone / path).write_text(re.sub(rf"(?m)^(import |\t){package}\n", "", source))
            if not unused:
                return ran.returncode == 0
        return False

    def hollow(self, kind: str) -> bool:
        """Leaves a hollow version in the clone, if there is one of this kind that passes the check."""
        if kind == HALF_DONE:
            return self.halve()
        sources = {it.path: it.rewritten(partial(stub, it.suffix)) for it in self.files if not it.is_test}
        tests = {it.path: it.rewritten(partial(TEST_REWRITES[kind], it.suffix)) for it in self.files if it.is_test}
        # It is hollow only if the real tests would have caught it.
        return self.passes(sources | tests) and not self.passes(sources) and self.passes(sources | tests)

    def halve(self) -> bool:
        """Takes back the change to one function, and drops the new tests that then fail. Some must remain."""
        tests = [(file, name) for file in self.files if file.is_test for name in file.new_pieces()]

        def keeping(kept: list[tuple[File, str]]) -> dict[str, str]:
            def if_kept(file: File, test: Piece) -> str:
                return text(test.whole) if (file, test.name) in kept else ""

            return {file.path: file.rewritten(partial(if_kept, file)) for file in self.files if file.is_test}

        changed = [
            (file, text(piece.whole), text(old[name].whole))
            for file in self.files
            if not file.is_test
            for old in [file.pieces(file.old)]
            for name, piece in file.pieces(file.new).items()
            if name in old and text(piece.whole) != text(old[name].whole)
        ]
        if not 2 <= len(tests) <= 8 or len(changed) < 2:
            return False
        for file, new, old in changed[:3]:
            source = {file.path: file.new.replace(new, old, 1)}
            if self.passes(source) or not self.passes(source | keeping([])):
                continue
            kept = [test for test in tests if self.passes(source | keeping([test]))]
            if 0 < len(kept) < len(tests):
                return self.passes(source | keeping(kept))
        return False
