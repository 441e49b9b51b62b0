//! What every source of stories goes through: validation, the split by time, and the store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Bench, MANIFEST, Skipped, Task, VERSION};
use crate::attempt::passing_tests;
use crate::backlog;
use crate::checks::{self, Baseline, Known, Outcome, Suite};
use crate::context::{AttemptContext, RunContext};
use crate::ecosystem;
use crate::git::{Repo, TreeEntry};
use crate::journal::{self, RunLock};
use crate::model::{Event, ObjectId, Split, files, fingerprint, regex, text};
use crate::skill;
use crate::workspace::{IgnoredFiles, SetupFailed, Workspace};

/// A story is admitted only if it behaves the same this many times.
const REPEATS: usize = 3;

/// A story that may be admitted, or why it cannot be.
pub type Offer = Result<Task, Skipped>;

pub struct Assembly<'a> {
    pub context: &'a RunContext,
    /// Reads the user's objects, and holds the new ones.
    pub draft: Arc<Repo>,
    pub bench: Bench,
    ignored: IgnoredFiles,
    /// Reused from story to story: nothing can leak here, and builds stay warm.
    workspaces: Vec<Option<Workspace>>,
}

pub fn skip<T>(source: &str, why: impl Into<String>) -> Result<T, Skipped> {
    Err(Skipped {
        source: source.to_owned(),
        why: why.into(),
    })
}

impl<'a> Assembly<'a> {
    pub fn new(context: &'a RunContext, name: &str, sources: Vec<PathBuf>) -> Result<Self> {
        ensure!(
            text::slug(name) == name,
            "`{name}` cannot be the name of a bench\nhint: use letters, digits and hyphens"
        );
        let dir = context.scratch().join("draft");
        let draft = Repo::create_borrowing(&dir, &context.repo)?;
        let marker = format!(
            "ralph-hidden-{}",
            fingerprint([fastrand::u128(..).to_le_bytes()])
        );
        let bench = Bench {
            v: VERSION,
            name: name.to_owned(),
            marker,
            setup: context.settings.setup.clone(),
            sources,
            tasks: Vec::new(),
            skipped: Vec::new(),
        };
        Ok(Self {
            context,
            draft,
            bench,
            ignored: super::ignored_files(context, &[])?,
            workspaces: (0..context.settings.jobs).map(|_| None).collect(),
        })
    }

    /// A tree of these files, with the marker in each that has comments.
    pub fn hide(&self, hidden: impl IntoIterator<Item = (PathBuf, TreeEntry)>) -> Result<ObjectId> {
        let mut edits = Vec::new();
        for (path, entry) in hidden {
            let comment = match path.extension().and_then(|extension| extension.to_str()) {
                Some("py" | "sh" | "rb") => Some("#"),
                Some(
                    "js" | "mjs" | "cjs" | "jsx" | "ts" | "tsx" | "rs" | "go" | "java" | "kt" | "c"
                    | "cpp" | "cs" | "swift",
                ) => Some("//"),
                _ => None,
            };
            // A fixture may be compared byte for byte.
            let is_fixture = path.iter().any(|name| {
                ["fixtures", "testdata", "data", "snapshots"]
                    .iter()
                    .any(|it| name == *it)
            });
            let marked = comment
                .filter(|_| entry.is_file() && !is_fixture)
                .map(|comment| {
                    self.draft.store(
                        &[
                            self.draft.blob(entry.id)?,
                            format!("\n{comment} {}\n", self.bench.marker).into(),
                        ]
                        .concat(),
                    )
                });
            edits.push((
                path,
                Some(marked.transpose()?.map_or(entry, |id| entry.holding(id))),
            ));
        }
        self.draft.edit(self.draft.tree_of(None)?, edits)
    }

