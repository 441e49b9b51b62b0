//! A crashed run of commit 1d52446, whose attempts worked in the user's checkout.
//!
//! This gives back the ignored files that it had taken into its keeping, and moves what its agent
//! left in the checkout to a ref. If the user has worked there since, all of that stays instead.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::crash_record::CrashRecord;

use super::recovery::withdraw_marks;
use crate::attempt::RunnerFiles;
use crate::backlog::Backlog;
use crate::context::RunContext;
use crate::git::Repo;
use crate::journal::Reporter;
use crate::model::clock::Time;
use crate::model::{Event, ObjectId, files, text};
use crate::workspace::{Uncommitted, snapshot_folder};

pub const MANIFEST: &str = "manifest.json";
const CURRENT: &str = "state.json";
/// What would have been current once the landing under way was done.
const NEXT: &str = "next.json";

/// That release promised to leave alone any file that changed this long after the runner died.
const AGENTS_LAST_MOMENT: Duration = Duration::from_secs(4);

/// The branch as that run knew it, with the runner's files that the tree does not hold.
#[derive(Deserialize)]
struct Held {
    commit: Option<ObjectId>,
    tree: ObjectId,
    prd: Option<String>,
    progress: Option<Vec<u8>>,
}

#[derive(Default, Deserialize)]
struct EverIgnored {
    paths: Vec<OsString>,
}

pub fn is_recorded(record: &CrashRecord) -> bool {
    record.dir.join(MANIFEST).exists()
}

pub fn tree_before_landing(record: &CrashRecord) -> Result<Option<ObjectId>> {
    Ok(files::read_json::<Held>(&record.dir.join(CURRENT))?.map(|held| held.tree))
}

/// The backlog as that run had it. The file itself may hold an agent's marks.
pub fn backlog(
    runner_files: &RunnerFiles,
    record: &CrashRecord,
    branch: &str,
) -> Result<Option<Backlog>> {
    let Some(held) = held(&runner_files.repo, record, branch)? else {
        return Ok(None);
    };
    match held.prd {
        Some(prd) => Backlog::parse(prd.into()).map(Some),
        None => Ok(Some(runner_files.load(held.commit, held.tree)?.backlog)),
    }
}

fn held(repo: &Repo, record: &CrashRecord, branch: &str) -> Result<Option<Held>> {
    let next = files::read_json::<Held>(&record.dir.join(NEXT))?;
    let held = match next {
        Some(next) if next.commit == repo.tip(branch)? => Some(next),
        _ => files::read_json::<Held>(&record.dir.join(CURRENT))?,
    };
    match held {
        Some(held) if repo.has_tree(held.tree)? => Ok(Some(held)),
        _ => Ok(None),
    }
}

pub fn recover(
    runner_files: &RunnerFiles,
    reporter: &Reporter,
    record: &CrashRecord,
    branch: &str,
) -> Result<()> {
    let repo = &runner_files.repo;
    let kept = reporter
        .journal
        .dir
        .join("recovered")
        .join(Time::now().local("%Y%m%d-%H%M%S"));
    files::remove(&kept)?;
    files::copy_all(&record.dir, &kept)?;
    put_back_ignored_files(repo, reporter, &kept)?;
    for leftover in files::children(&repo.git_dir) {
        if leftover
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("ralph-index"))
        {
            files::remove(&leftover)?;
        }
    }
    let Some(held) = held(repo, record, branch)? else {
        return Ok(());
    };
    let Some(backlog) = backlog(runner_files, record, branch)? else {
        return Ok(());
    };
    if held.tree != repo.tree_of(held.commit)? {
        repo.save(
            "recovered/uncommitted",
            held.tree,
            held.commit,
            "Ralph's own files, as a crashed run had them",
        )?;
    }
    let is_shown = repo.is_on(branch)?;
    if is_shown && held.commit == repo.head()? {
        // It wrote the index only after it had moved the branch.
        repo.stage_what_matches(held.tree)?;
    }
    if is_shown && held.commit == repo.head()? && was_in_place(record)? {
        clear_checkout(runner_files, reporter, record, &held, &backlog)?;
    }
    if is_shown || runner_files.prd.is_untracked {
        restore_runner_files(runner_files, reporter, &held, &backlog, &kept)?;
    }
    Ok(())
}

fn was_in_place(record: &CrashRecord) -> Result<bool> {
    let manifest = files::read_json::<serde_json::Value>(&record.dir.join(MANIFEST))?;
    Ok(manifest.is_some_and(|manifest| manifest["in_place"] == true))
}

