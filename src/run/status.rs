//! Where each story stands, from the PRD and the journal together. This changes nothing.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::crash_record::CrashRecord;
use super::old_run;
use crate::attempt::RunnerFiles;
use crate::backlog::{Backlog, BacklogFile, Standing, Story};
use crate::config::Unit;
use crate::git::Repo;
use crate::journal::{History, Hold, Journal, RunLock};
use crate::model::display_as_serialized;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Done,
    Running,
    Open,
    Parked,
    Skipped,
    Blocked,
    Cancelled,
}

display_as_serialized!(State);

pub struct Status<'a> {
    pub story: &'a Story,
    pub state: State,
    /// What holds it up.
    pub why: Option<String>,
    /// Whether that is only another story.
    pub is_dependent: bool,
}

/// Whether a run is going on.
#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    Live,
    NoRun,
}

impl Liveness {
    pub fn of(repo: &Repo) -> Self {
        if RunLock::is_held(&repo.git_dir) {
            Self::Live
        } else {
            Self::NoRun
        }
    }
}

/// The backlog with the amendments that wait in `journal`.
pub fn backlog_with_queue(
    repo: Option<&Arc<Repo>>,
    prd: &BacklogFile,
    journal: &Journal,
) -> Result<Backlog> {
    let queued = journal.history(|history| history.queued.clone());
    Ok(current_backlog(repo, prd)?
        .amended_where_possible(&queued)
        .0)
}

/// Whether a run would go by the file at `prd`, which says `written`, and not by its branch's own.
pub fn is_read_by_run(repo: &Arc<Repo>, prd: &BacklogFile, written: &Backlog) -> Result<bool> {
    match written.branch() {
        Some(branch) if !repo.is_on(branch)? => {
            let tip = repo.tip_here_or_remote(branch)?;
            Ok(RunnerFiles::locate(repo, prd)?.backlog_at(tip)?.is_none())
        }
        _ => Ok(true),
    }
}

/// The backlog of the latest run as its branch has it, for a checkout that has none.
pub fn backlog_of_last_run(
    repo: &Repo,
    journal: &Journal,
    chosen: Option<&Path>,
    unit: Option<Unit>,
) -> Result<Option<Backlog>> {
    let Some(run) = journal.history(|history| Some(history.runs.last()?.info.clone())) else {
        return Ok(None);
    };
    let tree = repo.tree_of(repo.tip_here_or_remote(&run.branch)?)?;
    if run.prd.is_absolute() || chosen.is_some_and(|chosen| chosen != repo.root.join(&run.prd)) {
        return Ok(None);
    }
    let Some(content) = repo.read(tree, &run.prd)? else {
        return Ok(None);
    };
    let queued = journal.history(|history| history.queued.clone());
    let backlog = BacklogFile::new(repo.root.join(&run.prd), unit).parse(content)?;
    Ok(Some(backlog.amended_where_possible(&queued).0))
}

/// The backlog as the runner has it. The file may be behind the branch, or be another branch's.
pub fn current_backlog(repo: Option<&Arc<Repo>>, prd: &BacklogFile) -> Result<Backlog> {
    let Some(repo) = repo else {
        return prd.load();
    };
    if let Some(backlog) = backlog_in_flight(repo, prd)? {
        return Ok(backlog);
    }
    let mut backlog = prd.load()?;
    let tip = match backlog.branch() {
        Some(branch) => match repo.newer_on_remote(branch)? {
            None if !repo.is_on(branch)? => repo.tip_here_or_remote(branch)?,
            newer => newer,
        },
        None => None,
    };
    let Some(tip) = tip else { return Ok(backlog) };
    let Some(on_branch) = RunnerFiles::locate(repo, prd)?.backlog_at(Some(tip))? else {
        return Ok(backlog);
    };
    // What was said on the branch alone counts, unless it has been merged and this file has gone on from there.
    let is_merged = repo
        .head()?
        .map_or(Ok(false), |head| repo.reaches(head, tip))?;
    if !is_merged {
        (backlog, _) = backlog.amended_where_possible(&on_branch.amendments_since(&backlog));
    }
    backlog.keep_marks(&on_branch);
    Ok(backlog)
}

