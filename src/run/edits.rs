//! What the user does to the branch, the PRD and the log while a run goes on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::branch::Branch;
use crate::attempt::{RunnerFile, RunnerFiles};
use crate::backlog::Backlog;
use crate::model::clock::Time;
use crate::model::{Problem, files};

/// Enough about the checkout's PRD and log to tell that they have not been saved again.
#[derive(Default, PartialEq)]
pub struct LastSeen([Option<(u64, u64, i64, i64)>; 2]);

impl LastSeen {
    pub fn now(files: &RunnerFiles) -> Self {
        let look = |file: &RunnerFile| {
            let found = file.path.metadata().ok()?;
            Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
        };
        Self([look(&files.prd), look(&files.progress)])
    }
}

pub fn never_verified(ids: &str) -> String {
    format!("{ids} was marked done but never verified, so it is open again")
}

impl Branch<'_> {
    /// Goes on from the user's commits, if they have made any. Returns whether they have.
    pub fn follow_commits(&mut self) -> Result<bool> {
        let repo = &self.context.repo;
        let commit = repo.tip(self.name)?;
        if commit == self.state.commit {
            return Ok(false);
        }
        ensure!(
            commit.is_some(),
            Problem::new(format!(
                "the branch {} was deleted during the run",
                self.name
            ))
            .hint("`git reflog` shows its commits")
        );
        let before = repo.tree_of(self.state.commit)?;
        let after = repo.tree_of(commit)?;
        // What waits for the next commit still does, unless theirs has changed the same file.
        let mut waiting = Vec::new();
        for change in repo.changes(before, self.state.tree)? {
            if repo.entry(after, &change.path)? == change.old {
                waiting.push((change.path, change.new));
            }
        }
        self.adopted
            .retain(|(path, _)| waiting.iter().any(|(waits, _)| waits == path));
        self.reload(commit, repo.edit(after, waiting)?)?;
        let name = self.name;
        self.context.reporter.notice(format!(
            "{name} has new commits that are not ralph's; going on from them"
        ))?;
        Ok(true)
    }

    /// Takes in the PRD and the log, if the user has saved them. Returns whether that changed the state.
    pub fn take_in_edits(&mut self) -> Result<bool> {
        let now = LastSeen::now(self.files);
        if now == self.last_seen {
            return Ok(false);
        }
        self.last_seen = now;
        let files = self.files;
        let mut state = self.state.clone();
        let mut edited = Vec::new();
        if let Some(content) = self.edit_of(&files.prd, state.backlog.text().as_bytes())?
            && let Some(backlog) = self.accept_prd(content)?
        {
            state.backlog = backlog;
            edited.push(&files.prd);
        }
        if let Some(content) = self.edit_of(&files.progress, &state.progress)? {
            state.progress = content.into();
            edited.push(&files.progress);
        }
        if edited.is_empty() {
            return Ok(false);
        }

        let repo = &self.context.repo;
        for path in edited.iter().filter_map(|file| file.in_git()) {
            let as_saved = repo.with_checkout_files(state.tree, &[path.to_owned()])?;
            self.adopted.retain(|(adopted, _)| adopted != path);
            self.adopted
                .push((path.to_owned(), repo.entry(as_saved, path)?));
        }
        self.state = files.store(state)?;
        self.write_untracked()?;
        self.reload(self.state.commit, self.state.tree)?;
        Ok(true)
    }

    /// The checkout's version of `file`, if the user has edited it for this branch.
    fn edit_of(&self, file: &RunnerFile, expected: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(content) =
            files::read_untrusted(&file.path)?.filter(|content| content != expected)
        else {
            return Ok(None);
        };
        let Some(path) = file.in_git() else {
            return Ok(Some(content));
        };
        Ok(self.is_edited_by_hand(path)?.then_some(content))
    }

    /// A switch, a merge or a stash changes the file too, and brings in what is not this run's.
    fn is_edited_by_hand(&self, path: &Path) -> Result<bool> {
        let repo = &self.context.repo;
        let adopted = self.adopted.iter().find(|(adopted, _)| adopted == path);
        let known = match adopted {
            Some((_, entry)) => *entry,
            None => repo.entry(repo.tree_of(self.state.commit)?, path)?,
        };
        if repo.holds(path, known)? || repo.is_busy() {
            return Ok(false);
        }
        let status = repo.status()?;
        let differs_from_index = status
            .modified
            .iter()
            .chain(&status.untracked)
            .any(|changed| changed == path);
        Ok(differs_from_index && !repo.is_busy() && self.is_shown()?)
    }

    fn accept_prd(&self, content: Vec<u8>) -> Result<Option<Backlog>> {
        let reporter = &self.context.reporter;
        let name = self.files.prd.name();
        let mut backlog = match self.files.backlog_file.parse(content) {
            Ok(backlog) if backlog.branch() == self.backlog().branch() => backlog,
            Ok(_) => {
                return reporter
                    .notice(format!(
                        "{name} now names another branch, so this run goes by the earlier one"
                    ))
                    .map(|()| None);
            }
            Err(error) => {
                return reporter
                    .notice(format!(
                        "the run goes by {name} as it was before your edit: {error:#}"
                    ))
                    .map(|()| None);
            }
        };
        // An editor may have saved it as it was before a story landed.
        let current = self.backlog();
        backlog.keep_marks(current);
        // A workspace has no copy of a PRD that is outside the project, so an agent may write to the user's.
        if self.files.prd.inside.is_none()
            && let Some((reopened, ids)) = backlog.without_marks(current.open())?
        {
            reporter.notice(never_verified(&ids))?;
            backlog = reopened;
        }
        reporter.notice(format!("{name} was edited; going on with your version"))?;
        Ok(Some(backlog))
    }

    /// Brings the untracked runner files up to the state. A PRD there that the run cannot go by is kept first.
    pub(super) fn write_untracked(&self) -> Result<()> {
        let state = &self.state;
        let prd = &self.files.prd;
        if prd.is_untracked
            && let Some(content) = files::read_untrusted(&prd.path)?
            && self
                .files
                .backlog_file
                .parse(content.clone())
                .ok()
                .is_none_or(|found| found.branch() != state.backlog.branch())
        {
            let reporter = &self.context.reporter;
            let folder = reporter
                .journal
                .dir
                .join("recovered")
                .join(Time::now().local("%Y%m%d-%H%M%S%.3f"));
            let copy = folder.join(prd.path.file_name().unwrap_or_default());
            files::write(&copy, content)?;
            reporter.notice(format!(
                "your edit of {} is set aside in {}",
                prd.name(),
                copy.display()
            ))?;
        }
        self.files.write_untracked(state)
    }
}
