use std::io::IsTerminal;

use anyhow::{Result, ensure};

use super::flags::PrdFlag;
use crate::model::Problem;
use crate::process::signals;
use crate::project::Project;
use crate::report::watch;

pub fn run(prd: &PrdFlag) -> Result<()> {
    ensure!(
        std::io::stdout().is_terminal(),
        Problem::new("`ralph watch` needs a terminal")
            .hint("use `ralph status` or `ralph log` in a script")
    );
    let project = Project::open(prd)?;
    signals::listen()?;
    let journal = project.journal()?;
    watch::run(&*project.repo()?, &journal, &|| project.backlog(&journal))
}
