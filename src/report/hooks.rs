//! Lifecycle hooks: the user's own commands, each given an event as JSON. They run in order, and
//! never hold up or fail a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::print_error;
use crate::journal::{Display, Record};
use crate::process::sandbox::Backend;
use crate::process::{Child, Ending, Log, Observer, Secrets, Stream, Supervisor};

const TIMEOUT: Duration = Duration::from_secs(30);

/// One run of a hook.
struct Call {
    command: String,
    /// A line of JSON, for its stdin.
    event: String,
}

pub struct Hooked {
    inner: Box<dyn Display>,
    commands: BTreeMap<String, String>,
    worker: Option<(Sender<Call>, JoinHandle<()>)>,
}

impl Hooked {
    pub fn around(
        inner: Box<dyn Display>,
        commands: &BTreeMap<String, String>,
        root: &Path,
        log: PathBuf,
    ) -> Result<Box<dyn Display>> {
        if commands.is_empty() {
            return Ok(inner);
        }
        let supervisor = Supervisor::new(Backend::Off, Secrets::known_in(root)?);
        let root = root.to_owned();
        let (sender, calls) = channel::<Call>();
        let run = move |command: &str, event: String| {
            let child = Child {
                stdin: event.into(),
                ..Child::shell(command, &root, TIMEOUT)
            };
            let mut output = Log::open(&log)?;
            let ending = supervisor.run(&child, &mut output, &mut Unwatched)?;
            output.finish()?;
            ensure!(ending == Ending::Exited(0), "see {}", log.display());
            Ok(())
        };
        let worker = std::thread::spawn(move || {
            for call in calls {
                if let Err(error) = run(&call.command, call.event) {
                    print_error(format!("note: a hook failed: {error}"));
                }
            }
        });
        Ok(Box::new(Self {
            inner,
            commands: commands.clone(),
            worker: Some((sender, worker)),
        }))
    }
}

impl Display for Hooked {
    fn show(&mut self, record: &Record) {
        self.inner.show(record);
        let event = serde_json::to_value(record).unwrap_or_default();
        if let Some(kind) = event["type"].as_str()
            && let Some(command) = self.commands.get(kind)
            && let Some((sender, _)) = &self.worker
        {
            // The worker lives as long as this does.
            let _ = sender.send(Call {
                command: command.clone(),
                event: format!("{event}\n"),
            });
        }
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        if let Some((sender, worker)) = self.worker.take() {
            // The worker ends once the channel is closed and its last hook has run.
            drop(sender);
            let _ = worker.join();
        }
    }
}

struct Unwatched;

impl Observer for Unwatched {
    fn output(&mut self, _: Stream, _: &str) {}

    fn has_seen_enough(&mut self) -> bool {
        false
    }
}
