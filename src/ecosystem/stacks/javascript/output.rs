//! What the test runners, compilers and linters of JavaScript print.

use crate::ecosystem::reader::{Format, Line, Tally, Totals};

pub(super) const FORMATS: &[Format] = &[
    VITEST, JEST, NODE_TAP, NODE_SPEC, BUN, MOCHA, TSC, ESLINT, BIOME, PRETTIER, LAUNCHERS,
];

fn set_group(tally: &mut Tally, line: &Line) {
    tally.group = line.part(1).trim_start_matches("./").to_owned();
}

fn count_tests(tally: &mut Tally, line: &Line) {
    tally.section = "";
    tally.add_passes(line.number_of("passed"));
    tally.total(line.number_of("failed"));
}

fn find_no_tests(tally: &mut Tally, line: &Line) {
    tally.results.found_no_tests = true;
    tally.results.allows_no_tests = line.part(0).ends_with("code 0");
}

fn fall_short_of_coverage(tally: &mut Tally, _: &Line) {
    tally.results.count("coverage: too low".to_owned(), 1);
}

const VITEST: Format = Format {
    totals: Totals::Last,
    rules: &[
        (
            r" *✓ +(?:\|.*?\| )?(\S+) > (.+?)(?: [0-9]+ms)?",
            |tally, line| tally.pass(line.part(1), line.part(2)),
        ),
        (
            r" FAIL +(?:\|.*?\| |\S+  )?(.+?) \[ .+ \]",
            |tally, line| tally.fail(line.part(1), ""),
        ),
        (r" FAIL +(?:\|.*?\| |\S+  )?(.+?) > (.+)", |tally, line| {
            tally.fail(line.part(1), line.part(2))
        }),
        (r"⎯+ Failed Suites ([0-9]+) ⎯+", |tally, line| {
            tally.total(line.number(1))
        }),
        (r" +Tests  .*", count_tests),
        (r" +Errors  ([0-9]+) errors?", |tally, line| {
            tally.results.count(
                "Vitest: unhandled errors".to_owned(),
                line.number(1).try_into().unwrap_or(u32::MAX),
            );
        }),
        (r"ERROR: Coverage for .*", fall_short_of_coverage),
        (r"No test files found.*", find_no_tests),
    ],
};

const JEST: Format = Format {
    totals: Totals::Last,
    rules: &[
        (
            r" ?(?:PASS|FAIL) +(?:\S+ +)??(\S+\.[cm]?[jt]sx?)(?: \(.*\))?",
            set_group,
        ),
        (r"Summary of all failing tests", |tally, _| {
            tally.section = "repeated"
        }),
        (
            r"  ● (?:Console|Cannot log after tests are done.*)",
            |_, _| {},
        ),
        (r"  ● (.+)", |tally, line| {
            if tally.section == "repeated" || tally.group.is_empty() {
                return;
            }
            if line.part(1) == "Test suite failed to run" {
                tally.fail(&tally.group.clone(), "");
                // Jest's count of failing tests leaves it out.
                tally.total(1);
            } else {
                tally.fail(&tally.group.clone(), line.part(1));
            }
        }),
        (r" +✓ (.+?)(?: \([0-9.]+ m?s\))?", |tally, line| {
            if !tally.group.is_empty() {
                tally.pass(&tally.group.clone(), line.part(1));
            }
        }),
        (
            r"Test Suites: .* ([0-9]+) of [0-9]+ total",
            |tally, line| {
                // Suites in which every test is skipped are also written so.
                if line.number_of("skipped") == 0 {
                    tally.cut_short();
                }
            },
        ),
        (r" *Tests: .*", count_tests),
        (r"Jest: .*coverage threshold .*", fall_short_of_coverage),
        (r"No tests found.*", find_no_tests),
    ],
};

