//! Reading a repository's past.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Repo;
use crate::model::ObjectId;

pub struct Commit {
    pub id: ObjectId,
    pub tree: ObjectId,
    /// Its only parent's tree; `None` for a merge or a first commit.
    pub parent_tree: Option<ObjectId>,
    pub message: String,
}

impl Repo {
    /// The commits that `tip` reaches, newest first, and never a parent before its child.
    pub fn ancestry(&self, tip: ObjectId) -> Result<Vec<ObjectId>> {
        self.git()
            .words("rev-list --date-order")
            .object(tip)
            .text()?
            .lines()
            .map(|id| Ok(id.to_owned().try_into()?))
            .collect()
    }

    pub fn commit_at(&self, id: ObjectId) -> Result<Commit> {
        let objects = self.objects();
        let commit = objects.find_commit(id.0)?;
        let parent_tree = commit
            .parent(0)
            .ok()
            .filter(|_| commit.parent_count() == 1)
            .map(|parent| ObjectId(parent.tree_id()));
        Ok(Commit {
            id,
            tree: ObjectId(commit.tree_id()),
            parent_tree,
            message: String::from_utf8_lossy(commit.message_bytes()).into_owned(),
        })
    }

    /// Those of `words` that some file in `tree` holds.
    pub fn words_in(&self, tree: ObjectId, words: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
        let patterns: String = words.iter().map(|word| format!("{word}\n")).collect();
        let search = self
            .git()
            .words("grep -I -h --only-matching --word-regexp --fixed-strings -f -");
        let found = search
            .object(tree)
            .input(patterns)
            .find()?
            .unwrap_or_default();
        Ok(found.lines().map(str::to_owned).collect())
    }

    pub fn files_in(&self, tree: ObjectId) -> Result<Vec<super::Change>> {
        self.changes(self.tree_of(None)?, tree)
    }
}
