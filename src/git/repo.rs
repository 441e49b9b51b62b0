//! A repository's whereabouts, refs and commits.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail};

use super::command::Git;
use crate::model::{ObjectId, clock::Time, files, lock};

/// What git leaves in its directory while an operation waits for a person.
pub(super) const OPERATION_MARKS: [&str; 7] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

pub struct Repo {
    /// The top of the checkout.
    pub root: PathBuf,
    /// This checkout's own part of the repository.
    pub git_dir: PathBuf,
    /// The part that all linked worktrees share.
    pub common_dir: PathBuf,
    objects: Mutex<git2::Repository>,
    /// One that git made, and so says who the user is. Later unsigned ones then need no process.
    first_commit: std::sync::OnceLock<ObjectId>,
    /// Whether filters or line-end conversion apply to a path.
    pub(super) converted: Mutex<HashMap<PathBuf, bool>>,
}

impl Repo {
    /// The repository that `dir` is in, if any.
    pub fn discover(dir: &Path) -> Result<Option<Arc<Self>>> {
        // Not `discover`, which takes a separate git directory's parent for the working tree.
        let start = dir
            .ancestors()
            .find(|folder| folder.is_dir())
            .unwrap_or(dir);
        let objects = match git2::Repository::open_ext(
            start,
            git2::RepositoryOpenFlags::CROSS_FS,
            [Path::new("/")],
        ) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => return Ok(None),
            other => other
                .map_err(|error| anyhow!("cannot open the git repository: {}", error.message()))?,
        };
        let Some(root) = objects.workdir() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self {
            root: files::resolved(root),
            git_dir: files::resolved(objects.path()),
            common_dir: files::resolved(objects.commondir()),
            objects: Mutex::new(objects),
            first_commit: std::sync::OnceLock::new(),
            converted: Mutex::default(),
        })))
    }

    pub fn around(dir: &Path) -> Result<Arc<Self>> {
        Self::discover(dir)?.with_context(|| {
            format!(
                "{} is not in a git repository\nhint: run `git init`",
                dir.display()
            )
        })
    }

    pub(super) fn git(&self) -> Git {
        Git::of(&self.git_dir, &self.root)
    }

    pub(super) fn objects(&self) -> MutexGuard<'_, git2::Repository> {
        lock(&self.objects)
    }

    /// `path` from the top of the checkout, if it is inside.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        let path = files::resolved(path);
        path.strip_prefix(&self.root)
            .ok()
            .filter(|_| !path.starts_with(&self.git_dir))
            .map(Path::to_owned)
    }

    /// The checked-out branch, even before its first commit.
    pub fn branch(&self) -> Option<String> {
        let objects = self.objects();
        let head = objects.find_reference("HEAD").ok()?;
        Some(
            head.symbolic_target()
                .ok()??
                .strip_prefix("refs/heads/")?
                .to_owned(),
        )
    }

    pub fn resolve(&self, reference: &str) -> Option<ObjectId> {
        self.objects().refname_to_id(reference).ok().map(ObjectId)
    }

    pub fn tip(&self, branch: &str) -> Option<ObjectId> {
        self.resolve(&format!("refs/heads/{branch}"))
    }

    /// The one remote-tracking branch of this name, as `git switch` would guess it.
    pub fn remote_tip(&self, branch: &str) -> Option<ObjectId> {
        let remotes = self.objects().remotes().ok()?;
        let remotes = remotes.iter_bytes().map(String::from_utf8_lossy);
        let tips: Vec<_> = remotes
            .filter_map(|remote| self.resolve(&format!("refs/remotes/{remote}/{branch}")))
            .collect();
        tips.first()
            .copied()
            .filter(|first| tips.iter().all(|tip| tip == first))
    }

    /// Whether `commit` is `tip` or one of its ancestors.
    pub fn reaches(&self, tip: ObjectId, commit: ObjectId) -> bool {
        tip == commit
            || self
                .objects()
                .graph_descendant_of(tip.0, commit.0)
                .unwrap_or(false)
    }

    /// The refs that other worktrees have checked out, among the linked ones only those that `count`.
    pub fn branches_elsewhere(&self, counts: impl Fn(&Path) -> bool) -> Vec<String> {
        let linked = self
            .linked_worktrees()
            .into_iter()
            .filter(|(dir, _)| counts(dir))
            .map(|(_, git_dir)| git_dir);
        let others = linked
            .chain([self.common_dir.clone()])
            .filter(|dir| *dir != self.git_dir);
        others
            .filter_map(|dir| {
                Git::of(&dir, &self.root)
                    .words("symbolic-ref HEAD")
                    .text()
                    .ok()
            })
            .collect()
    }

    pub fn is_branch_name(name: &str) -> bool {
        git2::Branch::name_is_valid(name).unwrap_or(false)
    }

    /// Checks out `branch`, first making it if need be.
    pub fn switch(&self, branch: &str) -> Result<()> {
        let switch = self.git().words("switch --quiet --no-overwrite-ignore");
        let exists = self
            .tip(branch)
            .or_else(|| self.remote_tip(branch))
            .is_some();
        if exists {
            switch.arg(branch)
        } else {
            switch.arg("--create").arg(branch)
        }
        .run()
        .map(drop)
    }

    /// Moves `branch`, unless somebody else has moved it from `from`.
    pub fn advance(&self, branch: &str, from: Option<ObjectId>, to: ObjectId) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        // libgit2 saves a process on each story. Where it cannot, git waits for a lock and gives the better error.
        if from.is_some_and(|from| {
            self.objects()
                .reference_matching(&name, to.0, true, from.0, "ralph")
                .is_ok()
        }) {
            return Ok(());
        }
        let update = self.git().words("update-ref -m ralph").arg(name).object(to);
        update
            .arg(from.map(String::from).unwrap_or_default())
            .run()
            .map(drop)
    }

    /// Keeps `tree` for the user under `refs/ralph/`, and returns the ref.
    pub fn save(
        &self,
        name: &str,
        tree: ObjectId,
        parent: Option<ObjectId>,
        message: &str,
    ) -> Result<String> {
        let commit = self.scratch_commit(tree, parent, message)?;
        self.keep(name, commit)
    }

    pub(super) fn keep(&self, name: &str, id: ObjectId) -> Result<String> {
        let reference = format!("refs/ralph/{name}-{}", id.short());
        self.git()
            .arg("update-ref")
            .arg(&reference)
            .object(id)
            .run()?;
        Ok(reference)
    }

    /// The refs under `refs/ralph/`, each with the time of its commit.
    pub fn saved(&self) -> Result<Vec<(String, Time)>> {
        let objects = self.objects();
        let dated = |saved: git2::Reference| {
            Some((
                saved.name().ok()?.to_owned(),
                Time::from_unix(saved.peel_to_commit().ok()?.time().seconds())?,
            ))
        };
        Ok(objects
            .references_glob("refs/ralph/*")?
            .flatten()
            .filter_map(dated)
            .collect())
    }

    pub fn forget(&self, references: &[String]) -> Result<()> {
        let orders: String = references
            .iter()
            .map(|name| format!("delete {name}\n"))
            .collect();
        self.git()
            .words("update-ref --stdin")
            .input(orders)
            .run()
            .map(drop)
    }

    /// A commit for ralph's own use: it needs no identity and is never signed.
    pub fn scratch_commit(
        &self,
        tree: ObjectId,
        parents: impl IntoIterator<Item = ObjectId>,
        message: &str,
    ) -> Result<ObjectId> {
        let objects = self.objects();
        let ralph = git2::Signature::now("ralph", "ralph@localhost")?;
        write_commit(&objects, [&ralph, &ralph], tree, parents, message)
    }

    /// A commit in the user's name. It is on no branch yet.
    pub fn commit(
        &self,
        tree: ObjectId,
        parent: Option<ObjectId>,
        message: &str,
        sign: bool,
    ) -> Result<ObjectId> {
        if let Some(first) = self.first_commit.get().filter(|_| !sign) {
            let objects = self.objects();
            let now = |who: git2::Signature| git2::Signature::now(who.name()?, who.email()?);
            if let Ok(first) = objects.find_commit(first.0)
                && let (Ok(author), Ok(committer)) = (now(first.author()), now(first.committer()))
            {
                return write_commit(&objects, [&author, &committer], tree, parent, message);
            }
        }
        let parents = parent
            .into_iter()
            .flat_map(|parent| ["-p".to_owned(), parent.into()]);
        let id = self
            .git()
            .arg("commit-tree")
            .args(sign.then_some("-S"))
            .args(parents)
            .object(tree)
            .input(message)
            .id()?;
        self.first_commit.get_or_init(|| id);
        Ok(id)
    }

    /// Proves that a commit can be made, before an agent is paid for one. Returns whether commits are signed.
    pub fn rehearse_commit(&self) -> Result<bool> {
        let tree = self.tree_of(None)?;
        if self.commit(tree, None, "ralph", false).is_err() {
            bail!(
                "git does not know who you are, so it cannot commit\n\
                 hint: run `git config user.name \"Your Name\"` and `git config user.email you@example.com`"
            );
        }
        let sign = self
            .setting("bool", "commit.gpgsign")
            .is_some_and(|value| value == "true");
        if sign && let Err(error) = self.commit(tree, None, "ralph", true) {
            bail!(
                "commits cannot be signed: {error}\nhint: unlock your key, or run `git config commit.gpgsign false`"
            );
        }
        Ok(sign)
    }

    fn setting(&self, kind: &str, name: &str) -> Option<String> {
        // The answer includes the override that turns hooks off for this very command.
        let values = self
            .git()
            .words("config --show-scope --null --get-all --type")
            .args([kind, name])
            .records()
            .ok()?;
        let from_files = values
            .chunks_exact(2)
            .rfind(|pair| pair[0] != b"command" || pair[1] != b"/dev/null")?;
        Some(String::from_utf8_lossy(&from_files[1]).into_owned())
    }

    /// The commands of the configured filters, a line each.
    pub fn filter_commands(&self) -> String {
        let settings = self
            .git()
            .words("config --get-regexp ^filter[.]")
            .text()
            .unwrap_or_default();
        settings
            .lines()
            .filter_map(|setting| Some(format!("{}\n", setting.split_once(' ')?.1)))
            .collect()
    }

    pub fn merge_base(&self, one: ObjectId, other: ObjectId) -> Option<ObjectId> {
        self.objects().merge_base(one.0, other.0).ok().map(ObjectId)
    }

    /// Relative when each working tree has its own.
    pub fn hooks_dir(&self) -> PathBuf {
        let configured = self.setting("path", "core.hooksPath").map(PathBuf::from);
        configured
            .filter(|dir| dir != Path::new(".git/hooks"))
            .unwrap_or_else(|| self.common_dir.join("hooks"))
    }

    pub fn is_ignored(&self, path: &Path) -> bool {
        // This one command takes no literal pathspecs, but reads plain paths on stdin.
        let check = self
            .git()
            .env("GIT_LITERAL_PATHSPECS", "0")
            .arg("check-ignore");
        check.paths(&[Path::new(".").join(path)]).run().is_ok()
    }

    pub fn ensure_no_operation(&self) -> Result<()> {
        match OPERATION_MARKS
            .iter()
            .find(|mark| self.git_dir.join(mark).exists())
        {
            Some(mark) => {
                bail!(
                    "git is in the middle of something ({mark})\nhint: finish or abort it; `git status` says how"
                )
            }
            None => Ok(()),
        }
    }

    /// The lock files that a killed git may have left.
    pub fn lock_files(&self) -> Vec<PathBuf> {
        let shared = ["refs", "reftable"]
            .into_iter()
            .flat_map(|name| files::below(&self.common_dir.join(name)));
        let all = files::children(&self.git_dir)
            .into_iter()
            .chain(files::children(&self.common_dir))
            .chain(shared);
        all.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "lock")
        })
        .collect()
    }
}

fn write_commit(
    objects: &git2::Repository,
    [author, committer]: [&git2::Signature; 2],
    tree: ObjectId,
    parents: impl IntoIterator<Item = ObjectId>,
    message: &str,
) -> Result<ObjectId> {
    let parents = parents
        .into_iter()
        .map(|parent| objects.find_commit(parent.0))
        .collect::<Result<Vec<_>, _>>()?;
    let tree = objects.find_tree(tree.0)?;
    Ok(ObjectId(objects.commit(
        None,
        author,
        committer,
        message,
        &tree,
        &parents.iter().collect::<Vec<_>>(),
    )?))
}

/// By default libgit2 inflates and hashes a large folder at each look, and opens all its entries to write one.
/// It must be called before there is a second thread.
#[allow(unsafe_code)]
pub(crate) fn tune_libgit2() {
    // SAFETY: these set globals, which no other thread is there to read.
    unsafe {
        git2::opts::strict_hash_verification(false);
        git2::opts::strict_object_creation(false);
        let _ = git2::opts::set_cache_object_limit(git2::ObjectType::Tree, 1 << 20);
        let _ = git2::opts::set_cache_max_size(2 << 20);
    }
}