/// Node names a file that did not load as if it were a test.
fn fail_in_node(tally: &mut Tally, file: &str, name: &str) {
    let is_file = !file.is_empty() && (name.ends_with(file) || file.ends_with(name));
    tally.fail(file, if is_file { "" } else { name });
}

/// Names the test of the last `not ok`, now that its details have been read.
fn end_tap_failure(tally: &mut Tally, _: &Line) {
    let file = std::mem::take(&mut tally.group);
    let is_suite_of_failures = std::mem::take(&mut tally.section) == "suite of failures";
    for test in tally.release() {
        if !is_suite_of_failures {
            fail_in_node(tally, &file, &test.name);
        }
    }
}

const NODE_TAP: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r" *(?:not )?ok [0-9]+ .*# (?:SKIP|TODO|skip|todo).*",
            end_tap_failure,
        ),
        (r" *ok [0-9]+ - (.+)", |tally, line| {
            end_tap_failure(tally, line);
            tally.pass("", line.part(1));
        }),
        (r" *not ok [0-9]+ - (.+)", |tally, line| {
            end_tap_failure(tally, line);
            tally.hold("", line.part(1));
        }),
        (r" +type: 'suite'", |tally, _| tally.section = "suite"),
        (r" +failureType: 'subtestsFailed'", |tally, _| {
            if tally.section == "suite" {
                tally.section = "suite of failures";
            }
        }),
        (r" +location: '(?:file://)?(.+):[0-9]+:[0-9]+'", set_group),
        (r"# pass +([0-9]+)", |tally, line| {
            end_tap_failure(tally, line);
            tally.add_passes(line.number(1));
        }),
        (r"# (?:fail|cancelled) +([0-9]+)", |tally, line| {
            tally.total(line.number(1))
        }),
    ],
};

/// What `node --test` prints in a terminal, and everywhere from Node 23 on.
const NODE_SPEC: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (r" *✔ (.+) \([0-9.]+ms\)", |tally, line| {
            tally.pass("", line.part(1))
        }),
        (r"ℹ pass ([0-9]+)", |tally, line| {
            tally.add_passes(line.number(1))
        }),
        (r"ℹ (?:fail|cancelled) ([0-9]+)", |tally, line| {
            tally.total(line.number(1))
        }),
        (r"test at (?:file://)?(.+):[0-9]+:[0-9]+", set_group),
        (r"✖ (.+?)(?: \([0-9.]+ms\))?", |tally, line| {
            let file = std::mem::take(&mut tally.group);
            if !file.is_empty() {
                fail_in_node(tally, &file, line.part(1));
            }
        }),
    ],
};

const BUN: Format = Format {
    totals: Totals::Last,
    rules: &[
        (r"(?:::group::)?(\S+\.[cm]?[jt]sx?):", set_group),
        (r"\(pass\) (.+?)(?: \[[0-9.]+m?s\])?", |tally, line| {
            tally.pass(&tally.group.clone(), line.part(1))
        }),
        (r"[0-9]+ tests? failed:", |tally, _| {
            tally.section = "repeated"
        }),
        (r"\(fail\) (.+?)(?: \[[0-9.]+m?s\])?", |tally, line| {
            if tally.section != "repeated" {
                tally.fail(&tally.group.clone(), line.part(1));
            }
        }),
        (r"# Unhandled error between tests", |tally, _| {
            tally.fail(&tally.group.clone(), "")
        }),
        (r" *([0-9]+) pass", |tally, line| {
            tally.add_passes(line.number(1))
        }),
        (r" *([0-9]+) fail", |tally, line| {
            tally.section = "";
            tally.total(line.number(1));
        }),
        (r"Bailed out after .*", |tally, _| tally.cut_short()),
    ],
};

