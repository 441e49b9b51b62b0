use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

/// The right to run in a folder. The kernel holds it on the folder itself, so there is no file to go stale or be deleted.
pub struct RunLock(#[expect(dead_code, reason = "held for its lock")] File);

impl RunLock {
    /// `None` when another process holds it.
    pub fn take(folder: &Path) -> Result<Option<Self>> {
        let file =
            File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        // `is_held` has it for an instant, and so may a child of a runner that was just killed.
        for _ in 0..25 {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", folder.display()));
                }
            }
        }
        Ok(None)
    }

    /// A hold that many can have at once.
    pub fn share(folder: &Path) -> Result<Self> {
        let file = File::open(folder).and_then(|file| file.lock_shared().map(|()| file));
        file.map(Self)
            .with_context(|| format!("cannot lock {}", folder.display()))
    }

    /// Whether anybody has a hold of either kind.
    pub fn is_in_use(folder: &Path) -> bool {
        File::open(folder)
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub fn is_held(folder: &Path) -> bool {
        File::open(folder)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
