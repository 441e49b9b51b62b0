//! Writing and reshaping a backlog, with an agent that can read the project and change nothing.
//!
//! Each function returns the new text. Showing it, asking and writing it are the caller's.

pub mod source;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::agent::Reply;
use crate::attempt::Call;
use crate::backlog::schema::{Prd, UserStory};
use crate::backlog::{Backlog, Story};
use crate::checks;
use crate::context::{AttemptContext, RunContext};
use crate::git::Repo;
use crate::model::{Problem, Role, Stop, files, regex, template, text};
use crate::skill::Skill;
use crate::workspace::Workspace;

const TRIES: usize = 3;
const MOST_QUESTIONS: usize = 5;

pub struct Planner<'a> {
    attempt: AttemptContext<'a>,
    workspace: Workspace,
}

impl<'a> Planner<'a> {
    pub fn new(context: &'a RunContext) -> Result<Self> {
        context.agent(Role::Plan)?;
        let attempt = AttemptContext::new(context, 0, 1, None);
        files::remove(&attempt.dir)?;
        Ok(Self {
            attempt,
            workspace: crate::run::workspace_like_checkout(context)?,
        })
    }

    /// Asks until `accept` takes the answer, telling each new agent what was wrong with the last.
    fn ask<T>(
        &mut self,
        step: &str,
        skill: &str,
        values: Value,
        accept: impl Fn(&str) -> Result<T>,
    ) -> Result<T> {
        self.ask_for_reply(step, skill, values, |reply| accept(&reply.note))
    }

    fn ask_for_reply<T>(
        &mut self,
        step: &str,
        skill: &str,
        mut values: Value,
        accept: impl Fn(&Reply) -> Result<T>,
    ) -> Result<T> {
        let context = self.attempt.context;
        values["skill"] = Skill::installed(&context.repo.root, skill)?.body().into();
        values["checks"] = checks::for_project(&context.settings, &context.repo.root)
            .join("; ")
            .into();
        (values["step"], values["rejected"]) = (step.into(), Value::Null);
        for _ in 0..TRIES {
            let prompt = Reply::defused(&template::render("prompts/plan.md", &values)?);
            let reply = self
                .attempt
                .call(&mut self.workspace, &Call::new(Role::Plan, &prompt))?
                .reply;
            match accept(&reply) {
                Ok(accepted) => return Ok(accepted),
                Err(error) => {
                    // A hint is for a person, and this goes to the agent.
                    let reasons = error.chain().map(|cause| {
                        cause
                            .downcast_ref::<Problem>()
                            .map_or(cause.to_string(), |problem| problem.message.clone())
                    });
                    let why = text::one_line(&reasons.collect::<Vec<_>>().join(": "), 500);
                    context
                        .reporter
                        .notice(format!("the agent's answer cannot be used: {why}"))?;
                    values["rejected"] = json!({"why": why, "answer": reply.note});
                }
            }
        }
        Err(Stop::Stuck(format!(
            "the agent gave no usable answer in {TRIES} tries\nhint: see {}, or try another \
             `--model`",
            self.attempt.dir.display()
        ))
        .into())
    }

    pub fn questions(&mut self, idea: &str) -> Result<Vec<String>> {
        let found = |reply: &Reply| {
            // Those that share their line with other words are still in the note.
            let inline = regex!(r"(?s)<question>(.*?)</question>").captures_iter(&reply.note);
            let inline = inline.map(|found| found[1].trim().to_owned());
            let all = reply.questions.iter().cloned().chain(inline);
            Ok(all.take(MOST_QUESTIONS).collect())
        };
        self.ask_for_reply("questions", "prd", json!({"material": idea}), found)
    }

    /// A PRD in Markdown.
    pub fn document(&mut self, idea: &str, answers: &[(String, String)]) -> Result<String> {
        let answers: String = answers
            .iter()
            .map(|(question, answer)| format!("\n\nQ: {question}\nA: {answer}"))
            .collect();
        self.ask(
            "document",
            "prd",
            json!({"material": format!("{idea}{answers}")}),
            |answer| {
                let start = regex!("(?m)^# ")
                    .find(answer)
                    .context("the document must start with a `# ` title")?
                    .start();
                let is_fenced = answer[..start].contains("```");
                Ok(format!(
                    "{}\n",
                    answer[start..]
                        .strip_suffix("```")
                        .filter(|_| is_fenced)
                        .unwrap_or(&answer[start..])
                        .trim_end()
                ))
            },
        )
    }

