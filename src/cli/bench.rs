use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::flags::{AttemptFlags, RolloutFlags};
use crate::attempt::RunContext;
use crate::bench::assemble::Assembly;
use crate::bench::compare::{self, Contestant};
use crate::bench::experiment::Experiment;
use crate::bench::{Bench, harbor, history, import, slurm};
use crate::config::AgentChoice;
use crate::journal::{Journal, Reporter};
use crate::model::{AgentKind, Split, files, fingerprint, text};
use crate::process::signals;
use crate::project::Project;
use crate::report::{experiment, print, print_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a bench from this repository's history
    Build {
        /// The most stories to take, from the newest commit back
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
        /// Have an agent rewrite thin commit messages into fair stories
        #[arg(long)]
        rewrite: bool,
        #[command(flatten)]
        making: Making,
    },
    /// Make a bench from a PRD with hidden tests, or from Harbor tasks
    Import {
        /// A PRD whose stories have `verify` commands, or a folder of Harbor tasks
        source: PathBuf,
        /// The PRD's folder of hidden tests [default: `hidden` beside it]
        #[arg(long, visible_alias = "hidden", value_name = "DIR")]
        tests: Option<PathBuf>,
        #[command(flatten)]
        making: Making,
    },
    /// List the benches, or one's stories and what was skipped
    List {
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Score a skill, agent or model, or compare two
    Run(Run),
}

#[derive(clap::Args, Serialize)]
struct Making {
    /// What to call it; one of the same name is replaced
    #[arg(long, default_value = "default")]
    #[serde(skip)]
    name: String,
    /// Stories to validate at once [default: 1]
    #[arg(long, short, value_name = "N")]
    jobs: Option<usize>,
    /// A command that installs dependencies in each tree
    #[arg(long, value_name = "SHELL")]
    setup: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    attempts: AttemptFlags,
}

#[derive(clap::Args)]
struct Run {
    /// The stories to use; may be repeated
    #[arg(long, default_value = "validation")]
    split: Vec<Split>,
    /// Rollouts of each story
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// A skill's folder, a candidate's id, or `built-in` [default: the installed one]
    #[arg(long, value_name = "SKILL")]
    skill: Option<String>,
    /// Compare with this skill
    #[arg(long, value_name = "SKILL")]
    vs_skill: Option<String>,
    /// Compare with this agent
    #[arg(long, value_name = "NAME", conflicts_with = "vs_agent_cmd")]
    vs_agent: Option<AgentKind>,
    /// Compare with this command as the agent
    #[arg(long, value_name = "SHELL")]
    vs_agent_cmd: Option<String>,
    /// Compare with this model
    #[arg(long, value_name = "M")]
    vs_model: Option<String>,
    #[command(flatten)]
    rollouts: RolloutFlags,
}

pub fn run(args: &Args) -> Result<()> {
    match &args.action {
        Action::Build {
            limit,
            rewrite,
            making,
        } => make(making, Vec::new(), |assembly| {
            history::build(assembly, *limit, *rewrite)
        }),
        Action::Import {
            source,
            tests,
            making,
        } => import(making, source, tests.as_deref()),
        Action::List { name, json } => list(name.as_deref(), *json),
        Action::Run(run) => score(run),
    }
}

fn import(
    making: &Making,
    source: &std::path::Path,
    tests: Option<&std::path::Path>,
) -> Result<()> {
    let source = files::resolved(source);
    let tasks = if source.is_dir() {
        harbor::tasks_in(&source)
    } else {
        Vec::new()
    };
    if !tasks.is_empty() {
        return make(making, vec![source], |assembly| {
            harbor::import(assembly, &tasks)
        });
    }
    let prd = if source.is_dir() {
        crate::backlog::find(&source)
    } else {
        Some(source.clone())
    };
    let prd = prd.with_context(|| {
        format!(
            "{} holds neither Harbor tasks nor a prd.json\nhint: a task is a folder with task.toml and instruction.md",
            source.display()
        )
    })?;
    let tests = tests.map_or_else(|| prd.with_file_name("hidden"), files::resolved);
    make(making, vec![prd.clone(), tests.clone()], |assembly| {
        import::from_prd(assembly, &prd, &tests)
    })
}

fn make(
    making: &Making,
    sources: Vec<PathBuf>,
    fill: impl FnOnce(Assembly) -> Result<Bench>,
) -> Result<()> {
    signals::listen()?;
    let project = Project::open(making)?;
    Journal::unread(project.state_dir()?).create_folder()?;
    // The last story's check output stays there, for when a skip needs explaining.
    let logs = project.state_dir()?.join("bench-logs");
    files::remove(&logs)?;
    let mut context = RunContext::new(
        project.settings.clone(),
        project.repo()?,
        Reporter::new(Journal::unread(logs.clone()), experiment::display(false)),
    )?;
    context.seal(&sources);
    let bench = fill(Assembly::new(&context, &making.name, sources)?)?;
    print(format!("\n{}", skips(&bench)));
    ensure!(
        !bench.tasks.is_empty(),
        "no story could be used, so no bench was made\nhint: the last checks' output is under {}; see also `--check` and `--setup`",
        logs.display()
    );
    print(format!(
        "The bench {} has {}: {}.",
        bench.name,
        text::count(bench.tasks.len(), "story"),
        bench.sizes()
    ));
    let flagged = bench
        .tasks
        .iter()
        .filter(|task| !task.unstated.is_empty())
        .count();
    if flagged > 0 {
        print(format!(
            "note: in {flagged}, the tests need names that a worker would have to guess\nhint: `ralph bench list {}` shows them; `--rewrite` states them",
            bench.name
        ));
    }
    bench
        .size_warning()
        .into_iter()
        .for_each(|warning| print(format!("note: {warning}")));
    Ok(())
}

fn skips(bench: &Bench) -> String {
    let mut reasons: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    bench.skipped.iter().for_each(|skipped| {
        reasons
            .entry(&skipped.why)
            .or_default()
            .push(&skipped.source)
    });
    reasons
        .into_iter()
        .map(|(why, sources)| {
            format!(
                "Skipped {} ({why}): {}\n",
                sources.len(),
                text::listing(&sources, " ")
            )
        })
        .collect()
}

fn list(name: Option<&str>, json: bool) -> Result<()> {
    let state_dir = Project::open(&())?.state_dir()?;
    let names = name.map_or_else(|| Bench::names(&state_dir), |name| vec![name.to_owned()]);
    let benches = names
        .iter()
        .map(|name| Bench::open(&state_dir, Some(name)))
        .collect::<Result<Vec<_>>>()?;
    if json {
        let stories = |bench: &Bench| {
            bench.tasks.iter().map(|it| json!({"id": it.story.id, "title": it.story.title, "split": it.split, "unstated": it.unstated})).collect::<Vec<_>>()
        };
        benches.iter().for_each(|bench| {
            print_json(
                &json!({"name": bench.name, "stories": stories(bench), "skipped": bench.skipped}),
            )
        });
    } else if let (Some(_), [bench]) = (name, &benches[..]) {
        let note = |names: &[String]| {
            if names.is_empty() {
                String::new()
            } else {
                format!("needs unstated names: {}", text::listing(names, ", "))
            }
        };
        let rows: Vec<_> = bench
            .tasks
            .iter()
            .map(|it| {
                vec![
                    it.split.to_string(),
                    it.story.id.clone(),
                    text::one_line(&it.story.title, 70),
                    note(&it.unstated),
                ]
            })
            .collect();
        print(format!("{}\n{}", table::render(&rows), skips(bench)));
    } else {
        let rows: Vec<_> = benches
            .iter()
            .map(|bench| {
                vec![
                    bench.name.clone(),
                    bench.sizes(),
                    format!("{} skipped", bench.skipped.len()),
                ]
            })
            .collect();
        print(if rows.is_empty() {
            "No bench yet; `ralph bench build` makes one.".to_owned()
        } else {
            table::render(&rows)
        });
    }
    Ok(())
}

fn score(args: &Run) -> Result<()> {
    signals::listen()?;
    let (project, flags) = (Project::open(&args.rollouts)?, &args.rollouts);
    let (repo, bench) = (
        project.repo()?,
        Bench::open(&project.state_dir()?, flags.bench.as_deref())?,
    );
    let enter = |name: Option<&String>, worker| -> Result<_> {
        Ok(Contestant {
            label: name.map_or("installed", String::as_str).to_owned(),
            skill: super::skill::named(&project, name.map(String::as_str))?,
            worker,
        })
    };
    let rival = AgentChoice {
        agent: args.vs_agent,
        agent_cmd: args.vs_agent_cmd.clone(),
        model: args.vs_model.clone(),
        ..AgentChoice::default()
    };
    let rival = AgentChoice {
        agent_format: project
            .settings
            .agent_format
            .filter(|_| rival.agent_cmd.is_some()),
        ..rival
    };
    let mut contestants = vec![enter(args.skill.as_ref(), AgentChoice::default())?];
    if args.vs_skill.is_some() || rival != AgentChoice::default() {
        contestants.push(enter(
            args.vs_skill.as_ref().or(args.skill.as_ref()),
            rival,
        )?);
    }
    let arms: Vec<_> = contestants
        .iter()
        .map(|it| fingerprint([it.skill.fingerprint(), format!("{:?}", it.worker)]))
        .collect();
    let mut experiment = Experiment::find(
        &repo,
        &project.settings,
        'b',
        &bench,
        json!({"arms": arms, "splits": args.split, "repeats": args.repeats}),
    )?;
    let runner = experiment.begin(
        repo,
        project.settings.clone(),
        bench,
        project.with_hooks(experiment::display(flags.json))?,
    )?;
    let outcome = compare::run(
        &runner,
        &mut experiment,
        &contestants,
        &args.split,
        args.repeats.into(),
    );
    experiment.end(&runner, outcome.as_ref().ok(), &flags.export)?;
    drop(runner);
    let (comparison, unconfined) = (outcome?, experiment.manifest.unconfined);
    if flags.json {
        print_json(
            &json!({"type": "bench.finished", "experiment": experiment.id, "unconfined": unconfined, "arms": comparison.standings, "difference": comparison.difference}),
        );
    } else {
        print(format!(
            "\n{}{}",
            experiment::comparison(&comparison),
            super::evolve::whereabouts(&experiment)
        ));
    }
    Ok(())
}

pub fn perform(job: &std::path::Path) -> Result<()> {
    signals::listen()?;
    slurm::perform(job, experiment::display(true))
}
