use anyhow::Result;

use super::run_loop::{self, RunFlags};
use crate::project::Project;
use crate::run::Scope;

pub fn run(flags: &RunFlags) -> Result<u8> {
    run_loop::work(&Project::open(flags)?, Scope::Sync, flags.output)
}
