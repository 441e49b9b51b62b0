//! Where a run finds its library skills, and where those that it learns go.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::books::State;
use super::{Run, pool};
use crate::attempt::{AttemptContext, Hooks, Workspace};
use crate::checks::{Baseline, Suite};
use crate::git::TreeEntry;
use crate::library::{Library, LibrarySkill, SkillTrainer};
use crate::model::{SkillStatus, files, lock, text};
use crate::skill;

/// How the project's checks, or its hook, fail on the library's files.
#[derive(Debug)]
struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = "hint: have that tool skip `.ralph/`, or put those files right";
        write!(
            f,
            "no story could land, since with the uncommitted changes in {} {}\n{advice}",
            skill::FOLDER,
            self.0
        )
    }
}

impl Run<'_> {
    /// With `--worktree`, the checkout may show another branch. It is then left alone, unless git ignores the library.
    pub(super) fn keeps_library_apart(&self) -> bool {
        !self.queue.lock().line.is_shown()
            && !self
                .context
                .repo
                .is_ignored(&Path::new(skill::FOLDER).join("any").join(skill::MAIN_FILE))
    }

    /// Makes the active skills those that the next attempts are offered.
    pub(super) fn load_library(&self) -> Result<Library> {
        let (context, repo) = (self.context, &self.context.repo);
        let is_apart = self.keeps_library_apart();
        let library = Library::of(
            if is_apart {
                context.scratch()
            } else {
                &repo.root
            },
            &context.reporter.journal.dir,
        );
        let tree = self.queue.lock().line.state.tree;
        if let Some(folder) = repo
            .entry(tree, skill::FOLDER.as_ref())
            .filter(|entry| is_apart && entry.is_folder())
        {
            files::remove(&library.dir)?;
            for file in repo.files_in(folder.id)? {
                file.new
                    .filter(|entry| entry.is_file())
                    .iter()
                    .try_for_each(|entry| {
                        files::write(&library.dir.join(&file.path), repo.blob(entry.id)?)
                    })?;
            }
        }
        let (index, mut notices) = library.index(&context.settings, |lesson| {
            lesson.status == SkillStatus::Active
        });
        *lock(&self.library) = Arc::new(index);
        let missing: Vec<_> = self
            .skills_at_start
            .iter()
            .filter(|name| !library.dir.join(name).exists())
            .collect();
        notices.extend((!missing.is_empty()).then(|| {
            format!(
                "{} lacks the skills {}, so they are not used\nhint: merge them into it",
                self.branch,
                text::listing(missing, ", ")
            )
        }));
        notices
            .iter()
            .try_for_each(|notice| context.notice_once(notice, || notice.clone()))
            .map(|()| library)
    }

    /// Takes up the skills that an earlier run learned for this branch, and ended without committing.
    pub(super) fn restore_unlanded_skills(&self) -> Result<()> {
        let kept = Library::of(
            &self.queue.lock().line.unlanded_skills(),
            &self.context.reporter.journal.dir,
        )
        .all()
        .0;
        kept.iter()
            .filter(|_| self.keeps_library_apart())
            .try_for_each(|lesson| self.add_to_branch(lesson))
    }

    pub(super) fn back_up(&self, library: &Library) -> Result<PathBuf> {
        let backup = self.context.scratch().join("library-before");
        files::remove(&backup)?;
        library
            .names()
            .iter()
            .try_for_each(|name| files::copy_all(&library.dir.join(name), &backup.join(name)))?;
        Ok(backup)
    }

    /// Goes on with the library as `tutor` has left it or, if the project refuses that, as in `backup`. Says which.
    pub(super) fn take_up(
        &self,
        trainer: &SkillTrainer,
        learned: &[&LibrarySkill],
        backup: &Path,
        first: &mut Option<Workspace>,
    ) -> Result<bool> {
        let (is_apart, before) = (self.keeps_library_apart(), self.state());
        let vetted = match first {
            Some(workspace) if is_apart => {
                learned
                    .iter()
                    .try_for_each(|lesson| self.add_to_branch(lesson))?;
                pool::reset(
                    &AttemptContext::preliminary(self.context),
                    self.books,
                    workspace,
                    &self.state(),
                )?;
                self.vet_library(workspace)
            }
            _ => self.wake(first),
        };
        let refusal = vetted
            .err()
            .map(anyhow::Error::downcast::<Refused>)
            .transpose()?;
        match &refusal {
            None if is_apart => {
                let unlanded = self.queue.lock().line.unlanded_skills().join(skill::FOLDER);
                learned
                    .iter()
                    .try_for_each(|lesson| lesson.to_skill().write(&unlanded.join(&lesson.name)))?;
            }
            None => return Ok(true),
            Some(Refused(why)) => {
                let shelf = trainer.dir.join("refused");
                trainer.library.go_back_to(backup, &shelf)?;
                self.context.reporter.notice(format!(
                    "what was learned is set aside, since with its files {why}\n\
                     hint: have that tool skip `.ralph/`, and run `ralph skill import --force {}`",
                    shelf.display()
                ))?;
                match is_apart {
                    true => self.queue.lock().line.amend(before)?,
                    false => self.rest().and_then(|()| self.wake(first))?,
                }
            }
        }
        self.load_library().map(|_| refusal.is_none())
    }

    /// Uncommitted skills go in with the next story, whose agent may not touch them. So they must not be what fails it.
    /// `workspace` must hold the branch as it is.
    pub(super) fn vet_library(&self, workspace: &mut Workspace) -> Result<()> {
        let (repo, state) = (&self.context.repo, self.state());
        let without = repo.graft(state.tree, repo.tree_of(state.commit)?, [skill::FOLDER])?;
        if without == state.tree {
            return Ok(());
        }
        let attempt = &AttemptContext::preliminary(self.context);
        let hooks = Hooks {
            attempt,
            branch: self.branch,
            head: state.commit,
        };
        let suite = Suite::of_project(&self.context.settings, &workspace.files.dir);
        let mut try_out = |tree| -> Result<_> {
            workspace.files.checkout(tree)?;
            Ok((
                self.queue
                    .check(attempt, workspace, &suite, None, &|| false)?,
                hooks.judge_unchanged(workspace)?,
            ))
        };
        let (checked, refusal) = try_out(state.tree)?;
        if refusal.is_none() && suite.judge(&Baseline::default(), &checked).is_none() {
            return Ok(());
        }
        let before = try_out(without);
        workspace.files.checkout(state.tree)?;
        let (baseline, old_refusal) =
            before.map(|(checked, refusal)| (suite.baseline(checked), refusal))?;
        let failure = suite
            .judge(&baseline, &checked)
            .filter(|_| baseline.opaque().next().is_none());
        match failure.or(refusal.filter(|_| old_refusal.is_none())) {
            Some(verdict) => bail!(Refused(format!(
                "{verdict}:\n{}",
                text::tail(&verdict.detail, 600).trim_end()
            ))),
            None => Ok(()),
        }
    }

    /// Has `lesson` go in with the next story.
    fn add_to_branch(&self, lesson: &LibrarySkill) -> Result<()> {
        let (repo, line) = (&self.context.repo, &mut self.queue.lock().line);
        let folder = Path::new(skill::FOLDER).join(&lesson.name);
        let old = repo
            .entry(line.state.tree, &folder)
            .map(|_| (folder.clone(), None));
        let new = lesson.to_skill().files.into_iter().map(|(path, content)| {
            Ok((
                folder.join(&path),
                Some(TreeEntry::file(
                    repo.store(&content)?,
                    path.starts_with("scripts"),
                )),
            ))
        });
        let tree = repo.edit(
            repo.edit(line.state.tree, old)?,
            new.collect::<Result<Vec<_>>>()?,
        )?;
        line.amend(State {
            tree,
            ..line.state.clone()
        })
    }
}