    /// A new PRD for `document`, on a branch that is not in use. It names `file`, if that is one of the project's.
    pub fn backlog(&mut self, document: &str, file: &Path) -> Result<String> {
        let (repo, schema) = (&self.attempt.context.repo, schemars::schema_for!(Prd));
        self.ask(
            "backlog",
            "stories",
            json!({"material": document, "schema": schema.as_value().to_string()}),
            |answer| {
                let mut prd: Prd = json_in(answer)?;
                prd.source = repo
                    .relative(&files::resolved(file))
                    .filter(|_| file.is_file())
                    .map(|path| path.display().to_string());
                let branch = prd
                    .branch_name
                    .as_deref()
                    .filter(|name| Repo::is_branch_name(name))
                    .context("`branchName` must be the name of a branch")?;
                ensure!(
                    repo.tip_here_or_remote(branch)?.is_none(),
                    "the branch {branch} exists already; choose a new name"
                );
                let mut ids = HashSet::new();
                for story in &prd.user_stories {
                    ensure!(
                        ids.insert(&story.id),
                        "two stories have the id {}",
                        story.id
                    );
                    ensure_checkable(story)?;
                }
                // An empty `dependsOn` says that a story is free to start, so each has one.
                let mut prd = serde_json::to_value(prd)?;
                for story in prd["userStories"]
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_object_mut)
                {
                    story.shift_remove("passes");
                    story.entry("dependsOn").or_insert(json!([]));
                    story.insert("passes".into(), false.into());
                }
                Ok(Backlog::parse((serde_json::to_string_pretty(&prd)? + "\n").into())?.text())
            },
        )
    }

    /// The same PRD with a `dependsOn` on each open story.
    pub fn dependencies(&mut self, backlog: &Backlog) -> Result<String> {
        let open: Vec<_> = backlog
            .by_priority()
            .filter(|story| backlog.open().any(|open| open.index == story.index))
            .collect();
        ensure!(
            !open.is_empty(),
            Problem::new("no story is open").hint("`ralph plan \"an idea\"` starts a new backlog")
        );
        let mut ids = HashSet::new();
        if let Some(story) = open
            .iter()
            .find(|story| story.id.starts_with('#') || !ids.insert(&story.id))
        {
            bail!(
                Problem::new(format!(
                    "story #{} has no id of its own, so nothing can depend on it",
                    story.index + 1
                ))
                .hint("give each open story a different \"id\"")
            );
        }
        let material = open
            .iter()
            .map(|story| story.brief())
            .collect::<Vec<_>>()
            .join("\n");
        self.ask(
            "dependencies",
            "stories",
            json!({"material": material}),
            |answer| {
                let mut needs: BTreeMap<String, Vec<Value>> = json_in(answer)?;
                let mut of = |story: &&Story| {
                    Ok((
                        story.index,
                        needs.remove(&story.id).ok_or_else(|| {
                            anyhow!("{} is missing; give it [] if it needs nothing", story.id)
                        })?,
                    ))
                };
                Ok(backlog
                    .with_dependencies(open.iter().map(&mut of).collect::<Result<_>>()?)?
                    .text())
            },
        )
    }

    /// The same PRD with smaller stories in the place of `story`. `failures` say how its attempts
    /// went.
    pub fn split(&mut self, backlog: &Backlog, story: &Story, failures: &str) -> Result<String> {
        self.ask(
            "split",
            "stories",
            json!({"material": format!("{}\n{failures}", story.brief())}),
            |answer| {
                let mut parts: Vec<Value> = json_in(answer)?;
                ensure!(
                    (2..=9).contains(&parts.len()),
                    "there must be 2 to 9 stories"
                );
                parts
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|part| drop(part.insert("id".into(), "".into())));
                let parts: Vec<UserStory> = serde_json::from_value(parts.into())?;
                parts.iter().try_for_each(ensure_checkable)?;
                Ok(backlog.split(story, parts)?.text())
            },
        )
    }
}

fn ensure_checkable(story: &UserStory) -> Result<()> {
    ensure!(
        !story.title.trim().is_empty() && !story.acceptance_criteria.is_empty(),
        "the story \"{}\" needs a title and `acceptanceCriteria`",
        story.title
    );
    ensure!(
        !story.passes,
        "{} is marked as done; leave finished work out",
        story.id
    );
    ensure!(
        story.agent.is_none() && story.model.is_none(),
        "leave out `agent` and `model`"
    );
    Ok(())
}

/// The JSON in an answer, whatever is said around it.
fn json_in<T: DeserializeOwned>(answer: &str) -> Result<T> {
    let start = regex!(r"(?m)^[ \t]*[\[{]")
        .find(answer)
        .context("there is no JSON that starts on a line of its own")?
        .start();
    Ok(serde_json::Deserializer::from_str(&answer[start..])
        .into_iter()
        .next()
        .context("there is no JSON")??)
}
