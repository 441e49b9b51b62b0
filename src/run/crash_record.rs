//! What a run keeps on disk so that the next one can go on after a crash. A clean end removes it.
//!
//! It lives in the checkout's git directory, not with the journal: it is about this very checkout.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::attempt::ProgressEntry;
use crate::backlog::{BacklogFile, Reading};
use crate::context::RunContext;
use crate::git::Repo;
use crate::model::clock::Time;
use crate::model::{ObjectId, Usage, files};
use crate::process::process_tree;

const RUN: &str = "run.json";
const LANDING: &str = "landing.json";

pub struct CrashRecord {
    pub dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct RunInfo {
    /// Marks the run's processes.
    pub token: String,
    pub scratch: PathBuf,
    prd: PathBuf,
    #[serde(default)]
    reading: Reading,
    pub branch: String,
    /// What running agents have consumed that the journal does not know yet.
    pub usage: Usage,
}

impl RunInfo {
    /// As the run reads it, whatever the settings say now.
    pub fn backlog_file(&self) -> BacklogFile {
        BacklogFile {
            path: self.prd.clone(),
            reading: self.reading.clone(),
        }
    }
}

/// What finishing a landing takes, beyond the commits that the journal names.
#[derive(Serialize, Deserialize)]
pub struct LandingInfo {
    pub commit: ObjectId,
    /// What the checkout held when it was found that it could follow, if it could.
    pub checkout_tree: Option<ObjectId>,
    pub entries: Vec<ProgressEntry>,
}

impl CrashRecord {
    pub fn of(repo: &Repo) -> Self {
        Self {
            dir: repo.git_dir.join("ralph-run"),
        }
    }

    pub fn begin(context: &RunContext, prd: &BacklogFile, branch: &str) -> Result<Self> {
        let record = Self::of(&context.repo);
        let info = RunInfo {
            token: process_tree::token().to_owned(),
            scratch: context.scratch().to_owned(),
            prd: prd.path.clone(),
            reading: prd.reading.clone(),
            branch: branch.to_owned(),
            usage: Usage::default(),
        };
        files::make_private(&record.dir)?;
        files::replace_json(&record.dir.join(RUN), &info)?;
        Ok(record)
    }

    /// Of the run that is going on, or that crashed.
    pub fn run(&self) -> Option<RunInfo> {
        // Commit 1d52446 wrote the same fields under another name.
        [RUN, super::old_run::MANIFEST]
            .iter()
            .find_map(|name| files::read_json(&self.dir.join(name)).ok()?)
    }

    pub fn note_usage(&self, usage: Usage) -> Result<()> {
        match self.run() {
            Some(info) => files::replace_json(&self.dir.join(RUN), &RunInfo { usage, ..info }),
            None => Ok(()),
        }
    }

    /// Notes that the run is alive. This needs no free space, so it goes on when the disk is full.
    pub fn beat(&self) {
        let _ = std::fs::File::open(self.dir.join(RUN))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn last_beat(&self) -> Option<Time> {
        let modified = |name: &&str| {
            self.dir
                .join(name)
                .metadata()
                .and_then(|found| found.modified())
                .ok()
        };
        [RUN, super::old_run::MANIFEST]
            .iter()
            .find_map(modified)
            .map(Time::from)
    }

    pub fn begin_landing(&self, landing: &LandingInfo) -> Result<()> {
        files::replace_json(&self.dir.join(LANDING), landing)
    }

    pub fn landing(&self) -> Result<Option<LandingInfo>> {
        files::read_json(&self.dir.join(LANDING))
    }

    pub fn landing_began(&self) -> Option<Time> {
        files::changed_at(&self.dir.join(LANDING))
    }

    pub fn end_landing(&self) -> Result<()> {
        files::remove(&self.dir.join(LANDING))
    }

    pub fn end(&self) -> Result<()> {
        files::remove(&self.dir.join(RUN))?;
        files::remove(&self.dir)
    }
}
