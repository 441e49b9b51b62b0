//! Turning a working tree into a tree, whatever state an agent has left it in.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Worktree;
use super::command::path_of;
use crate::model::{ObjectId, files};

/// `dirty` keeps git from starting itself inside a submodule, on settings that an agent can write.
const STATUS: &str = "status --porcelain=v1 -z --no-renames --untracked-files=all --ignored=matching --ignore-submodules=dirty";

/// How the files differ from the index.
#[derive(Default)]
pub(super) struct Survey {
    pub written: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    pub repositories: Vec<PathBuf>,
}

impl Worktree {
    /// Stores the files as they are now.
    pub fn snapshot(&mut self) -> Result<ObjectId> {
        let mut survey = self.despite_permissions(Self::survey)?;
        while !survey.repositories.is_empty() {
            // Git would record only a pointer to a repository made inside this one, and lose the files.
            for path in &survey.repositories {
                let shelved = self.shelve(&path.join(".git"), "git")?;
                self.shelved.push(shelved);
            }
            survey = self.survey()?;
        }
        // Git only warns when it cannot delete a file, which would then turn up in the next story.
        for folder in survey
            .written
            .iter()
            .chain(&survey.deleted)
            .filter_map(|path| path.parent())
            .collect::<std::collections::BTreeSet<_>>()
        {
            files::unlock(&self.dir, &self.dir.join(folder));
        }
        if survey.deleted.is_empty()
            && let Some(tree) = self.add_plain_files(&survey.written)
        {
            self.tree = tree;
            return Ok(tree);
        }
        if !survey.written.is_empty()
            && self
                .despite_permissions(|this| this.add(&survey.written))
                .is_err()
        {
            survey.deleted.extend(self.add_one_by_one(&survey.written)?);
        }
        if !survey.deleted.is_empty() {
            self.git()
                .words("update-index --force-remove")
                .paths(&survey.deleted)
                .run()?;
        }
        if !survey.deleted.is_empty() || !survey.written.is_empty() {
            self.tree = self.write_tree()?;
        }
        Ok(self.tree)
    }

    /// libgit2 saves a process, but refuses a sparse or split index.
    pub(super) fn write_tree(&self) -> Result<ObjectId> {
        let quick = git2::Index::open(&self.index())
            .and_then(|mut index| index.write_tree_to(&self.repo.objects()));
        quick
            .map(ObjectId)
            .or_else(|_| self.git().arg("write-tree").id())
    }

    pub(super) fn add(&self, paths: &[PathBuf]) -> Result<()> {
        self.git()
            .words("update-index --add --remove --replace")
            .paths(paths)
            .run()
            .map(drop)
    }

    /// Moves out the files that git will not take, such as one in the wrong encoding, and returns them.
    fn add_one_by_one(&mut self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut refused = Vec::new();
        for path in paths {
            match self.add(std::slice::from_ref(path)) {
                // Any other failure, such as a full disk, is not this file's fault.
                Err(error)
                    if !["encod", "BOM", "filter"]
                        .iter()
                        .any(|word| error.to_string().contains(word)) =>
                {
                    return Err(error);
                }
                Err(_) => {
                    let shelved = self.shelve(path, "file")?;
                    self.unstorable.push((path.clone(), shelved));
                    refused.push(path.clone());
                }
                Ok(()) => {}
            }
        }
        Ok(refused)
    }

    fn shelve(&self, path: &Path, name: &str) -> Result<PathBuf> {
        let place = tempfile::Builder::new()
            .prefix("ralph-shelved-")
            .tempdir_in(&self.git_dir)?
            .keep()
            .join(name);
        files::relocate(&self.dir.join(path), &place).map(|()| place)
    }

    pub(super) fn survey(&mut self) -> Result<Survey> {
        self.mend_links()?;
        // Git tells files apart by the second, so a refresh within one would only rewrite the index.
        let is_fresh = self
            .refreshed
            .is_some_and(|then| then.elapsed() < Duration::from_secs(1));
        self.refreshed = self.refreshed.filter(|_| is_fresh).or(Some(Instant::now()));
        let records = self
            .git()
            .env("GIT_OPTIONAL_LOCKS", if is_fresh { "0" } else { "1" })
            .words(STATUS)
            .records()?;
        let entries: Vec<_> = records
            .iter()
            .map(|record| {
                (
                    record[1],
                    path_of(&record[3..]).components().collect::<PathBuf>(),
                )
            })
            .collect();
        self.ignored_now = self.pinned.iter().cloned().collect();
        for (state, path) in &entries {
            if *state == b'!' {
                self.ignored.remember(path);
                self.ignored_now.insert(path.clone());
            } else if *state == b'?' {
                self.ignored_now
                    .extend(self.ignored.reclaim(&self.dir, path)?);
            }
            if !b" !".contains(state) && path.ends_with(".gitignore") {
                let before = self.repo.text(self.repo.entry(self.tree, path))?;
                self.ignored
                    .remember_rules(path.parent().unwrap_or(path), &before)?;
            }
        }
        self.ignored.save()?;
        let mut survey = Survey::default();
        for (state, path) in entries
            .into_iter()
            .filter(|(state, _)| !b" !".contains(state))
        {
            let on_disk = self.dir.join(&path);
            let cover = (state == b'?')
                .then(|| self.ignored.cover(&self.dir, &path))
                .flatten();
            let kind = fs::symlink_metadata(&on_disk)
                .map(|found| found.file_type())
                .ok();
            if let Some(cover) = cover {
                self.ignored_now.insert(cover.to_owned());
            } else if on_disk
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(files::UNFINISHED_PREFIX))
            {
                files::remove(&on_disk)?;
            } else if state == b'?'
                && kind.is_some_and(|kind| kind.is_dir())
                && on_disk.join(".git").is_dir()
            {
                survey.repositories.push(path);
            } else if state == b'?' && kind.is_some_and(|kind| kind.is_dir()) {
                // Somebody's linked worktree.
                self.ignored_now.insert(path);
            } else if state != b'D'
                && kind.is_some_and(|kind| kind.is_file() || kind.is_symlink() || kind.is_dir())
            {
                survey.written.push(path);
            } else if state != b'?' {
                survey.deleted.push(path);
            }
        }
        Ok(survey)
    }

    /// An agent can make its files unreadable or its folders unwritable.
    pub(super) fn despite_permissions<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        step(self).or_else(|_| {
            let is_ours = |path: &PathBuf| {
                !path.ends_with(".git")
                    && !path
                        .strip_prefix(&self.dir)
                        .is_ok_and(|path| self.ignored_now.contains(path))
            };
            let mut pending = vec![self.dir.clone()];
            while let Some(path) = pending.pop() {
                files::unlock(&path, &path);
                pending.extend(
                    (!path.is_symlink())
                        .then(|| files::children(&path))
                        .into_iter()
                        .flatten()
                        .filter(is_ours),
                );
            }
            step(self)
        })
    }
}
