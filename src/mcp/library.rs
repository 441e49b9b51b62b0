//! The tools for the skill library and the backlog.
//!
//! None takes a path. A skill is reached only by a name in the library, and a trace only by an attempt of the loop.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Tool};
use crate::config::{Layer, Settings, Span};
use crate::library::{Change, Commission, LibrarySkill, Records, SkillTrainer, Trace};
use crate::model::{SkillStatus, Usage, lock, text};
use crate::project::Project;
use crate::report::{library, summary};

/// For one call, where `max_time` is not set.
const LONGEST_CALL: Duration = Duration::from_mins(30);

/// The id of an attempt of `ralph loop`, or of a story that failed; or a session of any agent, as text or JSON Lines.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an attempt's id, or text")]
#[schemars(inline)]
enum Given {
    AttemptContext(u64),
    Text(String),
}

/// A call can lower the server's budgets, and cannot raise them.
#[derive(Deserialize, JsonSchema)]
struct Budget {
    /// US dollars for this call.
    max_cost: Option<f64>,
    /// Tokens for this call.
    max_tokens: Option<u64>,
    /// Seconds for this call.
    max_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct Generate {
    trace: Given,
    /// For the new skill: lower-case words joined by hyphens. By default the writer chooses.
    name: Option<String>,
    #[serde(flatten)]
    budget: Budget,
}

#[derive(Deserialize, JsonSchema)]
struct Refine {
    name: String,
    /// What to change. By default, what its last test or audit found.
    feedback: Option<String>,
    trace: Option<Given>,
    #[serde(flatten)]
    budget: Budget,
}

#[derive(Deserialize, JsonSchema)]
struct Evolve {
    trace: Option<Given>,
    /// With a trace, the skill to patch or the new skill's name. Alone, a draft to test and audit as it is.
    name: Option<String>,
    #[serde(flatten)]
    budget: Budget,
}

#[derive(Deserialize, JsonSchema)]
struct Audit {
    name: String,
    #[serde(flatten)]
    budget: Budget,
}

#[derive(Deserialize, JsonSchema)]
struct FromTrace {
    trace: Given,
    #[serde(flatten)]
    budget: Budget,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A story, a task or an error, in words.
    query: String,
    /// Drafts and deprecated skills too.
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

struct Session {
    flags: Layer,
    /// By every call so far. A call that starts agents holds it, so they take turns.
    spent: Mutex<Usage>,
}

pub fn tools(flags: Layer) -> Vec<Tool> {
    let session = Arc::new(Session {
        flags,
        spent: Mutex::default(),
    });
    fn tool<A: JsonSchema + serde::de::DeserializeOwned + 'static>(
        session: &Arc<Session>,
        name: &'static str,
        run: fn(&Session, A, Caller) -> Result<Value>,
        about: &'static str,
    ) -> Tool {
        let session = session.clone();
        Tool::new(name, about, move |arguments, caller| {
            run(&session, arguments, caller)
        })
    }
    vec![
        tool(
            &session,
            "generate_skill",
            Session::generate,
            "Write a draft skill from a failed trace. A draft is not used until `evolve` has tested and audited it.",
        ),
        tool(
            &session,
            "refine_skill",
            Session::refine,
            "Rewrite a library skill from feedback or a trace. The new version is a draft.",
        ),
        tool(
            &session,
            "evolve",
            Session::evolve,
            "Write a skill from a failed trace, test it in a sandbox, audit it, and activate it if all that passes. Takes minutes.",
        ),
        tool(
            &session,
            "audit_skill",
            Session::audit,
            "Check a library skill for overfitting, with the free audit and an independent agent. Its status stays as it is.",
        ),
        tool(
            &session,
            "refine_from_trace",
            Session::refine_from_trace,
            "Refine each library skill that a trace used. The new versions are drafts.",
        ),
        tool(
            &session,
            "search_skills",
            Session::search,
            "Find the library skills for a task, with their instructions and their record.",
        )
        .read_only(),
        tool(
            &session,
            "backlog_status",
            Session::status,
            "Say where each story of the backlog stands.",
        )
        .read_only(),
    ]
}

impl Given {
    fn trace<'a>(&'a self, trainer: &SkillTrainer, records: &Records) -> Result<Trace<'a>> {
        match self {
            Self::AttemptContext(id) => records.attempt(*id),
            Self::Text(text) => records.given(text, &trainer.library),
        }
    }

    fn failure<'a>(&'a self, trainer: &SkillTrainer, records: &Records) -> Result<Trace<'a>> {
        let trace = self.trace(trainer, records)?;
        ensure!(
            trace.verdict.as_ref().is_none_or(|it| it.is_failure()),
            "{} did not fail\nhint: `ralph log` lists the attempts",
            trace.name
        );
        Ok(trace)
    }
}

