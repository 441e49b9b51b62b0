//! Confinement. A [`Policy`] is data; each back end turns it into its own terms.

mod bubblewrap;
#[cfg(target_os = "linux")]
mod landlock;
pub mod places;
mod policy;
mod seatbelt;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub(super) use self::landlock::spawn_restricted;
use crate::model::{display_as_serialized, regex, text};
pub use policy::{Access, Policy, StandIn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Bubblewrap,
    Landlock,
    Seatbelt,
    Off,
}

display_as_serialized!(Backend);

impl Backend {
    /// The first of `candidates` that works here. There is no silent downgrade to none.
    pub fn first_working(candidates: &[Self]) -> Result<Self> {
        let mut refusals = Vec::new();
        for &backend in candidates {
            match backend.probe() {
                Ok(()) => return Ok(backend),
                Err(why) => refusals.push(format!("{backend}: {why:#}")),
            }
        }
        bail!(
            "no sandbox works here ({})\nhint: install bubblewrap, or pass `--sandbox off` to let agents do all that you can",
            refusals.join("; ")
        )
    }

    fn probe(self) -> Result<()> {
        match self {
            Self::Off => return Ok(()),
            #[cfg(target_os = "linux")]
            Self::Landlock => return landlock::probe(),
            #[cfg(not(target_os = "linux"))]
            Self::Landlock => bail!("it needs Linux"),
            Self::Bubblewrap | Self::Seatbelt => {}
        }
        let argv = self.wrapper(&Policy::default(), Path::new("/"));
        let Ok(program) = which::which(&argv[0]) else {
            bail!("{} is not installed", argv[0].display())
        };
        let arguments = argv[1..]
            .iter()
            .cloned()
            .chain(["/bin/sh", "-c", ":"].map(OsString::from));
        let output = duct::cmd(program, arguments)
            .stdin_null()
            .stderr_capture()
            .unchecked()
            .run()?;
        anyhow::ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    /// What goes before a command to confine it. Landlock has none: the reaper applies it.
    pub(super) fn wrapper(self, policy: &Policy, dir: &Path) -> Vec<OsString> {
        match self {
            Self::Bubblewrap => bubblewrap::arguments(policy, dir),
            Self::Seatbelt => seatbelt::arguments(policy),
            Self::Landlock | Self::Off => Vec::new(),
        }
    }

    /// The first line of `output` that looks like this back end refusing a write.
    pub fn denial(self, output: &str) -> Option<String> {
        let phrases: &[&str] = match self {
            Self::Bubblewrap => &["ead-only file system"],
            Self::Landlock => &["ermission denied"],
            Self::Seatbelt => &["peration not permitted"],
            Self::Off => &[],
        };
        let at = phrases
            .iter()
            .find_map(|phrase| memchr::memmem::find(output.as_bytes(), phrase.as_bytes()))?;
        let nearby = &output[output.floor_char_boundary(at.saturating_sub(200))
            ..output.ceil_char_boundary(at + 200)];
        // An agent's tool output sits inside a line of JSON.
        let mut lines = regex!(r#"\n|\\n|":"|",""#).split(nearby);
        let line = lines.find(|line| phrases.iter().any(|phrase| line.contains(phrase)))?;
        // Git's directory is read-only on purpose, and no setting should change that.
        (!line.contains(".git/")).then(|| text::one_line(line, 200))
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn spawn_restricted(
    _: &mut std::process::Command,
    _: &Policy,
) -> Result<std::process::Child> {
    bail!("Landlock needs Linux")
}
