//! The `python` tool: one child, whose objects outlive turns and folds. `templates/builtin/runtime.py` is its other half.

use std::io::{BufRead, BufReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::Variables;
use super::capture::Capture;
use super::shell::{self, Shell, TICK};
use crate::model::text;

const RUNTIME: &str = include_str!("../../templates/builtin/runtime.py");

pub struct Python {
    program: PathBuf,
    /// Started when it is first needed.
    runtime: Option<Runtime>,
    /// About a restart in a call that was cancelled, whose result nobody read.
    unheard: String,
}

struct Runtime {
    child: duct::Handle,
    printed: Arc<Capture>,
    requests: PipeWriter,
    messages: Receiver<Message>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Query {
        query: String,
    },
    Done {
        changed: Vec<String>,
        names: Vec<String>,
    },
}

type Query<'a> = &'a mut dyn FnMut(&str) -> Result<String, String>;

impl Python {
    pub fn find() -> Option<Self> {
        which::which("python3").ok().map(|program| Self {
            program,
            runtime: None,
            unheard: String::new(),
        })
    }

    pub fn run(
        &mut self,
        code: &str,
        shell: &Shell,
        variables: &mut Variables,
        query: Query,
    ) -> Result<String> {
        let output = variables.open()?;
        let mut runtime = self
            .runtime
            .take()
            .map_or_else(|| Runtime::start(&self.program, shell, variables), Ok)?;
        runtime.printed.redirect(Some(&output))?;
        let (outcome, earlier) = (
            runtime.execute(code, &output, shell, query),
            std::mem::take(&mut self.unheard),
        );
        runtime.printed.redirect(None)?;
        let note = match outcome {
            Ok((changed, names)) => {
                (self.runtime, variables.in_python) = (Some(runtime), names);
                if changed.is_empty() {
                    "no variable changed".to_owned()
                } else {
                    format!("changed {}", text::listing(changed, "; "))
                }
            }
            Err(why) => {
                let lost = if variables.in_python.is_empty() {
                    "nothing".to_owned()
                } else {
                    text::head(&std::mem::take(&mut variables.in_python).join(", "), 1000)
                        .into_owned()
                };
                format!(
                    "Python was restarted, because {why}. Lost: this call's variables, and {lost} from before. Those in $VARS remain"
                )
            }
        };
        if shell.stop.get().is_some() {
            self.unheard = format!("{earlier}[In a cancelled call: {note}]\n");
        }
        Ok(format!("{earlier}{}\n[{note}]", variables.close(&output)?)
            .trim_start_matches('\n')
            .to_owned())
    }
}

impl Runtime {
    fn start(program: &Path, shell: &Shell, variables: &Variables) -> Result<Self> {
        let (printed, pipe) = Capture::start()?;
        let ((input, requests), (replies, their_end)) = (std::io::pipe()?, std::io::pipe()?);
        let command = shell.command(
            program,
            &[
                "-uB".as_ref(),
                &variables.scratch_file("runtime.py", RUNTIME)?,
            ],
        );
        let child = command
            .env("PYTHONIOENCODING", "utf-8:replace")
            .stdin_file(input)
            .stdout_file(their_end)
            .stderr_file(pipe)
            .start()?;
        let (sender, messages) = mpsc::channel();
        let lines = BufReader::new(replies).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|message| sender.send(message))
        });
        Ok(Self {
            child,
            printed,
            requests,
            messages,
        })
    }

    /// Returns the changed variables and all the names, or why this runtime is no more use.
    fn execute(
        &mut self,
        code: &str,
        output: &Path,
        shell: &Shell,
        query: Query,
    ) -> Result<(Vec<String>, Vec<String>), String> {
        let (mut request, mut started) = (Some(json!({"code": code})), Instant::now());
        loop {
            // A child that has gone is noticed below.
            let _ = request
                .take()
                .map(|request| self.requests.write_all(format!("{request}\n").as_bytes()));
            match self.messages.recv_timeout(TICK) {
                Ok(Message::Done { changed, names }) => return Ok((changed, names)),
                Ok(Message::Query { query: prompt }) => {
                    let asked = Instant::now();
                    request = Some(json!(query(&prompt)));
                    // The model's time is not the code's.
                    started += asked.elapsed();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(TICK),
            }
            if let Ok(Some(ended)) = self.child.try_wait() {
                return Err(format!("it crashed ({})", ended.status));
            }
            shell
                .objection(started.elapsed(), output)
                .map_or(Ok(()), Err)?;
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        shell::kill(&self.child);
    }
}
