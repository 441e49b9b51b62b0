//! The changes that fail an attempt whatever the checks would say.

use std::path::PathBuf;

use anyhow::Result;

use super::{Failure, Pipeline, fail_on};
use crate::attempt::Grader;
use crate::attempt::guard::Guard;
use crate::context::file;
use crate::git::Change;
use crate::model::{Cause, Globs, Verdict, text};
use crate::proof::forbidden;
use crate::skill;

impl Pipeline<'_, '_> {
    /// What judges a story is not the story's to change, and what no commit can hold cannot land.
    pub(super) fn refuse_forbidden_changes(&mut self, guard: &Guard) -> Result<(), Failure> {
        let repo = &self.assignment.files.repo;
        let set_aside = self.attempt.dir.join(file::SET_ASIDE);
        let planted = self.set_aside_strays()?;
        let in_submodules = self.workspace.restore_submodules(&self.attempt.label())?;
        let unstorable = self.workspace.set_aside_unstorable(&set_aside)?;

        let mut changes = repo.changes(self.judged.work.base, self.judged.work.tree)?;
        if let Grader::HiddenTests(tests) = self.assignment.grader {
            changes = tests.without_hidden_files(changes)?;
        }
        let secrets = &self.attempt.context.supervisor.secrets;
        let unexcused: Vec<_> = changes
            .iter()
            .filter(|it| !guard.allows(&it.path))
            .collect();
        let forbidden_content =
            forbidden::remove(repo, secrets, &mut self.judged.work, &unexcused)?;
        fail_on(guard.judge(&changes))?;
        fail_on(Guard::refusal(planted))?;
        fail_on(forbidden_content)?;
        let describe = |(path, saved): &(PathBuf, String)| {
            format!("the submodule {} (saved there on {saved})", path.display())
        };
        fail_on(Guard::refusal(in_submodules.iter().map(describe).collect()))?;
        if let Some(path) = unstorable.first() {
            let summary = format!(
                "git cannot store {}, for its encoding or its filter; it was moved to {}",
                path.display(),
                set_aside.join(path).display()
            );
            return Err(Failure::Verdict(Verdict::new(Cause::Unfinished, summary)));
        }
        fail_on(self.conflict_markers(&changes)?)
    }

    /// Returns those that are hooks, skills or agent settings: no commit would show them, yet they would run.
    fn set_aside_strays(&mut self) -> Result<Vec<PathBuf>> {
        let context = self.attempt.context;
        let mut settings = context.settings_in_project();
        settings.push(skill::FOLDER.into());
        let artifacts = Globs::new(&context.settings.artifacts)?;
        let set_aside = self.attempt.dir.join(file::SET_ASIDE);
        let strays = self
            .workspace
            .set_aside_strays(&artifacts, &settings, &set_aside)?;
        self.assignment
            .files
            .write_ignored(self.workspace.dir(), self.assignment.base)?;
        let is_setting =
            |stray: &&PathBuf| settings.iter().any(|setting| stray.starts_with(setting));
        let planted = strays.iter().filter(is_setting).cloned().collect();
        self.judged.strays.extend(strays);
        Ok(planted)
    }

    fn conflict_markers(&self, changes: &[Change]) -> Result<Option<Verdict>> {
        let files = self.assignment.files;
        let mut unresolved = match self.assignment.prepared {
            Some(prepared) => prepared.unresolved(files, self.judged.work.tree)?,
            None => Vec::new(),
        };
        for change in changes {
            if files.repo.adds_conflict_markers(change)? {
                unresolved.push(change.path.clone());
            }
        }
        if unresolved.is_empty() {
            return Ok(None);
        }
        let summary = format!(
            "conflict markers remain in {}",
            text::listing(unresolved.iter().map(|path| path.display()), ", ")
        );
        Ok(Some(Verdict::new(Cause::Unfinished, summary)))
    }
}
