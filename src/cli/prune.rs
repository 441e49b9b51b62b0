use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use crate::config::Span;
use crate::context::RunContext;
use crate::git::Repo;
use crate::model::clock::Time;
use crate::model::{files, text};
use crate::project::Project;
use crate::report::print;
use crate::workspace::Home;
use crate::{journal, run};

#[derive(clap::Args)]
pub struct Args {
    /// Only what is older than this
    #[arg(
        long,
        value_name = "TIME",
        default_value = "30d",
        conflicts_with = "all"
    )]
    older_than: Span,
    /// Whatever its age, and the workspaces too
    #[arg(long)]
    all: bool,
    /// Also delete the refs that hold discarded work
    #[arg(long)]
    refs: bool,
}

/// The journal stays: it is small, and status and budgets come from it.
pub fn run(args: &Args) -> Result<()> {
    let project = Project::open(&())?;
    let (repo, reporter) = (project.repo()?, project.reporter()?);
    let lock = run::lock_checkout(&repo)?;
    run::recover(&repo, &reporter, &lock)?;
    let is_old = |time: Time| args.all || Time::now().since(time) > args.older_than.0;
    let folders = ["attempts", "recovered", "lessons", "learning/lessons"]
        .into_iter()
        .flat_map(|kind| files::children(&reporter.journal.dir.join(kind)));
    let old: Vec<_> = folders
        .filter(|folder| files::changed_at(folder).is_some_and(is_old))
        .collect();
    old.iter().try_for_each(|folder| files::remove(folder))?;
    let mut refs = Vec::new();
    if args.refs {
        let of_others = records_of_other_worktrees(&repo, &reporter.journal.dir)?;
        let saved = repo.saved()?.into_iter();
        refs.extend(
            saved
                .filter(|(name, time)| is_old(*time) && !of_others.contains(name))
                .map(|(name, _)| name),
        );
        repo.delete_refs(&refs)?;
    }
    let mut workspaces = 0;
    if args.all {
        let folder = RunContext::workspaces_of(&repo);
        workspaces = (0..)
            .take_while(|worker| Home::of_worker(&repo, *worker).files().exists())
            .count();
        remove_side_by_side(&files::children(&folder))?;
        files::remove(&folder)?;
    }
    let traces = text::count(old.len(), "trace");
    print(format!(
        "Deleted {traces}, {}, {}.",
        text::count(refs.len(), "ref"),
        text::count(workspaces, "workspace")
    ));
    Ok(())
}

/// Deleting mostly waits for the disk, so each folder gets a thread, however few cores there are.
fn remove_side_by_side(folders: &[PathBuf]) -> Result<()> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(folders.len());
    let remove_all = || folders.par_iter().try_for_each(|it| files::remove(it));
    threads.build()?.install(remove_all)
}

/// At commit 1d52446 all worktrees saved in one folder of refs, and only their journals say whose a ref is.
fn records_of_other_worktrees(repo: &Repo, own: &Path) -> Result<String> {
    let mut records = String::new();
    for folder in files::children(&repo.common_dir.join("ralph/worktrees")) {
        if folder != own {
            records += &files::read_text(&folder.join(journal::FILE))?;
        }
    }
    Ok(records)
}
