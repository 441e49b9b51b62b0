//! A working tree, seen and moved through an index of ralph's own.
//!
//! There are two verbs: `snapshot` turns the files into a tree, and `checkout` turns a tree into files.
//! Neither depends on the real index, which an agent may have changed, and neither touches an ignored path.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::command::{Git, path_of};
use super::snapshot::Survey;
use super::{Ignored, Repo};
use crate::model::{ObjectId, files};

pub struct Worktree {
    pub repo: Arc<Repo>,
    pub dir: PathBuf,
    pub git_dir: PathBuf,
    /// What the files held when they were last looked at or written.
    pub tree: ObjectId,
    /// The ignored files and folders that the last snapshot met.
    pub ignored_now: BTreeSet<PathBuf>,
    /// Where the `.git` folders of repositories made inside this one were moved to.
    pub shelved: Vec<PathBuf>,
    /// Files that git refused to store, and where each was moved to.
    pub unstorable: Vec<(PathBuf, PathBuf)>,
    /// Tracked files whose local edits the user has told git to overlook. They count as ignored.
    pub(super) pinned: Vec<PathBuf>,
    /// Those among them that only ralph's own index marks as outside the working tree.
    assumed: Vec<PathBuf>,
    pub(super) submodules: Vec<Submodule>,
    pub(super) ignored: Ignored,
    /// The content of `.git`, where that is a file.
    link: Option<Vec<u8>>,
    /// When git last stored what it had learned of the files.
    pub(super) refreshed: Option<Instant>,
}

pub(super) struct Submodule {
    pub path: PathBuf,
    pub files: Worktree,
    pub commit: ObjectId,
}

impl Worktree {
    /// The user's own checkout.
    pub fn of_checkout(repo: &Arc<Repo>, ignored: Ignored) -> Result<Self> {
        let mut worktree = Self::open(repo, &repo.root, &repo.git_dir, ignored)?;
        worktree.pin_overlooked_files()?;
        for (path, inner) in repo.submodules()? {
            let commit = inner
                .resolve("HEAD")
                .with_context(|| format!("the submodule {} has no commit", path.display()))?;
            worktree.submodules.push(Submodule {
                path,
                files: Self::of_checkout(&inner, Ignored::default())?,
                commit,
            });
        }
        Ok(worktree)
    }

    pub(super) fn open(
        repo: &Arc<Repo>,
        dir: &Path,
        git_dir: &Path,
        ignored: Ignored,
    ) -> Result<Self> {
        let mut worktree = Self {
            repo: Arc::clone(repo),
            dir: dir.to_owned(),
            git_dir: git_dir.to_owned(),
            tree: repo.tree_of(None)?,
            ignored_now: BTreeSet::new(),
            shelved: Vec::new(),
            unstorable: Vec::new(),
            pinned: Vec::new(),
            assumed: Vec::new(),
            submodules: Vec::new(),
            ignored,
            refreshed: None,
            link: files::read(&dir.join(".git"))?,
        };
        files::remove(&worktree.index().with_extension("lock"))?;
        // Starting from the real index keeps its record of unchanged files and of a sparse checkout.
        copy_index(&git_dir.join("index"), &worktree.index())?;
        if worktree.index().exists() {
            worktree.tree = worktree.git().arg("write-tree").id()?;
        }
        Ok(worktree)
    }

    fn pin_overlooked_files(&mut self) -> Result<()> {
        for entry in self
            .git()
            .words("ls-files -v -z --sparse")
            .records()?
            .into_iter()
            .filter(|entry| b"hSs".contains(&entry[0]))
        {
            let path = path_of(&entry[2..]);
            if self.dir.join(&path).is_file() {
                self.assumed
                    .extend((entry[0] == b'h').then(|| path.clone()));
                self.pinned.push(path);
            }
        }
        if !self.assumed.is_empty() {
            // A checkout spares only the files that have this other mark.
            self.git()
                .words("update-index --skip-worktree")
                .paths(&self.assumed)
                .run()?;
        }
        Ok(())
    }

    pub(super) fn index(&self) -> PathBuf {
        // Named for the process, so that a command which only looks does not disturb a live run.
        self.git_dir
            .join(format!("ralph-index-{}", std::process::id()))
    }

    pub(super) fn git(&self) -> Git {
        self.real_git().env("GIT_INDEX_FILE", self.index())
    }

    pub(super) fn real_git(&self) -> Git {
        Git::of(&self.git_dir, &self.dir)
    }

