//! The refs under `refs/ralph/`, which keep work that did not land.

use std::path::Path;

use anyhow::Result;

use super::Repo;
use crate::model::ObjectId;
use crate::model::clock::Time;

const SAVED: &str = "refs/ralph/";

impl Repo {
    /// Keeps `tree` for the user, and returns the ref.
    pub fn save(
        &self,
        name: &str,
        tree: ObjectId,
        parent: Option<ObjectId>,
        message: &str,
    ) -> Result<String> {
        let commit = self.scratch_commit(tree, parent, message)?;
        let reference = format!(
            "{}{name}-{}",
            self.saved_prefix(&self.git_dir),
            commit.short()
        );
        self.git()
            .arg("update-ref")
            .arg(&reference)
            .object(commit)
            .run()?;
        Ok(reference)
    }

    /// All worktrees share their refs, so each linked one saves in a folder of its own.
    fn saved_prefix(&self, git_dir: &Path) -> String {
        match git_dir.file_name() {
            Some(name) if git_dir != self.common_dir => {
                format!("{SAVED}worktrees/{}/", name.display())
            }
            _ => SAVED.to_owned(),
        }
    }

    /// The refs that this checkout has saved, each with the time of its commit.
    /// The main checkout also has those of linked worktrees that have been removed.
    pub fn saved(&self) -> Result<Vec<(String, Time)>> {
        let others: Vec<_> = self
            .linked_worktrees()
            .into_iter()
            .filter(|(_, git_dir)| *git_dir != self.git_dir)
            .map(|(_, git_dir)| self.saved_prefix(&git_dir))
            .collect();
        let objects = self.objects();
        let mut saved = Vec::new();
        for reference in
            objects.references_glob(&format!("{}*", self.saved_prefix(&self.git_dir)))?
        {
            let reference = reference?;
            let name = reference.name()?.to_owned();
            if !others.iter().any(|prefix| name.starts_with(prefix)) {
                let seconds = reference.peel_to_commit()?.time().seconds();
                saved.push((name, Time::from_unix(seconds).unwrap_or_default()));
            }
        }
        Ok(saved)
    }

    pub fn delete_refs(&self, references: &[String]) -> Result<()> {
        let orders: String = references
            .iter()
            .map(|name| format!("delete {name}\n"))
            .collect();
        self.git().words("update-ref --stdin").input(orders).run()?;
        Ok(())
    }
}
