//! Tells the user when their checkout needs what a story did in its workspace.

use std::path::PathBuf;

use anyhow::Result;

use crate::context::RunContext;
use crate::model::{AttemptFinished, text};
use crate::workspace::{install_command, kinds};

/// `ignored` are the ignored paths that the story changed.
pub fn after_landing(
    context: &RunContext,
    landed: &AttemptFinished,
    ignored: &[PathBuf],
) -> Result<()> {
    let Some(work) = landed.work else {
        return Ok(());
    };
    let changes = context.repo.changes(work.base, work.tree)?;
    let id = &landed.story.id;
    if let Some(action) = install_command(&context.settings, &context.repo.root, &changes) {
        context.notice_once(&action, || {
            format!(
                "{id} changed the dependencies, and your checkout has the old ones\nhint: {action}"
            )
        })?;
    }
    if changes
        .iter()
        .any(|change| change.old.is_none() && kinds::is_migration(&change.path))
    {
        return context.notice_once("migrate", || {
            format!("{id} added a migration, and your own database has not had it\nhint: migrate it in your checkout")
        });
    }
    let databases: Vec<_> = ignored
        .iter()
        .filter(|path| kinds::is_database(path) && context.repo.root.join(path).exists())
        .collect();
    if databases.is_empty() {
        return Ok(());
    }
    context.notice_once("migrate", || {
        let names = text::listing(databases.iter().map(|path| path.display()), ", ");
        format!("{id} changed its own copy of {names}, and not yours\nhint: if it changed the schema, migrate in your checkout")
    })
}
