//! Moving the branch to verified commits.
//!
//! The commits are made and journalled before anything else changes, so that recovery only ever
//! has to roll forward.

use anyhow::Result;

use super::branch::Branch;
use super::crash_record::LandingInfo;
use super::follow;
use crate::attempt::{ProgressEntry, ProjectState};
use crate::git::{FastForward, Followed, Repo};
use crate::model::{AttemptFinished, Event, ObjectId};

/// A verified state, and what is said of it.
pub struct Arrival {
    pub state: ProjectState,
    pub message: String,
    /// The second parent of its commit.
    pub merges: Option<ObjectId>,
    pub entry: ProgressEntry,
    pub finished: AttemptFinished,
}

impl Branch<'_> {
    /// Gives each arrival its commit. No ref moves yet.
    pub fn commit(&self, arrivals: &mut [Arrival]) -> Result<()> {
        let mut parent = self.state.commit;
        for arrival in arrivals {
            parent = Some(self.context.repo.commit(
                arrival.state.tree,
                &Vec::from_iter(parent.into_iter().chain(arrival.merges)),
                &arrival.message,
                self.signing,
            )?);
            arrival.state.commit = parent;
            arrival.finished.commit = parent;
        }
        Ok(())
    }

    /// Moves the branch to the last of the committed `arrivals`, with the checkout that is on it.
    pub fn land(&mut self, arrivals: &[Arrival]) -> Result<()> {
        let Some(Arrival {
            state:
                next @ ProjectState {
                    commit: Some(commit),
                    ..
                },
            ..
        }) = arrivals.last()
        else {
            return Ok(());
        };
        let repo = &self.context.repo;
        let reporter = &self.context.reporter;
        let from = self.state.commit;
        let mut info = LandingInfo {
            commit: *commit,
            checkout_tree: None,
            entries: arrivals
                .iter()
                .map(|arrival| arrival.entry.clone())
                .collect(),
        };
        self.record.begin_landing(&info)?;
        let attempts = arrivals
            .iter()
            .map(|arrival| arrival.finished.clone())
            .collect();
        reporter.emit(Event::Landing { from, attempts })?;

        if let Some(checkout) = repo.checkout_on(self.name)? {
            self.bring_along(&checkout, next.tree, &mut info)?;
        }
        repo.advance(self.name, from, *commit)?;
        self.state = next.clone();
        self.write_untracked()?;
        let count = self.forget_additions();
        if count > 0 {
            reporter.emit(Event::Added {
                count,
                ids: Vec::new(),
            })?;
        }
        for arrival in arrivals {
            reporter.emit(Event::AttemptFinished(arrival.finished.clone()))?;
        }
        self.record.end_landing()?;
        self.bring_checkout_back()
    }

    fn bring_along(&mut self, checkout: &Repo, to: ObjectId, info: &mut LandingInfo) -> Result<()> {
        let forward = FastForward {
            checkout,
            from: follow::starting_tree(checkout, &self.adopted)?,
            to,
        };
        let followed = match forward.obstacle()? {
            Some(obstacle) => Followed::No(obstacle),
            None => {
                info.checkout_tree = Some(forward.from);
                self.record.begin_landing(info)?;
                forward.carry_out()?
            }
        };
        match followed {
            Followed::Yes => self.adopted.clear(),
            Followed::No(why) => self
                .context
                .reporter
                .notice(follow::stay_behind(checkout, self.name, &why)?)?,
        }
        Ok(())
    }

    /// If it had to stay behind, and now need not.
    pub fn bring_checkout_back(&mut self) -> Result<()> {
        if follow::come_back(&self.context.repo, self.name, &self.adopted)? {
            self.adopted.clear();
            self.context
                .reporter
                .notice(format!("your checkout is on {} again", self.name))?;
        }
        Ok(())
    }
}