fn describe(lesson: &LibrarySkill, journal: &crate::journal::Journal) -> Value {
    let mut about = journal.history(|history| library::describe(lesson, history));
    about["instructions"] = text::head(&lesson.body, 8000).into();
    about
}

fn draft(trainer: &SkillTrainer, records: &Records, commission: &Commission) -> Result<Value> {
    let draft = trainer.write(commission)?;
    trainer
        .save(&draft, &commission.change.to_string(), &[])
        .map(|()| describe(&draft, records.journal))
}

impl Session {
    /// The project is read afresh for each call, since the server outlives many edits.
    fn study(
        &self,
        budget: &Budget,
        caller: Caller,
        job: impl FnOnce(&SkillTrainer, &Records) -> Result<Value>,
    ) -> Result<Value> {
        ensure!(
            budget.max_cost.is_none_or(|dollars| dollars > 0.0),
            "`max_cost` must be above 0"
        );
        let (mut spent, mut project) = (lock(&self.spent), Project::open(&self.flags)?);
        let Settings {
            max_cost,
            max_tokens,
            max_time,
            ..
        } = &mut project.settings;
        *max_cost = max_cost
            .map(|cap| cap - spent.cost.unwrap_or(0.0))
            .into_iter()
            .chain(budget.max_cost)
            .reduce(f64::min);
        *max_tokens = max_tokens
            .map(|cap| cap.saturating_sub(spent.tokens()))
            .into_iter()
            .chain(budget.max_tokens)
            .min();
        let asked = budget
            .max_seconds
            .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        *max_time = Some(Span(
            max_time.map_or(LONGEST_CALL, |span| span.0).min(asked),
        ));
        let (outcome, usage) = project.study(Box::new(caller.clone()), caller.stop, job)?;
        *spent += usage;
        let mut answer = outcome.map_err(|error| anyhow!("{error:#}\nagents: {usage}"))?;
        answer["usage"] = json!(usage);
        Ok(answer)
    }

    fn generate(
        &self,
        Generate {
            trace,
            name,
            budget,
        }: Generate,
        caller: Caller,
    ) -> Result<Value> {
        self.study(&budget, caller, |trainer, records| {
            if let Some(name) = &name {
                ensure!(
                    !trainer.library.folder(name)?.exists(),
                    "the library has a skill `{name}` already\nhint: call `refine_skill`"
                );
            }
            draft(
                trainer,
                records,
                &Commission {
                    name,
                    ..Commission::new(
                        Change::Generate,
                        None,
                        vec![&trace.failure(trainer, records)?],
                    )
                },
            )
        })
    }

    fn refine(
        &self,
        Refine {
            name,
            feedback,
            trace,
            budget,
        }: Refine,
        caller: Caller,
    ) -> Result<Value> {
        self.study(&budget, caller, |trainer, records| {
            let (parent, trace) = (
                trainer.library.get(&name)?,
                trace
                    .as_ref()
                    .map(|it| it.trace(trainer, records))
                    .transpose()?,
            );
            let feedback = feedback
                .map(|words| text::head(words.trim(), 8000).into_owned())
                .filter(|words| !words.is_empty());
            let notes = feedback
                .map(|words| vec![words])
                .or(parent.findings.clone())
                .unwrap_or_default();
            ensure!(
                !notes.is_empty() || trace.is_some(),
                "there is nothing to refine it by\nhint: give `feedback` or a `trace`"
            );
            draft(
                trainer,
                records,
                &Commission {
                    notes,
                    ..Commission::new(Change::Patch, Some(parent), trace.iter().collect())
                },
            )
        })
    }

