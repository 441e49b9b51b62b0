//! The third rule of "done": the runner runs the checks itself, and nothing may newly fail.

mod detect;
mod digest;
mod test_results;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::attempt::{AttemptContext, Workspace, file};
use crate::config::Settings;
use crate::model::{Cause, Event, Globs, Verdict, files, regex, text};
use crate::process::sandbox::{Access, Backend};
use crate::process::{Child, Ending, Log, Observer, Stream};
pub use detect::is_placeholder;
use digest::Digest;
use test_results::TestResults;

/// The project's checks, for the files in `dir` as they are now.
pub fn for_project(settings: &Settings, dir: &Path) -> Vec<String> {
    settings
        .checks
        .clone()
        .unwrap_or_else(|| detect::checks(dir))
}

/// How one command went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub command: String,
    pub passed: bool,
    /// It failed only because there are no tests.
    pub is_empty: bool,
    /// The tests that failed, where the output accounts for the failure by name.
    pub failing: Option<BTreeSet<String>>,
    /// The tests that passed, where the output names them; and how many, where it counts them.
    pub passing: BTreeSet<String>,
    pub passes: Option<u64>,
    #[serde(skip)]
    pub has_broken_target: bool,
    pub timed_out: bool,
    pub digest: String,
}

/// The project's checks on the branch's tip.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline(pub Vec<Outcome>);

impl Baseline {
    pub fn red(&self) -> impl Iterator<Item = &Outcome> {
        self.0
            .iter()
            .filter(|outcome| !outcome.passed && !outcome.is_empty)
    }

    /// How many tests passed, if any check says.
    pub fn passes(&self) -> Option<u64> {
        self.0
            .iter()
            .filter_map(|outcome| outcome.passes.or(outcome.is_empty.then_some(0)))
            .reduce(u64::saturating_add)
    }

    /// The red checks that cannot show whether a change made them worse.
    pub fn opaque(&self) -> impl Iterator<Item = &Outcome> {
        self.red().filter(|outcome| outcome.failing.is_none())
    }
}

/// What one tree has to pass.
#[derive(Default)]
pub struct Suite {
    /// These may go on failing as they did in the baseline.
    pub project: Vec<String>,
    /// These must pass.
    pub verify: Vec<String>,
}

pub struct Checked {
    pub outcomes: Vec<Outcome>,
    /// Ignored files that the commands did not get to see.
    strays: Vec<PathBuf>,
}

/// Outcomes already known for one tree, by command.
pub type Known = HashMap<String, Outcome>;

impl Suite {
    /// The project's checks alone, for the files in `dir`.
    pub fn of_project(settings: &Settings, dir: &Path) -> Self {
        Self {
            project: for_project(settings, dir),
            verify: Vec::new(),
        }
    }

    fn fault(&self, baseline: &Baseline, outcome: &Outcome) -> Option<String> {
        let is_strict = self.verify.contains(&outcome.command);
        let before = baseline
            .0
            .iter()
            .find(|before| before.command == outcome.command && !is_strict);
        let command = text::one_line(&outcome.command, 120);
        match (
            before.and_then(|before| before.failing.as_ref()),
            &outcome.failing,
        ) {
            _ if outcome.passed
                || outcome.is_empty
                    && !is_strict
                    && before.is_none_or(|before| before.is_empty) =>
            {
                None
            }
            _ if outcome.timed_out => Some(format!("`{command}` timed out")),
            (Some(known), Some(failing)) => {
                let new: Vec<_> = failing
                    .iter()
                    .filter(|test| !test_results::is_among(test, known))
                    .collect();
                (!new.is_empty())
                    .then(|| format!("`{command}` newly fails {}", text::listing(new, ", ")))
            }
            _ => Some(format!("`{command}` failed")),
        }
    }

    /// What the next tree is compared with, once this one has landed.
    pub fn baseline(&self, checked: Checked) -> Baseline {
        Baseline(
            checked
                .outcomes
                .into_iter()
                .take(self.project.len())
                .collect(),
        )
    }

    pub fn judge(&self, baseline: &Baseline, checked: &Checked) -> Option<Verdict> {
        let (summary, outcome) = checked
            .outcomes
            .iter()
            .find_map(|outcome| Some((self.fault(baseline, outcome)?, outcome)))?;
        let strays = (!checked.strays.is_empty()).then(|| {
            let names = text::listing(checked.strays.iter().map(|path| path.display()), ", ");
            format!("Git ignores {names}, so no commit will hold that, and the checks ran without it. If they need it, use a path that was never ignored, or have the check generate it.\n\n")
        });
        Some(
            Verdict::new(Cause::CheckFailed, summary)
                .with_detail(strays.unwrap_or_default() + &outcome.digest),
        )
    }
}