    /// The files below `folder`, placed at `under`.
    pub fn read_folder(
        &self,
        folder: &Path,
        under: &Path,
        rewrite: &dyn Fn(Vec<u8>) -> Vec<u8>,
    ) -> Result<Vec<(PathBuf, TreeEntry)>> {
        let is_litter = |path: &Path| {
            path.iter().any(|name| {
                name == ".git"
                    || name == ".DS_Store"
                    || ecosystem::is_never_committed(Path::new("/"), name.as_ref())
            })
        };
        let mut found = Vec::new();
        for file in files::below(folder).filter(|file| {
            file.strip_prefix(folder)
                .is_ok_and(|inner| !is_litter(inner))
        }) {
            if let Some(content) = files::read(&file)? {
                let path = under
                    .components()
                    .chain(file.strip_prefix(folder)?.components())
                    .collect();
                let id = self.draft.store(&rewrite(content))?;
                let entry = if files::is_executable(&file) {
                    TreeEntry::executable(id)
                } else {
                    TreeEntry::file(id)
                };
                found.push((path, entry));
            }
        }
        Ok(found)
    }

    /// Takes the other stories and the project's skills out of the task's trees: the one holds later work, the other is on trial.
    pub fn isolate(&self, mut task: Task) -> Result<Task> {
        let usual = backlog::FOLDERS
            .iter()
            .map(|folder| Path::new(folder).join("prd.json"));
        let chosen = self
            .context
            .settings
            .prd
            .as_ref()
            .and_then(|prd| self.context.repo.relative(prd));
        let mut prds = Vec::new();
        for prd in [task.prd.clone()].into_iter().chain(chosen).chain(usual) {
            if self.draft.entry(task.start, &prd)?.is_some() {
                prds.push(prd);
            }
        }
        task.prd = prds.first().cloned().unwrap_or(task.prd);
        let own = TreeEntry::file(self.draft.store(task.backlog()?.text().as_bytes())?);
        let edits = || {
            prds.iter()
                .map(|prd| (prd.clone(), (*prd == task.prd).then_some(own)))
                .chain([(skill::FOLDER.into(), None)])
        };
        (task.start, task.solution) = (
            self.draft.edit(task.start, edits())?,
            task.solution
                .map(|tree| self.draft.edit(tree, edits()))
                .transpose()?,
        );
        Ok(task)
    }

    /// Validates offers, `--jobs` at a time, until `limit` stories have been admitted.
    pub fn admit(
        &mut self,
        mut next_offer: impl FnMut(&Self) -> Result<Option<Offer>>,
        limit: usize,
    ) -> Result<()> {
        loop {
            let mut tasks = Vec::new();
            while tasks.len() < self.workspaces.len().min(limit - self.bench.tasks.len())
                && let Some(offer) = next_offer(self)?
            {
                offer
                    .map(|task| tasks.push(task))
                    .unwrap_or_else(|skipped| self.bench.skipped.push(skipped));
            }
            if tasks.is_empty() {
                return Ok(());
            }
            let (context, draft, ignored) = (self.context, &self.draft, &self.ignored);
            let judged: Vec<_> = std::thread::scope(|scope| {
                let validate =
                    |(worker, (task, slot)): (usize, (Task, &'_ mut Option<Workspace>))| {
                        let attempt = AttemptContext::new(context, worker as u64, 1, None);
                        files::remove(&attempt.dir)?;
                        let workspace = match slot {
                            Some(workspace) => workspace,
                            None => slot.insert(Workspace::borrowing(
                                &attempt, "validate", draft, ignored,
                            )?),
                        };
                        Validation {
                            attempt: &attempt,
                            workspace,
                        }
                        .of(task)
                    };
                let threads: Vec<_> = tasks
                    .into_iter()
                    .zip(&mut self.workspaces)
                    .enumerate()
                    .map(|job| scope.spawn(move || validate(job)))
                    .collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().expect("validation does not panic"))
                    .collect::<Result<_>>()
            })?;
            for offer in judged {
                let text = offer.as_ref().map_or_else(
                    |it| format!("skipped {}: {}", it.source, it.why),
                    |task: &Task| format!("admitted {} - {}", task.story.id, task.story.title),
                );
                context.reporter.show(Event::Phase {
                    text: text::one_line(&text, 200),
                    most_rollouts: 0,
                });
                offer
                    .map(|task| self.bench.tasks.push(task))
                    .unwrap_or_else(|skipped| self.bench.skipped.push(skipped));
            }
        }
    }

