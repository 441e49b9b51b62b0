//! The `ralph skill` commands that are about the library.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::flags::AttemptFlags;
use crate::library::evidence::{Action as Indicated, Evidence};
use crate::library::exchange::{self, Form, USUAL_PLACES};
use crate::library::{LibrarySkill, Records, SkillTrainer, improve, search};
use crate::model::{Event, SkillStatus, Stop, text};
use crate::process::signals;
use crate::project::Project;
use crate::report::{self, live, print, print_error, print_json, table};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the library skills that a story with these words would get
    Search {
        query: String,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Copy skills into the library
    Import {
        /// Skill folders, folders of them, or skill.yaml files [default: .agents/skills and .claude/skills]
        paths: Vec<PathBuf>,
        /// Replace a different skill of the same name
        #[arg(long)]
        force: bool,
    },
    /// Copy library skills out, for other tools
    Export {
        /// [default: every active skill]
        names: Vec<String>,
        /// The folder to put them in; `claude` and `agents` stand for those tools' folders
        #[arg(long, value_name = "DIR", default_value = "agents")]
        to: PathBuf,
        #[arg(long, default_value = "folder")]
        format: Form,
        /// Replace a different skill of the same name
        #[arg(long)]
        force: bool,
    },
    /// Test and audit a draft, and activate it if it passes
    Test {
        name: String,
        #[command(flatten)]
        flags: AttemptFlags,
    },
    /// Patch, split, compress or retire skills, as their evidence indicates
    Improve {
        /// [default: every active skill]
        names: Vec<String>,
        #[command(flatten)]
        flags: AttemptFlags,
    },
}

pub fn run(action: &Action) -> Result<()> {
    match action {
        Action::Search { query, json } => find(&Project::open(&())?, query, *json),
        Action::Import { paths, force } => import(&Project::open(&())?, paths, *force),
        Action::Export {
            names,
            to,
            format,
            force,
        } => export(&Project::open(&())?, names, to, *format, *force),
        Action::Test { name, flags } => test(&Project::open(flags)?, name),
        Action::Improve { names, flags } => improve(&Project::open(flags)?, names),
    }
}

/// Those that are named, or else the active ones.
fn chosen(project: &Project, names: &[String]) -> Result<Vec<LibrarySkill>> {
    if !names.is_empty() {
        return names
            .iter()
            .map(|name| project.library().get(name))
            .collect();
    }
    let (lessons, faults) = project.library().all();
    faults
        .iter()
        .for_each(|fault| print_error(format!("note: a skill is left out: {fault}")));
    let active: Vec<_> = lessons
        .into_iter()
        .filter(|lesson| lesson.status == SkillStatus::Active)
        .collect();
    if active.is_empty() {
        print("The library has no active skill; `ralph skill import` and `ralph repair` add some.");
    }
    Ok(active)
}

fn find(project: &Project, query: &str, json: bool) -> Result<()> {
    let (index, notices) = project.library().index(&project.settings, |lesson| {
        lesson.status == SkillStatus::Active
    });
    notices
        .iter()
        .for_each(|notice| print_error(format!("note: {notice}")));
    let found = index.find(query, search::FEW)?;
    let row = |(score, lesson): &(f32, &LibrarySkill)| {
        vec![
            format!("{score:.2}"),
            lesson.name.clone(),
            text::one_line(&lesson.description, 100),
        ]
    };
    match &found[..] {
        _ if json => found.iter().for_each(|(score, it)| {
            print_json(&serde_json::json!({"name": it.name, "score": score}))
        }),
        [] => print("No active skill is about that."),
        _ => print(table::render(&found.iter().map(row).collect::<Vec<_>>())),
    }
    Ok(())
}

/// One skill's fault does not hold up the others.
fn each<T>(items: Vec<T>, verb: &str, copy: impl Fn(&T) -> Result<String>) -> Result<()> {
    let mut faults = 0;
    for item in &items {
        match copy(item) {
            Ok(done) => print(done),
            Err(error) => {
                print_error(format!("error: {error:#}"));
                faults += 1;
            }
        }
    }
    ensure!(
        faults == 0,
        "{faults} of {} could not be {verb}",
        text::count(items.len(), "skill")
    );
    Ok(())
}