/// That of a live or crashed run, where the file in the checkout is no guide to it.
fn backlog_in_flight(repo: &Arc<Repo>, prd: &BacklogFile) -> Result<Option<Backlog>> {
    let record = CrashRecord::of(repo);
    let Some(run) = record
        .run()
        .filter(|run| run.backlog_file().path == prd.path)
    else {
        return Ok(None);
    };
    let files = RunnerFiles::locate(repo, prd)?;
    if old_run::is_recorded(&record) {
        return old_run::backlog(&files, &record, &run.branch);
    }
    let tip = repo.tip(&run.branch)?;
    let is_the_runs =
        |backlog: &Backlog| backlog.branch().is_none_or(|branch| branch == run.branch);
    let Some(written) = prd.load().ok().filter(is_the_runs) else {
        return files.backlog_at(tip);
    };
    // A landing writes the checkout's files just before it moves the branch.
    let Some(landing) = record
        .landing()?
        .filter(|landing| Some(landing.commit) != tip)
    else {
        return Ok(None);
    };
    let arriving = landing
        .entries
        .iter()
        .filter_map(|entry| written.with_key(entry.story_key.as_ref()?));
    Ok(written
        .without_marks(arriving)?
        .map(|(reopened, _)| reopened))
}

/// The PRD of the run that is going on, or that crashed.
pub fn prd_in_flight(repo: &Repo) -> Option<BacklogFile> {
    CrashRecord::of(repo).run().map(|run| run.backlog_file())
}

/// The branch of that run.
pub fn branch_in_flight(repo: &Repo) -> Option<String> {
    CrashRecord::of(repo).run().map(|run| run.branch)
}

/// The story that a run would start next.
pub fn next<'a>(backlog: &'a Backlog, history: &History) -> Option<&'a Story> {
    backlog.ready().find(|story| hold(story, history).is_none())
}

/// An answer releases a story, though the journal says so only once a run has seen it.
fn hold<'a>(story: &Story, history: &'a History) -> Option<&'a Hold> {
    let is_answered = history.has_new_answer(&story.key, story.answers.len());
    history.hold(&story.key).filter(|_| !is_answered)
}

/// In the file's order.
pub fn of_stories<'a>(
    backlog: &'a Backlog,
    history: &History,
    liveness: Liveness,
) -> Vec<Status<'a>> {
    let own = |story: &'a Story| {
        let last = history
            .stories
            .get(&story.key)
            .and_then(|record| history.attempts.get(record.attempts.last()?));
        let (state, why) = match (backlog.standing(story), hold(story, history)) {
            (Standing::Done, _) => (State::Done, None),
            (Standing::Cancelled, _) => (State::Cancelled, None),
            (Standing::Blocked, _) => (
                State::Blocked,
                Some(match story.waits_for() {
                    Some(wanted) => format!("it waits for a person: {wanted}"),
                    None => "the PRD says that it is blocked".to_owned(),
                }),
            ),
            (Standing::Open, Some(Hold::Parked(why))) => (State::Parked, Some(why.clone())),
            (Standing::Open, Some(Hold::Skipped)) => (State::Skipped, None),
            (Standing::Open, None)
                if liveness == Liveness::Live && last.is_some_and(|last| last.end.is_none()) =>
            {
                (State::Running, None)
            }
            (Standing::Open, None) => (State::Open, None),
        };
        Status {
            story,
            state,
            why,
            is_dependent: false,
        }
    };
    let mut all: Vec<_> = backlog.stories().iter().map(own).collect();
    let mut dependents = vec![Vec::new(); all.len()];
    for story in backlog.stories() {
        backlog
            .awaited(story)
            .for_each(|needed| dependents[needed.index].push(story.index));
    }
    let mut stuck: Vec<_> = (0..all.len())
        .filter(|index| {
            !matches!(
                all[*index].state,
                State::Done | State::Running | State::Open
            )
        })
        .collect();
    while let Some(cause) = stuck.pop() {
        let why = format!(
            "depends on {}, which is {}",
            all[cause].story.id, all[cause].state
        );
        for &index in &dependents[cause] {
            if all[index].state == State::Open {
                all[index] = Status {
                    story: all[index].story,
                    state: State::Parked,
                    why: Some(why.clone()),
                    is_dependent: true,
                };
                stuck.push(index);
            }
        }
    }
    all
}