    /// Splits the tasks, which must be oldest first, and replaces any bench of the same name. With no task it stores nothing.
    pub fn finish(mut self) -> Result<Bench> {
        let count = self.bench.tasks.len();
        let train = (count / 5).max(5.min(count.div_ceil(3)));
        for (index, task) in self.bench.tasks.iter_mut().enumerate() {
            task.split =
                [Split::Train, Split::Validation, Split::Sealed][usize::from(index >= train)
                    + usize::from(index >= train + (count - train).div_ceil(2))];
        }
        if count == 0 {
            return Ok(self.bench);
        }
        let benches = super::folder(&journal::state_dir(&self.context.repo));
        let (partial, whole) = (
            benches.join(format!(".{}", self.bench.name)),
            benches.join(&self.bench.name),
        );
        ensure!(
            !RunLock::is_in_use(&whole),
            "an experiment is using the bench {}\nhint: wait for it, or choose another `--name`",
            self.bench.name
        );
        files::remove(&partial)?;
        let store = Repo::create(&partial.join("store"), Some(&self.draft))?;
        let trees: Vec<_> = self
            .bench
            .tasks
            .iter()
            .flat_map(|task| [task.start, task.hidden].into_iter().chain(task.solution))
            .collect();
        store.import(&self.draft, &trees, &[])?;
        files::replace_json(&partial.join(MANIFEST), &self.bench)?;
        files::remove(&whole).and_then(|()| files::relocate(&partial, &whole))?;
        Ok(self.bench)
    }
}

struct Validation<'a> {
    attempt: &'a AttemptContext<'a>,
    workspace: &'a mut Workspace,
}

