//! Running checks in a workspace.

use std::collections::HashMap;

use anyhow::Result;

use super::digest::Digest;
use super::test_results::{self, TestResults};
use super::{Baseline, Checked, Outcome, Suite};
use crate::context::{AttemptContext, file};
use crate::git::Staging;
use crate::model::{Event, Globs, ObjectId, files, regex, text};
use crate::process::sandbox::Access;
use crate::process::{Child, Ending, Log, Observer, Stream};
use crate::workspace::Workspace;

/// Outcomes by tree and command, so that no command runs twice on the same tree.
pub type Known = HashMap<(ObjectId, String), Outcome>;

/// Runs `suite` on the workspace's tree, and leaves that as it was.
/// Given a baseline, it stops at the first fault.
pub fn run(
    attempt: &AttemptContext,
    workspace: &mut Workspace,
    suite: &Suite,
    baseline: Option<&Baseline>,
    known: &mut Known,
) -> Result<Checked> {
    let tree = workspace.tree();
    let known_before = known.len();
    let outcomes = run_each(attempt, workspace, suite, baseline, known);
    let mut left = tree;
    if outcomes.is_err() || known.len() > known_before {
        left = workspace.undo_changes(attempt, tree, "the checks")?;
    }
    Ok(Checked {
        outcomes: outcomes?,
        left,
    })
}

fn run_each(
    attempt: &AttemptContext,
    workspace: &Workspace,
    suite: &Suite,
    baseline: Option<&Baseline>,
    known: &mut Known,
) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for command in suite.commands() {
        let key = (workspace.tree(), command.clone());
        if !known.contains_key(&key) {
            known.insert(key.clone(), run_command(attempt, workspace, command)?);
        }
        let outcome = &known[&key];
        outcomes.push(outcome.clone());
        if baseline.is_some_and(|baseline| suite.fault(baseline, outcome).is_some()) {
            break;
        }
    }
    Ok(outcomes)
}

/// The caller must snapshot the workspace afterwards.
pub fn run_command(
    attempt: &AttemptContext,
    workspace: &Workspace,
    command: &str,
) -> Result<Outcome> {
    let run = |script: &str| run_script(attempt, workspace, command, script);
    let cargo_options = command
        .strip_prefix("cargo test")
        .filter(|options| options.is_empty() || options.starts_with(' '));
    let Some(options) = cargo_options else {
        return run(command).map(without_names_if_nothing_ran);
    };
    // One failing test must not hide the others, or a new failure could go unseen.
    let cargo = format!(
        "cargo test --no-fail-fast{}",
        options.replace(" --no-fail-fast", "")
    );
    let outcome = run(&cargo)?;
    let runs_every_target = regex!(
        "^cargo test(?: --(?:no-fail-fast|workspace|all|all-features|locked|offline|release))*$"
    );
    if !outcome.has_broken_target || !runs_every_target.is_match(&cargo) {
        return Ok(without_names_if_nothing_ran(outcome));
    }
    // Cargo runs no test at all while one test file does not compile, as is usual when tests come first.
    run(&format!(
        "for name in $({cargo} --test 2>&1 | sed -n 's/^    //p'); do {cargo} --test $name; done; \
         for kind in lib bins doc; do {cargo} --$kind; done; exit 101"
    ))
}

fn without_names_if_nothing_ran(mut outcome: Outcome) -> Outcome {
    if outcome.has_broken_target {
        outcome.failing = None;
    }
    outcome
}

