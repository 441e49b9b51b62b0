//! Most stories change a few files that git stores just as they are. libgit2 handles those without starting a process.
//!
//! Each function gives `None` for anything else, and git then does the whole job.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Change, TreeEntry, Worktree};
use crate::model::{ObjectId, files, lock};

const MOST_FILES: usize = 8;
const LARGEST: u64 = 256 << 10;
const PLAIN_MODE: u32 = 0o100644;

impl Worktree {
    /// Stores `paths`, and returns the tree that the files then hold.
    pub(super) fn add_plain_files(&self, paths: &[PathBuf]) -> Option<ObjectId> {
        // libgit2 reads attributes from the checkout.
        let applies = self.dir == self.repo.root && (1..=MOST_FILES).contains(&paths.len());
        let mut index = applies.then(|| git2::Index::open(&self.index()).ok())??;
        for path in paths {
            let found = self.dir.join(path).symlink_metadata().ok()?;
            let lacks = |name| {
                self.repo
                    .objects()
                    .get_attr(path, name, Default::default())
                    .is_ok_and(|it| it.is_none())
            };
            let is_plain = found.is_file() && found.len() <= LARGEST && found.mode() & 0o111 == 0;
            let content = is_plain.then(|| fs::read(self.dir.join(path)).ok())??;
            // Line ends and `ident` are converted only where there is one of these.
            let may_convert =
                content.contains(&b'\r') || content.windows(3).any(|bytes| bytes == b"$Id");
            let id = (!may_convert && lacks("filter") && lacks("working-tree-encoding"))
                .then(|| self.repo.store(&content).ok())??;
            record(&mut index, path, id, &found)?;
        }
        let tree = index.write_tree_to(&self.repo.objects()).ok()?;
        index.write().ok().map(|()| ObjectId(tree))
    }

    /// Makes the files hold `tree`, when only the PRD and the log differ.
    pub(super) fn rewrite_plain_files(&self, tree: ObjectId) -> Option<()> {
        let changes = self.repo.changes(self.tree, tree).ok()?;
        let is_plain = |Change { path, old, new }: &Change| {
            lock(&self.repo.converted).get(path) == Some(&false)
                && old.zip(*new).is_some_and(|(old, new)| {
                    [old, new]
                        .iter()
                        .all(|it| *it == TreeEntry::file(it.id, false))
                })
        };
        let mut index = changes
            .iter()
            .all(is_plain)
            .then(|| git2::Index::open(&self.index()).ok())??;
        for Change { path, new, .. } in changes {
            let (file, id) = (self.dir.join(&path), new?.id);
            index
                .get_path(&path, 0)
                .filter(|entry| is_ordinary(entry) && files::is_really_at(&file))?;
            // As git does it. Renaming over a file would make the file system flush it.
            let content = self.repo.blob(id).ok()?;
            fs::remove_file(&file)
                .and_then(|()| fs::write(&file, content))
                .ok()?;
            record(&mut index, &path, id, &file.symlink_metadata().ok()?)?;
        }
        index.write().ok()
    }
}

/// The extended flags mark a file that a checkout must spare.
fn is_ordinary(entry: &git2::IndexEntry) -> bool {
    entry.flags_extended == 0 && entry.mode == PLAIN_MODE
}

/// Notes that the file at `path`, as it was `found`, holds `id`.
fn record(index: &mut git2::Index, path: &Path, id: ObjectId, found: &fs::Metadata) -> Option<()> {
    let time =
        |seconds: i64, nanoseconds: i64| git2::IndexTime::new(seconds as i32, nanoseconds as u32);
    let entry = git2::IndexEntry {
        ctime: time(found.ctime(), found.ctime_nsec()),
        mtime: time(found.mtime(), found.mtime_nsec()),
        dev: found.dev() as u32,
        ino: found.ino() as u32,
        mode: PLAIN_MODE,
        uid: found.uid(),
        gid: found.gid(),
        file_size: found.len() as u32,
        id: id.0,
        flags: 0,
        flags_extended: 0,
        path: path.as_os_str().as_bytes().to_vec(),
    };
    index
        .get_path(path, 0)
        .is_none_or(|old| is_ordinary(&old))
        .then(|| index.add(&entry).ok())?
}
