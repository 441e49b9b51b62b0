//! What a run keeps on disk so that the next one can clean up after a crash. A clean end removes it.
//!
//! It lives in the checkout's git directory, not with the journal: it is about this very checkout.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::books::{Books, State};
use crate::git::Repo;
use crate::model::clock::Time;
use crate::model::{ObjectId, Usage, files};

/// A file that changed this long after the last heartbeat was not changed by the run.
const WELL_AFTER: Duration = Duration::from_secs(4);

pub struct Flight {
    dir: PathBuf,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Marks the run's processes.
    pub token: String,
    pub started: Time,
    pub scratch: PathBuf,
    pub prd: PathBuf,
    pub branch: String,
    pub in_place: bool,
    /// What running agents have consumed that the journal does not know yet.
    pub usage: Usage,
}

/// A [`State`], with the books that its tree does not hold.
#[derive(Serialize, Deserialize)]
pub struct Held {
    pub commit: Option<ObjectId>,
    pub tree: ObjectId,
    prd: Option<String>,
    progress: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Current,
    /// What will be current once the landing under way is done.
    Next,
}

impl Flight {
    pub fn of(repo: &Repo) -> Self {
        Self {
            dir: repo.git_dir.join("ralph-run"),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn manifest(&self) -> Option<Manifest> {
        files::read_json(&self.path("manifest.json")).ok()?
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        files::make_private(&self.dir)?;
        files::replace_json(&self.path("manifest.json"), manifest)
    }

    /// Needs no free space, so it goes on when the disk is full.
    pub fn beat(&self) -> std::io::Result<()> {
        std::fs::File::open(self.path("manifest.json"))?.set_modified(SystemTime::now())
    }

    pub fn last_beat(&self) -> Time {
        self.path("manifest.json")
            .metadata()
            .and_then(|found| found.modified())
            .map_or(Time::now(), Time::from)
    }

    /// Whatever changed after this is the user's doing.
    pub fn deadline(&self) -> Time {
        self.last_beat() + WELL_AFTER
    }

    fn slot(&self, slot: Slot) -> PathBuf {
        self.path(match slot {
            Slot::Current => "state.json",
            Slot::Next => "next.json",
        })
    }

    pub fn hold(&self, slot: Slot, books: &Books, state: &State) -> Result<()> {
        let prd = books.prd.is_loose.then(|| state.backlog.text());
        let progress = books.progress.is_loose.then(|| state.progress.to_vec());
        files::replace(
            &self.slot(slot),
            serde_json::to_vec(&Held {
                commit: state.commit,
                tree: state.tree,
                prd,
                progress,
            })?,
        )
    }

    pub fn held(&self, slot: Slot) -> Result<Option<Held>> {
        files::read_json(&self.slot(slot))
    }

    pub fn promote_next(&self) -> Result<()> {
        files::relocate(&self.slot(Slot::Next), &self.slot(Slot::Current))
    }

    /// From here on the files are the user's, as they are between runs.
    pub fn release(&self) -> Result<()> {
        [self.slot(Slot::Current), self.path(CUSTODY)]
            .iter()
            .try_for_each(|path| files::remove(path))
    }

    pub fn end(&self) -> Result<()> {
        files::remove(&self.path("manifest.json"))?;
        files::remove(&self.dir)
    }
}

pub const CUSTODY: &str = "custody.json";
pub const IGNORED: &str = "ignored.json";
pub const KEPT: &str = "kept";

impl Held {
    pub fn state(self, books: &Books) -> Result<State> {
        let state = match self.prd {
            Some(prd) => books.load_with(self.commit, self.tree, prd.into())?,
            None => books.load(self.commit, self.tree)?,
        };
        Ok(State {
            progress: self.progress.map_or(state.progress.clone(), Into::into),
            ..state
        })
    }
}
