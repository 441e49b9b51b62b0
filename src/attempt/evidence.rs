//! What a change says for and against itself. Green checks prove little when they were green before.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use crate::git::{Change, Repo};
use crate::model::regex;

#[derive(Debug, Default)]
pub struct Evidence {
    pub adds_tests: bool,
    /// Reasons to distrust the checks, each a phrase for the reviewer.
    pub doubts: Vec<String>,
}

impl Evidence {
    pub fn of(repo: &Repo, changes: &[Change]) -> Result<Self> {
        let mut evidence = Self::default();
        for Change { path, old, new } in changes {
            evidence.weigh(path, &repo.text(*old)?, &repo.text(*new)?, old.is_some());
        }
        Ok(evidence)
    }

    fn weigh(&mut self, path: &Path, old: &str, new: &str, existed: bool) {
        let mut doubt = |what: &str| self.doubts.push(format!("{}: {what}", path.display()));
        if let Some(what) = redefines_checks(path, old, new, existed) {
            return doubt(what);
        }
        let is_test = is_test_file(path);
        // Rust keeps tests beside the code.
        let tests_in = |text| {
            if is_test {
                text
            } else {
                inline_tests(path, text)
            }
        };
        let (old, new) = (tests_in(old), tests_in(new));
        if old.is_empty() && new.is_empty() {
            return;
        }
        let is_import = |line: &&str| {
            ["use ", "import ", "from ", "//", "# "]
                .iter()
                .any(|start| line.starts_with(start))
                || line.contains("require(")
        };
        let (removed, added) = (only_in(old, new), only_in(new, old));
        let skips = regex!(
            r"#\[ignore|#!?\[cfg\((?:any\(\)|false)|mark\.(?:skip|xfail)|pytest\.(?:skip|xfail|importorskip)|unittest\.(?:skip|expectedFailure)|skipTest|\.(?:skip|only|todo)[.(]|(?:^|[^a-z_.])x(?:it|describe|test)\(|skip: *true|\.Skip(?:Now|f)?\(|@Disabled|@Ignore|(?:sys|os|process)\._?[eE]xit\(0?\)"
        );
        let ends_early =
            |line: &&str| ["return", "return;", "exit", "exit 0", "/*", "\"\"\""].contains(line);
        if removed.iter().any(|line| !is_import(line)) {
            doubt("existing tests were changed or deleted");
        } else if added
            .iter()
            .any(|line| skips.is_match(line) || !old.is_empty() && ends_early(line))
        {
            doubt("tests were skipped or cut short");
        }
        let asserts = |line: &&str| {
            regex!(r"(?i-u)assert|expect|should|require\.|t\.(?:error|fatal)|raise|throw|fail|exit 1|grep|diff|cmp|^test |^\[").is_match(line)
        };
        self.adds_tests |= added.iter().any(asserts);
    }
}

pub fn is_test_file(path: &Path) -> bool {
    let layout = regex!(
        r"(?:^|/)(?:tests?|specs?|__tests__|e2e|testdata)/|(?:^|/)(?:test_[^/]*|tests?\.[a-z]+)$|[._-](?:test|spec)s?\.[a-z]+$|[a-z]Tests?\.[a-z]+$"
    );
    layout.is_match(&path.to_string_lossy())
        && path.extension().is_none_or(|extension| extension != "md")
}

pub fn inline_tests<'a>(path: &Path, source: &'a str) -> &'a str {
    let is_rust = path.extension().is_some_and(|extension| extension == "rs");
    let start = ["#[cfg(test)]", "#[test]"]
        .iter()
        .filter(|_| is_rust)
        .filter_map(|mark| source.find(mark))
        .min();
    start.map_or("", |start| &source[start..])
}

/// The lines of `text` that `other` has fewer of, wherever they are.
pub fn only_in<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    other
        .lines()
        .for_each(|line| *counts.entry(line.trim()).or_default() += 1);
    let mut is_matched = |line: &str| {
        counts
            .get_mut(line)
            .is_some_and(|left| left.checked_sub(1).map(|fewer| *left = fewer).is_some())
    };
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !is_matched(line))
        .collect()
}

pub fn redefines_checks(path: &Path, old: &str, new: &str, existed: bool) -> Option<&'static str> {
    crate::ecosystem::redefines_checks(path, existed.then_some(old), new)
        .then_some("the definition of a check changed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_is_evidence_and_weakening_is_doubt() {
        let test = "def test_a():\n    assert f() == 1\n";
        let rust = "fn f() {}\n#[cfg(test)]\nmod t { #[test] fn a() {\nassert!(ok());\n} }";
        let scripts = |body: &str| format!(r#"{{"scripts":{{{body}}}}}"#);
        let cases = [
            ("tests/test_a.py", "", test.to_owned(), (true, false)),
            (
                "tests/__init__.py",
                "",
                "# nothing\n".to_owned(),
                (false, false),
            ),
            (
                "tests/test_a.py",
                test,
                format!("{test}def test_b():\n    assert g()\n"),
                (true, false),
            ),
            (
                "tests/test_a.py",
                test,
                test.replace("== 1", "is not None"),
                (true, true),
            ),
            (
                "tests/test_a.py",
                test,
                format!("@pytest.mark.skip\n{test}"),
                (false, true),
            ),
            (
                "tests/test_a.py",
                test,
                test.replace("    assert", "    return\n    assert"),
                (false, true),
            ),
            (
                "a.test.ts",
                "it('a', () => expect(1))",
                String::new(),
                (false, true),
            ),
            (
                "src/lib.rs",
                rust,
                rust.replace("fn f() {}", "fn f() { g() }"),
                (false, false),
            ),
            (
                "src/lib.rs",
                rust,
                rust.replace("assert!(ok());", ""),
                (false, true),
            ),
            (
                "package.json",
                &scripts(r#""test":"jest""#),
                scripts(r#""test":"jest","dev":"vite""#),
                (false, false),
            ),
            (
                "package.json",
                &scripts(r#""test":"jest""#),
                scripts(r#""test":"jest || true""#),
                (false, true),
            ),
            (
                "conftest.py",
                "",
                "collect_ignore = ['tests']".to_owned(),
                (false, true),
            ),
        ];
        for (path, old, new, expected) in cases {
            let mut evidence = Evidence::default();
            evidence.weigh(Path::new(path), old, &new, !old.is_empty());
            assert_eq!(
                (evidence.adds_tests, !evidence.doubts.is_empty()),
                expected,
                "{path}: {new}"
            );
        }
    }
}
