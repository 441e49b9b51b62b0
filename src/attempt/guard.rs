//! The second rule of "done": what judges a story is not the story's to change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::backlog::Story;
use crate::context::RunContext;
use crate::context::scripts::scripts_in;
use crate::git::{Change, Repo};
use crate::model::{Cause, Globs, ObjectId, Verdict, text};
use crate::{config, ecosystem, skill};

pub struct Guard {
    /// Files and whole folders.
    paths: BTreeSet<PathBuf>,
    globs: Globs,
    allowed: Globs,
}

impl Guard {
    /// Goes by the files in `base`: those before the agent started.
    pub fn new(
        context: &RunContext,
        repo: &Repo,
        base: ObjectId,
        checks: &[String],
        story: &Story,
    ) -> Result<Self> {
        let mut paths: BTreeSet<PathBuf> = [config::FILE.into(), skill::FOLDER.into()].into();
        paths.extend(
            context
                .settings
                .prompt
                .as_ref()
                .and_then(|prompt| context.repo.relative(prompt)),
        );
        paths.extend(context.settings_in_project());
        // A `verify` command, or a script that a check calls, may well run the very program that is to be written.
        let mut pending: Vec<_> = checks
            .iter()
            .map(|check| (check.clone(), true))
            .chain(story.verify.iter().map(|it| (it.clone(), false)))
            .collect();
        for name in ecosystem::task_files() {
            let definitions = repo.text_at(base, name.as_ref())?.replace(['"', '@'], "\n");
            pending.push((definitions, false));
        }
        while let Some((commands, is_check)) = pending.pop() {
            for script in scripts_in(&commands, &context.repo.root) {
                let entry = repo
                    .entry(base, &script)?
                    .filter(|entry| !entry.is_folder());
                if entry.is_some()
                    && (is_check || looks_like_a_check(&script, story))
                    && paths.insert(script.clone())
                {
                    let content = repo.text(entry)?;
                    let is_shell = script.extension().is_some_and(|it| it == "sh")
                        || content
                            .lines()
                            .next()
                            .is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"));
                    pending.extend(is_shell.then_some((content, false)));
                    // A link protects nothing unless its target is protected too.
                    paths.extend(context.repo.relative(&context.repo.root.join(&script)));
                }
            }
        }
        Ok(Self {
            paths,
            globs: Globs::new(&context.settings.protect)?,
            allowed: Globs::new(&story.allow_changes)?,
        })
    }

    pub fn judge(&self, changes: &[Change]) -> Option<Verdict> {
        let is_protected = |change: &&Change| {
            let moves_submodule = change.new.is_some_and(|entry| entry.is_submodule());
            moves_submodule
                || self.globs.matches(&change.path)
                || change
                    .path
                    .ancestors()
                    .any(|path| self.paths.contains(path))
        };
        let touched: Vec<_> = changes
            .iter()
            .filter(is_protected)
            .map(|change| &change.path)
            .filter(|path| !self.allowed.matches(path))
            .collect();
        Self::refusal(touched)
    }

    /// Whether the story's `allowChanges` names `path`.
    pub fn allows(&self, path: &Path) -> bool {
        self.allowed.matches(path)
    }

    pub fn refusal<P: AsRef<Path>>(paths: Vec<P>) -> Option<Verdict> {
        let names = text::listing(paths.iter().map(|path| path.as_ref().display()), ", ");
        let advice = "Do the story without changing those. If it cannot be done without, say that you are blocked: a person can add them to the story's `allowChanges`.";
        (!paths.is_empty()).then(|| {
            Verdict::new(
                Cause::ProtectedFile,
                format!("changed what is protected: {names}"),
            )
            .with_detail(advice)
        })
    }

    /// The protected paths that `base` has, for the prompt.
    pub fn names(&self, repo: &Repo, base: ObjectId) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for path in &self.paths {
            if repo.entry(base, path)?.is_some() && !self.allowed.matches(path) {
                names.push(path.display().to_string());
            }
        }
        Ok(names)
    }
}

/// The checks of `before` that `after` has neither kept nor replaced, as `pnpm run test` replaces `npm run test`.
pub fn dropped_checks(before: &[String], after: &[String]) -> Vec<String> {
    let task = |check: &String| {
        check
            .split(' ')
            .rfind(|word| !word.starts_with('-'))
            .map(str::to_owned)
    };
    let mut new_tasks: Vec<_> = after
        .iter()
        .filter(|check| !before.contains(check))
        .map(task)
        .collect();
    let mut dropped = Vec::new();
    for check in before.iter().filter(|check| !after.contains(check)) {
        match new_tasks.iter().position(|new| *new == task(check)) {
            Some(index) => drop(new_tasks.remove(index)),
            None => dropped.push(check.clone()),
        }
    }
    dropped
}

/// Test files in other languages are left to the rule on weakened tests, so that a story can add to them.
fn looks_like_a_check(script: &Path, story: &Story) -> bool {
    let name = script.to_string_lossy().to_lowercase();
    let is_shell = script
        .extension()
        .is_none_or(|extension| extension == "sh" || extension == "bash");
    let is_named_by_story = story
        .verify
        .iter()
        .any(|command| command.contains(&*script.to_string_lossy()));
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let is_about_checking = words.any(|word| {
        "test tests check checks verify lint spec ci accept acceptance"
            .split(' ')
            .any(|known| known == word)
    });
    is_about_checking && (is_shell || is_named_by_story || !ecosystem::is_test_file(script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_check_with_the_same_task_replaces_another() {
        let dropped = |before: &str, after: &str| dropped_checks(&[before.into()], &[after.into()]);
        assert!(dropped("npm run test", "pnpm run test").is_empty());
        assert!(dropped("python -m pytest", "uv run pytest -q").is_empty());
        assert_eq!(dropped("make test", "make lint"), ["make test"]);
    }
}
