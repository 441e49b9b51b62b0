//! Finds the projects in a repository, and asks each stack for their checks and installs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use serde_json::Value;

use super::{Check, Install, Kind, PACKAGE_FILES, STACKS, Stack, globs, stacks};
use crate::model::{files, regex};

/// A project deeper than this is taken for a part of another.
const DEEPEST_PROJECT: usize = 5;
/// Far enough for the tests of the deepest project.
const DEEPEST_FILE: usize = 12;

/// The files of a repository that git does not ignore, and the projects among them.
pub struct Projects {
    root: PathBuf,
    files: BTreeSet<PathBuf>,
    /// The folders with a manifest, and the top.
    folders: BTreeSet<PathBuf>,
    /// The project that the user is in. Only it and those inside it count.
    focus: PathBuf,
}

impl Projects {
    /// Looks through the repository at `root`, for a user who is in its folder `started_in`.
    pub fn find(root: &Path, started_in: &Path) -> Self {
        let files = list_files(root, started_in);
        let mut folders = BTreeSet::from([PathBuf::new()]);
        for file in &files {
            if super::is_manifest(file) {
                folders.extend(file.parent().map(Path::to_owned));
            }
        }
        let focus = started_in.ancestors().find(|it| folders.contains(*it));
        let mut projects = Self {
            root: root.to_owned(),
            focus: focus.unwrap_or(Path::new("")).to_owned(),
            files,
            folders,
        };
        // A folder with a manifest and nothing to check, such as one for scripts, is not what the user means.
        while projects.focus != Path::new("") && projects.checks().is_empty() {
            projects.focus.pop();
        }
        projects
    }

    /// Notes that `file` now `exists`, or not, which saves a walk through a large repository.
    /// Returns false if it may change what the projects are, or which files count.
    pub fn follow(&mut self, file: &Path, exists: bool) -> bool {
        let is_in_known_folder = file
            .parent()
            .is_some_and(|folder| self.below(folder).next().is_some());
        if super::is_manifest(file) || file.ends_with(".gitignore") || !is_in_known_folder {
            return false;
        }
        if exists {
            self.files.insert(file.to_owned());
        } else {
            self.files.remove(file);
        }
        true
    }

    /// The project that the user is in. Empty for the whole repository.
    pub fn focus(&self) -> &Path {
        &self.focus
    }

    /// The checks of each project from the top down, cheapest first.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for folder in self.in_focus() {
            checks.extend(STACKS.iter().flat_map(|stack| (stack.checks)(&folder)));
        }
        for folder in self.in_focus() {
            checks.extend(stacks::tasks::checks(&folder, &checks));
        }
        checks.sort_by_key(|check| (check.dir.clone(), check.kind));
        checks
    }

    /// Every manifest and lock file.
    pub fn package_files(&self) -> Vec<PathBuf> {
        let is_package_file = |path: &&PathBuf| super::is_package_file(path);
        self.files.iter().filter(is_package_file).cloned().collect()
    }

    pub fn installs(&self) -> Vec<Install> {
        let mut installs: Vec<Install> = Vec::new();
        for folder in self.in_focus() {
            for (stack, names) in STACKS.iter().zip(&*PACKAGE_FILES) {
                let Some(mut install) = (stack.install)(&folder) else {
                    continue;
                };
                let is_input = |path: &&PathBuf| {
                    names.manifests.matches(path) || names.lock_files.matches(path)
                };
                install.inputs = self.below(&install.dir).filter(is_input).cloned().collect();
                // The members of a monorepo share one install.
                if !installs.contains(&install) {
                    installs.push(install);
                }
            }
        }
        installs
    }

    fn in_focus(&self) -> impl Iterator<Item = Folder<'_>> {
        let counts = |dir: &&PathBuf| {
            dir.strip_prefix(&self.focus)
                .is_ok_and(|inner| inner.iter().count() <= DEEPEST_PROJECT && !is_aside(inner))
        };
        self.folders.iter().filter(counts).map(|dir| Folder {
            projects: self,
            dir,
        })
    }

    fn below<'a>(&'a self, dir: &Path) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
        let dir = dir.to_owned();
        self.files
            .range(dir.clone()..)
            .take_while(move |path| path.starts_with(&dir))
    }
}

fn list_files(root: &Path, started_in: &Path) -> BTreeSet<PathBuf> {
    let start = root.join(started_in);
    let may_enter = move |entry: &ignore::DirEntry| {
        let path = entry.path();
        if !entry.file_type().is_some_and(|it| it.is_dir()) || start.starts_with(path) {
            return true;
        }
        let name = entry.file_name().to_string_lossy();
        let is_installed = super::dependency_folders()
            .chain(super::cache_folders())
            .any(|it| it == name);
        // A folder with a `.github` of its own is a copy of another repository.
        let is_foreign = [".git", ".github"].iter().any(|it| path.join(it).exists());
        !name.starts_with('.') && !is_installed && !is_foreign
    };
    let walk = ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .git_ignore(true)
        .git_exclude(true)
        .require_git(false)
        .max_depth(Some(DEEPEST_FILE + started_in.iter().count()))
        .filter_entry(may_enter)
        .build_parallel();
    let (sender, found) = mpsc::channel();
    walk.run(|| {
        Box::new(|entry| {
            if let Ok(entry) = entry
                && entry.file_type().is_some_and(|it| !it.is_dir())
                && let Ok(path) = entry.path().strip_prefix(root)
            {
                let _ = sender.send(path.to_owned());
            }
            ignore::WalkState::Continue
        })
    });
    found.try_iter().collect()
}

