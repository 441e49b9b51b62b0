//! `ralph agent`: a coding agent for any Chat Completions endpoint, which keeps its own window
//! small.
//!
//! A branch is a recursive call on a copy of the conversation, so to fold it is to return.

mod capture;
mod chat;
mod edit;
mod python;
mod reply;
mod shell;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::agent::{Brief, Failure, FailureClass, Report};
use crate::memory::AGENTS_FILE;
use crate::model::{Stop, files, template, text};
use chat::Chat;
pub use chat::Unfinished;
use python::Python;
use reply::ToolCall;
use shell::Shell;
use variables::Variables;

/// The most that `llm_query` sends in one request. A longer prompt gets an agent of its own.
const LONGEST_QUERY: usize = 24_000;
const LONGEST_RULES: usize = 32 << 10;
/// A model that sends this many unusable messages in a row will not recover.
const MOST_FAULTS: u32 = 3;

pub struct Agent {
    chat: Arc<Chat>,
    variables: Variables,
    shell: Shell,
    python: Option<Python>,
    /// 0 for the one that has the task, and one more for each `llm_query` on the way here.
    depth: u32,
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn tool_result(call: &ToolCall, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": call.id, "content": content})
}

fn affects_every_request(error: &anyhow::Error) -> bool {
    let is_general = |failure: &Failure| {
        !matches!(
            failure.class,
            FailureClass::ContextOverflow | FailureClass::Other
        )
    };
    error.downcast_ref().is_some_and(is_general)
        || matches!(error.downcast_ref(), Some(Unfinished::Unmeasured))
}

impl Agent {
    pub fn new(brief: Brief, report: Box<dyn Fn(&Report) + Send + Sync>) -> Result<Self> {
        // Or a command could read the key out of this process.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        let documents = brief.documents.clone();
        Self::at_depth(Arc::new(Chat::new(brief, report)), &documents, 0)
    }

    fn at_depth(chat: Arc<Chat>, documents: &[(String, PathBuf)], depth: u32) -> Result<Self> {
        let variables = Variables::new(documents, chat.brief.limits.output_bytes)?;
        Ok(Self {
            shell: Shell::new(&chat.brief, &variables),
            python: Python::find(),
            variables,
            chat,
            depth,
        })
    }

    pub fn has_model(&self) -> bool {
        self.chat.brief.endpoint.is_some()
    }

    pub fn has_python(&self) -> bool {
        self.python.is_some()
    }

    /// Setting `stop` ends whatever this agent does next.
    pub fn stop_on(&mut self, stop: Arc<OnceLock<Stop>>) {
        self.shell.stop = stop;
    }

    /// Returns the final message. The error may be a [`Failure`] of the endpoint, or
    /// [`Unfinished`].
    pub fn run(&mut self, task: &str) -> Result<String> {
        self.converse(vec![self.system_message()?, message("user", task)], false)
    }

    /// A branch with nothing before it, for an outside agent.
    pub fn fresh_branch(&mut self, description: &str, prompt: &str) -> Result<String> {
        self.traced(
            "branch",
            &json!({"description": description, "prompt": prompt}),
            |this| {
                this.fold(vec![
                    this.system_message()?,
                    message("user", &Self::entering(description, prompt)),
                ])
            },
        )
    }

    fn system_message(&self) -> Result<Value> {
        let dir = std::env::current_dir()?;
        let top = dir
            .ancestors()
            .position(|folder| folder.join(".git").exists())
            .unwrap_or(0);
        let pages = dir
            .ancestors()
            .take(top + 1)
            .map(|folder| files::read_text(&folder.join(AGENTS_FILE)));
        let rules: String = pages
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .rev()
            .collect::<Vec<_>>()
            .join("\n");
        let values = json!({
            "dir": dir, "output_bytes": self.chat.brief.limits.output_bytes, "has_python": self.has_python(),
            "variables": self.variables.starting, "agents": text::head(rules.trim(), LONGEST_RULES), "is_cut": rules.trim().len() > LONGEST_RULES,
        });
        Ok(message(
            "system",
            &template::render("builtin/system.md", values)?,
        ))
    }

    /// The same in a branch as outside, so that the provider's cache holds.
    fn tools(&self) -> Result<Vec<Value>> {
        let all: BTreeMap<String, Vec<String>> =
            serde_json::from_str(&template::render("builtin/tools.json", ())?)?;
        let describe = |(name, about): (String, Vec<String>)| {
            let properties: serde_json::Map<_, _> = about[1..]
                .iter()
                .map(|name| (name.clone(), json!({"type": "string"})))
                .collect();
            let parameters =
                json!({"type": "object", "properties": properties, "required": about[1..]});
            json!({"type": "function", "function": {"name": name, "description": about[0], "parameters": parameters}})
        };
        Ok(all
            .into_iter()
            .filter(|(name, _)| name != "python" || self.has_python())
            .map(describe)
            .collect())
    }

