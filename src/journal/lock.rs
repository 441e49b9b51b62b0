use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

// `is_held` has the lock for an instant, and so may a child of a runner that was just killed. So
// `take` keeps trying for half a second.
const TRIES: u32 = 25;
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

/// The right to run in a folder. The kernel holds it on the folder itself, so there is no file to
/// go stale or be deleted.
pub struct RunLock(#[expect(dead_code, reason = "held for its lock")] File);

impl RunLock {
    /// `None` when another process holds it.
    pub fn take(folder: &Path) -> Result<Option<Self>> {
        let file =
            File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(BETWEEN_TRIES),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", folder.display()));
                }
            }
        }
        Ok(None)
    }

    /// A lock that many can have at once, and that keeps `take` from succeeding.
    pub fn share(folder: &Path) -> Result<Self> {
        let file = File::open(folder).and_then(|file| file.lock_shared().map(|()| file));
        file.map(Self)
            .with_context(|| format!("cannot lock {}", folder.display()))
    }

    /// Whether anybody has taken or shares the lock.
    pub fn is_in_use(folder: &Path) -> bool {
        File::open(folder)
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Whether anybody has taken the lock.
    pub fn is_held(folder: &Path) -> bool {
        File::open(folder)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
