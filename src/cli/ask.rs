//! Questions for the person at the terminal.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::model::{Problem, Stop, text};
use crate::process::signals;

/// How often a signal is looked for while the answer is awaited.
const POLL: Duration = Duration::from_millis(100);

pub fn line(question: &str) -> Result<String> {
    write!(std::io::stderr(), "{} ", text::plain(question))?;
    // Read on a thread, so that the first Ctrl-C is heeded.
    let (sender, answer) = channel();
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    loop {
        let received = answer.recv_timeout(POLL);
        if let Some(number) = signals::received() {
            return Err(Stop::Signal(number).into());
        }
        match received {
            Ok(Some(line)) => return Ok(line?.trim().to_owned()),
            Err(RecvTimeoutError::Timeout) => {}
            _ => bail!(Problem::new("there is nobody to ask").hint("pass `--yes`")),
        }
    }
}

pub fn agrees(question: &str) -> Result<bool> {
    let answer = line(&format!("{question} [y/N]"))?.to_lowercase();
    Ok(answer == "y" || answer == "yes")
}
