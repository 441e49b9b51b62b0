use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::flags::RolloutFlags;
use crate::bench::Bench;
use crate::bench::experiment::Experiment;
use crate::bench::gate::{Objective, Rule, Syllabus};
use crate::evolve::adoption::Adoptions;
use crate::evolve::{self, Parent, Plan, archive};
use crate::model::{Event, SearchResult, Stop, Usage, text};
use crate::process::signals;
use crate::project::Project;
use crate::report::{experiment, print, print_error};

#[derive(clap::Args)]
pub struct Args {
    /// Rollouts in all, those for confirming included
    #[arg(long, value_name = "N", default_value_t = 700)]
    max_rollouts: usize,
    /// Edits to propose, at most
    #[arg(long, value_name = "N", default_value_t = 20)]
    rounds: usize,
    /// What counts as better
    #[arg(long, default_value = "pass")]
    objective: Objective,
    /// The rule that selects
    #[arg(long, default_value = "screen-confirm")]
    gate: Rule,
    /// Which skill each round edits
    #[arg(long, default_value = "champion")]
    parent: Parent,
    /// Keep `learn` as it is installed, and run no meta agent
    #[arg(long)]
    freeze_learn: bool,
    /// First try the skills in this folder's subfolders
    #[arg(long, value_name = "DIR")]
    candidates: Option<PathBuf>,
    /// Breaks ties and draws parents
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Start without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pub rollouts: RolloutFlags,
}

pub fn run(args: &Args) -> Result<u8> {
    let (project, flags) = (Project::open(&args.rollouts)?, &args.rollouts);
    let (repo, state_dir) = (project.repo()?, project.state_dir()?);
    ensure!(
        args.objective == Objective::Pass || args.gate == Rule::ScreenConfirm,
        "the published rules select on pass rate alone\nhint: leave out `--gate` or `--objective`"
    );
    let mut bench = Bench::open(&state_dir, flags.bench.as_deref())?;
    let excluded = Adoptions::read(&state_dir)?.exclude_learned(&state_dir, &mut bench)?;
    let Args {
        gate: rule,
        objective,
        seed,
        freeze_learn,
        parent,
        rounds,
        max_rollouts,
        ..
    } = *args;
    let (installed, seeds) = (
        evolve::installed(&project.root)?,
        args.candidates
            .as_deref()
            .map(evolve::seeds_in)
            .transpose()?
            .unwrap_or_default(),
    );
    let plan = Plan {
        rule,
        objective,
        seed,
        freeze_learn,
        parent,
        installed,
        seeds,
        rounds,
        max_rollouts,
    };
    let mut experiment = Experiment::find(
        &repo,
        &project.settings,
        'e',
        &bench,
        serde_json::to_value(&plan)?,
    )?;
    let estimate = estimate(&project, &bench, &plan)?;
    if !args.yes && !super::ask::agrees(&format!("{estimate}\nGo ahead?"))? {
        print_error("Nothing was run.");
        return Ok(1);
    }

    signals::listen()?;
    let runner = experiment.begin(
        repo,
        project.settings.clone(),
        bench,
        project.with_hooks(experiment::display(flags.json))?,
    )?;
    let left_out = (excluded > 0).then(|| {
        format!(
            "left out {} that the installed skill has learned from",
            text::count(excluded, "held-out story")
        )
    });
    args.yes
        .then_some(estimate)
        .into_iter()
        .chain(left_out)
        .try_for_each(|note| runner.context.reporter.notice(note))?;
    let outcome = evolve::run(&runner, &mut experiment, &plan);
    // A search that could not begin is not an answer to keep.
    experiment.end(
        &runner,
        outcome
            .as_ref()
            .ok()
            .filter(|conclusion| conclusion.rollouts > 0),
        &flags.export,
    )?;
    let usage = runner.context.meter.spent();
    let (verdict, candidate, exit_code) = match &outcome {
        Ok(it) if it.rollouts == 0 && plan.rounds + plan.seeds.len() > 0 => {
            (it.verdict, None, Stop::Budget(String::new()).exit_code())
        }
        Ok(it) => (
            it.verdict,
            it.candidate.clone(),
            u8::from(it.verdict == SearchResult::PilotFailed),
        ),
        Err(error) => (SearchResult::Interrupted, None, Stop::of(error).exit_code()),
    };
    runner.context.reporter.emit(Event::Evolved {
        verdict,
        candidate: candidate.clone(),
        rollouts: experiment.rollouts()?.len(),
        usage,
        exit_code,
    })?;
    drop(runner);
    match outcome {
        Ok(_) if flags.json => {}
        Ok(conclusion) => {
            let diff = candidate
                .map(|id| archive::load(&state_dir, &id, "iterate")?.diff_from(&plan.installed[0]))
                .transpose()?;
            print(format!(
                "\n{}{}",
                experiment::conclusion(&conclusion, &diff.unwrap_or_default(), usage),
                whereabouts(&experiment)
            ));
        }
        Err(error) if exit_code == 2 => return Err(error),
        Err(error) => print_error(format!(
            "Stopped: {}\nhint: the same command goes on from here; budgets count what {} has spent so far",
            Stop::of(&error),
            experiment.id
        )),
    }
    Ok(exit_code)
}

pub fn whereabouts(experiment: &Experiment) -> String {
    let caveat = if experiment.manifest.unconfined {
        "These results are unconfined: with the sandbox off, agents could have read the answers.\n"
    } else {
        ""
    };
    format!("{caveat}Traces and results: {}", experiment.dir.display())
}

/// Prices a rollout by earlier ones here or, failing that, by the loop's attempts.
fn estimate(project: &Project, bench: &Bench, plan: &Plan) -> Result<String> {
    let last = Experiment::all(&project.state_dir()?)?
        .pop()
        .map(|experiment| experiment.rollouts())
        .transpose()?
        .unwrap_or_default();
    let mut known: Vec<Usage> = last
        .iter()
        .map(|(_, rollout)| rollout.usage)
        .filter(|usage| usage.cost.is_some())
        .collect();
    if known.is_empty() {
        known = project.journal()?.history(|history| {
            history
                .attempts
                .values()
                .map(|it| it.usage)
                .filter(|usage| usage.cost.is_some())
                .collect()
        });
    }
    let calls = plan.rounds * (Syllabus::PROPOSER_CALLS - usize::from(plan.freeze_learn));
    let per_call = project
        .settings
        .prices
        .map(|prices| prices.per_call)
        .filter(|price| *price > 0.0);
    let each = known
        .iter()
        .copied()
        .sum::<Usage>()
        .cost
        .map(|cost| cost / known.len() as f64)
        .or(per_call);
    let money = match each {
        Some(each) => format!(
            "At ${each:.2} a rollout, as measured or priced here, that is up to about ${:.0}.",
            (each * (plan.max_rollouts + calls) as f64).ceil()
        ),
        None => {
            "What a rollout costs is not known yet: at $0.50 each, every 100 are $50. `ralph bench run` measures it."
                .to_owned()
        }
    };
    let cap = project
        .settings
        .max_cost
        .map_or(" No --max-cost is set.".to_owned(), |cap| {
            format!(" It stops at ${cap:.2}.")
        });
    Ok(format!(
        "Estimate: up to {} rollouts and {calls} proposer calls on the bench {} ({}).\n{money}{cap}",
        plan.max_rollouts,
        bench.name,
        bench.sizes()
    ))
}
