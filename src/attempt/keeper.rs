//! Looks after ignored files, which git cannot bring back.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::{Globs, files};

const LARGEST_FILE: u64 = 1 << 20;
const LARGEST_FOLDER: usize = 200;
const MOST_FILES: usize = 2000;

/// What package managers, compilers and test runners make, and can make again.
const GENERATED_FOLDERS: &str = "node_modules bower_components vendor deps venv env target build _build dist out bin obj gen generated \
    __generated__ __pycache__ coverage .nyc_output htmlcov test-results playwright-report tmp temp logs log Pods zig-out";
const GENERATED_ENDINGS: &str = ".pyc .pyo .o .a .so .dylib .d .class .log .pid .lock -lock.json -lock.yaml .lockb .tsbuildinfo .d.ts .map \
    .egg-info .coverage .DS_Store .swp cache";

pub struct Keeper {
    /// Holds `copies/` of small files, and `hidden/` for what is out of sight during the checks.
    dir: PathBuf,
    artifacts: Globs,
    unkept: Vec<PathBuf>,
    /// How each copied file looked, so that an untouched one need not be read.
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    path.symlink_metadata()
        .ok()
        .map(|found| (found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}

impl Keeper {
    pub fn new(dir: PathBuf, artifacts: Globs, unkept: Vec<PathBuf>) -> Self {
        Self {
            dir,
            artifacts,
            unkept,
            stamps: BTreeMap::new(),
        }
    }

    /// Takes over from a run that crashed, for the files that are not `the_users` by now.
    pub fn recover(
        dir: PathBuf,
        root: &Path,
        shelf: &Path,
        the_users: impl Fn(&Path) -> bool,
    ) -> Result<Vec<String>> {
        let copies = dir.join("copies");
        let mut keeper = Self::new(dir, Globs::new([""])?, Vec::new());
        keeper.unhide(root)?;
        let copied = files::below(&copies)
            .filter_map(|copy| Some(copy.strip_prefix(&copies).ok()?.to_owned()));
        // Putting back a missing file can cost the user nothing.
        keeper.stamps = copied
            .filter(|path| !root.join(path).exists() || !the_users(path))
            .map(|path| (path, None))
            .collect();
        keeper.mend(root, shelf)
    }

    pub(super) fn is_generated(&self, root: &Path, path: &Path) -> bool {
        let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
        let is_tool_folder = |path: &Path| {
            let is_hidden = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            is_hidden
                && root.join(path).is_dir()
                && [
                    "cache",
                    "next",
                    "nuxt",
                    "venv",
                    "tox",
                    "gradle",
                    "turbo",
                    "svelte",
                    "yarn",
                    "hypothesis",
                ]
                .iter()
                .any(|tool| path.to_string_lossy().contains(tool))
                || ["CACHEDIR.TAG", "pyvenv.cfg"]
                    .iter()
                    .any(|mark| root.join(path).join(mark).exists())
        };
        let folders = if root.join(path).is_dir() {
            &names[..]
        } else {
            &names[..names.len().saturating_sub(1)]
        };
        self.artifacts.matches(path)
            || self.unkept.iter().any(|unkept| path.starts_with(unkept))
            || folders.iter().any(|name| {
                GENERATED_FOLDERS
                    .split_whitespace()
                    .any(|known| name == known)
            })
            || names.iter().any(|name| {
                GENERATED_ENDINGS
                    .split_whitespace()
                    .any(|ending| name.ends_with(ending))
            })
            || path.ancestors().take(names.len()).any(is_tool_folder)
    }

    /// Copies the small files among `ignored`, and `others`.
    pub(super) fn back_up<'a>(
        &mut self,
        root: &Path,
        ignored: impl Iterator<Item = &'a PathBuf>,
        others: &[PathBuf],
    ) -> Result<()> {
        let small_files = |path: &PathBuf| {
            let found: Vec<_> = files::below(&root.join(path))
                .take(LARGEST_FOLDER + 1)
                .collect();
            let is_small = |file: &PathBuf| {
                file.symlink_metadata()
                    .is_ok_and(|it| (it.is_file() || it.is_symlink()) && it.len() <= LARGEST_FILE)
            };
            let within_limit = found.len() <= LARGEST_FOLDER;
            found
                .into_iter()
                .filter(move |file| within_limit && is_small(file))
                .filter_map(|file| Some(file.strip_prefix(root).ok()?.to_owned()))
        };
        let is_precious = |path: &PathBuf| {
            !self.is_generated(root, path)
                || path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
        };
        let mut precious: Vec<_> = ignored
            .filter(|path| is_precious(path))
            .flat_map(small_files)
            .filter(is_precious)
            .collect();
        precious.extend(
            others
                .iter()
                .filter(|path| root.join(path).is_file())
                .cloned(),
        );
        precious.sort_by_key(|path| path.components().count());
        let stamps: BTreeMap<_, _> = precious
            .into_iter()
            .take(MOST_FILES)
            .map(|path| (path.clone(), stamp(&root.join(path))))
            .collect();
        for gone in self
            .stamps
            .keys()
            .filter(|path| !stamps.contains_key(*path))
        {
            files::remove(&self.copy_of(gone))?;
        }
        for (path, _) in stamps
            .iter()
            .filter(|(path, stamp)| self.stamps.get(*path) != Some(stamp))
        {
            files::make_private(&self.dir)?;
            // In two steps, since half a copy must never be put back.
            let partial = self.dir.join("partial");
            files::remove(&partial)?;
            // One that cannot be read, such as a container's, cannot be kept either.
            if std::fs::File::open(root.join(path)).is_ok() || root.join(path).is_symlink() {
                files::copy_all(&root.join(path), &partial)
                    .and_then(|()| files::relocate(&partial, &self.copy_of(path)))?;
            }
        }
        self.stamps = stamps;
        Ok(())
    }

    /// The files that have appeared in `folder` since it was copied.
    pub(super) fn newcomers(&self, root: &Path, folder: &Path) -> Vec<PathBuf> {
        let was_copied = self
            .stamps
            .range(folder.to_owned()..)
            .next()
            .is_some_and(|(path, _)| path.starts_with(folder) && path != folder);
        let is_small = |file: &PathBuf| {
            file.symlink_metadata()
                .is_ok_and(|found| found.len() <= LARGEST_FILE)
        };
        let files = was_copied
            .then(|| {
                files::below(&root.join(folder))
                    .take(2 * LARGEST_FOLDER)
                    .filter(is_small)
            })
            .into_iter()
            .flatten();
        files
            .filter_map(|file| Some(file.strip_prefix(root).ok()?.to_owned()))
            .filter(|path| !self.stamps.contains_key(path))
            .collect()
    }

    fn copy_of(&self, path: &Path) -> PathBuf {
        self.dir.join("copies").join(path)
    }

    /// Puts back the files that were deleted or overwritten, and returns their names. What replaced one goes to `shelf`.
    pub(super) fn mend(&mut self, root: &Path, shelf: &Path) -> Result<Vec<String>> {
        let mut mended = Vec::new();
        let touched: Vec<_> = self
            .stamps
            .iter()
            .filter(|(path, old)| old.is_none() || stamp(&root.join(path)) != **old)
            .map(|(path, _)| path.clone())
            .collect();
        for path in touched {
            let (file, copy) = (root.join(&path), self.copy_of(&path));
            if !files::is_present(&copy) {
                continue;
            }
            files::unlock(root, &file);
            files::clear_way(root, &file)?;
            let is_intact = match (std::fs::read_link(&copy), files::read_untrusted(&file)?) {
                (Ok(target), _) => std::fs::read_link(&file).is_ok_and(|now| now == target),
                // A database that a running program writes to must not be rolled back under it.
                (_, Some(now)) => files::read(&copy)?
                    .is_none_or(|before| before == now || before.contains(&0) && now.contains(&0)),
                (_, None) => false,
            };
            if !is_intact {
                if files::is_present(&file) {
                    files::remove(&shelf.join(&path))?;
                    files::relocate(&file, &shelf.join(&path))?;
                }
                files::copy_all(&copy, &file)?;
                mended.push(path.display().to_string());
                self.stamps.insert(path, stamp(&file));
            }
        }
        Ok(mended)
    }

    pub(super) fn hide(&self, root: &Path, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| {
            files::relocate(&root.join(path), &self.dir.join("hidden").join(path))
        })
    }

    pub(super) fn unhide(&self, root: &Path) -> Result<()> {
        let hidden = self.dir.join("hidden");
        for file in files::below(&hidden) {
            let place = root.join(file.strip_prefix(&hidden)?);
            files::clear_way(root, &place)?;
            files::remove(&place).and_then(|()| files::relocate(&file, &place))?;
        }
        files::remove(&hidden)
    }
}