    fn evolve(
        &self,
        Evolve {
            trace,
            name,
            budget,
        }: Evolve,
        caller: Caller,
    ) -> Result<Value> {
        self.study(&budget, caller, |trainer, records| {
            name.iter()
                .try_for_each(|name| trainer.library.folder(name).map(drop))?;
            let trace = trace
                .as_ref()
                .map(|it| it.failure(trainer, records))
                .transpose()?;
            let lesson = match (&trace, name) {
                (None, None) => {
                    anyhow::bail!("give a `trace` to learn from, or the `name` of a draft")
                }
                (None, Some(name)) => trainer.activate(records, trainer.library.get(&name)?)?,
                (Some(trace), None) => trainer.evolve(Commission::new(
                    Change::Generate,
                    trainer.nearest(trace)?,
                    vec![trace],
                ))?,
                (Some(trace), Some(name)) if trainer.library.has(&name) => {
                    trainer.evolve(Commission::new(
                        Change::Patch,
                        Some(trainer.library.get(&name)?),
                        vec![trace],
                    ))?
                }
                (Some(trace), name) => trainer.evolve(Commission {
                    name,
                    ..Commission::new(Change::Generate, None, vec![trace])
                })?,
            };
            Ok(describe(&lesson, records.journal))
        })
    }

    fn audit(&self, Audit { name, budget }: Audit, caller: Caller) -> Result<Value> {
        self.study(&budget, caller, |trainer, records| {
            let lesson = trainer.library.get(&name)?;
            let findings = trainer.audit(
                &lesson,
                &Vec::from_iter(records.origin(&lesson)?.iter()),
                Vec::new(),
            )?;
            let lesson = LibrarySkill {
                findings: Some(findings),
                ..lesson
            };
            trainer
                .save(&lesson, "audited", &[])
                .map(|()| describe(&lesson, records.journal))
        })
    }

    fn refine_from_trace(
        &self,
        FromTrace { trace, budget }: FromTrace,
        caller: Caller,
    ) -> Result<Value> {
        self.study(&budget, caller, |trainer, records| {
            let trace = trace.trace(trainer, records)?;
            let used = trace
                .used
                .iter()
                .filter_map(|name| trainer.library.get(name).ok())
                .filter(|it| it.status != SkillStatus::Deprecated);
            let (mut refined, mut unchanged) = (Vec::new(), Vec::new());
            for parent in used {
                let name = parent.name.clone();
                match trainer.unless_stuck(draft(
                    trainer,
                    records,
                    &Commission::new(Change::Patch, Some(parent), vec![&trace]),
                ))? {
                    Some(draft) => refined.push(draft),
                    None => unchanged.push(name),
                }
            }
            Ok(json!({"refined": refined, "unchanged": unchanged}))
        })
    }

    fn search(&self, Search { query, all }: Search, _: Caller) -> Result<Value> {
        let project = Project::open(&self.flags)?;
        let (index, notes) = project.library().index(&project.settings, |lesson| {
            all || lesson.status == SkillStatus::Active
        });
        let journal = project.journal()?;
        let found = index.find(&query, crate::library::search::FEW)?;
        Ok(
            json!({"skills": found.iter().map(|(_, lesson)| describe(lesson, &journal)).collect::<Vec<_>>(), "notes": notes}),
        )
    }

    fn status(&self, _: Nothing, _: Caller) -> Result<Value> {
        let project = Project::open(&self.flags)?;
        let journal = project.journal()?;
        let backlog = project.backlog(&journal)?;
        Ok(journal.history(|history| summary::status(&backlog, history, project.is_live())))
    }
}
