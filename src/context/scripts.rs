//! Finds the scripts that a shell command runs, so that they can be kept from agents.

use std::path::{Component, Path, PathBuf};

use crate::model::regex;

const INTERPRETERS: &str =
    "sh bash zsh dash . source python python3 node bun deno ruby perl php tsx";
const PREFIXES: &str = "env exec time timeout nice command if then else do ! uv poetry run npx";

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
