//! Running it again is resuming: this finishes whatever a killed run left undone.
//!
//! Attempts touch only their workspaces, so there is nothing to undo. Every step can itself be cut
//! short and done again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::crash_record::{CrashRecord, LandingInfo, RunInfo};
use super::{edits, follow, old_run};
use crate::attempt::RunnerFiles;
use crate::backlog::Story;
use crate::git::{FastForward, Followed, Repo};
use crate::journal::{Reporter, RunLock};
use crate::model::{
    AttemptFinished, AttemptStarted, Cause, Event, ObjectId, Usage, Verdict, files, text,
};
use crate::process::process_tree;
use crate::workspace::Home;

/// A lock file that was made this soon after a landing began is the landing's.
const LONGEST_LANDING: Duration = Duration::from_secs(60);

/// Needs the checkout's lock, so that the run in the records is known to be dead.
pub fn recover(repo: &Arc<Repo>, reporter: &Reporter, _: &RunLock) -> Result<()> {
    reporter.journal.refresh()?;
    let record = CrashRecord::of(repo);
    let run = record.run();
    note_death(reporter, &record, run.as_ref())?;
    let is_old = old_run::is_recorded(&record);
    if let Some(run) = &run {
        // A check may have left something there that cannot be deleted, and that is no reason to stop.
        let _ = files::remove(&run.scratch);
        let runner_files = RunnerFiles::locate(repo, &run.backlog_file())?;
        remove_partial_writes(&runner_files)?;
        finish_landing(&runner_files, reporter, &record, &run.branch)?;
        if is_old {
            old_run::recover(&runner_files, reporter, &record, &run.branch)?;
        } else if runner_files.prd.inside.is_none() {
            withdraw_marks_of_open_attempts(&runner_files, reporter)?;
        }
    }
    for (start, usage) in open_attempts(reporter) {
        let found = match is_old {
            true => old_run::worker_files(repo, start.worker)?,
            // One that cannot be read must not keep every later run from starting.
            false => Home::of_worker(repo, start.worker)
                .snapshot(repo)
                .unwrap_or_default(),
        };
        let tip = run.as_ref().map_or(Ok(None), |run| repo.tip(&run.branch))?;
        close_attempt(repo, reporter, start, usage, found, tip)?;
    }
    old_run::remove_workers(repo)?;
    record.end()
}

fn note_death(reporter: &Reporter, record: &CrashRecord, run: Option<&RunInfo>) -> Result<()> {
    let survivors = run.map_or(0, |run| process_tree::end_marked(&run.token));
    let last_event = reporter.journal.history(|history| {
        let unfinished = history
            .runs
            .last()
            .filter(|run| run.is_open() && !run.info.is_remote);
        unfinished.map(|run| run.ended)
    });
    let Some(last_event) = last_event else {
        return Ok(());
    };
    let died = record.last_beat().unwrap_or(last_event);
    reporter.emit(Event::RunRecovered {
        died,
        usage: run.map(|run| run.usage).unwrap_or_default(),
    })?;
    let ending = match survivors {
        0 => String::new(),
        _ => format!(", and ending {survivors} of its processes"),
    };
    reporter.notice(format!(
        "the last run died at {}; recovering{ending}",
        died.local("%Y-%m-%d %H:%M:%S")
    ))
}

fn open_attempts(reporter: &Reporter) -> Vec<(AttemptStarted, Usage)> {
    reporter.journal.history(|history| {
        history
            .open_attempts()
            .map(|open| (open.start.clone(), open.usage))
            .collect()
    })
}

fn remove_partial_writes(runner_files: &RunnerFiles) -> Result<()> {
    for folder in runner_files
        .all()
        .iter()
        .filter_map(|file| file.path.parent())
    {
        for path in files::children(folder) {
            if path
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(files::UNFINISHED_PREFIX))
            {
                files::remove(&path)?;
            }
        }
    }
    Ok(())
}

/// The commits of a landing that was under way were verified, so it is rolled forward.
fn finish_landing(
    runner_files: &RunnerFiles,
    reporter: &Reporter,
    record: &CrashRecord,
    branch: &str,
) -> Result<()> {
    let repo = &runner_files.repo;
    let Some((from, attempts)) = reporter.journal.history(|history| history.landing.clone()) else {
        return Ok(());
    };
    let Some(commit) = attempts.last().and_then(|attempt| attempt.commit) else {
        return Ok(());
    };
    let info = record.landing()?.filter(|info| info.commit == commit);
    remove_stale_locks(repo, record)?;

    if repo.tip(branch)? == from {
        if let Some(checkout) = repo.checkout_on(branch)? {
            let began_at = match &info {
                Some(info) => info.checkout_tree,
                None => old_run::tree_before_landing(record)?,
            };
            bring_along(&checkout, reporter, branch, began_at, commit)?;
        }
        repo.advance(branch, from, commit)?;
    }
    let Some(tip) = repo.tip(branch)? else {
        return Ok(());
    };
    if !repo.reaches(tip, commit)? {
        return Ok(());
    }
    if let Some(info) = &info {
        record_in_untracked_files(runner_files, info)?;
    }
    for attempt in attempts {
        reporter.emit(Event::AttemptFinished(attempt))?;
    }
    Ok(())
}

