//! Which of its own tools a CLI should offer in one call. Every tool's description is sent again
//! with every turn, so those that the call cannot use are left out.

use std::path::Path;

use crate::model::{Role, files};

pub struct Toolkit<'a> {
    pub role: Role,
    /// Whether the run has a cap on money or tokens.
    pub is_capped: bool,
    /// The project, as the user's settings know it.
    pub root: &'a Path,
    /// Holds the agent's private home, if it has one.
    pub home: Option<&'a Path>,
}

impl Toolkit<'_> {
    /// Whether it only reads, runs and edits what is before it: no skills, subagents or web.
    pub(super) fn is_basic(&self) -> bool {
        !matches!(self.role, Role::Work | Role::Plan)
    }

    /// For a CLI that does not report what its subagents spend. Those are offered only where the
    /// user has written some, and no cap would be passed unseen.
    pub(super) fn allows_uncounted_subagents(&self, are_defined: impl FnOnce() -> bool) -> bool {
        !self.is_basic() && !self.is_capped && are_defined()
    }
}

pub(super) fn has_files(folder: &Path) -> bool {
    !files::children(folder).is_empty()
}
