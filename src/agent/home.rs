//! An agent's own folder: it must write its state there, and must not write its settings or hooks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::files;
use crate::process::sandbox::{Access, Policy};

#[derive(Default)]
pub struct Home {
    pub dir: PathBuf,
    /// The variable that moves `dir`, and the name that the CLI adds to it.
    pub(super) variable: (&'static str, &'static str),
    /// Entries of `dir` that decide what later sessions run. Folders end in `/`.
    pub(super) settings: &'static [&'static str],
    /// The same, for entries that cannot be stood in for by an empty one.
    pub(super) optional_settings: &'static [&'static str],
    pub(super) logins: &'static [&'static str],
    /// Files from elsewhere that it looks for in `dir` once that has moved.
    pub(super) companions: Vec<PathBuf>,
    pub(super) other_state: Vec<PathBuf>,
    /// A file among its settings elsewhere that it must either find or write, and what it would hold.
    pub(super) prerequisite: Option<(PathBuf, &'static str)>,
    /// Its settings and hooks within a project.
    pub project_settings: &'static [&'static str],
    /// Only its settings here can name one more MCP server.
    pub names_tool_servers: bool,
    /// Credentials that are otherwise withheld, and that it logs in with.
    pub login_variables: Vec<&'static str>,
    pub login_paths: Vec<PathBuf>,
}

impl Home {
    pub fn login_files(&self) -> impl Iterator<Item = PathBuf> {
        self.logins.iter().map(|name| self.dir.join(name))
    }

    /// Lets it log in through Bedrock or Vertex, if `switch` says that it does.
    pub(super) fn with_cloud(mut self, switch: &str, cloud: Cloud) -> Self {
        if std::env::var(switch).is_ok_and(|value| !["", "0", "false"].contains(&value.as_str())) {
            let (prefix, folder) = match cloud {
                Cloud::Amazon => ("AWS_", ".aws"),
                Cloud::Google => ("GOOGLE_", ".config/gcloud"),
            };
            self.login_variables.extend(
                crate::process::sandbox::places::CREDENTIAL_VARIABLES
                    .iter()
                    .filter(|name| name.starts_with(prefix)),
            );
            self.login_paths.push(files::home().join(folder));
        }
        self
    }

    fn all_settings(&self) -> impl Iterator<Item = &'static str> {
        self.settings
            .iter()
            .chain(self.optional_settings)
            .map(|name| name.trim_end_matches('/'))
    }

    fn open_other_state(&self, policy: &mut Policy) -> Result<()> {
        self.other_state
            .iter()
            .chain([&self.dir])
            .try_for_each(|dir| files::make_private(dir))?;
        if let Some((path, content)) = self
            .prerequisite
            .as_ref()
            .filter(|(path, _)| !path.exists())
        {
            files::write(path, content)?;
        }
        policy.set(Access::Write, &self.other_state);
        Ok(())
    }

    /// Opens the real folder, but for its settings. Those that are missing are made empty, so that the agent cannot make them.
    pub fn share(&self, policy: &mut Policy) -> Result<()> {
        self.open_other_state(policy)?;
        for (name, path) in self
            .settings
            .iter()
            .map(|name| (name, self.dir.join(name)))
            .filter(|(_, path)| !files::is_present(path))
        {
            match name.rsplit_once('.') {
                _ if name.ends_with('/') => files::make_private(&path)?,
                Some((_, "json")) => files::write(&path, "{}\n")?,
                _ => files::write(&path, "")?,
            }
        }
        policy.set(Access::Write, [&self.dir]).set(
            Access::Read,
            self.all_settings().map(|name| self.dir.join(name)),
        );
        Ok(())
    }

    /// Gives it a new folder under `parent`, with links to its login and its settings and nothing else.
    pub fn isolate(&self, parent: &Path, policy: &mut Policy) -> Result<PrivateHome> {
        self.open_other_state(policy)?;
        let (variable, added) = self.variable;
        let dir = parent.join(added);
        files::remove(parent)?;
        files::make_private(&dir)?;
        for name in self
            .all_settings()
            .chain(self.logins.iter().copied())
            .filter(|name| self.dir.join(name).exists())
        {
            std::os::unix::fs::symlink(self.dir.join(name), dir.join(name))?;
        }
        for file in self.companions.iter().filter(|file| file.is_file()) {
            files::copy_all(
                &files::resolved(file),
                &dir.join(file.file_name().unwrap_or_default()),
            )?;
        }
        policy.set(
            Access::Read,
            self.all_settings().map(|name| self.dir.join(name)),
        );
        policy
            .set(Access::Write, [parent])
            .set(Access::Write, self.login_files());
        let logins = self
            .logins
            .iter()
            .map(|name| (dir.join(name), self.dir.join(name)))
            .collect();
        Ok(PrivateHome {
            variable: (variable, parent.into()),
            logins,
        })
    }
}

pub(super) enum Cloud {
    Amazon,
    Google,
}

pub struct PrivateHome {
    pub variable: (&'static str, OsString),
    /// Each login file's link, and the real file.
    logins: Vec<(PathBuf, PathBuf)>,
}

impl PrivateHome {
    /// A renewed login may have replaced its link. The old token no longer works, so the new one must be kept.
    pub fn keep_login(&self) -> Result<()> {
        for (renewed, real) in self
            .logins
            .iter()
            .filter(|(link, real)| !link.is_symlink() && real.is_file())
        {
            if let Some(content) = files::read(renewed)? {
                files::replace(&files::resolved(real), content)?;
            }
        }
        Ok(())
    }
}
