use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::agent;
use super::flags::{AttemptFlags, PrdFlag};
use crate::agent::{Endpoint, Report};
use crate::attempt::tool_files;
use crate::builtin::Agent;
use crate::project::Project;
use crate::{config, mcp};

#[derive(clap::Args, Serialize)]
pub struct Args {
    /// Serve the built-in agent's `python` and `branch` tools instead
    #[arg(long)]
    #[serde(skip)]
    worker: bool,
    /// Given by the runner, which has confined this process
    #[arg(long, hide = true, requires = "worker")]
    #[serde(skip)]
    brief: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    prd: PrdFlag,
    #[command(flatten)]
    #[serde(flatten)]
    attempts: AttemptFlags,
}

pub fn run(args: &Args) -> Result<u8> {
    if let Some(brief) = &args.brief {
        return serve_worker(brief).map(|()| 0);
    }
    let project = Project::open(args)?;
    if !args.worker {
        return mcp::serve(mcp::library::tools(config::layer(args))).map(|()| 0);
    }
    let builtin = &project.settings.builtin;
    let model = args
        .attempts
        .agent
        .model
        .as_ref()
        .or(builtin.model.as_ref());
    let endpoint = match model {
        Some(model) => Some(Endpoint::of(builtin, Some(model))?),
        None => None,
    };
    agent::start_confined(&project, endpoint)
}

fn serve_worker(file: &Path) -> Result<()> {
    let brief = agent::read_brief(file)?;
    // Under the runner, a client may start the server again, and has the key anyway.
    if !agent::is_under_runner() {
        crate::model::files::remove(file)?;
    }
    let [trace, bill] = tool_files(file).map(|path| {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
    });
    let trace = trace?;
    let bill = bill?;
    let record = move |report: &Report| {
        let (mut file, line) = match report {
            Report::Used { usage } => (&bill, serde_json::json!(usage)),
            other => (&trace, serde_json::json!(other)),
        };
        // A full disk stops the run soon enough.
        let _ = file.write_all(format!("{line}\n").as_bytes());
    };
    let agent = Agent::new(brief, Box::new(record))?;
    mcp::serve(mcp::worker::tools(agent))
}
