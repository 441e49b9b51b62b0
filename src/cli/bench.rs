use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::flags::{AttemptFlags, RolloutFlags, json_switch};
use crate::bench::assemble::Assembly;
use crate::bench::compare::{self, Arm};
use crate::bench::experiment::{Experiment, Kind};
use crate::bench::{Bench, harbor, history, import, slurm};
use crate::config::AgentChoice;
use crate::context::RunContext;
use crate::journal::{Journal, Reporter};
use crate::model::{AgentKind, Problem, Split, files, fingerprint, text};
use crate::process::signals;
use crate::project::Project;
use crate::report::{Output, experiment, print, print_json, table};

/// In bytes.
const LONGEST_TITLE: usize = 70;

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
        flags: MakeFlags,
    },
    /// Make a bench from a PRD with hidden tests, or from Harbor tasks
    Import {
        /// A PRD whose stories have `verify` commands, or a folder of Harbor tasks
        source: PathBuf,
        /// The PRD's folder of hidden tests [default: `hidden` beside it]
        #[arg(long, visible_alias = "hidden", value_name = "DIR")]
        tests: Option<PathBuf>,
        #[command(flatten)]
        flags: MakeFlags,
    },
    /// List the benches, or one's stories and what was skipped
    List {
        name: Option<String>,
        /// Print JSON
        #[arg(long = "json", action = clap::ArgAction::SetTrue, value_parser = json_switch())]
        output: Output,
    },
    /// Score a skill, agent or model, or compare two
    Run(Run),
}

#[derive(clap::Args, Serialize)]
struct MakeFlags {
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
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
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
            flags,
        } => make(flags, Vec::new(), |assembly| {
            let unclear = if *rewrite {
                history::Unclear::Rewrite
            } else {
                history::Unclear::Keep
            };
            history::build(assembly, *limit, unclear)
        }),
        Action::Import {
            source,
            tests,
            flags,
        } => import(flags, source, tests.as_deref()),
        Action::List { name, output } => list(name.as_deref(), *output),
        Action::Run(run) => score(run),
    }
}

fn import(flags: &MakeFlags, source: &Path, tests: Option<&Path>) -> Result<()> {
    let source = files::resolved(source);
    let tasks = if source.is_dir() {
        harbor::tasks_in(&source)
    } else {
        Vec::new()
    };
    if !tasks.is_empty() {
        return make(flags, vec![source], |assembly| {
            harbor::import(assembly, &tasks)
        });
    }
    let prd = if source.is_dir() {
        crate::backlog::find(&source)
    } else {
        Some(source.clone())
    };
    let prd = prd.with_context(|| {
        Problem::new(format!(
            "{} holds neither Harbor tasks nor a prd.json",
            source.display()
        ))
        .hint("a task is a folder with task.toml and instruction.md")
    })?;
    let tests = tests.map_or_else(|| prd.with_file_name("hidden"), files::resolved);
    make(flags, vec![prd.clone(), tests.clone()], |assembly| {
        import::from_prd(assembly, &prd, &tests)
    })
}

fn make(
    flags: &MakeFlags,
    sources: Vec<PathBuf>,
    fill: impl FnOnce(Assembly) -> Result<Bench>,
) -> Result<()> {
    signals::listen()?;
    let project = Project::open(flags)?;
    Journal::unread(project.state_dir()?).create_folder()?;
    // The last story's check output stays there, for when a skip needs explaining.
    let logs = project.state_dir()?.join("bench-logs");
    files::remove(&logs)?;
    let mut context = RunContext::new(
        project.settings.clone(),
        project.repo()?,
        Reporter::new(
            Journal::unread(logs.clone()),
            experiment::display(Output::Text),
        ),
    )?;
    context.seal(&sources);
    let bench = fill(Assembly::new(&context, &flags.name, sources)?)?;
    print(format!("\n{}", skips(&bench)));
    ensure!(
        !bench.tasks.is_empty(),
        Problem::new("no story could be used, so no bench was made").hint(format!(
            "the last checks' output is under {}; see also `--check` and `--setup`",
            logs.display()
        ))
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
        let note =
            format!("note: in {flagged}, the tests need names that a worker would have to guess");
        let hint = format!(
            "`ralph bench list {}` shows them; `--rewrite` states them",
            bench.name
        );
        print(Problem::new(note).hint(hint).to_string());
    }
    if let Some(warning) = bench.size_warning() {
        print(format!("note: {warning}"));
    }
    Ok(())
}

