use anyhow::{Result, ensure};

use super::flags::PrdFlag;
use crate::backlog::schema::UserStory;
use crate::backlog::{Backlog, Standing};
use crate::journal::RunLock;
use crate::model::{Event, Problem, StoryRef, files, text};
use crate::project::Project;
use crate::report::print;
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a story to the end of the backlog
    Add(Addition),
    /// Give parked or skipped stories a fresh set of attempts
    Retry {
        /// The stories' ids
        #[arg(required_unless_present = "all")]
        ids: Vec<String>,
        /// Every parked story
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        prd: PrdFlag,
    },
    /// Leave stories out until they are retried, ending any attempt at them
    Skip {
        /// The stories' ids
        #[arg(required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        prd: PrdFlag,
    },
}

#[derive(clap::Args)]
struct Addition {
    /// What to do, in a line
    title: String,
    /// [default: the next in the PRD's sequence]
    #[arg(long)]
    id: Option<String>,
    /// What to do, in full
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// An acceptance criterion; may be repeated
    #[arg(long = "criterion", value_name = "TEXT")]
    criteria: Vec<String>,
    /// A command that must pass; may be repeated
    #[arg(long, value_name = "SHELL")]
    verify: Vec<String>,
    /// A story that must be done first; may be repeated
    #[arg(long, value_name = "ID")]
    depends_on: Vec<String>,
    /// Lower goes first [default: last]
    #[arg(long, value_name = "N")]
    priority: Option<serde_json::Number>,
    #[command(flatten)]
    prd: PrdFlag,
}

pub fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Add(addition) => add(addition),
        Action::Retry { ids, all, prd } => {
            let project = Project::open(&prd)?;
            let journal = project.journal()?;
            let backlog = project.backlog(&journal)?;
            let mut stories = open_stories(&backlog, &ids)?;
            let is_parked = |key: &str| {
                journal.history(|history| {
                    matches!(history.hold(key), Some(crate::journal::Hold::Parked(_)))
                })
            };
            stories.extend(
                backlog
                    .ready()
                    .filter(|story| all && is_parked(&story.key))
                    .map(|story| story.reference()),
            );
            project.record(
                stories
                    .iter()
                    .cloned()
                    .map(|story| Event::Retried { story }),
            )?;
            report(
                &stories,
                if project.is_live() {
                    "will be tried again"
                } else {
                    "will be tried again by the next `ralph loop`"
                },
            );
            Ok(())
        }
        Action::Skip { ids, prd } => {
            let project = Project::open(&prd)?;
            let stories = open_stories(&project.backlog(&project.journal()?)?, &ids)?;
            project.record(
                stories
                    .iter()
                    .cloned()
                    .map(|story| Event::Skipped { story }),
            )?;
            report(&stories, "will be left out until `ralph story retry`");
            Ok(())
        }
    }
}

fn report(stories: &[StoryRef], what: &str) {
    print(if stories.is_empty() {
        "No story is parked.".to_owned()
    } else {
        format!(
            "{} {what}.",
            text::listing(stories.iter().map(|story| &story.id), ", ")
        )
    });
}

pub fn open_stories(backlog: &Backlog, names: &[String]) -> Result<Vec<StoryRef>> {
    let mut stories = Vec::new();
    for name in names {
        let open: Vec<_> = backlog
            .named(name)?
            .into_iter()
            .filter(|story| backlog.standing(story) == Standing::Open)
            .collect();
        ensure!(
            !open.is_empty(),
            Problem::new(format!("{name} is not open"))
                .hint("to do it again, mark it as open in the PRD")
        );
        stories.extend(open.into_iter().map(|story| story.reference()));
    }
    Ok(stories)
}

fn add(addition: Addition) -> Result<()> {
    let Addition {
        title,
        id,
        description,
        criteria: acceptance_criteria,
        verify,
        depends_on,
        priority,
        prd,
    } = addition;
    ensure!(
        !title.trim().is_empty(),
        Problem::new("the title is empty").hint("say in a line what the story should do")
    );
    let project = Project::open(&prd)?;
    let (repo, path) = (project.repo()?, project.prd()?);
    // While a run is going on, only it writes the PRD.
    let lock = if project.is_live() {
        None
    } else {
        RunLock::take(&repo.git_dir)?
    };
    lock.iter()
        .try_for_each(|lock| run::recover(&repo, &project.reporter()?, lock))?;
    let known = project.backlog(&project.journal()?)?;
    let backlog = if lock.is_some() {
        Backlog::load(&path)?
    } else {
        known.clone()
    };
    let id = id.unwrap_or_else(|| known.next_id());
    ensure!(
        known.named(&id).is_err(),
        Problem::new(format!("there is already a story {id}"))
            .hint("choose another `--id`, or leave it out")
    );
    let story = UserStory {
        id: id.clone(),
        title,
        description: description.unwrap_or_default(),
        acceptance_criteria,
        priority,
        depends_on,
        verify,
        ..UserStory::default()
    };
    let json = serde_json::to_string(&story)?;
    let extended = backlog.extended(&[(json.clone(), true)])?;
    match lock {
        Some(_) => files::replace(&path, extended.text())?,
        None => project.record([Event::Queued {
            stories: vec![json],
            by_user: true,
        }])?,
    }
    print(format!("Added {id}."));
    Ok(())
}
