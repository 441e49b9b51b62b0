//! Where an attempt happens, and what a process there may touch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{AttemptContext, Guard, Keeper, RunContext};
use crate::git::{self, Worktree};
use crate::model::{AgentKind, Globs, ObjectId, files};
use crate::process::Child;
use crate::process::sandbox::{Access, Backend, Policy};

pub struct Workspace {
    pub files: Worktree,
    /// Whether these are the user's own files.
    pub is_checkout: bool,
    /// Trees that were undone, for whoever wants to look at what was in them.
    pub displaced: Vec<ObjectId>,
    pub keeper: Keeper,
    /// For what belongs to this workspace and not in it.
    pub scratch: PathBuf,
    /// Ignored paths that an agent made and that no tool is known to generate.
    strays: BTreeSet<PathBuf>,
    /// Put back before each snapshot, which would run them.
    unconfined_scripts: Vec<PathBuf>,
    /// The hooks and agent settings that lie within it.
    pub settings_paths: Vec<PathBuf>,
}

impl Workspace {
    /// `backups` is where small ignored files are copied. `unkept` are paths that something else looks after.
    pub fn new(
        context: &RunContext,
        files: Worktree,
        name: &str,
        backups: Option<PathBuf>,
        unkept: &[&Path],
    ) -> Result<Self> {
        let scratch = context.scratch().join(name);
        files::make_private(&scratch.join("tmp"))?;
        let state_dir = context.repo.relative(&context.reporter.journal.dir);
        let unkept = unkept
            .iter()
            .map(|path| path.to_path_buf())
            .chain(state_dir)
            .collect();
        let keeper = Keeper::new(
            backups.unwrap_or_else(|| scratch.join("kept")),
            Globs::new(&context.settings.artifacts)?,
            unkept,
        );
        let is_checkout = files.dir == context.repo.root;
        Ok(Self {
            files,
            is_checkout,
            displaced: Vec::new(),
            keeper,
            scratch,
            strays: BTreeSet::new(),
            unconfined_scripts: context.unconfined_scripts.clone(),
            settings_paths: Guard::settings_paths(context),
        })
    }

    pub fn temporary_dir(&self) -> PathBuf {
        self.scratch.join("tmp")
    }

    /// Notes the ignored files as they are, before a child runs.
    pub fn watch(&mut self) -> Result<()> {
        self.files.identify_ignored(&self.strays);
        self.keeper.back_up(
            &self.files.dir,
            self.files.ignored_now.difference(&self.strays),
            &self.unconfined_scripts,
        )
    }

    pub fn note_strays(&mut self, ignored_before: &BTreeSet<PathBuf>) {
        let is_new = |path: &&PathBuf| {
            !path.ancestors().any(|path| ignored_before.contains(path))
                && !ignored_before.iter().any(|old| old.starts_with(path))
        };
        let inside_old = ignored_before
            .iter()
            .flat_map(|folder| self.keeper.newcomers(&self.files.dir, folder));
        let new: Vec<_> = self
            .files
            .ignored_now
            .difference(ignored_before)
            .filter(is_new)
            .cloned()
            .chain(inside_old)
            .collect();
        self.strays.extend(
            new.into_iter()
                .filter(|path| !self.keeper.is_generated(&self.files.dir, path)),
        );
    }

