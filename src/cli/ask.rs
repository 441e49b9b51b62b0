//! Questions for the person at the terminal.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::model::{Stop, text};
use crate::process::signals;

pub fn line(question: &str) -> Result<String> {
    write!(std::io::stderr(), "{} ", text::plain(question))?;
    // Read on a thread, so that the first Ctrl-C is heeded.
    let (sender, answer) = channel();
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    loop {
        match (
            answer.recv_timeout(Duration::from_millis(100)),
            signals::received(),
        ) {
            (_, Some(number)) => return Err(Stop::Signal(number).into()),
            (Ok(Some(line)), _) => return Ok(line?.trim().to_owned()),
            (Err(RecvTimeoutError::Timeout), _) => {}
            _ => bail!("there is nobody to ask\nhint: pass `--yes`"),
        }
    }
}

pub fn agrees(question: &str) -> Result<bool> {
    Ok(["y", "yes"].contains(&line(&format!("{question} [y/N]"))?.to_lowercase().as_str()))
}
