//! The rules of "done". Start at [`Pipeline::apply_rules`].

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::guard::{self, Guard};
use super::handwritten::Handwritten;
use super::prompt::Advice;
use super::review::Examination;
use super::{
    Answer, Assignment, Brief, Call, Grader, ProgressEntry, ProjectChecks, commit_message,
    describe, hooks,
};
use crate::agent::Status;
use crate::checks::{self, Checked, Known, Suite};
use crate::config::Review;
use crate::context::{AttemptContext, file};
use crate::ecosystem;
use crate::git::{Change, Staging};
use crate::memory::progress;
use crate::model::clock::Time;
use crate::model::{
    Account, Cause, Description, Finding, Globs, ObjectId, Role, Stop, Verdict, Work, files, text,
};
use crate::process::Ending;
use crate::proof::{Diff, forbidden};
use crate::skill;
use crate::workspace::Workspace;

const LONGEST_EARLIER_NOTE: usize = 1500;

/// What came of an attempt.
pub struct Judged {
    pub verdict: Verdict,
    /// Why it was cut short, if it was. The verdict then says that it was interrupted.
    pub stop: Option<Stop>,
    /// The agent's changes, without the runner's files.
    pub work: Work,
    pub account: Account,
    pub description: Description,
    pub entry: ProgressEntry,
    pub commit_message: String,
    /// Criteria that nobody could try.
    pub unverified: Vec<String>,
    pub findings: Vec<Finding>,
    pub unmeasured: Vec<String>,
    /// Stories that the agent wrote into the PRD, as JSON text.
    pub added_stories: Vec<String>,
    /// Ignored files that the agent wrote, and the checks did not see.
    strays: Vec<PathBuf>,
    /// Packages that it installed, likewise.
    undeclared_packages: Vec<String>,
}

impl Judged {
    pub fn passed(&self) -> bool {
        self.verdict.cause == Cause::Passed
    }

    pub fn interrupt(&mut self, error: &anyhow::Error) {
        let stop = Stop::of(error);
        self.verdict = Verdict::new(Cause::Interrupted, stop.without_hint());
        self.stop = Some(stop);
    }

    /// Tells the next worker what the checks ran without, and so may have failed for lack of.
    pub fn explain(&self, verdict: Verdict) -> Verdict {
        if verdict.cause != Cause::CheckFailed {
            return verdict;
        }
        let mut detail = String::new();
        if !self.strays.is_empty() {
            let names = text::listing(self.strays.iter().map(|path| path.display()), ", ");
            detail += &format!(
                "Git ignores {names}, so no commit will hold that, and the checks ran without it. If they need it, \
                 use a path that was never ignored, or have the check generate it.\n\n"
            );
        }
        if !self.undeclared_packages.is_empty() {
            let names = text::listing(&self.undeclared_packages, ", ");
            detail += &format!(
                "No manifest names the package {names}, so nobody else would have it, and the checks ran without it. \
                 If they need it, add it to the project's dependencies.\n\n"
            );
        }
        detail += &verdict.detail;
        verdict.with_detail(detail)
    }
}

/// Has a worker try `assignment` in `workspace`, which must hold the assignment's base.
/// The checks' outcomes are added to `known`.
pub fn run(
    attempt: &AttemptContext,
    workspace: &mut Workspace,
    assignment: &Assignment,
    known: &mut Known,
) -> Judged {
    let base = assignment.base.tree;
    let judged = Judged {
        verdict: Verdict::passed(),
        stop: None,
        work: Work { base, tree: base },
        entry: ProgressEntry::default(),
        commit_message: String::new(),
        unverified: Vec::new(),
        added_stories: Vec::new(),
        strays: Vec::new(),
        undeclared_packages: Vec::new(),
        account: Account::default(),
        description: Description::default(),
        findings: Vec::new(),
        unmeasured: Vec::new(),
    };
    let mut pipeline = Pipeline {
        attempt,
        workspace,
        assignment,
        known,
        judged,
        messages: Vec::new(),
        checks_took: Duration::ZERO,
    };
    let outcome = pipeline.apply_rules();
    let mut judged = pipeline.judged;
    match outcome {
        Ok(()) => {}
        Err(Failure::Verdict(verdict)) => judged.verdict = judged.explain(verdict),
        Err(Failure::Error(error)) => judged.interrupt(&error),
    }
    judged
}