fn remove_stale_locks(repo: &Repo, record: &CrashRecord) -> Result<()> {
    let Some(began) = record.landing_began() else {
        return Ok(());
    };
    for lock in repo.lock_files() {
        if files::changed_at(&lock)
            .is_some_and(|made| made >= began && made.since(began) <= LONGEST_LANDING)
        {
            files::remove(&lock)?;
        }
    }
    Ok(())
}

/// `began_at` is the tree from which the checkout had begun to follow, if it had.
fn bring_along(
    checkout: &Repo,
    reporter: &Reporter,
    branch: &str,
    began_at: Option<ObjectId>,
    commit: ObjectId,
) -> Result<()> {
    let to = checkout.tree_of(Some(commit))?;
    let followed = match began_at {
        Some(from) => FastForward { checkout, from, to }.resume()?,
        None => FastForward {
            checkout,
            from: follow::starting_tree(checkout, &[])?,
            to,
        }
        .run()?,
    };
    match followed {
        Followed::Yes => Ok(()),
        Followed::No(why) => reporter.notice(follow::stay_behind(checkout, branch, &why)?),
    }
}

/// The user may have edited them since, so each mark and entry is added only if it is missing.
fn record_in_untracked_files(runner_files: &RunnerFiles, info: &LandingInfo) -> Result<()> {
    if runner_files.all().iter().all(|file| !file.is_untracked) {
        return Ok(());
    }
    let tree = runner_files.repo.tree_of(Some(info.commit))?;
    let mut state = runner_files.load(Some(info.commit), tree)?;
    for entry in &info.entries {
        let is_logged =
            memchr::memmem::find(&state.progress, entry.text.trim().as_bytes()).is_some();
        let Some(recorded) = runner_files.record(&state, tree, entry)? else {
            continue;
        };
        state.backlog = recorded.backlog;
        state.agents = recorded.agents;
        if !is_logged {
            state.progress = recorded.progress;
        }
    }
    runner_files.write_untracked(&state)
}

/// An agent can write to a PRD that is outside the project, if the sandbox lets it.
fn withdraw_marks_of_open_attempts(runner_files: &RunnerFiles, reporter: &Reporter) -> Result<()> {
    let Ok(found) = runner_files.backlog_file.load() else {
        return Ok(());
    };
    let open = open_attempts(reporter);
    let was_in_flight = |story: &&Story| open.iter().any(|(start, _)| start.story.key == story.key);
    withdraw_marks(
        runner_files,
        reporter,
        found.stories().iter().filter(was_in_flight),
    )
}

/// Leaves the checkout's PRD to the user, but for any mark on the `unverified` stories.
pub(super) fn withdraw_marks<'a>(
    runner_files: &RunnerFiles,
    reporter: &Reporter,
    unverified: impl Iterator<Item = &'a Story>,
) -> Result<()> {
    let Ok(found) = runner_files.backlog_file.load() else {
        return Ok(());
    };
    let Some((reopened, ids)) = found.without_marks(unverified)? else {
        return Ok(());
    };
    files::reinstate(&runner_files.prd.path, reopened.text())?;
    reporter.notice(edits::never_verified(&ids))
}

/// `found` is what the attempt's workspace holds.
fn close_attempt(
    repo: &Repo,
    reporter: &Reporter,
    start: AttemptStarted,
    usage: Usage,
    found: Option<ObjectId>,
    tip: Option<ObjectId>,
) -> Result<()> {
    let id = &start.story.id;
    let mut saved = None;
    if let Some(found) = found
        && found != repo.tree_of(tip)?
    {
        let reference = repo.save(
            &format!("recovered/{}", text::slug(id)),
            found,
            tip,
            "What a crashed run left",
        )?;
        reporter.notice(format!("what it had of {id} is saved on {reference}"))?;
        saved = Some(reference);
    }
    let verdict = Verdict::new(Cause::Interrupted, "the runner died");
    let finished = AttemptFinished {
        saved,
        ..AttemptFinished::new(start.attempt, start.story, verdict, 0.0, usage)
    };
    reporter.emit(Event::AttemptFinished(finished))
}
