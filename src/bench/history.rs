//! Stories from the repository's own past: finished Ralph stories, and commits that change both
//! source and tests.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::assemble::{Assembly, Offer, skip};
use super::{Bench, Task};
use crate::attempt::Call;
use crate::backlog::schema::UserStory;
use crate::backlog::{Backlog, Standing};
use crate::context::AttemptContext;
use crate::ecosystem::{inline_tests, is_test_file, redefines_checks};
use crate::git::{Change, Commit, Repo};
use crate::model::{Problem, Role, regex, template, text};
use crate::proof::only_in;
use crate::workspace::{IgnoredFiles, Workspace};

/// A larger commit is more than one sitting's work.
const MOST_FILES: usize = 20;
const MOST_LINES: usize = 600;

/// A story shorter than this cannot say what its tests expect.
const THIN: usize = 150;

/// What to do with a story whose description is thin, or lacks names that its tests need.
#[derive(Clone, Copy, PartialEq)]
pub enum Unclear {
    Keep,
    Rewrite,
}

/// Admits up to `limit` stories, from the newest commit back.
pub fn build(mut assembly: Assembly, limit: usize, unclear: Unclear) -> Result<Bench> {
    let repo = &assembly.context.repo;
    let head = repo.head()?.with_context(|| {
        Problem::new("there is no commit to build a bench from").hint("try `ralph bench import`")
    })?;
    let (mut commits, mut titles) = (repo.ancestry(head)?.into_iter(), HashSet::new());
    assembly.admit(
        |assembly| {
            commits
                .next()
                .map(|id| offer(assembly, &repo.commit_at(id)?, &mut titles))
                .transpose()
        },
        limit,
    )?;
    assembly.bench.tasks.reverse();
    for index in 0..assembly.bench.tasks.len() {
        let mut task = assembly.bench.tasks[index].clone();
        task.unstated = unstated_names(&assembly.draft, &task)?;
        if unclear == Unclear::Rewrite
            && (!task.unstated.is_empty() || task.backlog()?.stories()[0].brief().len() < THIN)
        {
            task = reworded(&assembly, task, index)?;
        }
        assembly.bench.tasks[index] = task;
    }
    assembly.finish()
}

fn offer(assembly: &Assembly, commit: &Commit, titles: &mut HashSet<String>) -> Result<Offer> {
    // In a partial clone, only the user's repository can fetch what is missing.
    let (repo, source) = (&assembly.context.repo, &commit.id.short());
    let Some(start) = commit.parent_tree else {
        return Ok(skip(source, "a merge or a first commit"));
    };
    let changes = repo.changes(start, commit.tree)?;
    let is_prose = |path: &Path| {
        path.extension().is_some_and(|it| it == "md" || it == "rst")
            || ["prd.json", "progress.txt"]
                .iter()
                .any(|name| path.ends_with(name))
    };
    let (tests, code): (Vec<_>, Vec<_>) = changes
        .iter()
        .filter(|change| !is_prose(&change.path))
        .partition(|change| is_test_file(&change.path));
    if commit.message.starts_with("Revert ") {
        return Ok(skip(source, "a revert"));
    } else if code.is_empty() {
        return Ok(skip(source, "it changes no source"));
    } else if code.len() > MOST_FILES {
        return Ok(skip(source, "too large"));
    } else if tests.iter().all(|test| test.new.is_none()) {
        let gains_tests = |change: &&Change| {
            let [old, new] =
                [change.old, change.new].map(|entry| repo.text(entry).unwrap_or_default());
            inline_tests(&change.path, &new) != inline_tests(&change.path, &old)
        };
        let is_inline = code
            .iter()
            .filter(|change| change.path.extension().is_some_and(|it| it == "rs"))
            .any(gains_tests);
        return Ok(skip(
            source,
            if is_inline {
                "its tests are inline, and cannot be hidden"
            } else {
                "it changes no tests"
            },
        ));
    }
    let (mut lines, mut hidden) = (0, tests);
    for change in code
        .into_iter()
        .filter(|change| !change.path.to_string_lossy().contains("lock"))
    {
        let (old, new) = (repo.text(change.old)?, repo.text(change.new)?);
        lines += only_in(&new, &old).len() + only_in(&old, &new).len();
        // The tests may need the settings that came with them.
        if redefines_checks(&change.path, change.old.map(|_| &*old), &new) {
            hidden.push(change);
        }
    }
    let (story, prd) =
        finished_story(repo, &changes)?.unwrap_or_else(|| (told_by(commit), "prd.json".into()));
    if lines > MOST_LINES {
        return Ok(skip(source, "too large"));
    } else if !titles.insert(story.title.to_lowercase()) {
        // It could fall in another split than its twin, and give that one's answer away.
        return Ok(skip(source, "a later commit has the same title"));
    }
    let story = UserStory {
        id: if story.id.is_empty() {
            source.clone()
        } else {
            format!("{}-{source}", text::slug(&story.id))
        },
        ..story
    };
    let deleted: Vec<_> = hidden
        .iter()
        .filter(|change| change.new.is_none())
        .map(|change| (change.path.clone(), None))
        .collect();
    let hidden = assembly.hide(
        hidden
            .into_iter()
            .filter_map(|change| Some((change.path.clone(), change.new?))),
    )?;
    let task = Task {
        solution: Some(commit.tree),
        prd,
        ..Task::new(story, assembly.draft.edit(start, deleted)?, hidden)
    };
    assembly.isolate(task).map(Ok)
}

