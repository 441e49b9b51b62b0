use anyhow::Result;

use crate::attempt::RunContext;
use crate::config::Span;
use crate::model::clock::Time;
use crate::model::{files, text};
use crate::project::Project;
use crate::report::print;
use crate::run;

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
    /// Whatever its age, and the workers' worktrees too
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
    let refs: Vec<_> = repo
        .saved()?
        .into_iter()
        .filter(|(_, time)| args.refs && is_old(*time))
        .map(|(name, _)| name)
        .collect();
    repo.forget(&refs)?;
    let workers = if args.all {
        files::children(&RunContext::workspaces_of(&repo))
    } else {
        Vec::new()
    };
    workers
        .iter()
        .try_for_each(|dir| repo.remove_worktree(dir))?;
    let counts = [
        (old.len(), "trace"),
        (refs.len(), "ref"),
        (workers.len(), "worktree"),
    ]
    .map(|(number, noun)| text::count(number, noun));
    print(format!("Deleted {}.", counts.join(", ")));
    Ok(())
}
