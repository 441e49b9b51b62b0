//! The second rule of "done": what judges a story is not the story's to change.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::RunContext;
use crate::backlog::Story;
use crate::git::{Change, Repo};
use crate::model::{AgentKind, Cause, Globs, ObjectId, Verdict, regex, text};
use crate::{agent, config, skill};

const INTERPRETERS: &str =
    "sh bash zsh dash . source python python3 node bun deno ruby perl php tsx";
const PREFIXES: &str = "env exec time timeout nice command if then else do ! uv poetry run npx";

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
        paths.extend(Self::settings_paths(context));
        // A `verify` command, or a script that a check calls, may well run the very program that is to be written.
        let mut pending: Vec<_> = checks
            .iter()
            .map(|check| (check.clone(), true))
            .chain(story.verify.iter().map(|it| (it.clone(), false)))
            .collect();
        for name in ["package.json", "Makefile"] {
            let definitions = repo
                .text(repo.entry(base, name.as_ref()))?
                .replace(['"', '@'], "\n");
            pending.push((definitions, false));
        }
        while let Some((commands, is_check)) = pending.pop() {
            for script in scripts_in(&commands, &context.repo.root) {
                let entry = repo.entry(base, &script).filter(|entry| !entry.is_folder());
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

    /// The commit hooks, git's filters and the agents' settings, where a project holds them.
    pub fn settings_paths(context: &RunContext) -> Vec<PathBuf> {
        let agents = AgentKind::all()
            .iter()
            .flat_map(|kind| agent::home(*kind).project_settings)
            .map(PathBuf::from);
        let agents = agents.chain(context.unconfined_scripts.iter().cloned());
        let hooks = context
            .repo
            .relative(&context.repo.root.join(&context.hooks_dir))
            .filter(|dir| dir != Path::new(""));
        // Husky keeps its own stubs in `_`, and the user's scripts beside it.
        agents
            .chain(hooks.map(|dir| {
                if dir.ends_with("_") {
                    dir.with_file_name("").components().collect()
                } else {
                    dir
                }
            }))
            .collect()
    }

    /// Whether the story may change `path` or something in it.
    pub fn is_opened(path: &Path, allowed: &Globs, story: Option<&Story>) -> bool {
        allowed.matches(path)
            || story
                .iter()
                .flat_map(|story| &story.allow_changes)
                .any(|glob| Path::new(glob.trim_start_matches('/')).starts_with(path))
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

    /// For the prompt.
    pub fn names(&self, repo: &Repo, base: ObjectId) -> Vec<String> {
        let present = self
            .paths
            .iter()
            .filter(|path| repo.entry(base, path).is_some() && !self.allowed.matches(path));
        present.map(|path| path.display().to_string()).collect()
    }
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
    is_about_checking && (is_shell || is_named_by_story || !super::evidence::is_test_file(script))
}

/// The paths that `commands` execute, directly or through an interpreter.
pub fn scripts_in(commands: &str, root: &Path) -> Vec<PathBuf> {
    let is_one_of = |list: &str, word: &str| {
        list.split(' ')
            .any(|known| known == word.rsplit('/').next().unwrap_or(word))
    };
    let (mut scripts, mut folder) = (Vec::new(), PathBuf::new());
    let commands = regex!(r#""?\$\(dirname "?\$0"?\)"?"#).replace_all(commands, ".");
    for command in commands.split(['\n', ';', '&', '|', '(', ')', '`']) {
        let words = shlex::split(command)
            .unwrap_or_else(|| command.split_whitespace().map(str::to_owned).collect());
        let is_preamble = |word: &&String| {
            is_one_of(PREFIXES, word)
                || word.contains('=')
                || word.starts_with(|c: char| c.is_ascii_digit())
        };
        let words: Vec<_> = words
            .iter()
            .skip_while(is_preamble)
            .map(String::as_str)
            .collect();
        let script = match words[..] {
            ["cd", target, ..] => {
                folder = tidy(&folder.join(target));
                continue;
            }
            [shell, "-c", inner, ..] if shell.ends_with("sh") => {
                scripts.extend(
                    scripts_in(inner, root)
                        .into_iter()
                        .map(|script| folder.join(script)),
                );
                continue;
            }
            [program, ref rest @ ..] if is_one_of(INTERPRETERS, program) => rest
                .iter()
                .take_while(|word| !["-m", "-c", "--test", "test"].contains(word))
                .find(|word| !word.starts_with('-') && **word != "run")
                .copied(),
            [program, ..] => Some(program).filter(|program| program.contains('/')),
            [] => None,
        };
        let script = script.map(|script| {
            Path::new(script)
                .strip_prefix(root)
                .unwrap_or(script.as_ref())
        });
        scripts.extend(
            script
                .into_iter()
                .filter(|script| script.is_relative())
                .flat_map(|script| [tidy(&folder.join(script)), tidy(script)]),
        );
    }
    scripts.dedup();
    scripts
}

fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            Component::Normal(name) => tidy.push(name),
            _ => {}
        }
        tidy
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_command_runs_is_told_from_what_it_reads() {
        let cases = [
            ("./check.sh --fast", vec!["check.sh"]),
            (
                "CI=1 timeout 60 bash -e scripts/ci.sh && python3 'my check.py'",
                vec!["scripts/ci.sh", "my check.py"],
            ),
            ("sh -c '/repo/a.sh'", vec!["a.sh"]),
            ("cd web && ./t.sh", vec!["web/t.sh", "t.sh"]),
            (
                "python -m pytest tests/test_a.py; grep -q x src/a.sh; node --test a.js",
                vec![],
            ),
        ];
        for (command, expected) in cases {
            assert_eq!(
                scripts_in(command, Path::new("/repo")),
                expected.iter().map(PathBuf::from).collect::<Vec<_>>(),
                "{command}"
            );
        }
    }
}
