//! Keeps a workspace's dependencies in step with its manifests.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use super::Workspace;
use crate::context::{AttemptContext, file};
use crate::git::{Change, Staging};
use crate::model::{Cause, Problem, Verdict, files, fingerprint, text};
use crate::process::sandbox::Access;
use crate::process::{Child, Ending, Log, Observer, Stream};

/// When one of these changes, what is installed may be out of date.
const MANIFESTS: &[&str] = &[
    "package.json",
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "bun.lockb",
    "pyproject.toml",
    "requirements.txt",
    "requirements-dev.txt",
    "uv.lock",
    "poetry.lock",
    "Cargo.lock",
    "go.sum",
    "Gemfile.lock",
    "composer.lock",
];

struct Installer {
    folder: &'static str,
    manifest: &'static str,
    command: &'static str,
    /// What its user would type.
    by_hand: &'static str,
}

const fn installer(
    folder: &'static str,
    manifest: &'static str,
    command: &'static str,
    by_hand: &'static str,
) -> Installer {
    Installer {
        folder,
        manifest,
        command,
        by_hand,
    }
}

/// The first whose folder and manifest a project has is the one.
const INSTALLERS: &[Installer] = &[
    installer(
        "node_modules",
        "pnpm-lock.yaml",
        "pnpm install --prefer-offline",
        "pnpm install",
    ),
    installer("node_modules", "yarn.lock", "yarn install", "yarn install"),
    installer("node_modules", "bun.lock", "bun install", "bun install"),
    installer(
        "node_modules",
        "package.json",
        "npm install --no-save --no-audit --no-fund --prefer-offline",
        "npm install",
    ),
    installer(".venv", "uv.lock", "uv sync --inexact", "uv sync"),
    installer(".venv", "poetry.lock", "poetry install", "poetry install"),
    installer(
        ".venv",
        "requirements.txt",
        ".venv/bin/python -m pip install -r requirements.txt",
        "pip install -r requirements.txt",
    ),
];

const OUTPUT_KEPT: usize = 2000;

/// The `setup` command failed. That is a story's fault if it changed the manifests, and otherwise the settings'.
#[derive(Debug)]
pub struct SetupFailed {
    command: String,
    output: String,
}

impl SetupFailed {
    pub fn verdict(&self) -> Verdict {
        Verdict::new(Cause::CheckFailed, "the set-up command failed").with_detail(self.to_string())
    }

    pub fn problem(&self) -> Problem {
        Problem::new(self.to_string()).hint("correct `setup` in ralph.toml")
    }
}

impl fmt::Display for SetupFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the set-up command `{}` failed:\n{}",
            self.command, self.output
        )
    }
}

impl std::error::Error for SetupFailed {}

pub(super) fn manifests_in(dir: &Path) -> Result<String> {
    let mut contents = Vec::new();
    for name in MANIFESTS {
        contents.push(files::read_untrusted(&dir.join(name))?.unwrap_or_default());
    }
    Ok(fingerprint(contents))
}

/// What the user of a checkout should do about `changes`, if they are to a project's dependencies.
pub fn install_command(checkout: &Path, changes: &[Change]) -> Option<String> {
    let manifest = changes.iter().map(|change| &change.path).find(|path| {
        // Cargo and Go fetch what they need by themselves.
        MANIFESTS.iter().any(|name| path.ends_with(name))
            && !path.ends_with("Cargo.lock")
            && !path.ends_with("go.sum")
    })?;
    let folder = manifest.parent().unwrap_or(manifest);
    let known = INSTALLERS
        .iter()
        .find(|installer| checkout.join(folder).join(installer.manifest).exists());
    let action = known.map_or("install them again".to_owned(), |installer| {
        format!("run `{}`", installer.by_hand)
    });
    Some(match folder == Path::new("") {
        true => action,
        false => format!("{action} in {}", folder.display()),
    })
}

impl Workspace {
    /// After a reset: installs what the branch needs, and keeps that for later attempts.
    pub fn install_for_branch(&mut self, attempt: &AttemptContext) -> Result<()> {
        if let Some(failure) = self.install(attempt)? {
            return Err(failure.problem().into());
        }
        if self.installed_for == self.mirror.installed_for() {
            return Ok(());
        }
        let mut installed = self.ignored_differences()?;
        installed.retain(|difference| difference.is_touched);
        self.mirror
            .accept_install(installed, self.tracked.ignored(), &self.installed_for)?;
        self.remember_ignored();
        Ok(())
    }

    /// Runs the `setup` command, unless it has already run on these manifests.
    /// Without one, it brings the copied dependencies up to date once a story has changed them.
    pub fn install(&mut self, attempt: &AttemptContext) -> Result<Option<SetupFailed>> {
        let context = attempt.context;
        let given = context.settings.setup.as_deref();
        let Some(command) = given.or_else(|| self.usual_installer().filter(|_| !context.is_sealed))
        else {
            return Ok(None);
        };
        let manifests = manifests_in(self.dir())?;
        let wanted = fingerprint([&manifests, command]);
        let has_checkouts =
            self.installed_for.is_empty() && manifests == self.originals.checkout.manifests;
        if wanted == self.installed_for || given.is_none() && has_checkouts {
            return Ok(None);
        }
        if given.is_none() {
            context.notice_once("install", || {
                format!("the dependencies have changed, so each worker runs `{command}`\nhint: `setup` names another command")
            })?;
        }
        let failure = self.run_installer(attempt, command)?;
        // After a guess that failed, the checks say whether it matters.
        if given.is_some() && failure.is_some() {
            return Ok(failure);
        }
        self.installed_for = wanted;
        Ok(None)
    }

    fn usual_installer(&self) -> Option<&'static str> {
        let has = |path: &str| self.dir().join(path).exists();
        let found = INSTALLERS
            .iter()
            .find(|installer| has(installer.folder) && has(installer.manifest));
        found.map(|installer| installer.command)
    }

    fn run_installer(
        &mut self,
        attempt: &AttemptContext,
        command: &str,
    ) -> Result<Option<SetupFailed>> {
        let context = attempt.context;
        let tree = self.tree();
        self.renew_git(Staging::Staged)?;
        let mut child = Child::shell(command, self.dir(), context.settings.check_timeout.0);
        child.set("CI", "1");
        self.confine(attempt, &mut child, Access::Write, &[])?;
        let mut log = Log::open(&attempt.dir.join(file::CHECKS))?;
        log.write(&context.mask(&format!("$ {command}\n")))?;
        let mut output = OutputEnd {
            attempt,
            text: String::new(),
        };
        let ending = context.supervisor.run(&child, &mut log, &mut output)?;
        log.finish()?;
        self.undo_changes(attempt, tree, "the set-up command")?;
        attempt.go_on()?;
        if ending == Ending::Exited(0) {
            return Ok(None);
        }
        attempt.explain_denial(context.backend().denial(&output.text))?;
        Ok(Some(SetupFailed {
            command: context.mask(command).into_owned(),
            output: text::plain(output.text.trim_end()).into_owned(),
        }))
    }
}

struct OutputEnd<'a> {
    attempt: &'a AttemptContext<'a>,
    text: String,
}

impl Observer for OutputEnd<'_> {
    fn output(&mut self, _: Stream, lines: &str) {
        self.text += &text::tail(lines, OUTPUT_KEPT);
        self.text = text::tail(&self.text, OUTPUT_KEPT).into_owned();
    }

    fn has_seen_enough(&mut self) -> bool {
        self.attempt.halt().is_some()
    }
}