fn run_script(
    attempt: &AttemptContext,
    workspace: &Workspace,
    name: &str,
    script: &str,
) -> Result<Outcome> {
    let context = attempt.context;
    let mut child = Child::shell(script, workspace.dir(), context.settings.check_timeout.0);
    let extended = |name, options| format!("{} {options}", std::env::var(name).unwrap_or_default());
    let mut pytest_options = "--continue-on-collection-errors".to_owned();
    if context.is_sealed {
        // A bench needs every test by name, and must not show a hidden test's source.
        pytest_options += " -rfEp --tb=short";
        child.set("GOFLAGS", extended("GOFLAGS", "-v"));
    }
    child.set(
        "PYTEST_ADDOPTS",
        extended("PYTEST_ADDOPTS", &pytest_options),
    );
    child.set("CI", "1");
    // Python trusts a cached file whose source has the same size and second, which a quick fix can have.
    child.set("PYTHONDONTWRITEBYTECODE", "1");
    workspace.renew_git(Staging::Staged)?;
    workspace.confine(attempt, &mut child, Access::Write, &[])?;
    observe(attempt, workspace, name, &child)
}

/// Runs a check or a hook, with its output going to the attempt's log.
pub fn observe(
    attempt: &AttemptContext,
    workspace: &Workspace,
    name: &str,
    child: &Child,
) -> Result<Outcome> {
    let context = attempt.context;
    attempt.go_on()?;
    context.reporter.show(Event::Activity {
        attempt: attempt.id,
        text: format!("check: {}", text::one_line(name, 150)),
    });
    let log_file = attempt.dir.join(file::CHECKS);
    let mut log = Log::open(&log_file)?;
    log.write(&context.mask(&format!("$ {name}\n")))?;
    // The file system's own clock, to tell this check's reports from older ones.
    let started = log_file.metadata()?.modified()?;
    let mut reader = Reader {
        attempt,
        digest: Digest::default(),
        results: TestResults::default(),
        denial: None,
    };
    let ending = context.supervisor.run(child, &mut log, &mut reader)?;
    log.finish()?;
    attempt.go_on()?;

    let Reader {
        digest,
        mut results,
        denial,
        ..
    } = reader;
    let failed = matches!(ending, Ending::Exited(1..));
    let digest = digest.finish();
    if failed {
        attempt.explain_denial(denial)?;
        explain_withheld_variable(attempt, name, child, &digest)?;
    }
    if failed || context.is_sealed {
        let globs = Globs::new(&context.settings.junit)?;
        for report in test_results::reports(workspace.dir(), &globs, name, started) {
            results.read_junit(&String::from_utf8_lossy(
                &files::read_untrusted(&report)?.unwrap_or_default(),
            ));
        }
    }
    Ok(Outcome {
        command: name.to_owned(),
        passed: ending == Ending::Exited(0),
        is_empty: failed && results.found_no_tests(),
        failing: results.failing().filter(|_| failed),
        timed_out: ending == Ending::TimedOut,
        digest,
        passes: results.passes,
        has_broken_target: results.has_broken_target,
        passing: results.passing,
    })
}

fn explain_withheld_variable(
    attempt: &AttemptContext,
    name: &str,
    child: &Child,
    digest: &str,
) -> Result<()> {
    let mut withheld = child
        .env
        .iter()
        .filter(|(variable, value)| value.is_none() && std::env::var_os(variable).is_some());
    let Some((variable, _)) = withheld.find(|(variable, _)| digest.contains(variable)) else {
        return Ok(());
    };
    attempt.context.notice_once(variable, || {
        let name = attempt.context.mask(name);
        format!(
            "`{name}` failed without {variable}, which ralph withholds\n\
             hint: if it needs that, pass `--pass-env {variable}`"
        )
    })
}

struct Reader<'a> {
    attempt: &'a AttemptContext<'a>,
    digest: Digest,
    results: TestResults,
    denial: Option<String>,
}

impl Observer for Reader<'_> {
    fn output(&mut self, _: Stream, lines: &str) {
        let lines = if lines.contains('\x1b') {
            text::plain(lines)
        } else {
            lines.into()
        };
        self.digest.read(&lines);
        self.results.read(&lines);
        if self.denial.is_none() {
            self.denial = self.attempt.context.backend().denial(&lines);
        }
    }

    fn has_seen_enough(&mut self) -> bool {
        self.attempt.halt().is_some()
    }
}
