//! The private home with the registry logins in it, for a back end that cannot mount them for one child alone.
//!
//! The install step gets a second home folder. It has the logins, and a link to everything else in the private home.
//! The links stay afterwards, since an installer may have noted paths that lead through them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::PrivateHome;
use crate::model::files;

pub struct InstallView {
    pub dir: PathBuf,
    home: Arc<PrivateHome>,
    /// The folders on the way to a login, which are the view's own.
    folders: BTreeSet<PathBuf>,
    /// One install has the view at a time.
    _turn: File,
}

impl InstallView {
    /// `logins` are each file's place in the home folder, and the file.
    pub fn open(home: Arc<PrivateHome>, logins: &[(PathBuf, PathBuf)]) -> Result<Self> {
        let turn = super::locked(&home.base.join("install.lock"))?;
        let dir = home.base.join("install");
        files::remove(&dir)?;
        let folders: BTreeSet<_> = logins
            .iter()
            .flat_map(|(inner, _)| inner.ancestors().skip(1))
            .map(Path::to_owned)
            .collect();
        for folder in &folders {
            files::make_private(&dir.join(folder))?;
        }
        for (inner, file) in logins {
            symlink(file, dir.join(inner))?;
        }
        for entry in folders
            .iter()
            .flat_map(|folder| files::children(&home.dir().join(folder)))
        {
            let link = dir.join(entry.strip_prefix(home.dir())?);
            if !files::is_present(&link) {
                symlink(&entry, link)?;
            }
        }
        Ok(Self {
            dir,
            home,
            folders,
            _turn: turn,
        })
    }

    /// Moves what the install has made into the private home.
    pub fn close(self) -> Result<()> {
        for entry in self
            .folders
            .iter()
            .flat_map(|folder| files::children(&self.dir.join(folder)))
        {
            let inner = entry.strip_prefix(&self.dir)?;
            let is_new = !entry.is_symlink()
                && !self.folders.contains(inner)
                && !self.home.has_setting(inner);
            if is_new && files::is_really_at(&entry) && self.home.folder.look_at(inner).is_none() {
                self.home
                    .folder
                    .put(inner, |new| files::relocate(&entry, new))?;
                symlink(self.home.dir().join(inner), &entry)?;
            }
        }
        Ok(())
    }
}