/// Mocha lists its failures after its totals, each over several lines that end with the test's name and a colon.
const MOCHA: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (r" *([0-9]+) passing.*", |tally, line| {
            tally.add_passes(line.number(1))
        }),
        (r"  ([0-9]+) failing", |tally, line| {
            tally.section = "failures";
            tally.total(line.number(1));
        }),
        (r"  [0-9]+\) (.+):", |tally, line| {
            if tally.section == "failures" {
                tally.fail("", line.part(1));
            }
        }),
        (r"  [0-9]+\) (.+)", set_group),
        (r" {7,}(.+):", |tally, line| {
            let suite = std::mem::take(&mut tally.group);
            if tally.section == "failures" && !suite.is_empty() {
                tally.fail(&suite, line.part(1));
            }
        }),
    ],
};

const TSC: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r"(\S.*?)(?:\([0-9]+,[0-9]+\):|:[0-9]+:[0-9]+ -) error (TS[0-9]+): .*",
            |tally, line| tally.diagnose(line.part(1), line.part(2)),
        ),
        // An error with no place is in the settings, and no file was checked.
        (r"error TS[0-9]+: .*", |tally, _| tally.cut_short()),
        (
            r"Found ([0-9]+) errors? in (?:[0-9]+ files\.|the same file.*|\S+:[0-9]+)",
            |tally, line| tally.total(line.number(1)),
        ),
    ],
};

/// ESLint's default format, and that of `next lint`. A warning fails the run only past `--max-warnings`.
const ESLINT: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r"([^\s:]+\.(?:[cm]?[jt]sx?|vue|svelte|astro|jsonc?|mdx?|css|html|ya?ml))",
            set_group,
        ),
        (
            r" *[0-9]+:[0-9]+ +(?:error |Error:) .*?(?:  +(\S+))?",
            |tally, line| tally.diagnose(&tally.group.clone(), line.part(1)),
        ),
        (
            r"✖ [0-9]+ problems? \(([0-9]+) errors?, ([0-9]+) warnings?\)",
            |tally, line| {
                tally.total(line.number(1));
                tally.group = line.part(2).to_owned();
            },
        ),
        (r"ESLint found too many warnings.*", |tally, _| {
            tally.results.count(
                "ESLint: warnings".to_owned(),
                tally.group.parse().unwrap_or(1),
            );
        }),
    ],
};

/// A heading gives the file and the rule, and the sign on a later line says whether it is an error.
const BIOME: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (
            r"(\S+?)(?::[0-9]+:[0-9]+)? ([a-z][A-Za-z0-9/]*) .*━",
            |tally, line| {
                tally.section = "biome";
                tally.release();
                tally.hold(line.part(1), line.part(2));
            },
        ),
        (r"  ([×✖!⚠iℹ]) .*", |tally, line| {
            for finding in tally.release() {
                if ["×", "✖"].contains(&line.part(1)) {
                    tally.diagnose(&finding.group, &finding.name);
                }
            }
        }),
        (r"Checked [0-9]+ files? in .*", |tally, _| {
            tally.section = "biome"
        }),
        (r"Found ([0-9]+) errors?\.", |tally, line| {
            if tally.section == "biome" {
                tally.total(line.number(1));
            }
        }),
    ],
};

const PRETTIER: Format = Format {
    totals: Totals::Optional,
    rules: &[
        (r"\[warn\] (\S+\.[A-Za-z]+)", |tally, line| {
            tally.diagnose(line.part(1), "format")
        }),
        (
            r"\[error\] (\S+\.[A-Za-z]+): SyntaxError.*",
            |tally, line| tally.diagnose(line.part(1), "syntax"),
        ),
    ],
};

/// How the package managers say that a tool is not installed.
const LAUNCHERS: Format = Format {
    totals: Totals::Optional,
    rules: &[(
        r#"(?:npm error npx canceled due to missing packages.*?"|error Command "|.*ERR_PNPM_RECURSIVE_EXEC_FIRST_FAIL.*Command "|error: Script not found ")(\S+)".*"#,
        |tally, line| {
            tally.results.missing_program = Some(line.part(1).to_owned());
        },
    )],
};
