use std::path::Path;

use anyhow::{Result, ensure};

use super::library;
use crate::bench::experiment::Experiment;
use crate::evolve::adoption::{self, Adoptions};
use crate::evolve::archive;
use crate::model::{SearchResult, regex};
use crate::project::Project;
use crate::report::{print, table};
use crate::skill::{self, Skill};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the installed skills, every evolution's candidates, and the library with its evidence
    List {
        /// Print the library, one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a skill and its evidence, or a candidate's scores and diff
    Show {
        /// `iterate`, `learn`, a library skill, or a candidate's id
        #[arg(default_value = "iterate")]
        name: String,
        /// Print a library skill as one JSON object
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    Library(Box<library::Action>),
    /// Install a candidate as this project's `iterate` skill
    Adopt {
        /// A candidate's id, such as e1-3
        id: String,
        /// Also install the `learn` skill that produced it
        #[arg(long)]
        learn: bool,
    },
    /// Undo the last adoption
    Revert,
}

/// The `iterate` skill that a user means: the installed one, the built-in one, a folder or a candidate.
pub fn named(project: &Project, name: Option<&str>) -> Result<Skill> {
    match name {
        None | Some("installed") => Skill::installed(&project.root, "iterate"),
        Some("built-in") => Ok(Skill::built_in("iterate")),
        Some(folder) if Path::new(folder).is_dir() || folder.contains('/') => {
            Skill::load(folder.as_ref(), "iterate")
        }
        Some(id) => archive::load(&project.state_dir()?, id, "iterate"),
    }
}

pub fn run(args: &Args) -> Result<()> {
    let project = Project::open(&())?;
    let (root, state_dir) = (&project.root, project.state_dir()?);
    let is_change = matches!(args.action, Action::Adopt { .. } | Action::Revert);
    ensure!(
        !is_change || !project.is_live(),
        "a run is using the skill\nhint: wait for it, or run `ralph stop`"
    );
    match &args.action {
        Action::Library(action) => library::run(action)?,
        Action::List { json: true } => library::list(&project, true)?,
        Action::List { .. } => list(&project).and_then(|()| library::list(&project, false))?,
        Action::Show { name, json: false } if skill::is_built_in(name) => {
            print(Skill::installed(root, name)?.text())
        }
        Action::Show { name, json }
            if *json || project.library().has(name) || !regex!("^e[0-9]+-").is_match(name) =>
        {
            library::show(&project, name, *json)?
        }
        Action::Show { name, .. } => {
            let diff =
                archive::load(&state_dir, name, "iterate")?.diff_from(&named(&project, None)?)?;
            let outcome = candidates(&state_dir)?
                .into_iter()
                .find(|row| row[0] == *name)
                .map(|row| row[2].clone());
            print(format!(
                "{name}: {}\n\n{}",
                outcome.unwrap_or_default(),
                if diff.is_empty() {
                    "It is the installed skill."
                } else {
                    &diff
                }
            ));
        }
        Action::Adopt { id, learn } => {
            let measured = archive::load(
                &state_dir,
                &format!("{}-0", id.split('-').next().unwrap_or(id)),
                "iterate",
            );
            let has_changed = measured
                .is_ok_and(|it| Skill::installed(root, "iterate").is_ok_and(|now| now != it));
            adoption::adopt(
                root,
                &state_dir,
                id,
                if *learn {
                    &["iterate", "learn"]
                } else {
                    &["iterate"]
                },
            )?;
            print(format!(
                "Installed {id} in {}; `ralph skill revert` undoes it.",
                skill::FOLDER
            ));
            if has_changed {
                print(
                    "note: the skill that it replaces has changed since the evolution, and it lacks those changes",
                );
            }
            let conclusion = adoption::conclusion_behind(&state_dir, id)?;
            if !conclusion.is_some_and(|it| {
                it.verdict == SearchResult::Confirmed && it.candidate.as_ref() == Some(id)
            }) {
                print("note: it has not been confirmed to be better");
            }
            project.settings.prompt.iter().for_each(|_| {
                print("note: the `prompt` setting takes the skill's place; remove it for the loop to use the skill")
            });
        }
        Action::Revert => {
            let (candidate, kept) = adoption::revert(root, &state_dir)?;
            print(format!(
                "Put back the skill from before {candidate}. The one that it replaced is in {}.",
                kept.display()
            ));
        }
    }
    Ok(())
}

/// A row for each: id, parent and outcome.
fn candidates(state_dir: &Path) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for experiment in Experiment::all(state_dir)? {
        let conclusion = experiment.manifest.conclusion.unwrap_or_default();
        for (id, scores) in archive::stored(&experiment.dir)? {
            let verdict = conclusion["verdict"]
                .as_str()
                .filter(|_| conclusion["candidate"] == id)
                .map(|verdict| format!("; finally {verdict}"));
            rows.push(vec![
                id,
                scores
                    .parent
                    .map_or("-".into(), |parent| format!("from {parent}")),
                scores.outcome + &verdict.unwrap_or_default(),
            ]);
        }
    }
    Ok(rows)
}

fn list(project: &Project) -> Result<()> {
    let state_dir = project.state_dir()?;
    let adopted = Adoptions::read(&state_dir)?
        .stack
        .pop()
        .map(|adoption| adoption.candidate);
    let describe = |name: &str| -> Result<_> {
        let skill = Skill::installed(&project.root, name)?;
        let origin = match adopted
            .as_ref()
            .filter(|id| archive::load(&state_dir, id, name).is_ok_and(|it| it == skill))
        {
            _ if skill == Skill::built_in(name) => "built in".to_owned(),
            Some(id) => format!("adopted from {id}"),
            None => "this project's own".to_owned(),
        };
        Ok(vec![name.to_owned(), "installed".to_owned(), origin])
    };
    print(table::render(
        &[
            vec![describe("iterate")?, describe("learn")?],
            candidates(&state_dir)?,
        ]
        .concat(),
    ));
    Ok(())
}
