use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::flags::{AttemptFlags, PrdFlag};
use crate::bench::Bench;
use crate::bench::experiment::Experiment;
use crate::config::{Executor, Settings};
use crate::library::contest;
use crate::model::clock::Time;
use crate::model::{Event, Repair, Split};
use crate::process::signals;
use crate::project::Project;
use crate::report::{self, experiment, print, print_json};
use crate::run::{Scope, repair};
use crate::skill::Skill;

#[derive(clap::Args, Serialize)]
pub struct Args {
    #[command(flatten)]
    #[serde(flatten)]
    prd: PrdFlag,
    /// Change nothing here: measure repair on a bench, beside a plain retry with the same budget
    #[arg(long, value_name = "NAME")]
    #[serde(skip)]
    bench: Option<Option<String>>,
    /// The bench's stories to use; may be repeated
    #[arg(long, default_value = "train", requires = "bench")]
    #[serde(skip)]
    split: Vec<Split>,
    /// Stories to work on at once [default: 1]
    #[arg(long, short, value_name = "N")]
    jobs: Option<usize>,
    /// Work in a worktree elsewhere, and leave this checkout free
    #[arg(long)]
    worktree: bool,
    /// Print one JSON event a line
    #[arg(long)]
    #[serde(skip)]
    json: bool,
    #[command(flatten)]
    #[serde(flatten)]
    attempts: AttemptFlags,
    /// Attempts in this run
    #[arg(long, value_name = "N")]
    max_iterations: Option<u64>,
    /// More attempts for each parked story [default: 3]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
}

pub fn run(args: &Args) -> Result<u8> {
    let project = Project::open(args)?;
    if let Some(name) = &args.bench {
        return on_bench(&project, name.as_deref(), args).map(|()| 0);
    }
    let backlog = project.backlog()?;
    let may_find_some = project.settings.push || project.settings.pr;
    if may_find_some || project.journal()?.history(|history| !repair::repairable(&backlog, history).is_empty()) {
        return super::run_loop::work(&project, Scope::Parked, args.json);
    }
    match args.json {
        true => print_json(&crate::journal::Record::now(Event::Repaired(Repair::default()))),
        false => {
            print("No story is parked for a reason that a skill could fix; `ralph status` shows where each stands.")
        }
    }
    Ok(0)
}

fn on_bench(project: &Project, name: Option<&str>, args: &Args) -> Result<()> {
    signals::listen()?;
    let (repo, bench) = (project.repo()?, Bench::open(&project.state_dir()?, name)?);
    let (settings, iterate) = (
        Settings { executor: Executor::Local, ..project.settings.clone() },
        Skill::installed(&project.root, "iterate")?,
    );
    // It is never resumed: the two arms' budgets are measured as they go.
    let mut experiment =
        Experiment::find(&repo, &settings, 'r', &bench, json!({"splits": args.split, "started": Time::now()}))?;
    let lab = experiment.begin(repo, settings, bench, project.with_hooks(experiment::display(args.json))?)?;
    if args.split.contains(&Split::Sealed) {
        experiment.use_sealed(&lab)?;
    }
    let outcome = contest::run(&lab, &experiment.dir, &iterate, &args.split);
    experiment.end(&lab, outcome.as_ref().ok(), &[])?;
    drop(lab);
    let contest = outcome?;
    if args.json {
        let mut event = json!({"type": "repair.compared", "experiment": experiment.id, "unconfined": experiment.manifest.unconfined});
        event
            .as_object_mut()
            .into_iter()
            .zip(json!(contest).as_object().cloned())
            .for_each(|(event, fields)| event.extend(fields));
        print_json(&event);
    } else {
        print(format!("\n{}\n{}", report::library::contest(&contest), super::evolve::whereabouts(&experiment)));
    }
    Ok(())
}