    /// Notes the ignored paths that are the user's, so that they are known under any other name.
    pub fn identify_ignored(&mut self, except: &BTreeSet<PathBuf>) {
        self.ignored
            .identify(&self.dir, self.ignored_now.difference(except));
    }

    /// Treats `paths` as ignored here too.
    pub fn ignore<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        paths
            .into_iter()
            .for_each(|path| self.ignored.remember(path));
    }

    /// Stores only these paths as they are now.
    pub fn stage(&mut self, paths: &[PathBuf]) -> Result<ObjectId> {
        if !paths.is_empty() {
            self.add(paths)?;
            self.tree = self.write_tree()?;
        }
        Ok(self.tree)
    }

    /// Makes only these paths as `tree` has them. They must have been staged.
    pub fn restore(&mut self, tree: ObjectId, paths: &[PathBuf]) -> Result<()> {
        self.assume(tree)?;
        let (present, absent): (Vec<_>, Vec<_>) = paths
            .iter()
            .cloned()
            .partition(|path| self.repo.entry(tree, path).is_some());
        absent
            .iter()
            .try_for_each(|path| files::remove(&self.dir.join(path)))?;
        self.git()
            .words("checkout-index --force --index")
            .paths(&present)
            .run()
            .map(drop)
    }

    /// The paths that are not as `tree` has them, staged or not. Stores nothing.
    pub fn differences(&mut self, tree: ObjectId) -> Result<BTreeSet<PathBuf>> {
        let staged = self
            .repo
            .changes(tree, self.tree)?
            .into_iter()
            .map(|change| change.path);
        let Survey {
            written,
            deleted,
            repositories,
        } = self.survey()?;
        let mut paths: BTreeSet<_> = staged
            .chain(written)
            .chain(deleted)
            .chain(repositories)
            .collect();
        for Submodule {
            path,
            files,
            commit,
        } in &mut self.submodules
        {
            paths.extend(
                files
                    .differences(files.repo.tree_of(Some(*commit))?)?
                    .into_iter()
                    .map(|inner| path.join(inner)),
            );
        }
        Ok(paths)
    }

    /// Makes the files hold `tree`. What was there must have been snapshotted.
    pub fn checkout(&mut self, tree: ObjectId) -> Result<()> {
        if tree != self.tree {
            if self.rewrite_plain_files(tree).is_none() {
                self.despite_permissions(|this| {
                    this.git().words("read-tree --reset -u").object(tree).run()
                })?;
            }
            self.tree = tree;
        }
        Ok(())
    }

    /// Takes `tree` as what the files are compared with, and leaves them alone.
    pub fn assume(&mut self, tree: ObjectId) -> Result<()> {
        if tree != self.tree {
            self.git().words("read-tree --reset").object(tree).run()?;
            self.tree = tree;
        }
        Ok(())
    }

    /// Brings a checkout that its user may be working in from one tree to another, or changes nothing.
    /// `uncommitted` are the paths that ralph itself has in `from` and not yet in a commit.
    pub fn fast_forward(
        &self,
        from: ObjectId,
        to: ObjectId,
        uncommitted: &[PathBuf],
    ) -> Result<()> {
        // Git would overwrite an ignored file without a word.
        for added in self
            .repo
            .changes(from, to)?
            .into_iter()
            .filter(|change| change.old.is_none())
        {
            let folders = added
                .path
                .ancestors()
                .skip(1)
                .map(|folder| self.dir.join(folder))
                .filter(|folder| files::is_present(folder) && !folder.is_dir());
            let mut in_the_way = files::below(&self.dir.join(&added.path)).chain(folders);
            if let Some(path) = in_the_way.find(|path| {
                path.strip_prefix(&self.dir)
                    .is_ok_and(|path| self.repo.entry(from, path).is_none())
            }) {
                anyhow::bail!("{} would be overwritten", path.display());
            }
        }
        if !uncommitted.is_empty() {
            self.real_git()
                .words("update-index --add --remove")
                .paths(uncommitted)
                .run()?;
        }
        let forward = self
            .real_git()
            .words("read-tree -m -u")
            .object(from)
            .object(to);
        if forward.run().is_err() {
            // A file that was only touched looks edited until the index is refreshed.
            self.real_git()
                .words("update-index -q --ignore-submodules --refresh")
                .run()?;
            forward.run()?;
        }
        Ok(())
    }

    /// Makes the real index hold `tree`, so that `git status` is right for people and agents.
    pub fn publish_index(&self, tree: ObjectId) -> Result<()> {
        let (index, lock) = (self.git_dir.join("index"), self.git_dir.join("index.lock"));
        if !self.index().exists() {
            return Ok(());
        }
        // An editor that polls `git status` holds the lock for a moment.
        let take = || {
            fs::File::create_new(&lock)
                .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(50)))
        };
        let taken = (0..100).find_map(|_| take().ok()).map_or_else(take, Ok);
        taken.with_context(|| {
            format!(
                "cannot create {}\nhint: if no git command is running, delete it",
                lock.display()
            )
        })?;
        let published =
            copy_index(&self.index(), &lock).and_then(|()| files::relocate(&lock, &index));
        published.inspect_err(|_| drop(files::remove(&lock)))?;
        if !self.assumed.is_empty() {
            self.real_git()
                .words("update-index --no-skip-worktree")
                .paths(&self.assumed)
                .run()?;
        }
        if tree != self.tree {
            self.real_git()
                .words("read-tree --reset")
                .object(tree)
                .run()?;
        }
        Ok(())
    }

    /// Undoes edits inside submodules, which no commit here could hold. Returns each one's path and the ref that keeps them.
    pub fn restore_submodules(&mut self, name: &str) -> Result<Vec<(PathBuf, String)>> {
        let mut restored = Vec::new();
        self.mend_links()?;
        for Submodule {
            path,
            files,
            commit,
        } in &mut self.submodules
        {
            restored.extend(
                files
                    .restore_submodules(name)?
                    .into_iter()
                    .map(|(inner, saved)| (path.join(inner), saved)),
            );
            let (found, expected) = (files.snapshot()?, files.repo.tree_of(Some(*commit))?);
            if found != expected {
                restored.push((
                    path.clone(),
                    files.repo.save(name, found, Some(*commit), name)?,
                ));
                files.checkout(expected)?;
                files.detach(*commit)?;
                files.publish_index(expected)?;
            }
        }
        Ok(restored)
    }

    /// Every path that is git's own: its directories, and the `.git` files that point at them.
    pub fn git_paths(&self) -> Vec<PathBuf> {
        let own = [
            self.dir.join(".git"),
            self.git_dir.clone(),
            self.repo.common_dir.clone(),
        ];
        own.into_iter()
            .chain(
                self.submodules
                    .iter()
                    .flat_map(|submodule| submodule.files.git_paths()),
            )
            .collect()
    }

    /// Puts right the `.git` file and the real index, without which git cannot run here at all.
    pub(super) fn mend_links(&self) -> Result<()> {
        let index = self.git_dir.join("index");
        let mut signature = [0; 4];
        if fs::File::open(&index).is_ok_and(|mut file| {
            std::io::Read::read_exact(&mut file, &mut signature).is_err() || &signature != b"DIRC"
        }) {
            copy_index(&self.index(), &index)?;
        }
        let path = self.dir.join(".git");
        if let Some(link) = self
            .link
            .as_ref()
            .filter(|link| fs::read(&path).ok().as_ref() != Some(link))
        {
            files::reinstate(&path, link)?;
        }
        self.submodules
            .iter()
            .try_for_each(|Submodule { files: inner, .. }| {
                files::clear_way(&self.dir, &inner.dir.join(".git"))
                    .and_then(|()| inner.mend_links())
            })
    }
}

