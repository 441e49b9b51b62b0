//! Where a run finds its library skills, and where those that it learns go.

use std::sync::Arc;

use anyhow::Result;

use super::Run;
use super::books::State;
use crate::git::Entry;
use crate::library::{Lesson, Library};
use crate::model::{SkillStatus, files, lock, text};
use crate::skill;

impl Run<'_> {
    /// With `--worktree`, the checkout may show another branch. It is then left alone, unless git ignores the library.
    pub(super) fn keeps_library_apart(&self) -> bool {
        !self.queue.lock().line.is_shown()
            && !self.harness.repo.is_ignored(&std::path::Path::new(skill::FOLDER).join("any").join(skill::MAIN_FILE))
    }

    /// Makes the active skills those that the next attempts are offered.
    pub(super) fn load_library(&self) -> Result<Library> {
        let (harness, repo) = (self.harness, &self.harness.repo);
        let is_apart = self.keeps_library_apart();
        let library = Library::of(if is_apart { harness.scratch() } else { &repo.root }, &harness.reporter.journal.dir);
        let tree = self.queue.lock().line.state.tree;
        if let Some(folder) = repo.entry(tree, skill::FOLDER.as_ref()).filter(|entry| is_apart && entry.is_folder()) {
            files::remove(&library.dir)?;
            for file in repo.files_in(folder.id)? {
                file.new
                    .filter(|entry| entry.is_file())
                    .iter()
                    .try_for_each(|entry| files::write(&library.dir.join(&file.path), repo.blob(entry.id)?))?;
            }
        }
        let (index, mut notices) = library.index(&harness.settings, |lesson| lesson.status == SkillStatus::Active);
        *lock(&self.library) = Arc::new(index);
        let missing: Vec<_> = self.skills_at_start.iter().filter(|name| !library.dir.join(name).exists()).collect();
        notices.extend((!missing.is_empty()).then(|| {
            format!(
                "{} lacks the skills {}, so they are not used\nhint: merge them into it",
                self.branch,
                text::listing(missing, ", ")
            )
        }));
        notices.iter().try_for_each(|notice| harness.notice_once(notice, || notice.clone())).map(|()| library)
    }

    /// Has `lesson` go in with the next story.
    pub(super) fn add_to_branch(&self, lesson: &Lesson) -> Result<()> {
        let (repo, line) = (&self.harness.repo, &mut self.queue.lock().line);
        let folder = std::path::Path::new(skill::FOLDER).join(&lesson.name);
        let old = repo.entry(line.state.tree, &folder).map(|_| (folder.clone(), None));
        let new = lesson.to_skill().files.into_iter().map(|(path, content)| {
            Ok((folder.join(&path), Some(Entry::file(repo.store(&content)?, path.starts_with("scripts")))))
        });
        let tree = repo.edit(repo.edit(line.state.tree, old)?, new.collect::<Result<Vec<_>>>()?)?;
        line.amend(State { tree, ..line.state.clone() })
    }
}