    fn converse(&mut self, mut messages: Vec<Value>, is_branch: bool) -> Result<String> {
        let (tools, mut faults) = (self.tools()?, 0);
        loop {
            let mut reply = self
                .chat
                .step(&messages, &tools, self.depth > 0, &self.shell.stop)?;
            messages.push(reply.message);
            faults = if reply.fault.is_some() { faults + 1 } else { 0 };
            // Whatever is asked for beside a `return` is done before it.
            reply.calls.sort_by_key(|call| call.name == "return");
            match reply.fault {
                Some(fault) if faults == MOST_FAULTS => {
                    bail!(Failure::new(
                        FailureClass::Other,
                        &format!("{faults} unusable messages in a row: {fault}")
                    ))
                }
                Some(fault) => messages.push(message("user", fault)),
                None if reply.calls.is_empty() => return Ok(reply.text),
                None => {}
            }
            for (index, call) in reply.calls.iter().enumerate() {
                let text = self.traced(&call.name, &call.arguments, |this| {
                    match call.name.as_str() {
                        "bash" => this
                            .shell
                            .run(call.argument("command")?, &mut this.variables),
                        "edit" => edit::replace(
                            call.argument("path")?.as_ref(),
                            call.argument("old")?,
                            call.argument("new")?,
                        ),
                        "python" => this.run_python(call.argument("code")?),
                        "branch" if is_branch => {
                            bail!("branches do not nest; do this yourself, or `return` first")
                        }
                        "branch" => {
                            let entering = tool_result(
                                call,
                                &Self::entering(
                                    call.argument("description").unwrap_or("a sub-task"),
                                    call.argument("prompt")?,
                                ),
                            );
                            // Every call needs its result before the conversation can go on.
                            let later = reply.calls[index + 1..]
                                .iter()
                                .map(|call| tool_result(call, "This runs after the branch."));
                            this.fold(
                                messages
                                    .iter()
                                    .cloned()
                                    .chain([entering])
                                    .chain(later)
                                    .collect(),
                            )
                        }
                        "return" if is_branch => Ok(call.argument("message")?.to_owned()),
                        "return" => {
                            bail!("this is not a branch; to finish, answer without a tool call")
                        }
                        other => bail!("there is no tool `{other}`"),
                    }
                })?;
                if is_branch && call.name == "return" && call.argument("message").is_ok() {
                    return Ok(text);
                }
                messages.push(tool_result(call, &text));
            }
        }
    }

    /// A tool's error is for the model to read. Only what ends the agent gets past here.
    fn traced(
        &mut self,
        tool: &str,
        arguments: &Value,
        run: impl FnOnce(&mut Self) -> Result<String>,
    ) -> Result<String> {
        self.chat.report(&Report::Called {
            tool: tool.to_owned(),
            arguments: arguments.clone(),
        });
        let text = match run(self) {
            Err(error)
                if error.is::<Failure>() || error.is::<Unfinished>() || error.is::<Stop>() =>
            {
                return Err(error);
            }
            outcome => outcome.unwrap_or_else(|error| {
                format!("Error: {}", text::head(&format!("{error:#}"), 1000))
            }),
        };
        self.chat.report(&Report::Answered {
            tool: tool.to_owned(),
            text: text.clone(),
        });
        Ok(text)
    }

    fn entering(description: &str, prompt: &str) -> String {
        format!(
            "You are now in a branch: {description}\n\n{prompt}\n\nDo only this, and then \
             call `return`."
        )
    }

    fn fold(&mut self, messages: Vec<Value>) -> Result<String> {
        match self.converse(messages, true) {
            Err(error)
                if error
                    .downcast_ref::<Failure>()
                    .is_some_and(|it| it.class == FailureClass::ContextOverflow) =>
            {
                bail!("the branch ran out of context and was dropped; its changes to files remain")
            }
            outcome => self.variables.of_text(&outcome?),
        }
    }

    /// For an outside agent.
    pub fn python(&mut self, code: &str) -> Result<String> {
        self.traced("python", &json!({"code": code}), |this| {
            this.run_python(code)
        })
    }

    fn run_python(&mut self, code: &str) -> Result<String> {
        let Self {
            chat,
            variables,
            shell,
            python,
            depth,
        } = self;
        let python = python
            .as_mut()
            .context("Python is not installed; use the other tools")?;
        // The code may catch the exception, so what has to end the agent is kept until it is done.
        let mut fatal = None;
        let printed = python.run(code, shell, variables, &mut |prompt| {
            fatal
                .as_ref()
                .map_or(Ok(()), |error| Err(format!("{error:#}")))?;
            Self::query(chat, prompt, *depth + 1, &shell.stop).map_err(|error| {
                let words = format!("{error:#}");
                fatal = Some(error).filter(affects_every_request);
                words
            })
        });
        fatal.map_or(printed, Err)
    }

    fn query(
        chat: &Arc<Chat>,
        prompt: &str,
        depth: u32,
        stop: &Arc<OnceLock<Stop>>,
    ) -> Result<String> {
        let deepest = chat.brief.limits.max_depth;
        ensure!(depth <= deepest, "llm_query is switched off");
        ensure!(
            prompt.len() <= LONGEST_QUERY || depth < deepest,
            "the prompt is over {LONGEST_QUERY} bytes; split it"
        );
        chat.count_query()?;
        chat.report(&Report::Called {
            tool: "llm_query".to_owned(),
            arguments: json!({"query": text::head(prompt, LONGEST_QUERY)}),
        });
        let text = if prompt.len() <= LONGEST_QUERY {
            let reply = chat.ask(&[message("user", prompt)], &[], true, stop)?;
            ensure!(
                reply.is_whole,
                "the answer was cut off or filtered: {}",
                text::head(&reply.text, 200)
            );
            reply.text
        } else {
            let mut reader = Self::at_depth(chat.clone(), &[], depth)?;
            reader.stop_on(stop.clone());
            let task = format!(
                "Answer the request in this variable, which is too long to show.\n{}",
                reader.variables.of_text(prompt)?
            );
            reader.converse(
                vec![reader.system_message()?, message("user", &task)],
                false,
            )?
        };
        chat.report(&Report::Answered {
            tool: "llm_query".to_owned(),
            text: text.clone(),
        });
        Ok(text)
    }
}
