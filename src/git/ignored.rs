//! Remembers all that was ever ignored in a run, so that editing a `.gitignore` exposes nothing.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use crate::model::files;

/// Folders that count as ignored even in a project that has not said so yet.
const CACHES: [&str; 7] = [
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".venv",
    ".tox",
];

#[derive(Clone, Default)]
pub struct Ignored {
    memory: Memory,
    matchers: Vec<(PathBuf, Gitignore)>,
    /// Where the memory outlives a crash.
    file: Option<PathBuf>,
    unsaved: bool,
    /// The ignored files and folders by inode and birth, which a rename does not change.
    identities: HashMap<(u64, SystemTime), PathBuf>,
    /// The content of the ignored `.env` files.
    secrets: Vec<Vec<u8>>,
}

fn identity(path: &Path) -> Option<(u64, SystemTime)> {
    let found = path.symlink_metadata().ok()?;
    Some((found.ino(), found.created().ok()?))
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Memory {
    /// Files and whole folders, as bytes: a name need not be UTF-8.
    paths: BTreeSet<std::ffi::OsString>,
    /// Former `.gitignore` files, each with its folder.
    rules: BTreeSet<(String, String)>,
}

impl Ignored {
    pub fn kept_in(file: PathBuf) -> Result<Self> {
        let Memory { paths, rules } = files::read_json(&file)?.unwrap_or_default();
        let mut ignored = Self {
            memory: Memory {
                paths,
                ..Memory::default()
            },
            file: Some(file),
            ..Self::default()
        };
        for (folder, text) in rules {
            ignored.remember_rules(folder.as_ref(), &text)?;
        }
        Ok(ignored)
    }

    pub(super) fn remember(&mut self, path: &Path) {
        if !self.has_seen(path) {
            self.unsaved |= self.memory.paths.insert(path.into());
        }
    }

    pub(super) fn remember_rules(&mut self, folder: &Path, text: &str) -> Result<()> {
        if self
            .memory
            .rules
            .insert((folder.to_string_lossy().into(), text.to_owned()))
        {
            let mut builder = GitignoreBuilder::new("");
            for line in text.lines() {
                // Git passes over a pattern that it cannot read, too.
                let _ = builder.add_line(None, line);
            }
            self.matchers.push((folder.to_owned(), builder.build()?));
            self.unsaved = true;
        }
        Ok(())
    }

    pub(super) fn save(&mut self) -> Result<()> {
        match self
            .file
            .as_ref()
            .filter(|_| std::mem::take(&mut self.unsaved))
        {
            Some(file) => files::replace(file, serde_json::to_vec(&self.memory)?),
            None => Ok(()),
        }
    }

    pub(super) fn identify<'a>(&mut self, root: &Path, paths: impl Iterator<Item = &'a PathBuf>) {
        (self.identities, self.secrets) = Default::default();
        for path in paths.take(5000) {
            self.identities
                .extend(identity(&root.join(path)).map(|identity| (identity, path.clone())));
            let is_env = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
            self.secrets.extend(
                is_env
                    .then(|| files::read_untrusted(&root.join(path)).ok().flatten())
                    .flatten()
                    .filter(|content| !content.is_empty()),
            );
        }
    }

    /// If the untracked `path` is an ignored file that was renamed, moves it back and returns where. A copy of a `.env` stays, ignored.
    pub(super) fn reclaim(&mut self, root: &Path, path: &Path) -> Result<Option<PathBuf>> {
        let file = root.join(path);
        let size = file
            .symlink_metadata()
            .map_or(0, |found| found.len() as usize);
        let origin = |moved: &Path| {
            Some(
                self.identities
                    .get(&identity(&root.join(moved))?)
                    .filter(|original| *original != moved)?
                    .join(path.strip_prefix(moved).ok()?),
            )
        };
        let Some(original) = path
            .ancestors()
            .filter(|_| !self.identities.is_empty())
            .find_map(origin)
        else {
            if self.secrets.iter().any(|secret| {
                secret.len() == size
                    && files::read_untrusted(&file)
                        .is_ok_and(|content| content.as_ref() == Some(secret))
            }) {
                self.remember(path);
            }
            return Ok(None);
        };
        let original: PathBuf = original.components().collect();
        files::clear_way(root, &root.join(&original))?;
        // What stands there now can only be ralph's own copy of it, or an agent's stand-in for it.
        files::remove(&root.join(&original))
            .and_then(|()| files::relocate(&file, &root.join(&original)))?;
        Ok(Some(original))
    }

    fn has_seen(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|path| self.memory.paths.contains(path.as_os_str()))
    }

    /// The file or folder that keeps the untracked `path` in `root` out of every snapshot, if any does.
    pub(super) fn cover<'a>(&self, root: &Path, path: &'a Path) -> Option<&'a Path> {
        let name = |path: &Path| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let is_cache = |folder: &&Path| match name(folder).as_str() {
            "target" => root.join(folder).join("CACHEDIR.TAG").exists(),
            other => CACHES.contains(&other),
        };
        let matches = |(folder, rules): &(PathBuf, Gitignore)| {
            path.strip_prefix(folder)
                .is_ok_and(|inner| rules.matched_path_or_any_parents(inner, false).is_ignore())
        };
        (path
            .ancestors()
            .filter(|path| self.memory.paths.contains(path.as_os_str()) || is_cache(path))
            .last())
        .or_else(|| self.matchers.iter().any(matches).then_some(path))
    }
}
