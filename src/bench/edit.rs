//! Changing a bench's stories after they were admitted.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::fairness::unstated_names;
use super::{Bench, MANIFEST, Skipped, Task, VERSION};
use crate::git::{Repo, TreeEntry};
use crate::journal::RunLock;
use crate::model::{Problem, files, text};

impl Bench {
    /// Stores what `change` does to the bench of this name, even if it fails halfway.
    pub fn edit<T>(
        state_dir: &Path,
        name: Option<&str>,
        change: impl FnOnce(&mut Self, &Repo) -> Result<T>,
    ) -> Result<T> {
        let name = Self::open(state_dir, name)?.name;
        let folder = super::folder(state_dir).join(&name);
        let _lock = RunLock::take(&folder)?.with_context(|| {
            Problem::new(format!("another ralph is using the bench {name}"))
                .hint("wait for it to end")
        })?;
        let mut bench = Self::open(state_dir, Some(&name))?;
        let store = bench.store(state_dir)?;
        let before = bench.fingerprint();
        let result = change(&mut bench, &store);
        if bench.fingerprint() != before {
            bench.v = VERSION;
            files::replace_json(&folder.join(MANIFEST), &bench)?;
        }
        result
    }

    /// Where in `tasks` the story with this id is. The start of an id will do, if only one has it.
    pub fn position(&self, id: &str) -> Result<usize> {
        let ids: Vec<_> = self.tasks.iter().map(|it| it.story.id.as_str()).collect();
        if let Some(index) = ids.iter().position(|known| *known == id) {
            return Ok(index);
        }
        let starting: Vec<_> = (0..ids.len())
            .filter(|it| !id.is_empty() && ids[*it].starts_with(id))
            .collect();
        match starting[..] {
            [only] => Ok(only),
            [] => bail!(
                Problem::new(format!("the bench {} has no story `{id}`", self.name)).hint(format!(
                    "`ralph bench list {}` shows its stories",
                    self.name
                ))
            ),
            _ => bail!(
                Problem::new(format!("several stories start with `{id}`")).hint(format!(
                    "name one of {}",
                    text::listing(starting.iter().map(|it| ids[*it]), ", ")
                ))
            ),
        }
    }

    /// The other stories stay in their splits.
    pub fn drop_story(&mut self, id: &str, why: &str) -> Result<Task> {
        let task = self.tasks.remove(self.position(id)?);
        self.skipped.push(Skipped {
            source: task.story.id.clone(),
            why: why.to_owned(),
        });
        Ok(task)
    }
}

impl Task {
    /// Replaces all that the story says, also in its trees, which `repo` holds.
    pub fn reword(&mut self, repo: &Repo, title: Option<&str>, description: &str) -> Result<()> {
        if let Some(title) = title {
            self.story.title = text::one_line(title, 200);
        }
        description.trim().clone_into(&mut self.story.description);
        self.story.acceptance_criteria.clear();
        if repo.entry(self.start, &self.prd)?.is_some() {
            let prd = TreeEntry::file(repo.store(self.backlog()?.text().as_bytes())?);
            for tree in [&mut self.start].into_iter().chain(&mut self.solution) {
                *tree = repo.edit(*tree, [(self.prd.clone(), Some(prd))])?;
            }
        }
        self.unstated = unstated_names(repo, self)?;
        Ok(())
    }
}