/// Why the rules were not gone through to the end.
enum Failure {
    Verdict(Verdict),
    Error(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

fn fail_on(verdict: Option<Verdict>) -> Result<(), Failure> {
    verdict.map_or(Ok(()), |verdict| Err(Failure::Verdict(verdict)))
}

struct Pipeline<'a, 'c> {
    attempt: &'a AttemptContext<'c>,
    workspace: &'a mut Workspace,
    assignment: &'a Assignment<'a>,
    known: &'a mut Known,
    judged: Judged,
    /// The forms of commit message that no hook has refused, best first.
    messages: Vec<String>,
    checks_took: Duration,
}

/// What the worker said, in its final message and in the runner's files.
struct Report {
    answer: Answer,
    claimed: bool,
}

impl Pipeline<'_, '_> {
    /// The first rule that is broken gives the verdict.
    fn apply_rules(&mut self) -> Result<(), Failure> {
        let mut brief = Brief::of(self.attempt.context, self.assignment)?;
        self.choose_message()?;
        if self.passes_as_prepared(&mut brief)? {
            return Ok(());
        }
        let report = self.call_worker(&mut brief)?;

        self.refuse_forbidden_changes(&brief.guard)?;
        self.require_an_effort(&report, &brief)?;
        match self.assignment.grader {
            Grader::HiddenTests(tests) => {
                let ending = report.answer.ending;
                fail_on(tests.grade(
                    self.attempt,
                    self.workspace.repo(),
                    self.judged.work,
                    ending,
                )?)
            }
            Grader::Project(project_checks) => {
                self.update_dependencies(project_checks)?;
                // The hooks go before the checks, so that what they reformat is what gets checked.
                self.pass_hooks(&brief.guard)?;
                let diff = Diff::read(&self.assignment.files.repo, self.judged.work)?;
                let checked = self.pass_checks(project_checks, &diff)?;
                if project_checks == ProjectChecks::NotApplicable {
                    return Ok(());
                }
                let dropped_checks = self.dropped_checks(project_checks)?;
                self.pass_review(&brief.guard, &diff, &report, &checked, &dropped_checks)
            }
        }
    }

    /// A change that the runner has made itself needs no agent, as long as it breaks nothing.
    fn passes_as_prepared(&mut self, brief: &mut Brief) -> Result<bool> {
        let Some(prepared) = self.assignment.prepared else {
            return Ok(false);
        };
        if brief.unfit.is_some() || brief.tree != prepared.state.tree {
            return Ok(false);
        }
        self.judged
            .description
            .summary
            .clone_from(&prepared.summary);
        self.judged.account.note.clone_from(&prepared.summary);
        self.write_entry();
        let mut apply_rules = || {
            self.update_dependencies(ProjectChecks::Run)?;
            self.pass_hooks(&brief.guard)?;
            let diff = Diff::read(&self.assignment.files.repo, self.judged.work)?;
            self.pass_checks(ProjectChecks::Run, &diff)
        };
        match apply_rules() {
            Ok(_) => return Ok(true),
            Err(Failure::Verdict(verdict)) => brief.unfit = Some(verdict),
            Err(Failure::Error(error)) => return Err(error),
        }
        // The agent may change an ignored file and no tracked one.
        self.known.clear();
        Ok(false)
    }

    fn write_entry(&mut self) {
        let Assignment {
            story, prepared, ..
        } = self.assignment;
        let is_merge = prepared.is_some_and(|prepared| prepared.merges.is_some());
        let account = &self.judged.account;
        self.judged.entry = ProgressEntry {
            story_key: (!is_merge).then(|| story.key.clone()),
            text: progress::entry(&story.reference(), Time::now(), &account.note),
            patterns: account.patterns.clone(),
        };
    }

    fn call_worker(&mut self, brief: &mut Brief) -> Result<Report> {
        let Assignment {
            files: runner_files,
            base,
            story,
            ..
        } = self.assignment;
        let context = self.attempt.context;
        self.judged.account = brief.account.clone();
        let check_log = self.hand_out_check_log(brief)?;
        self.workspace.checkout(brief.tree)?;
        self.workspace.renew_git(Staging::Unstaged)?;
        let instructions =
            self.attempt
                .instructions(self.workspace, self.assignment.skill, story)?;
        let advice = self
            .assignment
            .advice
            .iter()
            .map(|skill| Advice::handed_out(skill, &self.workspace.scratch));
        let prompt = brief.prompt(
            context,
            self.assignment,
            &instructions,
            &advice.collect::<Result<Vec<_>>>()?,
        )?;
        let documents = vec![
            ("prd", runner_files.prd.within(self.workspace.seen_at())),
            (
                "progress",
                runner_files.progress.within(self.workspace.seen_at()),
            ),
            ("check_log", check_log),
        ];
        let answer = self.attempt.call(
            self.workspace,
            &Call {
                documents,
                ..Call::new(Role::Work, &prompt)
            },
        );

        // Even if it was cut short, what it did is kept.
        let found = self.workspace.snapshot()?;
        self.judged.work = runner_files.strip(base.tree, found)?;
        let handwritten = Handwritten::read(self.attempt, self.workspace, self.assignment)?;
        self.judged.added_stories = handwritten.added_stories;
        let answer = answer?;

        let reply = &answer.reply;
        let note = format!("{}\n\n{}", reply.note, handwritten.note);
        let patterns = reply.patterns.iter().chain(&handwritten.patterns);
        let account = &mut self.judged.account;
        account.note = continued(&account.note, context.mask(&note).trim());
        account
            .patterns
            .extend(patterns.map(|pattern| context.mask(pattern).into_owned()));
        let decisions = [&brief.decisions[..], &reply.decisions].concat();
        self.judged.description = Description {
            summary: describe::summary(&account.note),
            decisions: describe::items(self.attempt, &decisions),
            screenshots: describe::keep_screenshots(self.attempt, self.workspace)?,
            ..Description::default()
        };
        self.judged.description.decisions.dedup();
        if reply.status == Some(Status::Blocked) {
            self.judged.description.questions =
                describe::questions(self.attempt, &reply.questions, &reply.note);
        }
        self.write_entry();
        self.judged.unverified = reply.unverified.clone();
        let claimed = reply.status.is_some() || handwritten.claimed;
        Ok(Report { answer, claimed })
    }

    /// The records are out of a worker's sight, so it gets a copy: of the last attempt's log if the
    /// checks failed that, and otherwise of the baseline's.
    fn hand_out_check_log(&self, brief: &mut Brief) -> Result<PathBuf> {
        let copy = self.workspace.scratch.join(file::CHECKS);
        files::remove(&copy)?;
        let of_failure = brief
            .earlier
            .as_mut()
            .and_then(|earlier| earlier.log.as_mut());
        let log = match of_failure {
            Some(log) => std::mem::replace(log, copy.clone()),
            None => self
                .attempt
                .context
                .reporter
                .journal
                .attempt_dir(0)
                .join(file::CHECKS),
        };
        let is_on_bench = matches!(self.assignment.grader, Grader::HiddenTests(_));
        if log.exists() && !is_on_bench {
            files::copy_all(&log, &copy)?;
        }
        Ok(copy)
    }

    /// What judges a story is not the story's to change, and what no commit can hold cannot land.
    fn refuse_forbidden_changes(&mut self, guard: &Guard) -> Result<(), Failure> {
        let repo = &self.assignment.files.repo;
        let set_aside = self.attempt.dir.join(file::SET_ASIDE);
        let planted = self.set_aside_strays()?;
        let in_submodules = self.workspace.restore_submodules(&self.attempt.label())?;
        let unstorable = self.workspace.set_aside_unstorable(&set_aside)?;

        let mut changes = repo.changes(self.judged.work.base, self.judged.work.tree)?;
        if let Grader::HiddenTests(tests) = self.assignment.grader {
            changes = tests.without_hidden_files(changes)?;
        }
        let secrets = &self.attempt.context.supervisor.secrets;
        let unexcused: Vec<_> = changes
            .iter()
            .filter(|it| !guard.allows(&it.path))
            .collect();
        let forbidden_content =
            forbidden::remove(repo, secrets, &mut self.judged.work, &unexcused)?;
        fail_on(guard.judge(&changes))?;
        fail_on(Guard::refusal(planted))?;
        fail_on(forbidden_content)?;
        let describe = |(path, saved): &(PathBuf, String)| {
            format!("the submodule {} (saved there on {saved})", path.display())
        };
        fail_on(Guard::refusal(in_submodules.iter().map(describe).collect()))?;
        if let Some(path) = unstorable.first() {
            let summary = format!(
                "git cannot store {}, for its encoding or its filter; it was moved to {}",
                path.display(),
                set_aside.join(path).display()
            );
            return Err(Failure::Verdict(Verdict::new(Cause::Unfinished, summary)));
        }
        fail_on(self.conflict_markers(&changes)?)
    }

    /// Returns those that are hooks, skills or agent settings: no commit would show them, yet they would run.
    fn set_aside_strays(&mut self) -> Result<Vec<PathBuf>> {
        let context = self.attempt.context;
        let mut settings = context.settings_in_project();
        settings.push(skill::FOLDER.into());
        let artifacts = Globs::new(&context.settings.artifacts)?;
        let set_aside = self.attempt.dir.join(file::SET_ASIDE);
        let strays = self
            .workspace
            .set_aside_strays(&artifacts, &settings, &set_aside)?;
        self.assignment
            .files
            .write_ignored(self.workspace.dir(), self.assignment.base)?;
        let is_setting =
            |stray: &&PathBuf| settings.iter().any(|setting| stray.starts_with(setting));
        let planted = strays.iter().filter(is_setting).cloned().collect();
        self.judged.strays.extend(strays);
        Ok(planted)
    }

    fn conflict_markers(&self, changes: &[Change]) -> Result<Option<Verdict>> {
        let files = self.assignment.files;
        let mut unresolved = match self.assignment.prepared {
            Some(prepared) => prepared.unresolved(files, self.judged.work.tree)?,
            None => Vec::new(),
        };
        for change in changes {
            if files.repo.adds_conflict_markers(change)? {
                unresolved.push(change.path.clone());
            }
        }
        if unresolved.is_empty() {
            return Ok(None);
        }
        let summary = format!(
            "conflict markers remain in {}",
            text::listing(unresolved.iter().map(|path| path.display()), ", ")
        );
        Ok(Some(Verdict::new(Cause::Unfinished, summary)))
    }

    /// The agent did not give up, and it claimed the story or changed something.
    fn require_an_effort(&self, report: &Report, brief: &Brief) -> Result<(), Failure> {
        let answer = &report.answer;
        let note = &answer.reply.note;
        let claim_counts = report.claimed && matches!(self.assignment.grader, Grader::Project(_));
        let verdict = match answer.reply.status {
            Some(Status::Blocked) => {
                let questions = self.judged.description.questions.join(" ");
                let summary = format!("the agent is blocked: {}", text::tail(&questions, 300));
                Verdict::new(Cause::Blocked, summary.trim_end_matches([':', ' ']))
            }
            Some(Status::Unfinished) => Verdict::new(Cause::Unfinished, "the agent did not finish"),
            _ if claim_counts => return Ok(()),
            _ if answer.overflowed => {
                Verdict::new(Cause::ContextOverflow, "the agent ran out of context")
            }
            _ if self.judged.work.tree != brief.tree => return Ok(()),
            _ if answer.ending == Ending::TimedOut => {
                Verdict::new(Cause::Timeout, "the agent timed out and changed nothing")
            }
            _ if answer.last_words.is_empty() => Verdict::new(
                Cause::NoChange,
                "the agent changed nothing and said nothing",
            ),
            _ => Verdict::new(
                Cause::NoChange,
                format!("the agent changed nothing; it said: {}", answer.last_words),
            ),
        };
        Err(Failure::Verdict(
            verdict.with_detail(text::tail(note, 2000)),
        ))
    }

    /// Makes the workspace hold what would be committed if nothing else landed first.
    fn stage(&mut self) -> Result<()> {
        let Assignment {
            files: runner_files,
            base,
            ..
        } = self.assignment;
        let tree = self.judged.work.tree;
        let recorded = runner_files.record(base, tree, &self.judged.entry)?;
        self.workspace
            .checkout(recorded.map_or(tree, |state| state.tree))
    }

    /// Installs what a changed manifest asks for. A lock file that follows it belongs in the commit.
    fn update_dependencies(&mut self, project_checks: ProjectChecks) -> Result<(), Failure> {
        self.stage()?;
        self.judged.undeclared_packages = self.workspace.remove_undeclared_packages()?;
        let installed = self.workspace.update_dependencies(self.attempt)?;
        fail_on(installed.failure.map(|failure| failure.verdict()))?;
        let work = self.judged.work;
        let changes = self.assignment.files.repo.changes(work.base, work.tree)?;
        let mut manifests: Vec<_> = changes.into_iter().map(|change| change.path).collect();
        manifests.retain(|path| ecosystem::can_be_locked(path));
        if manifests.is_empty() {
            return Ok(());
        }
        self.keep_lock_files(&manifests, installed.left)?;

        // Some tools bring the lock file up to date only when they build.
        self.stage()?;
        let suite = self.suite(project_checks);
        let checked = self.check(&suite)?;
        self.keep_lock_files(&manifests, checked.left)?;
        fail_on(suite.judge(self.assignment.baseline, &checked))
    }

    /// Takes the lock files of `manifests` into the work, as a tool `left` them.
    fn keep_lock_files(&mut self, manifests: &[PathBuf], left: ObjectId) -> Result<()> {
        let repo = &self.assignment.files.repo;
        let changed = repo
            .changes(self.workspace.tree(), left)?
            .into_iter()
            .map(|change| change.path);
        let locks = changed.filter(|path| {
            manifests
                .iter()
                .any(|manifest| ecosystem::locks(path, manifest))
        });
        self.judged.work.tree = repo.graft(self.judged.work.tree, left, locks)?;
        Ok(())
    }

    /// A hook that refuses ralph's own message must not cost an agent's work.
    fn choose_message(&mut self) -> Result<()> {
        let latest = match self.workspace.head().commit {
            Some(commit) => self.workspace.repo().commit_at(commit)?.message,
            None => String::new(),
        };
        let usual = self
            .assignment
            .prepared
            .map(|prepared| match prepared.merges {
                Some(_) => "{title}",
                None => "revert: {id} - {title}",
            });
        let template = self
            .attempt
            .context
            .settings
            .commit_message
            .as_deref()
            .or(usual);
        self.messages = commit_message::forms(
            template,
            &self.assignment.story.reference(),
            self.attempt.number,
            &latest,
        );
        if matches!(self.assignment.grader, Grader::Project(_)) {
            hooks::choose_message(self.attempt, self.workspace, &mut self.messages)?;
        }
        Ok(())
    }

    fn pass_hooks(&mut self, guard: &Guard) -> Result<(), Failure> {
        let mut messages = commit_message::with_bodies(&self.messages, &self.judged.description);
        self.judged.commit_message.clone_from(&messages[0]);
        if !hooks::precede_commits(self.attempt, self.workspace) {
            return Ok(());
        }
        self.stage()?;
        let offered = self.workspace.tree();
        let refusal = hooks::before_commit(
            self.attempt,
            self.workspace,
            &mut messages,
            &mut self.judged.commit_message,
        )?;

        let runner_files = self.assignment.files;
        let repo = &runner_files.repo;
        let work = self.judged.work;
        let found = self.workspace.tree();
        let committed = repo.tree_of(self.workspace.head().commit)?;
        let mut reformatted = Vec::new();
        for change in repo.changes(offered, found)? {
            // A formatter is also shown the patterns, and any skill or setting that goes in with
            // this story. They stay as they are.
            let is_patterns = runner_files.agents.in_git() == Some(&change.path);
            let is_pending_setting = repo.differs(committed, work.base, &change.path)?
                && guard.judge(std::slice::from_ref(&change)).is_some();
            if !is_patterns && !is_pending_setting {
                reformatted.push(change.path);
            }
        }
        self.judged.work =
            runner_files.strip(work.base, repo.graft(work.tree, found, reformatted)?)?;
        self.refuse_forbidden_changes(guard)?;
        fail_on(refusal)
    }

    fn suite(&self, project_checks: ProjectChecks) -> Suite {
        let project = match project_checks {
            ProjectChecks::NotApplicable => Vec::new(),
            _ => checks::for_project(&self.attempt.context.settings, self.workspace.dir()),
        };
        Suite {
            project,
            verify: self.assignment.story.verify.clone(),
        }
    }

    fn check(&mut self, suite: &Suite) -> Result<Checked> {
        let started = Instant::now();
        let checked = checks::run(
            self.attempt,
            self.workspace,
            suite,
            Some(self.assignment.baseline),
            self.known,
        );
        // Outcomes that were known already take no time.
        self.checks_took = self.checks_took.max(started.elapsed());
        checked
    }

    /// Nothing newly fails.
    fn pass_checks(
        &mut self,
        project_checks: ProjectChecks,
        diff: &Diff,
    ) -> Result<Checked, Failure> {
        self.stage()?;
        let mut suite = self.suite(project_checks);
        if project_checks == ProjectChecks::LeftToMergeQueue && !diff.calls_for_experiments() {
            // `verify` still runs here: in a batch, another story's work could make it pass.
            suite.project.clear();
        }
        let checked = self.check(&suite)?;
        fail_on(suite.judge(self.assignment.baseline, &checked))?;
        Ok(checked)
    }

    /// The checks that the change did away with. Only a reviewer can accept that.
    fn dropped_checks(&self, project_checks: ProjectChecks) -> Result<Vec<String>, Failure> {
        let after = self.suite(project_checks).project;
        let dropped = guard::dropped_checks(self.assignment.checks, &after);
        if dropped.is_empty() || self.attempt.context.settings.review != Review::Never {
            return Ok(dropped);
        }
        let names = text::listing(dropped.iter().map(|check| format!("`{check}`")), ", ");
        let summary =
            format!("the check {names} no longer applies, and only a reviewer can accept that");
        Err(Failure::Verdict(Verdict::new(
            Cause::ProtectedFile,
            summary,
        )))
    }

    /// The runner measures what the tests prove, and a second agent agrees that the story is done.
    fn pass_review(
        &mut self,
        guard: &Guard,
        diff: &Diff,
        report: &Report,
        checked: &Checked,
        dropped_checks: &[String],
    ) -> Result<(), Failure> {
        let examination = Examination {
            attempt: self.attempt,
            assignment: self.assignment,
            guard,
            diff,
            claimed: report.claimed,
            proofs: &report.answer.reply.proofs,
            outcomes: &checked.outcomes,
            duration: self.checks_took,
            dropped_checks,
        };
        fail_on(examination.carry_out(self.workspace, &mut self.judged)?)
    }
}

/// A retry may only have fixed a typo, and the progress entry has to describe the whole change.
fn continued(earlier: &str, note: &str) -> String {
    if earlier.is_empty() || note.contains(earlier) {
        return note.to_owned();
    }
    if earlier.contains(note) {
        return earlier.to_owned();
    }
    format!(
        "{}\n\nThe next attempt went on from there: {note}",
        text::head(earlier, LONGEST_EARLIER_NOTE)
    )
}