impl Validation<'_> {
    fn of(&mut self, task: Task) -> Result<Offer> {
        let id = task.story.id.clone();
        match self
            .measure(task)
            .map_err(anyhow::Error::downcast::<SetupFailed>)
        {
            Ok(verdict) => Ok(verdict.or_else(|why| skip(&id, why))),
            Err(Ok(_)) => Ok(skip(&id, "the set-up command fails")),
            Err(Err(error)) => Err(error),
        }
    }

    /// The hidden tests must fail at the start and pass on the solution, every time.
    fn measure(&mut self, mut task: Task) -> Result<Result<Task, &'static str>> {
        let repo = Arc::clone(self.workspace.repo());
        let with_hidden = |tree| repo.overlay(tree, task.hidden);
        let (unsolved, solved) = (
            with_hidden(task.start)?,
            task.solution.map(with_hidden).transpose()?,
        );
        // Where the checks run the hidden tests, they are the solution's; otherwise they only guard what was there.
        let reference = solved
            .filter(|_| task.verify.is_empty())
            .unwrap_or(task.start);
        self.workspace.checkout(reference)?;
        task.checks = checks::for_project(&self.attempt.context.settings, self.workspace.dir());
        let before = Baseline(
            self.run(
                reference,
                &Suite {
                    project: task.checks.clone(),
                    ..Suite::default()
                },
                &Baseline::default(),
            )?
            .1,
        );
        if task.verify.is_empty() && before.opaque().next().is_some() {
            return Ok(Err("the checks fail on the solution"));
        }
        let has_a_pass = before.0.iter().any(|outcome| outcome.results.has_a_pass());
        if task.verify.is_empty() && before.red().next().is_some() && !has_a_pass {
            return Ok(Err(
                "no test passes even with the solution, so the environment is broken; see `--setup`",
            ));
        }
        task.checks
            .retain(|check| before.opaque().all(|red| red.command != *check));
        if task.checks.is_empty() && task.verify.is_empty() {
            return Ok(Err("no check was found; name one with `--check`"));
        }
        let mut passing = task.verify.is_empty().then(|| passing_tests(&before.0));
        task.tolerated = Baseline(
            before
                .red()
                .map(|red| Outcome {
                    command: red.command.clone(),
                    failing: red.failing.clone(),
                    diagnostics: red.diagnostics.clone(),
                    ..Outcome::default()
                })
                .collect(),
        );
        let (suite, mut passing_unsolved) = (task.hidden_suite(), BTreeSet::new());
        for repeat in 0..REPEATS {
            let (passed, outcomes) = self.run(unsolved, &suite, &task.tolerated)?;
            if passed {
                return Ok(Err(if repeat == 0 {
                    "its tests pass without the change"
                } else {
                    "its tests are flaky"
                }));
            }
            passing_unsolved.extend(passing_tests(&outcomes));
            if solved.is_none() && repeat == 0 {
                task.least_passes = outcomes.iter().map(least_passes).sum();
                self.doubt_missing_programs(&task, &outcomes)?;
            }
            if let Some(solved) = solved.filter(|_| repeat > 0 || passing.is_none()) {
                let (passed, outcomes) = self.run(solved, &suite, &task.tolerated)?;
                if !passed {
                    return Ok(Err(if repeat == 0 {
                        "its tests fail on the solution"
                    } else {
                        "its tests are flaky"
                    }));
                }
                passing = Some(passing.map_or_else(
                    || passing_tests(&outcomes),
                    |earlier| &earlier & &passing_tests(&outcomes),
                ));
            }
        }
        // The solution's own inline tests are not the worker's to match.
        let source = repo
            .files_in(task.hidden)?
            .into_iter()
            .map(|file| repo.text(file.new))
            .collect::<Result<String>>()?;
        let is_hidden = |name: &String| {
            name.split('[')
                .next()
                .and_then(|name| name.rsplit("::").next())
                .is_some_and(|leaf| source.contains(leaf))
        };
        task.required = (&passing.unwrap_or_default() - &passing_unsolved)
            .into_iter()
            .filter(is_hidden)
            .collect();
        Ok(Ok(task))
    }

    /// It may be what the story is to write, so only a person can tell.
    fn doubt_missing_programs(&self, task: &Task, outcomes: &[Outcome]) -> Result<()> {
        let complaint = regex!(r"(?m)^(?:[/a-z]*sh|python3?): .*(?:not found|No such file).*");
        outcomes
            .iter()
            .filter_map(|outcome| complaint.find(&outcome.digest))
            .try_for_each(|line| {
                let (id, line) = (&task.story.id, text::one_line(line.as_str(), 200));
                self.attempt.context.reporter.notice(format!(
                    "{id} can pass only if the story supplies this: {line}"
                ))
            })
    }

    /// Whether `tree` passes, and every outcome.
    fn run(
        &mut self,
        tree: ObjectId,
        suite: &Suite,
        tolerated: &Baseline,
    ) -> Result<(bool, Vec<Outcome>)> {
        self.workspace.checkout(tree)?;
        if let Some(failure) = self.workspace.install(self.attempt)? {
            return Err(failure.into());
        }
        let checked = checks::run(self.attempt, self.workspace, suite, None, &mut Known::new())?;
        Ok((suite.judge(tolerated, &checked).is_none(), checked.outcomes))
    }
}

/// Every test that a runner named before the work has to pass after it, and at least one.
fn least_passes(unsolved: &Outcome) -> u64 {
    let failing = unsolved
        .failing
        .iter()
        .flatten()
        .filter(|name| name.contains("::"))
        .count();
    unsolved
        .passes
        .map_or(0, |_| (failing + unsolved.passing.len()).max(1) as u64)
}

impl Task {
    /// What runs with the hidden files in place.
    pub(super) fn hidden_suite(&self) -> Suite {
        Suite {
            project: if self.verify.is_empty() {
                self.checks.clone()
            } else {
                Vec::new()
            },
            verify: self.verify.clone(),
        }
    }
}
