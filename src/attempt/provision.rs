//! Makes a worktree as able to run the checks as the checkout is.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{AttemptContext, Workspace};
use crate::model::{Globs, files, fingerprint};

/// When one of these changes, what is installed may be out of date.
const MANIFESTS: &str = "package.json package-lock.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb pyproject.toml requirements.txt \
    requirements-dev.txt uv.lock poetry.lock Cargo.lock go.sum Gemfile.lock composer.lock";

/// The command for a worker that has these paths.
const INSTALLERS: [(&str, &str); 7] = [
    (
        "node_modules pnpm-lock.yaml",
        "pnpm install --prefer-offline",
    ),
    ("node_modules yarn.lock", "yarn install"),
    ("node_modules bun.lock", "bun install"),
    (
        "node_modules package.json",
        "npm install --no-save --no-audit --no-fund --prefer-offline",
    ),
    (".venv uv.lock", "uv sync --inexact"),
    (".venv poetry.lock", "poetry install"),
    (
        ".venv requirements.txt",
        ".venv/bin/python -m pip install -r requirements.txt",
    ),
];

/// Says what the set-up command last ran on.
const SET_UP: &str = "ralph-set-up";

/// Where tools keep what they have compiled. On a bench, that is later code.
const TOOL_CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];

impl AttemptContext<'_> {
    /// Copies the chosen ones among the checkout's `ignored` paths. A folder is copied again only when a manifest has changed.
    pub fn copy_ignored(&self, workspace: &Workspace, ignored: &BTreeSet<PathBuf>) -> Result<()> {
        let (checkout, dir) = (&self.context.repo.root, &workspace.files.dir);
        if ignored.is_empty() {
            return Ok(());
        }
        let chosen = Globs::new(&self.context.settings.copy)?;
        let (stamp, stamp_file) = (
            manifests_in(checkout)?,
            workspace.files.git_dir.join("ralph-copied"),
        );
        let is_current = files::read_text(&stamp_file)? == stamp;
        files::remove(&stamp_file)?;
        let named = self
            .context
            .settings
            .copy
            .iter()
            .map(|path| PathBuf::from(path.trim_matches('/')));
        let within_ignored = named.filter(|path| {
            path.ancestors().any(|folder| ignored.contains(folder)) && checkout.join(path).exists()
        });
        let paths: BTreeSet<_> = ignored
            .iter()
            .filter(|path| chosen.matches(path) || path.starts_with(&self.context.hooks_dir))
            .cloned()
            .chain(within_ignored)
            .collect();
        for path in paths {
            let (from, to) = (checkout.join(&path), dir.join(&path));
            if files::is_present(&from) && !(from.is_dir() && to.is_dir() && is_current) {
                files::clear_way(dir, &to)?;
                files::remove(&to)?;
                files::copy_all(
                    &if from.is_symlink() && from.exists() {
                        files::resolved(&from)
                    } else {
                        from
                    },
                    &to,
                )?;
                if self.context.is_sealed && path.ends_with("node_modules") {
                    TOOL_CACHES
                        .iter()
                        .try_for_each(|cache| files::remove(&to.join(cache)))?;
                }
            }
        }
        if !is_current {
            // The new copies have replaced whatever was installed here.
            if workspace.files.git_dir.join(SET_UP).exists() {
                files::write(&workspace.files.git_dir.join(SET_UP), "out of date")?;
            }
            [".venv", "venv"]
                .iter()
                .try_for_each(|name| relocate_virtualenv(&dir.join(name), checkout, dir))?;
        }
        files::write(&stamp_file, stamp)
    }

    /// Runs the set-up command, unless it has already run on these manifests.
    /// Without one, it brings the copied dependencies up to date once a story has changed them.
    pub fn set_up(&self, workspace: &mut Workspace) -> Result<()> {
        let (context, dir) = (self.context, &workspace.files.dir);
        let has = |paths: &str| paths.split(' ').all(|path| dir.join(path).exists());
        let usual = || {
            INSTALLERS
                .iter()
                .find(|(paths, _)| !context.is_sealed && has(paths))
                .map(|(_, command)| *command)
        };
        let given = context.settings.setup.as_deref();
        let Some(command) = (!workspace.is_checkout)
            .then(|| given.or_else(usual))
            .flatten()
        else {
            return Ok(());
        };
        let (manifests, stamp_file) = (manifests_in(dir)?, workspace.files.git_dir.join(SET_UP));
        let (stamp, last) = (
            fingerprint([&manifests, command]),
            files::read_text(&stamp_file)?,
        );
        if last == stamp
            || given.is_none() && last.is_empty() && manifests == context.first_manifests
        {
            return Ok(());
        }
        if given.is_none() {
            context.notice_once(SET_UP, || format!("the dependencies have changed, so each worker runs `{command}`\nhint: your checkout may need that too; `setup` names another command"))?;
        }
        files::write(&stamp_file, "unfinished")?;
        let (tree, outcome) = (
            workspace.files.tree,
            self.run_command(workspace, command, &|| false)?,
        );
        self.undo_changes(workspace, tree, "the set-up command")?;
        // After a guess that failed, the checks say whether it matters.
        ensure!(
            outcome.passed || given.is_none(),
            SetupFailed(format!(
                "the set-up command `{command}` failed:\n{}",
                outcome.digest
            ))
        );
        files::write(&stamp_file, stamp)
    }
}

pub fn manifests_in(dir: &Path) -> Result<String> {
    let contents = MANIFESTS
        .split_whitespace()
        .map(|name| files::read_untrusted(&dir.join(name)).map(Option::unwrap_or_default));
    Ok(fingerprint(contents.collect::<Result<Vec<_>>>()?))
}

/// A story's fault if it changed the manifests, and otherwise the settings'.
#[derive(Debug)]
pub struct SetupFailed(pub String);

impl std::fmt::Display for SetupFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\nhint: correct `setup` in ralph.toml", self.0)
    }
}

/// A virtualenv names its own place in its scripts, and the project's in an editable install.
fn relocate_virtualenv(venv: &Path, from: &Path, to: &Path) -> Result<()> {
    let packages = files::children(&venv.join("lib"))
        .into_iter()
        .flat_map(|python| files::children(&python.join("site-packages")));
    let is_pointer = |path: &PathBuf| {
        [".pth", ".egg-link", "_finder.py"]
            .iter()
            .any(|ending| path.to_string_lossy().ends_with(ending))
    };
    for path in files::children(&venv.join("bin"))
        .into_iter()
        .chain(packages.filter(is_pointer))
    {
        let text = files::read_untrusted(&path)?
            .and_then(|content| String::from_utf8(content).ok())
            .unwrap_or_default();
        if text.contains(&*from.to_string_lossy()) && !text.contains(&*to.to_string_lossy()) {
            files::write(
                &path,
                text.replace(&*from.to_string_lossy(), &to.to_string_lossy()),
            )?;
        }
    }
    Ok(())
}
