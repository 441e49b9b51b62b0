//! Where a run finds its library skills, and where those that it learns go.
//!
//! The library is in the checkout. While that shows another branch, the run keeps a library *apart*,
//! made from its own branch.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::branch::Branch;
use crate::attempt::hooks;
use crate::checks::{self, Baseline, Checked, Known, Suite};
use crate::context::AttemptContext;
use crate::git::{Repo, TreeEntry};
use crate::library::search::Index;
use crate::library::{Library, LibrarySkill};
use crate::model::{ObjectId, Problem, SkillStatus, Verdict, files, fingerprint, text};
use crate::skill;
use crate::workspace::Workspace;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Checkout,
    /// In the checkout, where git ignores it. No commit holds it.
    Ignored,
    Apart,
}

impl Branch<'_> {
    pub fn library_place(&self) -> Result<Place> {
        if self
            .context
            .repo
            .is_ignored(&Path::new(skill::FOLDER).join("any").join(skill::MAIN_FILE))?
        {
            return Ok(Place::Ignored);
        }
        Ok(if self.is_shown()? {
            Place::Checkout
        } else {
            Place::Apart
        })
    }

    pub fn library(&self, place: Place) -> Result<Library> {
        let context = self.context;
        let records = &context.reporter.journal.dir;
        if place != Place::Apart {
            return Ok(Library::of(&context.repo.root, records));
        }
        let library = Library::of(context.scratch(), records);
        files::remove(&library.dir)?;
        let repo = &context.repo;
        if let Some(folder) = repo
            .entry(self.state.tree, skill::FOLDER.as_ref())?
            .filter(|entry| entry.is_folder())
        {
            for file in repo.files_in(folder.id)? {
                if let Some(entry) = file.new.filter(|entry| entry.is_file()) {
                    files::write(&library.dir.join(&file.path), repo.blob(entry.id)?)?;
                }
            }
        }
        Ok(library)
    }

    /// The skills that attempts are offered.
    pub fn active_skills(&self) -> Result<Index> {
        let library = self.library(self.library_place()?)?;
        let (index, mut notices) = library.index(&self.context.settings, |skill| {
            skill.status == SkillStatus::Active
        });
        let missing: Vec<_> = self
            .skills_at_start
            .iter()
            .filter(|name| !library.dir.join(name).exists())
            .collect();
        if !missing.is_empty() {
            let names = text::listing(missing, ", ");
            notices.push(format!(
                "{} lacks the skills {names}, so they are not used\nhint: merge them into it",
                self.name
            ));
        }
        for notice in notices {
            self.context.notice_once(&notice, || notice.clone())?;
        }
        Ok(index)
    }

    /// Keeps the skills that were learned apart, until a commit holds them.
    pub fn unlanded_skills(&self) -> PathBuf {
        self.context
            .reporter
            .journal
            .dir
            .join("unlanded")
            .join(fingerprint([self.name]))
    }

    /// Has those go in with the next story. An earlier run may have ended without committing them.
    pub fn take_unlanded_skills(&mut self) -> Result<()> {
        let (skills, _) =
            Library::of(&self.unlanded_skills(), &self.context.reporter.journal.dir).all();
        if skills.is_empty() || self.library_place()? != Place::Apart {
            return Ok(());
        }
        self.state.tree = with_skills(&self.context.repo, self.state.tree, &skills)?;
        Ok(())
    }
}

/// `tree` with `skills` in its library.
pub fn with_skills(repo: &Repo, mut tree: ObjectId, skills: &[LibrarySkill]) -> Result<ObjectId> {
    for library_skill in skills {
        let folder = Path::new(skill::FOLDER).join(&library_skill.name);
        let mut edits = Vec::new();
        for (path, content) in library_skill.to_skill().files {
            let id = repo.store(&content)?;
            let entry = if path.starts_with("scripts") {
                TreeEntry::executable(id)
            } else {
                TreeEntry::file(id)
            };
            edits.push((folder.join(path), Some(entry)));
        }
        tree = repo.edit(repo.edit(tree, [(folder, None)])?, edits)?;
    }
    Ok(tree)
}

/// Uncommitted skills go in with the next story, whose agent may not touch them. So they must not
/// be what fails it. Returns how the project refuses those in `tree`, which the workspace is left holding.
pub fn vet(
    attempt: &AttemptContext,
    workspace: &mut Workspace,
    tree: ObjectId,
    known: &mut Known,
) -> Result<Option<Verdict>> {
    let repo = &attempt.context.repo;
    let without = repo.graft(
        tree,
        repo.tree_of(workspace.head().commit)?,
        [skill::FOLDER],
    )?;
    if without == tree {
        return Ok(None);
    }
    let suite = Suite::of_project(&attempt.context.settings, workspace)?;
    let mut try_out = |workspace: &mut Workspace, tree| -> Result<(Checked, Option<Verdict>)> {
        workspace.checkout(tree)?;
        let checked = checks::run(attempt, workspace, &suite, None, known)?;
        Ok((checked, hooks::judge_unchanged(attempt, workspace)?))
    };
    let (checked, refusal) = try_out(workspace, tree)?;
    if refusal.is_none() && suite.judge(&Baseline::default(), &checked).is_none() {
        return Ok(None);
    }
    let (checked_without, refusal_without) = try_out(workspace, without)?;
    workspace.checkout(tree)?;
    let baseline = suite.baseline(&checked_without);
    let new_failure = suite
        .judge(&baseline, &checked)
        .filter(|_| baseline.opaque().next().is_none());
    Ok(new_failure.or(refusal.filter(|_| refusal_without.is_none())))
}

/// The verdict of [`vet`], with the end of the output.
pub fn describe(refusal: &Verdict) -> String {
    format!(
        "{refusal}:\n{}",
        text::tail(&refusal.detail, 600).trim_end()
    )
}

pub fn refusal_at_start(refusal: &Verdict) -> Problem {
    Problem::new(format!(
        "no story could land, since with the uncommitted changes in {} {}",
        skill::FOLDER,
        describe(refusal)
    ))
    .hint("have that tool skip `.ralph/`, or put those files right")
}