fn skips(bench: &Bench) -> String {
    let mut reasons: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for skipped in &bench.skipped {
        let sources = reasons.entry(&skipped.why).or_default();
        sources.push(&skipped.source);
    }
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

fn list(name: Option<&str>, output: Output) -> Result<()> {
    let state_dir = Project::open(&())?.state_dir()?;
    let names = name.map_or_else(|| Bench::names(&state_dir), |name| vec![name.to_owned()]);
    let benches = names
        .iter()
        .map(|name| Bench::open(&state_dir, Some(name)))
        .collect::<Result<Vec<_>>>()?;
    match output {
        Output::Json => {
            for bench in &benches {
                print_json(&describe(bench));
            }
        }
        Output::Text if name.is_some() => print(stories_of(&benches[0])),
        Output::Text if benches.is_empty() => print("No bench yet; `ralph bench build` makes one."),
        Output::Text => {
            let row = |bench: &Bench| {
                let skipped = format!("{} skipped", bench.skipped.len());
                vec![bench.name.clone(), bench.sizes(), skipped]
            };
            print(table::render(&benches.iter().map(row).collect::<Vec<_>>()));
        }
    }
    Ok(())
}

fn describe(bench: &Bench) -> serde_json::Value {
    let mut stories = Vec::new();
    for task in &bench.tasks {
        stories.push(json!({
            "id": task.story.id,
            "title": task.story.title,
            "split": task.split,
            "unstated": task.unstated,
        }));
    }
    json!({"name": bench.name, "stories": stories, "skipped": bench.skipped})
}

fn stories_of(bench: &Bench) -> String {
    let mut rows = Vec::new();
    for task in &bench.tasks {
        let title = text::one_line(&task.story.title, LONGEST_TITLE);
        let mut row = vec![task.split.to_string(), task.story.id.clone(), title];
        if !task.unstated.is_empty() {
            let names = text::listing(&task.unstated, ", ");
            row.push(format!("needs unstated names: {names}"));
        }
        rows.push(row);
    }
    format!("{}\n{}", table::render(&rows), skips(bench))
}

/// The first arm, and a second if any `--vs` flag is given.
fn arms(args: &Run, project: &Project) -> Result<Vec<Arm>> {
    let arm = |skill: Option<&str>, worker| -> Result<_> {
        Ok(Arm {
            label: skill.unwrap_or("installed").to_owned(),
            skill: super::skill::named(project, skill)?,
            worker,
        })
    };
    let mut rival = AgentChoice {
        agent: args.vs_agent,
        agent_cmd: args.vs_agent_cmd.clone(),
        model: args.vs_model.clone(),
        ..AgentChoice::default()
    };
    if rival.agent_cmd.is_some() {
        rival.agent_format = project.settings.agent_format;
    }
    let skill = args.skill.as_deref();
    let mut arms = vec![arm(skill, AgentChoice::default())?];
    if args.vs_skill.is_some() || rival != AgentChoice::default() {
        arms.push(arm(args.vs_skill.as_deref().or(skill), rival)?);
    }
    Ok(arms)
}

fn score(args: &Run) -> Result<()> {
    signals::listen()?;
    let flags = &args.rollouts;
    let project = Project::open(flags)?;
    let repo = project.repo()?;
    let bench = Bench::open(&project.state_dir()?, flags.bench.as_deref())?;
    let arms = arms(args, &project)?;
    let fingerprints: Vec<_> = arms
        .iter()
        .map(|it| fingerprint([it.skill.fingerprint(), format!("{:?}", it.worker)]))
        .collect();
    let mut experiment = Experiment::find(
        &repo,
        &project.settings,
        Kind::Comparison,
        &bench,
        json!({"arms": fingerprints, "splits": args.split, "repeats": args.repeats}),
    )?;
    let runner = experiment.begin(
        repo,
        project.settings.clone(),
        bench,
        project.with_hooks(experiment::display(flags.output))?,
    )?;
    let outcome = compare::run(
        &runner,
        &mut experiment,
        &arms,
        &args.split,
        args.repeats.into(),
    );
    experiment.end(&runner, outcome.as_ref().ok(), &flags.export)?;
    drop(runner);
    let comparison = outcome?;
    if flags.output == Output::Json {
        print_json(&json!({
            "type": "bench.finished",
            "experiment": experiment.id,
            "unconfined": experiment.manifest.unconfined,
            "arms": comparison.scores,
            "difference": comparison.difference,
        }));
    } else {
        print(format!(
            "\n{}{}",
            experiment::comparison(&comparison),
            experiment::footer(&experiment)
        ));
    }
    Ok(())
}

pub fn perform(job: &Path) -> Result<()> {
    signals::listen()?;
    slurm::perform(job, experiment::display(Output::Json))
}
