//! New repositories that hold only what they are given.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::command::Git;
use super::{Ignored, Repo, Worktree};
use crate::model::{ObjectId, files};

impl Repo {
    /// A repository for `dir` that commits under ralph's name, whatever the user's settings are.
    /// Its objects are named as in `like`, and it can read those of `lender`.
    pub fn create(
        dir: &Path,
        git_dir: &Path,
        like: Option<&Self>,
        lender: Option<&Self>,
    ) -> Result<Arc<Self>> {
        let format = like.map_or(Ok("sha1"), |like| like.tree_of(None).map(ObjectId::format))?;
        lay_out(
            git_dir,
            "main",
            format,
            "[user]\nname = ralph\nemail = ralph@localhost\n[commit]\ngpgsign = false\n[core]\nhooksPath = .git/hooks\n",
        )?;
        if let Some(lender) = lender {
            files::write(
                &git_dir.join("objects/info/alternates"),
                format!("{}\n", lender.common_dir.join("objects").display()),
            )?;
        }
        if !git_dir.starts_with(dir) {
            files::write(
                &dir.join(".git"),
                format!("gitdir: {}\n", git_dir.display()),
            )?;
        }
        Self::around(dir)
    }

    /// Copies in the objects of `source` that `wanted` reach and `present` do not.
    pub fn import(&self, source: &Self, wanted: &[ObjectId], present: &[ObjectId]) -> Result<()> {
        let list: String = wanted
            .iter()
            .map(|id| format!("{id}\n"))
            .chain(present.iter().map(|id| format!("^{id}\n")))
            .collect();
        let packs = self.git_dir.join("objects/pack");
        let pack = packs.join(format!("pack-{}.pack", crate::model::fingerprint([&list])));
        source
            .git()
            .words("pack-objects --quiet --revs --stdout --window=0")
            .input(list)
            .run_into(&pack)?;
        Git::of(&self.git_dir, &self.root)
            .arg("index-pack")
            .arg(&pack)
            .run()
            .map(drop)
    }
}

impl Worktree {
    /// Makes `tree` the files and the only commit of a new repository.
    pub fn of_fresh(repo: &Arc<Repo>, tree: ObjectId) -> Result<Self> {
        let mut files = Self::open(repo, &repo.root, &repo.git_dir, Ignored::default())?;
        files.checkout(tree)?;
        files.commit_first()?;
        Ok(files)
    }

    /// Commits what was last snapshotted, in a repository from [`Repo::create`].
    pub fn commit_first(&self) -> Result<()> {
        files::write(
            &self.git_dir.join("refs/heads/main"),
            format!(
                "{}\n",
                self.repo.scratch_commit(self.tree, None, "Start\n")?
            ),
        )?;
        self.publish_index(self.tree)
    }
}

/// The least that git takes for a repository. It is quicker than `git init`, and takes nothing from the user's settings.
pub(super) fn lay_out(git_dir: &Path, branch: &str, format: &str, settings: &str) -> Result<()> {
    ["refs/heads", "objects/info", "objects/pack"]
        .iter()
        .try_for_each(|folder| files::make_private(&git_dir.join(folder)))?;
    files::write(&git_dir.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
    files::write(
        &git_dir.join("config"),
        format!(
            "{settings}[core]\nrepositoryformatversion = 1\nbare = false\n[extensions]\nobjectformat = {format}\n"
        ),
    )
}
