use anyhow::Result;
use serde::Serialize;

use super::flags::{AttemptFlags, PrdFlag};
use crate::project::Project;
use crate::{config, mcp};

#[derive(clap::Args, Serialize)]
pub struct Args {
    #[command(flatten)]
    #[serde(flatten)]
    prd: PrdFlag,
    #[command(flatten)]
    #[serde(flatten)]
    attempts: AttemptFlags,
}

pub fn run(args: &Args) -> Result<()> {
    Project::open(args)?;
    mcp::serve(mcp::library::tools(config::layer(args)))
}