    /// Runs `step` without the strays, since no commit will hold them. Returns them too.
    pub fn without_strays<T>(
        &mut self,
        step: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<(T, Vec<PathBuf>)> {
        let root = self.files.dir.clone();
        let is_ignored = |path: &Path| {
            path.ancestors()
                .any(|path| self.files.ignored_now.contains(path))
        };
        let is_reachable = |path: &Path| files::is_really_at(&root.join(path));
        let present: Vec<_> = self
            .strays
            .iter()
            .filter(|path| is_ignored(path) && is_reachable(path))
            .cloned()
            .collect();
        let outcome = self.keeper.hide(&root, &present).and_then(|()| step(self));
        self.keeper.unhide(&root)?;
        Ok((outcome?, present))
    }

    /// Moves out any ignored hook, skill or agent setting that an agent made: no commit would show it, yet it would run.
    pub fn evict_planted_settings(&mut self, shelf: &Path) -> Result<Vec<PathBuf>> {
        let skills = PathBuf::from(crate::skill::FOLDER);
        let inside = |stray: &PathBuf| -> Vec<PathBuf> {
            let overlapping = self
                .settings_paths
                .iter()
                .chain([&skills])
                .filter(|path| path.starts_with(stray) || stray.starts_with(path));
            overlapping.map(|path| path.max(stray).clone()).collect()
        };
        let planted: Vec<_> = self
            .strays
            .iter()
            .flat_map(inside)
            .filter(|path| files::is_really_at(&self.files.dir.join(path)))
            .collect();
        planted
            .iter()
            .try_for_each(|path| files::relocate(&self.files.dir.join(path), &shelf.join(path)))?;
        Ok(planted)
    }

    /// Keeps tools in a worktree from reaching back into the checkout for code or build output.
    fn isolation(&self, checkout: &Path) -> Vec<(&'static str, OsString)> {
        let dir = &self.files.dir;
        let here = |path: PathBuf| {
            path.strip_prefix(checkout)
                .ok()
                .map(|inner| dir.join(inner))
                .filter(|moved| moved.exists())
                .unwrap_or(path)
        };
        let paths = |name: &str| {
            std::env::var_os(name)
                .iter()
                .flat_map(std::env::split_paths)
                .map(here)
                .collect::<Vec<_>>()
        };
        // These come before an editable install, which points at the checkout.
        let is_python = ["pyproject.toml", "setup.py", "setup.cfg"]
            .iter()
            .any(|name| dir.join(name).exists());
        let sources = [dir.join("src"), dir.clone()]
            .into_iter()
            .filter(|folder| is_python && folder.is_dir());
        let lists = [
            ("PATH", paths("PATH")),
            ("VIRTUAL_ENV", paths("VIRTUAL_ENV")),
            ("PYTHONPATH", sources.chain(paths("PYTHONPATH")).collect()),
            (
                "CARGO_TARGET_DIR",
                dir.join("Cargo.toml")
                    .exists()
                    .then(|| dir.join("target"))
                    .into_iter()
                    .collect(),
            ),
        ];
        lists
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty())
            .filter_map(|(name, paths)| Some((name, std::env::join_paths(paths).ok()?)))
            .collect()
    }
}

impl AttemptContext<'_> {
    /// Gives `child` its environment and its sandbox. `logins` are the withheld variables that it may have.
    pub fn confine<'c>(
        &self,
        workspace: &Workspace,
        child: &'c mut Child,
        access: Access,
        logins: &[&str],
    ) -> Result<&'c mut Policy> {
        let (context, dir) = (self.context, &workspace.files.dir);
        let passed: Vec<_> = logins
            .iter()
            .map(|name| (*name).to_owned())
            .chain(context.settings.pass_env.clone())
            .collect();
        child.withhold_credentials(&passed);
        // The built-in agent could read its key through a check that it has written.
        if context
            .settings
            .named_agents()
            .any(|kind| kind == Some(AgentKind::Builtin))
        {
            child.env.extend(
                context
                    .settings
                    .guarded_key()
                    .filter(|key| !passed.contains(key))
                    .map(|key| (key, None)),
            );
        }
        child
            .env
            .extend(git::REPOSITORY_VARIABLES.map(|name| (name.to_owned(), None)));
        if !workspace.is_checkout {
            child.env.extend(
                workspace
                    .isolation(&context.repo.root)
                    .into_iter()
                    .map(|(name, value)| (name.to_owned(), Some(value))),
            );
        }
        files::make_private(&workspace.temporary_dir())?;
        child
            .set("TMPDIR", workspace.temporary_dir())
            .set("RALPH_ATTEMPT", self.number.to_string());
        // nyc would otherwise write in the home folder.
        child.set("SPAWN_WRAP_SHIM_ROOT", workspace.temporary_dir());
        child.set(
            "RALPH_STORY_ID",
            self.story
                .map(|story| story.reference().id)
                .unwrap_or_default(),
        );

        let policy = child.policy.insert(context.policy.clone());
        policy
            .set(Access::Hidden, self.hidden)
            .set(Access::Read, [&workspace.scratch])
            .set(access, [dir])
            .set(Access::Write, [workspace.temporary_dir()]);
        let allowed = Globs::new(self.story.iter().flat_map(|story| &story.allow_changes))?;
        let settings = workspace
            .settings_paths
            .iter()
            .filter(|path| !Guard::is_opened(path, &allowed, self.story))
            .map(|path| dir.join(path));
        let read_only = workspace
            .files
            .git_paths()
            .into_iter()
            .chain(settings.filter(|path| path.exists() && files::resolved(path) == *path));
        // Under Landlock a hole would stop new files beside it; there the guard alone catches these.
        policy.set(
            Access::Read,
            read_only
                .filter(|path| context.backend() != Backend::Landlock || !path.starts_with(dir)),
        );
        Ok(policy)
    }
}
