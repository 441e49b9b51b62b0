//! As `ralph.sh` does: when the PRD names a new branch, the last one's PRD and log go to `archive/DATE-NAME/`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::books::{Books, State};
use crate::backlog::Backlog;
use crate::journal::Journal;
use crate::memory::progress;
use crate::model::clock::Time;
use crate::model::{files, fingerprint, text};

pub const FOLDER: &str = "archive";

/// Where `ralph.sh` notes the branch that it last ran on.
pub const LAST_BRANCH: &str = ".last-branch";

fn last_copy(journal: &Journal, books: &Books) -> PathBuf {
    journal
        .dir
        .join(format!("last-prd-{}.json", fingerprint([books.prd.name()])))
}

/// Keeps the PRD, since the user will write the next one over it.
pub fn remember(journal: &Journal, books: &Books, prd: &[u8]) -> Result<()> {
    files::replace(&last_copy(journal, books), prd)
}

/// The earlier backlog, if the one in the checkout has taken its place.
pub fn predecessor(journal: &Journal, books: &Books, backlog: &Backlog) -> Result<Option<Backlog>> {
    let (repo, Some(branch)) = (&books.repo, backlog.branch()) else {
        return Ok(None);
    };
    if journal.history(|history| history.runs.iter().any(|run| run.info.branch == branch)) {
        return Ok(None);
    }
    let noted = files::read_text(&books.prd.path.with_file_name(LAST_BRANCH))?;
    let committed = |commit| {
        repo.read(repo.tree_of(Some(commit?)).ok()?, books.prd.in_git()?)
            .ok()?
    };
    let versions = [
        files::read(&last_copy(journal, books))?,
        committed(repo.tip(noted.trim())),
        committed(repo.resolve("HEAD")),
    ];
    let mut earlier = versions
        .into_iter()
        .flatten()
        .filter_map(|version| Backlog::parse(version).ok());
    let is_example = |earlier: &Backlog| {
        earlier
            .stories()
            .iter()
            .all(|story| story.title == crate::backlog::EXAMPLE)
    };
    Ok(earlier.find(|earlier| {
        earlier.branch().is_some_and(|name| name != branch) && !is_example(earlier)
    }))
}

/// Returns the state with a fresh log, and the folder that now holds the old one.
/// What is not committed is written at once; `to_disk` says whether the rest is too.
pub fn store(
    books: &Books,
    state: &State,
    earlier: &Backlog,
    to_disk: bool,
) -> Result<(State, PathBuf)> {
    let (repo, name) = (&books.repo, earlier.branch().unwrap_or_default());
    let stem = format!(
        "{}-{}",
        Time::now().local("%Y-%m-%d"),
        text::slug(name.trim_start_matches("ralph/"))
    );
    let folders = (1..).map(|copy| {
        books.prd.path.with_file_name(FOLDER).join(if copy == 1 {
            stem.clone()
        } else {
            format!("{stem}-{copy}")
        })
    });
    let folder = folders
        .into_iter()
        .find(|folder| !folder.exists())
        .expect("there is always another number");
    let on_old_branch = || {
        repo.read(repo.tree_of(repo.tip(name)).ok()?, books.progress.in_git()?)
            .ok()?
    };
    // The checkout's log is the earlier backlog's only if the checkout has that branch's commits.
    let is_merged = repo
        .tip(name)
        .zip(state.commit)
        .is_none_or(|(old, now)| repo.reaches(now, old));
    let mut log = on_old_branch().filter(|_| !is_merged).unwrap_or_default();
    if !log.starts_with(&state.progress) {
        log.extend_from_slice(&state.progress);
    }

    let mut writes: Vec<(PathBuf, Vec<u8>, bool)> = Vec::new();
    for (book, content) in [
        (&books.prd, earlier.text().into_bytes()),
        (&books.progress, log.clone()),
    ] {
        let copy = folder.join(book.path.file_name().unwrap_or_default());
        if book.is_loose {
            // A copy of what git ignores must stay out of it too.
            files::write(&folder.join(".gitignore"), "*\n")?;
        }
        writes.push((copy, content, books.prd.is_loose || books.progress.is_loose));
    }
    let noted = books.prd.path.with_file_name(LAST_BRANCH);
    writes.extend(noted.exists().then(|| {
        (
            noted,
            format!("{}\n", state.backlog.branch().unwrap_or_default()).into(),
            false,
        )
    }));
    let mut tree = state.tree;
    for (path, content, is_loose) in writes
        .into_iter()
        .filter(|(_, content, _)| !content.is_empty())
    {
        let inside = repo
            .relative(&path)
            .filter(|inside: &PathBuf| !is_loose && !repo.is_ignored(inside));
        if to_disk || inside.is_none() {
            files::replace(&path, &content)?;
        }
        tree = inside.as_deref().map_or(Ok(tree), |inside: &Path| {
            repo.write(tree, &[(inside, &content)])
        })?;
    }
    Ok((
        books.bind(State {
            tree,
            progress: progress::fresh(&log).into(),
            ..state.clone()
        })?,
        folder,
    ))
}