/// Whether projects in `dir` are there to be read or tested on, and are no part of the product.
fn is_aside(dir: &Path) -> bool {
    let aside = regex!(
        r"(?ix) ^(?: _.* | \{.* | (?:.*[-_])?(?:fixtures?|examples?|samples?|e2e) | test[-_]?data | tests? | specs? | evals? | bench(?:es|marks?)? | fuzz
            | templates? | demos? | playgrounds? | docs? | third[-_]?party | externals? | attic | archived? | deprecated | build | dist | out | target )$"
    );
    dir.iter()
        .any(|name| aside.is_match(&name.to_string_lossy()))
}

/// One folder of a repository, as a stack sees it.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a> {
    projects: &'a Projects,
    pub dir: &'a Path,
}

impl<'a> Folder<'a> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.projects.root.join(self.dir).join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The first of the space-separated `names` that is here.
    pub fn first_of(&self, names: &'static str) -> Option<&'static str> {
        names.split_whitespace().find(|name| self.has(name))
    }

    /// The names of the files directly in this folder that match one of the space-separated `patterns`.
    pub fn matching(&self, patterns: &'static str) -> Vec<String> {
        let wanted = globs(patterns.split_whitespace());
        let children = files::children(&self.path(""));
        let names = children
            .iter()
            .filter_map(|path| path.file_name()?.to_str());
        names
            .filter(|name| wanted.matches(name.as_ref()))
            .map(str::to_owned)
            .collect()
    }

    /// Empty for a file that is missing or cannot be read: the tool that needs it will say so.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_default()
    }

    pub fn toml(&self, name: &str) -> Value {
        toml::from_str(&self.read(name)).unwrap_or_default()
    }

    pub fn is_focus(&self) -> bool {
        self.dir == self.projects.focus
    }

    /// The folders above this one, nearest first.
    pub fn above(&self) -> impl Iterator<Item = Folder<'a>> + use<'a> {
        let projects = self.projects;
        self.dir
            .ancestors()
            .skip(1)
            .map(move |dir| Folder { projects, dir })
    }

    /// The folders above this one whose checks count too.
    pub fn checked_above(&self) -> impl Iterator<Item = Folder<'a>> + use<'a> {
        self.above()
            .filter(|it| it.dir.starts_with(&it.projects.focus))
    }

    /// This folder's path from `outer`, which is above it.
    pub fn path_from(&self, outer: &Folder) -> &'a Path {
        self.dir.strip_prefix(outer.dir).unwrap_or(self.dir)
    }

    /// All files in and below this folder, by their paths from it.
    pub fn files(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let dir = self.dir;
        self.projects
            .below(dir)
            .filter_map(move |path| path.strip_prefix(dir).ok())
    }

    /// The folders below this one that hold another project of `stack`, by their paths from it.
    pub fn inner_projects(&self, stack: &Stack) -> Vec<&'a Path> {
        let manifests = globs(stack.manifests.split_whitespace());
        let inner = self
            .files()
            .filter(|path| manifests.matches(path))
            .filter_map(Path::parent);
        let unique: BTreeSet<_> = inner.filter(|dir| !dir.as_os_str().is_empty()).collect();
        // A list of requirements among the tests does not make those a project.
        unique
            .into_iter()
            .filter(|dir| !(dir.iter().count() == 1 && super::is_test_file(dir)))
            .collect()
    }

    /// The files with one of the space-separated `extensions` that are not in an inner project of `stack`.
    pub fn sources(&self, stack: &Stack, extensions: &str) -> Vec<&'a Path> {
        let inner = self.inner_projects(stack);
        let is_own = |path: &&Path| {
            extensions
                .split(' ')
                .any(|it| path.extension() == Some(it.as_ref()))
                && !inner.iter().any(|dir| path.starts_with(dir))
        };
        self.files().filter(is_own).collect()
    }

    /// The first line that runs `command` in the CI, hooks or tasks of this folder or one above, and the file that has it.
    pub fn automation(&self, command: &str) -> Option<Mention> {
        const FILES: &str = ".gitlab-ci.yml .circleci/config.yml .pre-commit-config.yaml lefthook.yml .lefthook.yml .husky/pre-commit .husky/pre-push .ci/run";
        for folder in std::iter::once(*self).chain(self.above()) {
            let mut paths = files::children(&folder.path(".github/workflows"));
            paths.extend(
                FILES
                    .split(' ')
                    .chain(super::task_files())
                    .map(|name| folder.path(name)),
            );
            for path in paths {
                let text = read(&path);
                let runs_it =
                    |line: &&str| line.contains(command) && !line.trim_start().starts_with('#');
                if let Some(line) = text.lines().find(runs_it) {
                    let file = path.strip_prefix(&self.projects.root).unwrap_or(&path);
                    return Some(Mention {
                        line: line.to_owned(),
                        reason: format!("{} runs it", file.display()),
                    });
                }
            }
        }
        None
    }

    pub fn check(
        &self,
        kind: Kind,
        command: impl Into<String>,
        reason: impl Into<String>,
    ) -> Check {
        Check {
            command: command.into(),
            dir: self.dir.to_owned(),
            kind,
            reason: reason.into(),
        }
    }

    pub fn install(&self, command: impl Into<String>, fills: Option<&str>) -> Install {
        let command = command.into();
        Install {
            by_hand: command.clone(),
            fallback: None,
            command,
            dir: self.dir.to_owned(),
            fills: fills.map(|name| self.dir.join(name)),
            inputs: Vec::new(),
        }
    }
}

/// A line of a project's own automation.
pub(super) struct Mention {
    pub line: String,
    pub reason: String,
}

pub(super) fn read(path: &Path) -> String {
    let text = files::read_text(path).unwrap_or_default();
    text.trim_start_matches('\u{feff}').to_owned()
}
