//! Where each story stands, from the PRD and the journal together. This changes nothing.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::books::Books;
use super::flight::{Flight, Slot};
use crate::backlog::{Backlog, Standing, Story};
use crate::git::Repo;
use crate::journal::{History, Hold, RunLock};
use crate::model::{display_as_serialized, files};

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

/// The backlog as the runner has it. The file itself may hold an agent's unverified marks, or be behind the branch.
pub fn current_backlog(repo: Option<&Arc<Repo>>, prd: &Path) -> Result<Backlog> {
    let Some(repo) = repo else {
        return Backlog::load(prd);
    };
    let flight = Flight::of(repo);
    let is_theirs_now = || {
        !RunLock::is_held(&repo.git_dir)
            && files::changed_at(prd).is_some_and(|changed| changed > flight.deadline())
    };
    if flight
        .manifest()
        .is_some_and(|manifest| manifest.prd == prd)
        && !is_theirs_now()
        && let Ok(Some(held)) = flight.held(Slot::Current)
    {
        return Ok(held.state(&Books::locate(repo, prd)?)?.backlog);
    }
    let written = Backlog::load(prd)?;
    let elsewhere = written
        .branch()
        .filter(|branch| repo.branch().as_deref() != Some(branch))
        .and_then(|branch| repo.tip(branch));
    let on_branch = || {
        Backlog::parse(
            repo.read(repo.tree_of(Some(elsewhere?)).ok()?, &repo.relative(prd)?)
                .ok()??,
        )
        .ok()
    };
    let mut backlog = written.clone();
    if let Some(on_branch) = on_branch() {
        let done: std::collections::HashSet<_> = on_branch
            .stories()
            .iter()
            .filter(|story| on_branch.standing(story) == Standing::Done)
            .map(|story| &story.key)
            .collect();
        // Those that were added to the branch alone, unless it has been merged and this file has gone on from there.
        let is_merged = || {
            repo.resolve("HEAD")
                .zip(elsewhere)
                .is_some_and(|(head, tip)| repo.reaches(head, tip))
        };
        let added: Vec<_> = on_branch
            .sources_added_since(&written)
            .into_iter()
            .map(|story| (story, true))
            .collect();
        if !added.is_empty() && !is_merged() {
            backlog = backlog.extended(&added).unwrap_or(backlog);
        }
        let marks: Vec<_> = backlog
            .stories()
            .iter()
            .filter(|story| done.contains(&story.key))
            .map(|story| story.index)
            .collect();
        marks.into_iter().for_each(|index| backlog.mark(index));
    }
    Ok(backlog)
}

/// The PRD of the run that is going on, or that crashed.
pub fn prd_in_flight(repo: &Repo) -> Option<std::path::PathBuf> {
    Flight::of(repo).manifest().map(|manifest| manifest.prd)
}

/// The story that a run would start next.
pub fn next<'a>(backlog: &'a Backlog, history: &History) -> Option<&'a Story> {
    backlog
        .ready()
        .find(|story| history.hold(&story.key).is_none())
}

/// In the file's order. `is_live` says whether a run is going on.
pub fn of_stories<'a>(backlog: &'a Backlog, history: &History, is_live: bool) -> Vec<Status<'a>> {
    let own = |story: &'a Story| {
        let last = history
            .stories
            .get(&story.key)
            .and_then(|record| history.attempts.get(record.attempts.last()?));
        let (state, why) = match (backlog.standing(story), history.hold(&story.key)) {
            (Standing::Done, _) => (State::Done, None),
            (Standing::Cancelled, _) => (State::Cancelled, None),
            (Standing::Blocked, _) => (
                State::Blocked,
                Some("the PRD says that it is blocked".to_owned()),
            ),
            (Standing::Open, Some(Hold::Parked(why))) => (State::Parked, Some(why.clone())),
            (Standing::Open, Some(Hold::Skipped)) => (State::Skipped, None),
            (Standing::Open, None) if is_live && last.is_some_and(|last| last.end.is_none()) => {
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
