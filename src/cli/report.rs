use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::flags::PrdFlag;
use crate::bench::experiment::Experiment;
use crate::model::files;
use crate::project::Project;
use crate::report::evidence::Evidence;
use crate::report::morning::Morning;
use crate::report::{evolution, print};

#[derive(clap::Args)]
pub struct Args {
    /// `loop`, or an evolution's id such as e2 [default: whichever ran last]
    subject: Option<String>,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write JUnit XML, with a case for each story
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write Markdown for a pull request; any FILE can be `-` for stdout
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    prd: PrdFlag,
}

pub fn run(args: &Args) -> Result<()> {
    let project = Project::open(&args.prd)?;
    let (repo, journal) = (project.repo()?, project.journal()?);
    let mut evolutions = Experiment::all(&journal.dir)?
        .into_iter()
        .filter(|experiment| experiment.id.starts_with('e'));
    let last_run = journal.history(|history| history.runs.last().map(|run| run.ended));
    let evolution = match args.subject.as_deref() {
        Some("loop") => None,
        Some(id) => Some(evolutions.find(|it| it.id == id).with_context(|| {
            format!("there is no evolution {id}\nhint: `ralph skill list` shows them")
        })?),
        None => evolutions
            .next_back()
            .filter(|last| files::changed_at(&last.dir) > last_run),
    };
    let morning = evolution
        .is_none()
        .then(|| project.backlog(&journal))
        .transpose()?
        .map(|backlog| {
            journal.history(|history| {
                let morning = Morning::of(&backlog, history, project.is_live());
                if args.html.is_some() {
                    morning.with_attempts(
                        history,
                        &Evidence {
                            repo: &repo,
                            journal: &journal,
                            limit: 30 << 10,
                        },
                    )
                } else {
                    morning
                }
            })
        });
    let render = |format| match (&morning, &evolution) {
        (Some(morning), _) => morning.render(format),
        (_, evolution) => evolution::render(
            evolution.as_ref().context("there is nothing to report")?,
            format,
        ),
    };
    let outputs: Vec<_> = [
        (&args.html, "html"),
        (&args.junit, "xml"),
        (&args.markdown, "md"),
    ]
    .into_iter()
    .filter_map(|(path, format)| Some((path.as_ref()?, format)))
    .collect();
    for (path, format) in &outputs {
        // Not replaced in one step: it may be a pipe, or a file that CI is already holding.
        if *path == Path::new("-") {
            print(render(format)?)
        } else {
            files::write(path, render(format)?)?
        }
    }
    if outputs.iter().all(|(path, _)| *path != Path::new("-")) {
        print(render("txt")?);
    }
    Ok(())
}
