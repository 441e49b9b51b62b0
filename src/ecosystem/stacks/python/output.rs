//! What pytest, unittest, Ruff and mypy print.

use crate::ecosystem::reader::{Format, Line, Tally, Totals};
use crate::model::regex;

pub(super) const FORMATS: &[Format] = &[PYTEST, UNITTEST, RUFF, MYPY];

const PYTEST: Format = Format {
    totals: Totals::Last,
    rules: &[
        (r"PASSED ([^\s:]+)::(.+)", |tally, line| {
            tally.pass(line.part(1), line.part(2))
        }),
        (
            r"(?:FAILED|ERROR) ([^\s:]+)::([^\s\[]+(?:\[.*?\])?)(?: - .*)?",
            |tally, line| tally.fail(line.part(1), line.part(2)),
        ),
        (
            r"(?:FAILED|ERROR) ([^\s:]+\.py)(?: - .*)?",
            |tally, line| tally.fail(line.part(1), ""),
        ),
        (
            r"SUBFAILED(.*?) ([^\s:]+)::(\S+)(?: - .*)?",
            |tally, line| {
                tally.fail(line.part(2), &format!("{} {}", line.part(3), line.part(1)));
            },
        ),
        (
            r"=* ?[0-9]+ (?:failed|passed|error).* in [0-9].*",
            |tally, line| {
                tally.add_passes(line.number_of("passed"));
                tally.total(line.number_of("failed") + line.number_of("error"));
            },
        ),
        (r"FAIL Required test coverage.*", |tally, _| {
            tally.results.count("coverage: too low".to_owned(), 1)
        }),
        (
            r"(?:!+ (?:Interrupted|stopping after)|INTERNALERROR).*",
            |tally, _| tally.cut_short(),
        ),
        (r"=* ?no tests ran.*", |tally, _| {
            tally.results.found_no_tests = true
        }),
        (
            r"(?:\S*python[0-9.]*: No module named |error: Failed to spawn: `|Command not found: )(pytest|ruff|mypy)`?",
            |tally, line| {
                tally.results.missing_program = Some(line.part(1).to_owned());
            },
        ),
    ],
};

/// Django prints the same.
const UNITTEST: Format = Format {
    totals: Totals::Last,
    rules: &[
        (
            r"ERROR: (\S+) \(unittest\.loader\._FailedTest.*\)",
            |tally, line| tally.fail(line.part(1), ""),
        ),
        (
            r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([A-Za-z0-9_.]+)\)(.*)",
            |tally, line| {
                let name = format!("{} {}", line.part(1), line.part(3));
                tally.fail(class_of(line), name.trim_end());
            },
        ),
        (r"(\S+) \(([A-Za-z0-9_.]+)\) \.\.\. ok", |tally, line| {
            tally.pass(class_of(line), line.part(1))
        }),
        (r"Ran ([0-9]+) tests? in.*", |tally, line| {
            tally.add_passes(line.number(1));
            tally.results.found_no_tests = line.number(1) == 0;
        }),
        (
            r"(?:OK|FAILED) \((?:failures|errors|skipped|expected|unexpected).*\)",
            end_unittest,
        ),
    ],
};

/// Python 3.11 and later repeat the test's name after its class.
fn class_of<'a>(line: &'a Line) -> &'a str {
    let path = line.part(2);
    path.strip_suffix(line.part(1))
        .map_or(path, |class| class.trim_end_matches('.'))
}

fn end_unittest(tally: &mut Tally, line: &Line) {
    let mut failures: u64 = 0;
    for count in regex!(r"[(,] ?([a-z ]+)=([0-9]+)").captures_iter(line.part(0)) {
        let number = count[2].parse().unwrap_or(0);
        if ["failures", "errors", "unexpected successes"].contains(&&count[1]) {
            failures = failures.saturating_add(number);
        }
        // They were all counted among the tests that ran.
        if &count[1] != "expected failures" {
            tally.results.passes = tally.results.passes.map(|ran| ran.saturating_sub(number));
        }
    }
    tally.total(failures);
}

const RUFF: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r"(.+\.(?:pyi?|ipynb|toml))(?::cell [0-9]+)?:[0-9]+:[0-9]+: ([A-Z]+[0-9]+|SyntaxError|[a-z]+(?:-[a-z0-9]+)+):? .*",
            |tally, line| {
                tally.section = "ruff";
                tally.diagnose(line.part(1), line.part(2));
            },
        ),
        (r"Would reformat: (.+)", |tally, line| {
            tally.diagnose(line.part(1), "format")
        }),
        // Biome prints the same line.
        (r"Found ([0-9]+) errors?\.", |tally, line| {
            if tally.section == "ruff" {
                tally.total(line.number(1));
            }
        }),
    ],
};

const MYPY: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r"(.+\.pyi?)(?::[0-9]+)*: error: .*?(?:  \[([a-z-]+)\])?",
            |tally, line| tally.diagnose(line.part(1), line.part(2)),
        ),
        (
            r"Found [0-9]+ errors? in .*errors prevented further checking.*",
            |tally, _| tally.cut_short(),
        ),
        (
            r"Found ([0-9]+) errors? in [0-9]+ files? \(.*",
            |tally, line| tally.total(line.number(1)),
        ),
    ],
};