impl Drop for Worktree {
    fn drop(&mut self) {
        let _ = files::remove(&self.index());
    }
}

/// Keeps the time of writing: git needs it to tell which entries it can trust.
pub(super) fn copy_index(from: &Path, to: &Path) -> Result<()> {
    let Ok(mut source) = fs::File::open(from) else {
        return files::remove(to);
    };
    let mut copy = || -> std::io::Result<()> {
        let mut target = fs::File::create(to)?;
        std::io::copy(&mut source, &mut target)?;
        target.set_modified(source.metadata()?.modified()?)
    };
    copy().with_context(|| format!("cannot write {}", to.display()))
}

impl Repo {
    /// The submodules that are checked out.
    pub(super) fn submodules(&self) -> Result<Vec<(PathBuf, Arc<Repo>)>> {
        if !self.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let entries = self.git().words("ls-files --stage -z").records()?;
        let links = entries.iter().filter_map(|entry| {
            entry
                .strip_prefix(b"160000 ")?
                .splitn(2, |byte| *byte == b'\t')
                .nth(1)
        });
        let populated = links
            .map(path_of)
            .filter(|path| self.root.join(path).join(".git").exists());
        populated
            .map(|path| Ok((path.clone(), Repo::around(&self.root.join(path))?)))
            .collect()
    }
}
