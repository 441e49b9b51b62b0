//! Deletes folders in the background. A large workspace takes seconds to delete, and nothing needs to wait for that.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use tempfile::TempDir;

use crate::model::files;

/// With more waiting than this, whoever adds one waits too, so that the disk does not fill.
const MOST_WAITING: usize = 2;

/// Dropping it waits until it is empty.
pub struct Bin {
    sender: Option<SyncSender<TempDir>>,
    emptying: Option<JoinHandle<()>>,
}

impl Bin {
    pub(super) fn new() -> Self {
        let (sender, folders) = mpsc::sync_channel::<TempDir>(MOST_WAITING);
        let emptying = thread::spawn(|| {
            for folder in folders {
                // What is left goes with the run's scratch folder.
                let _ = files::remove(folder.path());
            }
        });
        Self {
            sender: Some(sender),
            emptying: Some(emptying),
        }
    }

    /// Moves `folder` aside at once, so that its name can be used again.
    pub fn discard(&self, folder: &Path) -> Result<()> {
        let aside = TempDir::with_prefix_in("discarded-", files::make_parent(folder)?)?;
        files::relocate(folder, &aside.path().join("content"))?;
        if let Some(sender) = &self.sender {
            sender.send(aside)?;
        }
        Ok(())
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        self.sender = None;
        let _ = self.emptying.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_free_at_once_and_nothing_is_left_in_the_end() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("workspace");
        let bin = Bin::new();
        for _ in 0..20 {
            files::write(&folder.join("deep/file"), "x").unwrap();
            bin.discard(&folder).unwrap();
            assert!(!folder.exists());
        }
        drop(bin);
        assert!(files::children(parent.path()).is_empty());
    }
}