/// The one story that the commit marks done, and the PRD's path.
fn finished_story(repo: &Repo, changes: &[Change]) -> Result<Option<(UserStory, PathBuf)>> {
    let Some(prd) = changes
        .iter()
        .find(|change| change.path.ends_with("prd.json"))
    else {
        return Ok(None);
    };
    let [before, after] =
        [prd.old, prd.new].map(|entry| Backlog::parse(repo.blob(entry?.id).ok()?).ok());
    let Some(after) = after else { return Ok(None) };
    let was_done = |story| {
        before.as_ref().is_some_and(|before| {
            before
                .counterpart(story)
                .is_some_and(|then| before.standing(then) == Standing::Done)
        })
    };
    let finished: Vec<_> = after
        .stories()
        .iter()
        .filter(|story| after.standing(story) == Standing::Done && !was_done(story))
        .collect();
    Ok((finished.len() == 1).then(|| {
        (
            UserStory {
                verify: Vec::new(),
                ..finished[0].canonical()
            },
            prd.path.clone(),
        )
    }))
}

fn told_by(commit: &Commit) -> UserStory {
    let (subject, body) = commit
        .message
        .split_once('\n')
        .unwrap_or((&commit.message, ""));
    let description = regex!(r"(?m)^[A-Z][A-Za-z]*(?:-[A-Za-z]+)+: .*$")
        .replace_all(body, "")
        .trim()
        .to_owned();
    let title = Some(subject.trim())
        .filter(|subject| !subject.is_empty())
        .unwrap_or("Untitled")
        .to_owned();
    UserStory {
        title,
        description,
        ..UserStory::default()
    }
}

/// The lines that the solution adds to its tests, and to the rest.
fn added_lines(repo: &Repo, task: &Task) -> Result<[String; 2]> {
    let mut added = [String::new(), String::new()];
    for change in task
        .solution
        .map(|solution| repo.changes(task.start, solution))
        .transpose()?
        .unwrap_or_default()
    {
        let (old, new) = (repo.text(change.old)?, repo.text(change.new)?);
        added[usize::from(!is_test_file(&change.path))].extend(
            only_in(&new, &old)
                .into_iter()
                .flat_map(|line| [line, "\n"]),
        );
    }
    Ok(added)
}

/// The names that the solution defines and its tests use, where a worker would have to guess them.
fn unstated_names(repo: &Repo, task: &Task) -> Result<Vec<String>> {
    let [tests, code] = added_lines(repo, task)?;
    let words = |text: &'_ str| {
        regex!("[A-Za-z_][A-Za-z0-9_]+")
            .find_iter(text)
            .map(|word| word.as_str().to_owned())
            .collect::<HashSet<_>>()
    };
    let (used, told) = (words(&tests), words(&task.backlog()?.stories()[0].brief()));
    let definitions = regex!(
        r"(?m)(?:def|fn|func|function|class|struct|enum|trait|type|interface|const|static) +([A-Za-z_][A-Za-z0-9_]+)|exports\.([A-Za-z0-9_]+)"
    );
    let defined = definitions
        .captures_iter(&code)
        .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
    let needed: BTreeSet<_> = defined
        .filter(|name| used.contains(*name) && !told.contains(*name))
        .collect();
    let present = if needed.is_empty() {
        BTreeSet::new()
    } else {
        repo.words_in(task.start, &needed)?
    };
    Ok(needed
        .into_iter()
        .filter(|name| !present.contains(*name))
        .map(str::to_owned)
        .collect())
}

/// Has an agent write a fair description. One that gives the solution away is not used.
fn reworded(assembly: &Assembly, mut task: Task, index: usize) -> Result<Task> {
    let (attempt, draft) = (
        AttemptContext::new(assembly.context, (1000 + index) as u64, 1, None),
        &assembly.draft,
    );
    let diff = draft.patch(task.start, task.solution.unwrap_or(task.start), 48 << 10)?;
    let prompt = template::render(
        "prompts/reword.md",
        json!({"story": task.backlog()?.stories()[0].brief(), "unstated": task.unstated, "diff": diff}),
    )?;
    let mut workspace =
        Workspace::scratch(&attempt, "reword", draft, task.start, &IgnoredFiles::none())?;
    let description = attempt
        .call(&mut workspace, &Call::new(Role::Plan, &prompt))?
        .reply
        .note;
    let [_, code] = added_lines(draft, &task)?;
    let is_signature = |line: &str| task.unstated.iter().any(|name| line.contains(name));
    if description.is_empty()
        || code
            .lines()
            .any(|line| line.len() >= 20 && !is_signature(line) && description.contains(line))
    {
        assembly.context.reporter.notice(format!(
            "{} keeps its own words: the rewrite was empty, or quoted the solution",
            task.story.id
        ))?;
        return Ok(task);
    }
    task.story.description = text::head(&description, 4000).into_owned();
    let mut task = assembly.isolate(task)?;
    task.unstated = unstated_names(draft, &task)?;
    Ok(task)
}
