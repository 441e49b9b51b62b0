use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::ask;
use super::flags::{AgentFlags, BudgetFlags, PrdFlag, SandboxFlags};
use crate::backlog::{Backlog, EXAMPLE, Standing};
use crate::context::RunContext;
use crate::git::patch_between;
use crate::journal::{Journal, Reporter};
use crate::model::{Problem, Stop, Usage, files, text};
use crate::plan::{Planner, source};
use crate::process::signals;
use crate::project::Project;
use crate::report::{live, print};
use crate::run;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// What you want built
    #[arg(required_unless_present = "from", conflicts_with = "from")]
    idea: Option<String>,
    /// A Markdown PRD or checklist; or `github`, `github:LABEL` or `github:12,15` for issues
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add dependencies to the PRD, so that more stories can run at once
    Deps(Flags),
    /// Break a story into smaller ones
    Split {
        /// The story's id
        id: String,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args, Serialize)]
struct Flags {
    /// Ask nothing, and write the result
    #[arg(long, short)]
    #[serde(skip)]
    yes: bool,
    #[command(flatten)]
    #[serde(flatten)]
    prd: PrdFlag,
    #[command(flatten)]
    #[serde(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    #[serde(flatten)]
    sandbox: SandboxFlags,
    #[command(flatten)]
    #[serde(flatten)]
    budgets: BudgetFlags,
}

pub fn run(args: &Args) -> Result<()> {
    let flags = match &args.action {
        Some(Action::Deps(flags) | Action::Split { flags, .. }) => flags,
        None => &args.flags,
    };
    let project = Project::open(flags)?;
    let (repo, loop_reporter) = (project.repo()?, project.reporter()?);
    let lock = run::lock_checkout(&repo)?;
    run::recover(&repo, &loop_reporter, &lock)?;
    let path = project.prd().or_else(|error| {
        if args.action.is_none() {
            Ok(project.root.join("prd.json"))
        } else {
            Err(error)
        }
    })?;
    let before = files::read(&path)?;
    if args.action.is_none() && before.is_some() {
        ensure_finished(&project, &path)?;
    }

    signals::listen()?;
    loop_reporter.journal.create_folder()?;
    let reporter = Reporter::new(
        Journal::unread(project.state_dir()?.join("planning")),
        Box::new(live::Lines::default()),
    );
    let context = RunContext::new(project.settings.clone(), repo.clone(), reporter)?;
    let mut planner = Planner::new(&context)?;
    let after = match (&args.action, &args.from) {
        (Some(Action::Deps(_)), _) => planner.dependencies(&Backlog::load(&path)?)?,
        (Some(Action::Split { id, .. }), _) => split(
            &mut planner,
            &loop_reporter.journal,
            &Backlog::load(&path)?,
            id,
        )?,
        (None, Some(from)) => {
            planner.backlog(&source::read(from, &project.root)?, from.as_ref())?
        }
        (None, None) => {
            let file = write_document(
                &mut planner,
                &project,
                args.idea.as_deref().unwrap_or_default(),
                flags.yes,
            )?;
            planner.backlog(&files::read_text(&file)?, &file)?
        }
    };

    let name = path.strip_prefix(&project.root).unwrap_or(&path);
    let shown_against = before
        .as_deref()
        .filter(|_| args.action.is_some())
        .unwrap_or_default();
    print(format!(
        "\n{}{}",
        patch_between(name, shown_against, after.as_bytes())?,
        match context.meter.spent() {
            spent if spent == Usage::default() => String::new(),
            spent => format!("\nPlanning took {spent}."),
        }
    ));
    // It has been paid for, so it is kept whatever happens next.
    let proposal = context.reporter.journal.dir.join("proposal.json");
    files::replace(&proposal, &after)?;
    if !flags.yes && !ask::agrees(&format!("Write {}?", name.display()))? {
        return Err(Stop::Stuck(format!(
            "{} was left as it is; the proposal is in {}",
            name.display(),
            proposal.display()
        ))
        .into());
    }
    ensure!(
        files::read(&path)? == before,
        Problem::new(format!("{} has been edited meanwhile", name.display()))
            .hint(format!("the proposal is in {}", proposal.display()))
    );
    before
        .iter()
        .try_for_each(|before| run::remember_prd(&repo, &loop_reporter.journal, &path, before))?;
    files::replace(&path, after)?;
    print(format!("Wrote {}. Next: ralph loop", name.display()));
    Ok(())
}

fn ensure_finished(project: &Project, path: &Path) -> Result<()> {
    let backlog = project.backlog(&project.journal()?)?;
    let left = backlog
        .open()
        .filter(|story| story.title != EXAMPLE)
        .count()
        + backlog.count(Standing::Blocked);
    ensure!(
        left == 0,
        Problem::new(format!(
            "{} still has {} to do",
            path.display(),
            text::count(left, "story")
        ))
        .hint(
            "finish it, add to it with `ralph story add`, or plan into another file with `--prd`"
        )
    );
    Ok(())
}

fn write_document(
    planner: &mut Planner,
    project: &Project,
    idea: &str,
    asks_nothing: bool,
) -> Result<PathBuf> {
    ensure!(
        !idea.trim().is_empty(),
        Problem::new("the idea is empty").hint("say in a sentence what you want built")
    );
    let mut answers = Vec::new();
    for question in if asks_nothing {
        Vec::new()
    } else {
        planner.questions(idea)?
    } {
        let answer = ask::line(&format!("\n{question}\n>"))?;
        answers.push((
            question,
            if answer.is_empty() {
                "Use your judgement.".to_owned()
            } else {
                answer
            },
        ));
    }
    let document = planner.document(idea, &answers)?;
    let title = text::slug(document.lines().next().unwrap_or_default()).to_lowercase();
    let name = |copy| {
        PathBuf::from(format!(
            "tasks/prd-{}{}.md",
            title.trim_start_matches("prd-"),
            if copy > 1 {
                format!("-{copy}")
            } else {
                String::new()
            }
        ))
    };
    let name = (1..)
        .map(name)
        .find(|name| !files::is_present(&project.root.join(name)))
        .expect("there is always another number");
    files::replace(&project.root.join(&name), &document)?;
    print(format!(
        "Wrote {0}. To convert it again after editing it: ralph plan --from {0}",
        name.display()
    ));
    Ok(project.root.join(name))
}

fn split(planner: &mut Planner, journal: &Journal, backlog: &Backlog, id: &str) -> Result<String> {
    let story = backlog
        .named(id)?
        .into_iter()
        .find(|story| backlog.standing(story) == Standing::Open);
    let story = story.with_context(|| {
        Problem::new(format!("{id} is not open")).hint("`ralph status` shows which stories are")
    })?;
    let failures: String = journal.history(|history| {
        let failed = history
            .stories
            .get(&story.key)
            .map(|record| &record.failures[..])
            .unwrap_or_default();
        history
            .ends(failed)
            .rev()
            .take(3)
            .map(|end| {
                format!(
                    "\nAn attempt failed: {}\n{}\n",
                    end.verdict, end.verdict.detail
                )
            })
            .collect()
    });
    planner.split(backlog, story, &failures)
}