impl AttemptContext<'_> {
    /// Runs `suite` on the workspace's tree, and leaves that as it was. Given a baseline, it stops at the first fault.
    /// It also stops, with outcomes missing, once the result `is_moot`.
    pub fn check(
        &self,
        workspace: &mut Workspace,
        suite: &Suite,
        baseline: Option<&Baseline>,
        known: &mut Known,
        is_moot: &dyn Fn() -> bool,
    ) -> Result<Checked> {
        let (tree, mut ran) = (workspace.files.tree, false);
        let checked = workspace.without_strays(|workspace| {
            let mut outcomes = Vec::new();
            for command in suite.project.iter().chain(&suite.verify) {
                if !known.contains_key(command) {
                    ran = true;
                    let outcome = self.run_command(workspace, command, is_moot)?;
                    // A failure may only mean that it was cut short.
                    if is_moot() && !outcome.passed {
                        break;
                    }
                    known.insert(command.clone(), outcome);
                }
                outcomes.push(known[command].clone());
                if baseline.is_some_and(|baseline| suite.fault(baseline, &known[command]).is_some())
                {
                    break;
                }
            }
            Ok(outcomes)
        });
        if ran {
            self.undo_changes(workspace, tree, "the checks")?;
        }
        checked.map(|(outcomes, strays)| Checked { outcomes, strays })
    }

    pub fn run_command(
        &self,
        workspace: &Workspace,
        command: &str,
        is_moot: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let run = |script: &str| {
            let mut child = Child::shell(
                script,
                &workspace.files.dir,
                self.context.settings.check_timeout.0,
            );
            let extend =
                |name, options| format!("{} {options}", std::env::var(name).unwrap_or_default());
            if self.context.is_sealed {
                // A bench needs every test by name, and must not show a hidden test's source.
                child.set(
                    "PYTEST_ADDOPTS",
                    extend(
                        "PYTEST_ADDOPTS",
                        "--continue-on-collection-errors -rfEp --tb=short",
                    ),
                );
                child.set("GOFLAGS", extend("GOFLAGS", "-v"));
            } else {
                child.set(
                    "PYTEST_ADDOPTS",
                    extend("PYTEST_ADDOPTS", "--continue-on-collection-errors"),
                );
            }
            // Python trusts a cached file whose source has the same size and second, which a quick fix can have.
            child.set("CI", "1").set("PYTHONDONTWRITEBYTECODE", "1");
            self.confine(workspace, &mut child, Access::Write, &[])?;
            self.observe(workspace, command, &child, is_moot)
        };
        // One failing test must not hide the others, or a new failure could go unseen.
        let options = command
            .strip_prefix("cargo test")
            .filter(|options| options.is_empty() || options.starts_with(' '));
        let cargo = options.map(|options| {
            format!(
                "cargo test --no-fail-fast{}",
                options.replace(" --no-fail-fast", "")
            )
        });
        let outcome = run(cargo.as_deref().unwrap_or(command))?;
        match cargo.filter(|cargo| {
            regex!("^cargo test(?: --(?:no-fail-fast|workspace|all|all-features|locked|offline|release))*$")
                .is_match(cargo)
        }) {
            _ if !outcome.has_broken_target => Ok(outcome),
            // Cargo runs no test at all while one test file does not compile, as is usual when tests come first.
            Some(cargo) => run(&format!(
                "for name in $({cargo} --test 2>&1 | sed -n 's/^    //p'); do {cargo} --test $name; done; for kind in lib bins doc; do {cargo} --$kind; done; exit 101"
            )),
            None => Ok(Outcome { failing: None, ..outcome }),
        }
    }

    /// Runs a check or a hook, with its output going to the attempt's log.
    pub fn observe(
        &self,
        workspace: &Workspace,
        name: &str,
        child: &Child,
        is_moot: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let (context, log_file) = (self.context, self.dir.join(file::CHECKS));
        self.go_on()?;
        context.reporter.show(Event::Activity {
            attempt: self.id,
            text: format!("check: {}", text::one_line(name, 150)),
        });
        let mut log = Log::open(&log_file)?;
        log.write(&context.mask(&format!("$ {name}\n")))?;
        // The file system's own clock, to tell this check's reports from older ones.
        let started = log_file.metadata()?.modified()?;
        let mut reader = Reader {
            attempt: self,
            is_moot,
            backend: context.backend(),
            digest: Digest::default(),
            items: TestResults::default(),
            denial: None,
        };
        let ending = context.supervisor.run(child, &mut log, &mut reader)?;
        log.finish()?;
        self.go_on()?;
        let Reader {
            digest,
            mut items,
            denial,
            ..
        } = reader;
        let failed = matches!(ending, Ending::Exited(1..));
        let digest = digest.finish();
        self.explain_denial(denial.filter(|_| failed))?;
        let mut withheld = child
            .env
            .iter()
            .filter(|(name, value)| value.is_none() && std::env::var_os(name).is_some());
        if let Some((variable, _)) =
            withheld.find(|(variable, _)| failed && digest.contains(variable))
        {
            context.notice_once(variable, || format!("`{}` failed without {variable}, which ralph withholds\nhint: if it needs that, pass `--pass-env {variable}`", context.mask(name)))?;
        }
        if failed || context.is_sealed {
            for report in test_results::reports(
                &workspace.files.dir,
                &Globs::new(&context.settings.junit)?,
                name,
                started,
            ) {
                items.read_junit(&String::from_utf8_lossy(
                    &files::read_untrusted(&report)?.unwrap_or_default(),
                ));
            }
        }
        Ok(Outcome {
            command: name.to_owned(),
            passed: ending == Ending::Exited(0),
            is_empty: failed && items.found_no_tests(),
            failing: items.failing().filter(|_| failed),
            timed_out: ending == Ending::TimedOut,
            digest,
            passes: items.passes,
            has_broken_target: items.has_broken_target,
            passing: items.passing,
        })
    }
}

struct Reader<'a> {
    attempt: &'a AttemptContext<'a>,
    is_moot: &'a dyn Fn() -> bool,
    backend: Backend,
    digest: Digest,
    items: TestResults,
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
        self.items.read(&lines);
        self.denial = self.denial.take().or_else(|| self.backend.denial(&lines));
    }

    fn has_seen_enough(&mut self) -> bool {
        self.attempt.halt().is_some() || (self.is_moot)()
    }
}