fn import(project: &Project, paths: &[PathBuf], force: bool) -> Result<()> {
    let advice = "hint: name a folder with a SKILL.md, a folder of those, or a skill.yaml";
    let usual = USUAL_PLACES.map(|place| project.root.join(place));
    let mut sources = Vec::new();
    for path in if paths.is_empty() { &usual[..] } else { paths } {
        let found = exchange::sources_in(path);
        ensure!(
            !found.is_empty() || paths.is_empty(),
            "there is no skill at {}\n{advice}",
            path.display()
        );
        sources.extend(found);
    }
    ensure!(
        !sources.is_empty(),
        "there is no skill in {}\n{advice}",
        USUAL_PLACES.join(" or ")
    );
    let (_lock, library) = (project.claim()?, project.library());
    each(sources, "imported", |source| {
        let place = || {
            source
                .strip_prefix(&project.root)
                .unwrap_or(source)
                .display()
                .to_string()
        };
        let mut lesson = exchange::read(source).with_context(place)?;
        if lesson.status == SkillStatus::Active
            && lesson.findings.as_ref().is_some_and(|it| !it.is_empty())
        {
            lesson.status = SkillStatus::Draft;
        }
        Ok(match library.import(&lesson, force).with_context(place)? {
            true => format!(
                "Imported {} v{} ({}).",
                lesson.name, lesson.version, lesson.status
            ),
            false => format!("{} is in the library already.", lesson.name),
        })
    })
}

fn export(project: &Project, names: &[String], to: &Path, form: Form, force: bool) -> Result<()> {
    let usual = USUAL_PLACES
        .iter()
        .find(|place| **place == format!(".{}/skills", to.display()));
    let (place, library) = (
        usual.map_or(to.to_owned(), |place| project.root.join(place)),
        project.library(),
    );
    ensure!(
        usual.is_none() || form == Form::Folder,
        "agents do not read skill.yaml\nhint: name a folder for it with `--to`"
    );
    let _lock = crate::model::files::resolved(&place)
        .starts_with(&project.root)
        .then(|| project.claim())
        .transpose()?;
    each(chosen(project, names)?, "exported", |lesson| {
        let folder = place
            .strip_prefix(&project.root)
            .unwrap_or(&place)
            .join(&lesson.name);
        Ok(match library.export(lesson, &place, form, force)? {
            true => format!("Wrote {}.", folder.display()),
            false => format!("{} is up to date.", folder.display()),
        })
    })
}

fn study<T>(
    project: &Project,
    job: impl FnOnce(&SkillTrainer, &Records) -> Result<T>,
) -> Result<T> {
    signals::listen()?;
    let (outcome, usage) =
        project.study(Box::new(live::Lines::default()), Default::default(), job)?;
    print(format!("Agents: {usage}."));
    outcome
}

fn test(project: &Project, name: &str) -> Result<()> {
    let draft = project.library().get(name)?;
    let lesson = study(project, |trainer, records| trainer.activate(records, draft))?;
    let findings = lesson.findings.unwrap_or_default();
    if findings.is_empty() {
        Ok(())
    } else {
        Err(Stop::Stuck(format!("{name} did not pass: {}", findings.join("; "))).into())
    }
}

fn improve(project: &Project, names: &[String]) -> Result<()> {
    let (lock, reporter, library) = (project.claim()?, project.reporter()?, project.library());
    let mut rewrites = Vec::new();
    for lesson in chosen(project, names)? {
        let evidence = reporter
            .journal
            .history(|history| Evidence::of(history, &lesson));
        let action = evidence.action(&lesson);
        print(format!(
            "{}: {}",
            lesson.name,
            action.map_or(format!("it is not active, but {}", lesson.status), |it| it
                .to_string())
        ));
        match action {
            Some(Indicated::Retire) => {
                library.save(&improve::retired(&lesson))?;
                let why = format!(
                    "its lift is {}",
                    evidence.arms.lift().unwrap_or_default().in_points()
                );
                reporter.emit(Event::SkillChanged {
                    skill: lesson.reference(),
                    status: SkillStatus::Deprecated,
                    why,
                    stories: Vec::new(),
                })?;
            }
            Some(Indicated::Patch | Indicated::Split | Indicated::Compress) => {
                rewrites.push((lesson, evidence))
            }
            Some(Indicated::Explore | Indicated::Keep) | None => {}
        }
    }
    drop(lock);
    if !rewrites.is_empty() {
        study(project, |trainer, records| {
            rewrites
                .iter()
                .try_for_each(|(lesson, evidence)| trainer.rewrite(records, lesson, evidence))
        })?;
    }
    Ok(())
}

/// Nothing if the library is empty.
pub fn list(project: &Project, json: bool) -> Result<()> {
    let (lessons, faults) = project.library().all();
    faults
        .iter()
        .for_each(|fault| print_error(format!("note: a skill cannot be read: {fault}")));
    project.journal()?.history(|history| match &lessons[..] {
        _ if json => lessons
            .iter()
            .for_each(|lesson| print_json(&report::library::describe(lesson, history))),
        [] => {}
        _ => print(format!("\n{}", report::library::list(&lessons, history))),
    });
    Ok(())
}

pub fn show(project: &Project, name: &str, json: bool) -> Result<()> {
    let lesson = project.library().get(name)?;
    project.journal()?.history(|history| match json {
        true => print_json(&report::library::describe(&lesson, history)),
        false => print(report::library::show(&lesson, history)),
    });
    Ok(())
}
