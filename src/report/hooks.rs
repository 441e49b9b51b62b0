//! Lifecycle hooks: the user's own commands, each given an event as JSON. They run in order, and never hold up or fail a run.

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

/// A command, and the event for it.
type Errand = (String, String);

pub struct Hooked {
    inner: Box<dyn Display>,
    commands: BTreeMap<String, String>,
    worker: Option<(Sender<Errand>, JoinHandle<()>)>,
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
        let (supervisor, root, (sender, events)) = (
            Supervisor::new(Backend::Off, Secrets::known_in(root)?),
            root.to_owned(),
            channel::<Errand>(),
        );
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
            events
                .into_iter()
                .filter_map(|(command, event)| run(&command, event).err())
                .for_each(|error| print_error(format!("note: a hook failed: {error}")));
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
        if let Some((command, (sender, _))) = event["type"]
            .as_str()
            .and_then(|kind| self.commands.get(kind))
            .zip(self.worker.as_ref())
        {
            // The worker lives as long as this does.
            let _ = sender.send((command.clone(), format!("{event}\n")));
        }
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        if let Some((sender, worker)) = self.worker.take() {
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
