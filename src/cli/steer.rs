//! Steering a run from another terminal: each command appends an event, which the run reads.

use anyhow::{Result, ensure};

use crate::model::Event;
use crate::project::Project;
use crate::report::print;

#[derive(clap::Args)]
pub struct HintArgs {
    /// What the agents should know
    #[arg(required = true)]
    text: Vec<String>,
    /// Only for this story, for as long as it is open [default: every story, until the run ends]
    #[arg(long, value_name = "ID")]
    story: Option<String>,
}

const LONGEST_HINT: usize = 1000;

pub fn hint(args: &HintArgs) -> Result<()> {
    let (project, text) = (Project::open(&())?, args.text.join(" "));
    ensure!(
        text.len() <= LONGEST_HINT,
        "a hint can be at most {LONGEST_HINT} bytes\nhint: put the rest in a file, and name that"
    );
    let stories = match &args.story {
        Some(name) => super::story::open_stories(
            &project.backlog(&project.journal()?)?,
            std::slice::from_ref(name),
        )?
        .into_iter()
        .map(Some)
        .collect(),
        None => vec![None],
    };
    project.record(stories.into_iter().map(|story| Event::Hint {
        text: text.clone(),
        story,
    }))?;
    print("Attempts that start from now on will get the hint.");
    Ok(())
}

pub fn pause() -> Result<()> {
    tell_live_run(
        Event::Paused,
        "Running attempts will finish, and no more will start until `ralph resume`.",
    )
}

pub fn resume() -> Result<()> {
    tell_live_run(Event::Resumed, "The run is going on.")
}

pub fn stop() -> Result<()> {
    tell_live_run(
        Event::StopRequested,
        "The run is stopping; unfinished work will be saved on a ref.",
    )
}

fn tell_live_run(event: Event, confirmation: &str) -> Result<()> {
    let project = Project::open(&())?;
    ensure!(
        project.is_live(),
        "no run is going on in this checkout\nhint: `ralph loop` starts one"
    );
    // A run forgets what was said before it started, so wait until it has.
    let journal = project.journal()?;
    while project.is_live()
        && journal.history(|history| {
            history
                .runs
                .last()
                .is_none_or(|run| run.stop.is_some() || run.crashed)
        })
    {
        std::thread::sleep(std::time::Duration::from_millis(50));
        journal.refresh()?;
    }
    project.record([event])?;
    print(confirmation);
    Ok(())
}