fn clear_checkout(
    runner_files: &RunnerFiles,
    reporter: &Reporter,
    record: &CrashRecord,
    held: &Held,
    backlog: &Backlog,
) -> Result<()> {
    let repo = &runner_files.repo;
    // Its agent may have deleted the `.gitignore`.
    let ever_ignored = files::read_json::<EverIgnored>(&record.dir.join("ignored.json"))?
        .unwrap_or_default()
        .paths;
    let mut untouchable: Vec<_> = ever_ignored.into_iter().map(PathBuf::from).collect();
    untouchable.extend(repo.submodules()?.into_iter().map(|(folder, _)| folder));
    let mut paths = Uncommitted::in_checkout(repo)?.changed;
    paths.extend(
        repo.changes(repo.tree_of(held.commit)?, held.tree)?
            .into_iter()
            .map(|change| change.path),
    );
    paths.retain(|path| {
        !untouchable.iter().any(|folder| path.starts_with(folder)) && !repo.root.join(path).is_dir()
    });
    let paths = Vec::from_iter(paths);

    let deadline = record.last_beat().map(|beat| beat + AGENTS_LAST_MOMENT);
    if paths.iter().any(|path| {
        files::changed_at(&repo.root.join(path)) > deadline
            && files::is_present(&repo.root.join(path))
    }) {
        return reporter.notice(
            "that run worked in this checkout, so some uncommitted changes may be its agent's",
        );
    }
    let found = repo.with_checkout_files(held.tree, &paths)?;
    if found == held.tree {
        return Ok(());
    }
    let saved = repo.save(
        "recovered/checkout",
        found,
        held.commit,
        "What a crashed run left",
    )?;
    reporter.notice(format!(
        "what it left in the working tree is saved on {saved}"
    ))?;
    let stories = runner_files
        .backlog_file
        .load()
        .map(|found| found.sources_added_since(backlog))
        .unwrap_or_default();
    if !stories.is_empty() {
        reporter.emit(Event::Queued {
            stories,
            by_user: false,
        })?;
    }
    repo.restore_files(held.tree, &paths)?;
    repo.stage_what_matches(repo.tree_of(held.commit)?)
}

/// It kept copies of small ignored files, and moved others out of sight while the checks ran.
fn put_back_ignored_files(repo: &Repo, reporter: &Reporter, kept: &Path) -> Result<()> {
    let mut restored = Vec::new();
    let mut differing = Vec::new();
    for folder in ["kept/hidden", "kept/copies"].map(|name| kept.join(name)) {
        for copy in files::below(&folder) {
            let path = copy.strip_prefix(&folder)?.to_owned();
            let place = repo.root.join(&path);
            let is_way_clear = place
                .parent()
                .is_some_and(|parent| files::resolved(parent) == parent && !parent.is_file());
            if !files::is_present(&place) && is_way_clear {
                files::copy_all(&copy, &place)?;
                restored.push(path);
            } else if files::read(&place)? != files::read(&copy)? {
                differing.push(path);
            }
        }
    }
    let names = |paths: &[PathBuf]| text::listing(paths.iter().map(|path| path.display()), ", ");
    if !restored.is_empty() {
        reporter.notice(format!("put back {}", names(&restored)))?;
    }
    if !differing.is_empty() {
        let copies = kept.join("kept/copies");
        reporter.notice(format!(
            "{} changed during or after that run; the earlier version is in {}",
            names(&differing),
            copies.display()
        ))?;
    }
    Ok(())
}

fn restore_runner_files(
    runner_files: &RunnerFiles,
    reporter: &Reporter,
    held: &Held,
    backlog: &Backlog,
    kept: &Path,
) -> Result<()> {
    let RunnerFiles {
        repo,
        prd,
        progress,
        ..
    } = runner_files;
    match runner_files.backlog_file.load() {
        Ok(mut found) if prd.is_untracked => {
            // It marked an untracked PRD only after it had moved the branch.
            found.keep_marks(backlog);
            prd.write(&repo.root, found.text().as_bytes())?;
        }
        Ok(_) => {}
        Err(_) => {
            if let Some(damaged) = files::read(&prd.path)? {
                files::write(
                    &kept.join(prd.path.file_name().unwrap_or_default()),
                    damaged,
                )?;
            }
            prd.write(&repo.root, backlog.text().as_bytes())?;
        }
    }
    if let Some(log) = &held.progress
        && log.starts_with(&files::read(&progress.path)?.unwrap_or_default())
    {
        progress.write(&repo.root, log)?;
    }
    withdraw_marks(runner_files, reporter, backlog.open())
}

/// What one of its workers' worktrees holds, if it had one.
pub fn worker_files(repo: &Arc<Repo>, worker: usize) -> Result<Option<ObjectId>> {
    let dir = RunContext::workspaces_of(repo).join(format!("worker-{worker}"));
    let mut worktrees = repo.linked_worktrees().into_iter();
    match worktrees
        .find(|(known, git_dir)| *known == dir && dir.is_dir() && git_dir.join("index").exists())
    {
        Some((_, git_dir)) => snapshot_folder(repo, &dir, &git_dir.join("index")).map(Some),
        None => Ok(None),
    }
}

/// Its workers were linked worktrees, which it kept from run to run.
pub fn remove_workers(repo: &Repo) -> Result<()> {
    for (dir, git_dir) in repo.linked_worktrees() {
        if dir.starts_with(RunContext::workspaces_of(repo)) {
            files::remove(&dir)?;
            files::remove(&git_dir)?;
        }
    }
    Ok(())
}
