//! With the sandbox off, nothing stops an agent from using git. This puts back what it changed.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Repo;
use super::repo::OPERATION_MARKS;
use crate::model::clock::Time;
use crate::model::{ObjectId, files, text};

const REFS: [&str; 5] = [
    "refs/heads/*",
    "refs/tags/*",
    "refs/notes/*",
    "refs/replace/*",
    "refs/stash",
];

const ANCHOR: &str = "refs/ralph/held";

/// The stash is a reflog, so it is kept as a file.
const STASHES: &str = "logs/refs/stash";
const SETTINGS: [&str; 5] = ["config", "hooks", "info", STASHES, "shallow"];

/// The refs, settings and hooks as they should be.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Custody {
    branch: String,
    refs: BTreeMap<String, ObjectId>,
    files: BTreeMap<PathBuf, Kept>,
    /// The user's other worktrees, whose branches are moved by whoever works there.
    worktrees: Vec<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Kept {
    File { content: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Custody {
    /// `branch` is the one that is checked out.
    pub fn take(repo: &Repo, branch: &str, workers: &Path) -> Result<Self> {
        let worktrees = repo
            .linked_worktrees()
            .into_iter()
            .map(|(dir, _)| dir)
            .filter(|dir| !dir.starts_with(workers))
            .collect();
        Ok(Self {
            branch: branch.to_owned(),
            refs: refs(repo)?,
            files: settings(repo)?,
            worktrees,
        })
    }

    /// Keeps every branch and stash reachable, so that they can be put back even after `git gc`.
    pub fn anchor(&self, repo: &Repo) -> Result<()> {
        let objects = repo.objects();
        // libgit2 creates a log that it is asked for and does not find.
        let stashes = repo
            .common_dir
            .join(STASHES)
            .exists()
            .then(|| objects.reflog("refs/stash").ok())
            .flatten()
            .map(|log| log.iter().map(|entry| entry.id_new()).collect::<Vec<_>>())
            .unwrap_or_default();
        let ids: std::collections::BTreeSet<_> =
            self.refs.values().map(|id| id.0).chain(stashes).collect();
        let tips: Vec<_> = ids
            .into_iter()
            .filter_map(|id| {
                Some(ObjectId(
                    objects
                        .find_object(id, None)
                        .ok()?
                        .peel_to_commit()
                        .ok()?
                        .id(),
                ))
            })
            .collect();
        drop(objects);
        repo.git()
            .arg("update-ref")
            .arg(ANCHOR)
            .object(repo.scratch_commit(repo.tree_of(None)?, tips, "Held during a run")?)
            .run()
            .map(drop)
    }

    pub fn release(repo: &Repo) -> Result<()> {
        if repo.resolve(ANCHOR).is_some() {
            repo.forget(&[ANCHOR.to_owned()])
        } else {
            Ok(())
        }
    }

    /// Notes that ralph itself moved the branch.
    pub fn expect(&mut self, commit: ObjectId) {
        self.refs
            .insert(format!("refs/heads/{}", self.branch), commit);
    }

    /// When any of it last changed.
    pub fn changed_at(repo: &Repo) -> Option<Time> {
        let refs = ["refs/heads", "refs/tags", "refs/stash", "packed-refs"]
            .map(|name| repo.common_dir.join(name));
        let roots = refs
            .into_iter()
            .chain(setting_roots(repo))
            .chain([repo.git_dir.join("HEAD")]);
        let paths = roots.flat_map(|root| walkdir::WalkDir::new(root).into_iter().flatten());
        paths
            .filter_map(|entry| files::changed_at(entry.path()))
            .max()
    }

    /// Returns what had to be put back. Whatever that displaces is kept, on a ref or in `shelf`.
    pub fn restore(&self, repo: &Repo, shelf: &Path) -> Result<Vec<String>> {
        // Settings first: git does not run at all on a broken configuration.
        let mut undone = self.restore_files(repo, shelf)?;
        if repo.branch().as_ref() != Some(&self.branch) {
            files::remove(&repo.git_dir.join("HEAD.lock"))?;
            if repo
                .git()
                .words("symbolic-ref HEAD")
                .arg(format!("refs/heads/{}", self.branch))
                .run()
                .is_err()
            {
                files::reinstate(
                    &repo.git_dir.join("HEAD"),
                    format!("ref: refs/heads/{}\n", self.branch),
                )?;
            }
            undone.push("HEAD".to_owned());
        }
        for mark in OPERATION_MARKS {
            files::remove(&repo.git_dir.join(mark))?;
        }
        let found = refs(repo)?;
        if found != self.refs {
            undone.extend(self.restore_refs(repo, &found)?);
            // Moving the stash's ref added to its log.
            self.restore_files(repo, shelf)?;
        }
        Ok(undone)
    }

    fn restore_refs(&self, repo: &Repo, found: &BTreeMap<String, ObjectId>) -> Result<Vec<String>> {
        let theirs = repo.branches_elsewhere(|dir| self.worktrees.iter().any(|known| known == dir));
        let created = found.keys().filter(|name| !self.refs.contains_key(*name));
        let differing = created
            .chain(self.refs.keys())
            .filter(|name| found.get(*name) != self.refs.get(*name));
        let mut undone = Vec::new();
        for name in differing.filter(|name| !theirs.contains(name)) {
            files::remove(&repo.common_dir.join(format!("{name}.lock")))?;
            let displaced = found
                .get(name)
                .map(|id| repo.keep(&format!("displaced/{}", text::slug(&name[5..])), *id));
            let update = repo.git().words("update-ref --no-deref -m ralph");
            match self.refs.get(name) {
                Some(id) if repo.objects().find_object(id.0, None).is_err() => {
                    undone.push(format!(
                        "all but {name}, whose object {id} has been deleted"
                    ));
                    continue;
                }
                Some(id) => update.arg(name).object(*id).run()?,
                None => update.arg("-d").arg(name).run()?,
            };
            undone.push(match displaced.transpose()? {
                Some(saved) => format!("{name} (what it held is on {saved})"),
                None => name.clone(),
            });
        }
        Ok(undone)
    }

    fn restore_files(&self, repo: &Repo, shelf: &Path) -> Result<Vec<String>> {
        let found = settings(repo)?;
        let paths: std::collections::BTreeSet<_> = found.keys().chain(self.files.keys()).collect();
        let mut undone = Vec::new();
        for path in paths
            .into_iter()
            .filter(|path| found.get(*path) != self.files.get(*path))
        {
            let name = path
                .strip_prefix(&repo.common_dir)
                .unwrap_or(Path::new("config.worktree"));
            if let Some(Kept::File { content, .. }) = found.get(path) {
                files::write(&shelf.join(name), content)?;
            }
            match self.files.get(path) {
                None => files::remove(path)?,
                Some(Kept::Link(target)) => {
                    files::remove(path)?;
                    files::make_parent(path)?;
                    std::os::unix::fs::symlink(target, path)?;
                }
                Some(Kept::File { content, mode }) => {
                    files::reinstate(path, content)?;
                    std::fs::set_permissions(path, std::fs::Permissions::from_mode(*mode))?;
                }
            }
            undone.push(format!("git's {}", name.display()));
        }
        Ok(undone)
    }
}

fn refs(repo: &Repo) -> Result<BTreeMap<String, ObjectId>> {
    let objects = repo.objects();
    let mut all = BTreeMap::new();
    for pattern in REFS {
        let found = objects.references_glob(pattern)?.flatten();
        all.extend(
            found.filter_map(|found| {
                Some((found.name().ok()?.to_owned(), ObjectId(found.target()?)))
            }),
        );
    }
    Ok(all)
}

fn setting_roots(repo: &Repo) -> impl Iterator<Item = PathBuf> {
    SETTINGS
        .map(|name| repo.common_dir.join(name))
        .into_iter()
        .chain([repo.git_dir.join("config.worktree")])
}

fn settings(repo: &Repo) -> Result<BTreeMap<PathBuf, Kept>> {
    let mut all = BTreeMap::new();
    let paths = setting_roots(repo).flat_map(|root| files::below(&root));
    for path in paths.filter(|path| {
        path.extension()
            .is_none_or(|extension| extension != "sample")
    }) {
        let kept = match std::fs::read_link(&path) {
            Ok(target) => Kept::Link(target),
            Err(_) => Kept::File {
                content: files::read(&path)?.unwrap_or_default(),
                mode: path.metadata()?.permissions().mode(),
            },
        };
        all.insert(path, kept);
    }
    Ok(all)
}
