//! Stories from Harbor task folders that need no container.
//!
//! A task speaks of fixed paths such as `/app` and `/tests`. Those are rewritten to lie within the rollout's tree.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::assemble::{Assembly, Offer, skip};
use super::{Bench, Task};
use crate::backlog::schema::UserStory;
use crate::checks;
use crate::context::AttemptContext;
use crate::git::TreeEntry;
use crate::model::{ObjectId, files, template, text};
use crate::workspace::{IgnoredFiles, Workspace};

const FOLDER: &str = ".harbor";

/// `run.sh` puts the tree's real path in its place.
const ROOT: &str = "@RALPH_ROOT@";

/// The task folders at or below `source`, by name.
pub fn tasks_in(source: &Path) -> Vec<PathBuf> {
    let manifests = files::below(source).filter(|file| {
        file.ends_with("task.toml") && file.with_file_name("instruction.md").exists()
    });
    manifests
        .filter_map(|manifest| manifest.parent().map(Path::to_owned))
        .collect()
}

pub fn import(mut assembly: Assembly, folders: &[PathBuf]) -> Result<Bench> {
    let mut folders = folders.iter();
    assembly.admit(
        |assembly| {
            folders
                .next()
                .map(|folder| offer(assembly, folder))
                .transpose()
        },
        usize::MAX,
    )?;
    assembly.finish()
}

/// What a Dockerfile amounts to, if it only puts files in a working folder.
struct Environment {
    workdir: String,
    /// Each source in `environment/`, and its place within the working folder.
    copies: Vec<(PathBuf, PathBuf)>,
}

fn environment(folder: &Path) -> Result<Result<Environment, String>> {
    let context = folder.join("environment");
    let settings: toml::Table = match files::read_text(&folder.join("task.toml"))?.parse() {
        Ok(settings) => settings,
        Err(error) => {
            return Ok(Err(format!(
                "its task.toml is invalid: {}",
                error.message()
            )));
        }
    };
    let has_image = settings
        .get("environment")
        .is_some_and(|it| it.get("docker_image").is_some())
        && !context.join("Dockerfile").exists();
    if has_image
        || ["docker-compose.yaml", "docker-compose.yml"]
            .iter()
            .any(|name| context.join(name).exists())
    {
        return Ok(Err(
            "it needs a container: it names an image or services".to_owned()
        ));
    }
    let mut found = Environment {
        workdir: "/app".to_owned(),
        copies: Vec::new(),
    };
    found
        .copies
        .extend((!context.join("Dockerfile").exists()).then(|| (context.clone(), PathBuf::new())));
    for line in files::read_text(&context.join("Dockerfile"))?
        .replace("\\\n", " ")
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let words: Vec<_> = line
            .split_whitespace()
            .filter(|word| !word.starts_with("--chown") && !word.starts_with("--chmod"))
            .collect();
        match (words[0].to_uppercase().as_str(), &words[1..]) {
            ("FROM" | "LABEL" | "CMD" | "USER", _) => {}
            ("RUN", ["mkdir", rest @ ..]) if !rest.contains(&"&&") => {}
            ("WORKDIR", [workdir]) if found.copies.is_empty() && workdir.len() > 1 => {
                found.workdir = workdir.trim_end_matches('/').to_owned()
            }
            ("COPY" | "ADD", [sources @ .., target])
                if sources.iter().all(|source| {
                    !source.contains("..") && context.join(source.trim_start_matches('/')).exists()
                }) =>
            {
                let place = Path::new(&found.workdir).join(target);
                let Some(place) = place
                    .strip_prefix(&found.workdir)
                    .ok()
                    .filter(|_| !target.contains(".."))
                else {
                    return Ok(Err(
                        "it needs a container: it copies files outside its working folder"
                            .to_owned(),
                    ));
                };
                let is_folder = target.ends_with(['/', '.']) || place == Path::new("");
                let place_of = |source: &Path| {
                    if is_folder && source.is_file() {
                        place.join(source.file_name().unwrap_or_default())
                    } else {
                        place.to_owned()
                    }
                };
                found.copies.extend(
                    sources
                        .iter()
                        .map(|source| context.join(source.trim_start_matches('/')))
                        .map(|source| (source.clone(), place_of(&source))),
                );
            }
            (instruction, _) => {
                return Ok(Err(format!(
                    "it needs a container: its Dockerfile has a {instruction} step"
                )));
            }
        }
    }
    Ok(Ok(found))
}

