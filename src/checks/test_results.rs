//! Reads which tests failed, from the output of pytest, Cargo and Go, and from JUnit XML.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::{Globs, regex, text};

/// Past this, a failure counts as one that cannot be itemised.
const MOST: usize = 20_000;

#[derive(Default)]
pub struct TestResults {
    failing: BTreeSet<String>,
    /// Cargo names the test binary before its tests.
    binary: String,
    /// Go names the package after them.
    unplaced: Vec<String>,
    /// The run was cut short, so tests that are not named may be failing too.
    is_partial: bool,
    /// Pytest names failures before its last line, which shows that it got to the end.
    awaits_summary: bool,
    has_no_tests: bool,
    has_tests: bool,
    /// Cargo ran nothing, because an integration test does not compile.
    pub has_broken_target: bool,
    pub passing: BTreeSet<String>,
    /// How many tests passed, where the runner says.
    pub passes: Option<u64>,
}

impl TestResults {
    pub fn read(&mut self, lines: &str) {
        let of_interest = regex!(
            r"(?mx) ^(?:
                (?:FAILED|ERROR)\ (?<pytest>[^\ \n:]+\.py(?:::[^\ \n\[]+(?:\[[^\n]*?\])?)?) (?:\ -\ [^\n]*)?
              | =*\ ?(?<summary>[0-9]+\ (?:failed|passed|error)[^\n]*)\ in\ [0-9][^\n]*
              | (?<total>(?:test\ result:|\ *Tests:?\ )[^\n]*|[\#ℹ]\ pass\ [0-9]+|\ *[0-9]+\ pass(?:ing[^\n]*)?|Ran\ [0-9]+\ tests?\ in[^\n]*)
              | OK\ \(skipped=(?<skipped>[0-9]+)[^\n]*
              | (?:PASSED|\ *---\ PASS:|\ *ok\ [0-9]+\ -|\ *[✔✓])\ (?<passed>[^\n]+?)(?:\ \([0-9.]+\ ?m?s\))?
              | test\ (?<ok>[^\n]+?)(?:\ -\ should\ panic)?\ \.\.\.\ ok
              | error:\ could\ not\ compile\ [^\ ]+\ \(test\ \x22(?<target>[^\x22\n]+)[^\n]*
              | \ *(?:Running|Doc-tests)\ (?<binary>[^(\n]+)[^\n]*
              | test\ (?<cargo>[^\n]+?)(?:\ \(line\ [0-9]+\))?(?:\ -\ should\ panic)?\ \.\.\.\ FAILED
              | (?<quiet>[^\ \n]+)\ ---\ FAILED
              | \ *---\ FAIL:\ (?<go>[^\ \n]+)[^\n]*
              | FAIL\t(?<package>[^\ \t\n]+)[^\n]*
              | (?<partial>error:\ could\ not\ compile|\ *process\ didn't\ exit\ successfully:[^\n]*signal|!+\ (?:Interrupted|stopping\ after)|INTERNALERROR|panic:\ test\ timed\ out)[^\n]*
              | =*\ ?(?<none>no\ tests\ ran|No\ tests\ found|No\ test\ files\ found)[^\n]*
            )\r?$"
        );
        for found in of_interest.captures_iter(lines) {
            let Some((kind, name)) = of_interest
                .capture_names()
                .flatten()
                .find_map(|kind| Some((kind, found.name(kind)?.as_str())))
            else {
                continue;
            };
            let name = text::head(name.trim(), 300).into_owned();
            match kind {
                "pytest" => {
                    self.awaits_summary = true;
                    self.add(name);
                }
                "summary" | "total" => {
                    self.awaits_summary &= kind == "total";
                    self.has_tests = true;
                    let passes = regex!("([0-9]+) pass|(?:pass|^Ran) ([0-9]+)")
                        .captures(&name)
                        .and_then(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
                    self.passes =
                        Some(self.passes.unwrap_or(0).saturating_add(passes.unwrap_or(0)));
                }
                // Unittest counts these among the tests that ran.
                "skipped" => {
                    self.passes = self
                        .passes
                        .map(|ran| ran.saturating_sub(name.parse().unwrap_or(0)))
                }
                "passed" | "ok" => self
                    .passing
                    .extend((self.passing.len() < MOST).then_some(name)),
                "target" => {
                    self.has_broken_target = true;
                    self.add(format!("tests/{name}.rs"));
                }
                "binary" => self.binary = name,
                "cargo" | "quiet" => self.add(format!("{}::{name}", self.binary)),
                "go" if self.unplaced.len() < MOST => self.unplaced.push(name),
                "package" if self.unplaced.is_empty() => self.add(name),
                "package" => std::mem::take(&mut self.unplaced)
                    .into_iter()
                    .for_each(|test| self.add(format!("{name}::{test}"))),
                "none" => self.has_no_tests = true,
                _ => self.is_partial = true,
            }
        }
    }

    pub fn read_junit(&mut self, xml: &str) {
        let Ok(report) = roxmltree::Document::parse(xml) else {
            return;
        };
        let has_failed = |case: &roxmltree::Node| {
            case.children()
                .any(|child| child.has_tag_name("failure") || child.has_tag_name("error"))
        };
        let passed = report.descendants().filter(|node| {
            node.has_tag_name("testcase")
                && !node.children().any(|child| {
                    ["failure", "error", "skipped"]
                        .iter()
                        .any(|tag| child.has_tag_name(*tag))
                })
        });
        self.passing.extend(
            passed
                .filter_map(|case| case.attribute("name"))
                .take(MOST)
                .map(str::to_owned),
        );
        // Where the output has named the same tests already, two names for each would never match the next time.
        if self.failing.iter().all(|name| name.starts_with("junit:")) {
            for case in report
                .descendants()
                .filter(|node| node.has_tag_name("testcase"))
                .filter(has_failed)
            {
                let suite = case
                    .attribute("classname")
                    .or(case.parent().and_then(|suite| suite.attribute("name")));
                self.add(format!(
                    "junit:{} {}",
                    suite.unwrap_or_default(),
                    case.attribute("name").unwrap_or_default()
                ));
            }
        }
    }

    fn add(&mut self, name: String) {
        self.is_partial |= self.failing.len() >= MOST;
        self.failing.extend((!self.is_partial).then_some(name));
    }

    pub fn found_no_tests(&self) -> bool {
        self.has_no_tests && !self.has_tests && !self.is_partial && self.failing.is_empty()
    }

    pub fn failing(&self) -> Option<BTreeSet<String>> {
        let is_whole = !self.is_partial && !self.awaits_summary && self.unplaced.is_empty();
        Some(self.failing.clone()).filter(|failing| is_whole && !failing.is_empty())
    }
}

/// A test in a file or package that could not even be loaded was failing too.
pub fn is_among(test: &str, failing: &BTreeSet<String>) -> bool {
    failing.contains(test)
        || test
            .split_once("::")
            .is_some_and(|(container, _)| failing.contains(container))
}

/// The JUnit reports that were written after `started`.
pub fn reports(dir: &Path, globs: &Globs, command: &str, started: SystemTime) -> Vec<PathBuf> {
    const LARGEST: u64 = 4 << 20;
    let entries = walkdir::WalkDir::new(dir)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "node_modules");
    let is_report = |path: &Path| {
        path.extension().is_some_and(|it| it == "xml")
            && (globs.matches(path) || command.contains(&*path.to_string_lossy()))
    };
    let is_fresh = |path: &PathBuf| {
        path.metadata().is_ok_and(|found| {
            found.len() <= LARGEST && found.modified().is_ok_and(|at| at >= started)
        })
    };
    entries
        .flatten()
        .map(walkdir::DirEntry::into_path)
        .filter(|path| path.strip_prefix(dir).is_ok_and(is_report))
        .filter(is_fresh)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing(output: &str) -> Option<Vec<String>> {
        let mut items = TestResults::default();
        items.read(output);
        items.failing().map(Vec::from_iter)
    }

    #[test]
    fn failures_are_named_only_when_the_run_was_whole() {
        let pytest = "FAILED t/test_a.py::test_x[a - b] - assert 1\nERROR t/test_b.py\n";
        assert_eq!(
            failing(&format!("{pytest}=== 1 failed, 1 error in 0.1s ===\n")).unwrap(),
            ["t/test_a.py::test_x[a - b]", "t/test_b.py"]
        );
        assert_eq!(failing(pytest), None);
        let cargo = "     Running tests/a.rs (target/a-1f)\ntest x::y ... FAILED\n   Doc-tests z\ntest src/lib.rs - f (line 3) ... FAILED\n";
        assert_eq!(
            failing(cargo).unwrap(),
            ["tests/a.rs::x::y", "z::src/lib.rs - f"]
        );
        assert_eq!(
            failing(&format!(
                "{cargo}  process didn't exit successfully: `b` (signal: 6, SIGABRT)\n"
            )),
            None
        );
        let go = "--- FAIL: TestA (0.00s)\nFAIL\nFAIL\texample.com/a\t0.1s\nFAIL\texample.com/b [build failed]\n";
        assert_eq!(
            failing(go).unwrap(),
            ["example.com/a::TestA", "example.com/b"]
        );
        assert_eq!(failing("make: *** [test] Error 1\n"), None);
    }
}