/// `text` with the container's paths moved under `root`.
fn relocated(text: &str, workdir: &str, root: &str) -> String {
    let paths = regex::Regex::new(&format!(
        r"(?m)(^|[^\w./}})-])(?:({})|(/tests|/logs|/solution))\b",
        regex::escape(workdir)
    ))
    .expect("the path is escaped");
    let place = |found: &regex::Captures| {
        format!(
            "{}{root}{}",
            &found[1],
            found
                .get(3)
                .map(|own| format!("/{FOLDER}{}", own.as_str()))
                .unwrap_or_default()
        )
    };
    paths.replace_all(text, place).into_owned()
}

fn offer(assembly: &Assembly, folder: &Path) -> Result<Offer> {
    let (id, draft) = (
        folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        &assembly.draft,
    );
    let Environment { workdir, copies } = match environment(folder)? {
        Ok(_) if !folder.join("tests/test.sh").is_file() => {
            return Ok(skip(&id, "it has no tests/test.sh"));
        }
        Ok(_) if assembly.bench.tasks.iter().any(|task| task.story.id == id) => {
            return Ok(skip(&id, "another task has the same name"));
        }
        Ok(environment) => environment,
        Err(why) => return Ok(skip(&id, why)),
    };
    let mut start = Vec::new();
    for (source, place) in copies {
        start.extend(
            assembly
                .read_folder(&source, &place, &|content| content)?
                .into_iter()
                .filter(|(path, _)| path != Path::new("Dockerfile")),
        );
    }
    let start = draft.edit(
        draft.tree_of(None)?,
        start.into_iter().map(|(path, entry)| (path, Some(entry))),
    )?;
    let scripts = |name: &str| -> Result<ObjectId> {
        let relocate = |content| {
            String::from_utf8(content).map_or_else(
                |binary| binary.into_bytes(),
                |text| relocated(&text, &workdir, ROOT).into_bytes(),
            )
        };
        let runner = TreeEntry::file(draft.store(
            template::render("bench/harbor.sh", serde_json::json!({"root": ROOT}))?.as_bytes(),
        )?);
        let own =
            assembly.read_folder(&folder.join(name), &Path::new(FOLDER).join(name), &relocate)?;
        assembly.hide(
            own.into_iter()
                .chain([(Path::new(FOLDER).join("run.sh"), runner)]),
        )
    };
    let description = relocated(
        files::read_text(&folder.join("instruction.md"))?.trim(),
        &workdir,
        ".",
    );
    let title = text::one_line(
        description
            .lines()
            .next()
            .unwrap_or(&id)
            .trim_start_matches(['#', ' ']),
        100,
    );
    let solution = folder
        .join("solution/solve.sh")
        .is_file()
        .then(|| solve(assembly, start, scripts("solution")?))
        .transpose()?;
    let story = UserStory {
        id,
        title,
        description,
        ..UserStory::default()
    };
    Ok(Ok(Task {
        solution,
        verify: vec![format!("sh {FOLDER}/run.sh tests/test.sh")],
        ..Task::new(story, start, scripts("tests")?)
    }))
}

/// The tree that the task's own solution leaves.
fn solve(assembly: &Assembly, start: ObjectId, scripts: ObjectId) -> Result<ObjectId> {
    let (attempt, draft) = (
        AttemptContext::new(assembly.context, 1000, 1, None),
        &assembly.draft,
    );
    let tree = draft.overlay(start, scripts)?;
    let mut workspace = Workspace::scratch(&attempt, "solve", draft, tree, &IgnoredFiles::none())?;
    checks::run_command(
        &attempt,
        &mut workspace,
        &format!("sh {FOLDER}/run.sh solution/solve.sh"),
    )?;
    let left = workspace.snapshot()?;
    draft.import(workspace.repo(), &[left], &[])?;
    draft.edit(left, [(FOLDER.into(), None)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_containers_own_paths_move() {
        let moved = relocated(
            "cd /app; pytest '/tests/a.py' src/tests /apple $D/app >/logs/x",
            "/app",
            "R",
        );
        assert_eq!(
            moved,
            "cd R; pytest 'R/.harbor/tests/a.py' src/tests /apple $D/app >R/.harbor/logs/x"
        );
    }
}
