//! The three files that only the runner writes: the PRD, the progress log, and the patterns in `AGENTS.md`.
//!
//! They never conflict, because an attempt's work is taken without them and they are written anew on top.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::backlog::{Backlog, Story};
use crate::git::{Merged, Repo};
use crate::journal::Reporter;
use crate::memory::{self, patterns, progress};
use crate::model::{ObjectId, Work, files, regex};
use crate::{config, skill};

pub struct Book {
    /// In the checkout.
    pub path: PathBuf,
    /// From the top of the checkout, if it is inside.
    pub inside: Option<PathBuf>,
    /// An ignored or outside book is kept up to date on disk and never committed.
    pub is_loose: bool,
}

impl Book {
    fn locate(repo: &Repo, path: &Path) -> Result<Self> {
        let path = files::resolved(path);
        let is_ours = Repo::discover(path.parent().unwrap_or(&path))?
            .is_some_and(|around| around.root == repo.root);
        let inside = repo.relative(&path).filter(|_| is_ours);
        Ok(Self {
            is_loose: inside.as_ref().is_none_or(|inside| repo.is_ignored(inside)),
            path,
            inside,
        })
    }

    pub fn in_git(&self) -> Option<&Path> {
        self.inside.as_deref().filter(|_| !self.is_loose)
    }

    /// As an agent or a person would name it.
    pub fn name(&self) -> String {
        self.inside
            .as_ref()
            .unwrap_or(&self.path)
            .display()
            .to_string()
    }

    pub fn within(&self, dir: &Path) -> PathBuf {
        self.inside
            .as_ref()
            .map_or(self.path.clone(), |inside| dir.join(inside))
    }

    fn read(&self, repo: &Repo, tree: ObjectId) -> Result<Option<Vec<u8>>> {
        self.in_git()
            .map_or_else(|| files::read(&self.path), |inside| repo.read(tree, inside))
    }

    /// Makes its copy in `dir` hold `content`. An empty book need not exist.
    fn place(&self, dir: &Path, content: &[u8]) -> Result<()> {
        let path = self.within(dir);
        if files::read_untrusted(&path)?.unwrap_or_default() == content {
            return Ok(());
        }
        files::clear_way(dir, &path)?;
        if content.is_empty() {
            files::remove(&path)
        } else {
            files::reinstate(&path, content)
        }
    }
}

/// The branch at one moment, real or foreseen.
#[derive(Clone)]
pub struct State {
    pub commit: Option<ObjectId>,
    /// The commit's tree, with ralph's own uncommitted files on top.
    pub tree: ObjectId,
    pub backlog: Backlog,
    pub progress: Arc<Vec<u8>>,
    pub agents: Arc<Vec<u8>>,
}

/// What a story adds to the books.
pub struct Entry {
    pub story_key: String,
    pub text: String,
    pub patterns: Vec<String>,
}

pub struct Books {
    pub repo: Arc<Repo>,
    pub prd: Book,
    pub progress: Book,
    pub agents: Book,
}

impl Books {
    pub fn locate(repo: &Arc<Repo>, prd: &Path) -> Result<Self> {
        Ok(Self {
            prd: Book::locate(repo, prd)?,
            progress: Book::locate(repo, &prd.with_file_name(memory::PROGRESS_FILE))?,
            agents: Book::locate(repo, &repo.root.join(memory::AGENTS_FILE))?,
            repo: Arc::clone(repo),
        })
    }

    /// The PRD and the log, from the top of the checkout.
    pub fn ledgers(&self) -> Vec<&Path> {
        [&self.prd, &self.progress]
            .into_iter()
            .filter_map(|book| book.inside.as_deref())
            .collect()
    }

    /// Whether `path` is one of ralph's own files, which may be uncommitted when a run starts.
    pub fn is_own(&self, path: &Path) -> bool {
        let folder = self.prd.inside.as_ref().and_then(|prd| prd.parent());
        let beside_prd = |names: &str| {
            folder.is_some_and(|folder| names.split(' ').any(|name| path == folder.join(name)))
        };
        let is_archived = folder
            .is_some_and(|folder| path.starts_with(folder.join(super::archive::FOLDER)))
            && self
                .ledgers()
                .iter()
                .any(|ledger| ledger.file_name() == path.file_name());
        [&self.prd, &self.progress, &self.agents]
            .iter()
            .any(|book| book.inside.as_deref() == Some(path))
            || path == Path::new(config::FILE)
            || Path::new(skill::FOLDER)
                .parent()
                .is_some_and(|own| path.starts_with(own))
            || is_archived
            || path.parent() == Some(Path::new("tasks"))
                && path
                    .file_name()
                    .is_some_and(|name| regex!(r"^prd-.*\.md$").is_match(&name.to_string_lossy()))
            || beside_prd(super::archive::LAST_BRANCH)
            || folder.is_some_and(|folder| folder.ends_with("ralph"))
                && beside_prd("ralph.sh prompt.md CLAUDE.md")
    }

    /// Reads the books from `tree`, and the loose ones from the checkout.
    pub fn load(&self, commit: Option<ObjectId>, tree: ObjectId) -> Result<State> {
        let prd = self.prd.read(&self.repo, tree)?.with_context(|| {
            format!(
                "{} is gone\nhint: put it back, or pass `--prd`",
                self.prd.name()
            )
        })?;
        self.load_with(commit, tree, prd)
    }

    pub fn load_with(
        &self,
        commit: Option<ObjectId>,
        tree: ObjectId,
        prd: Vec<u8>,
    ) -> Result<State> {
        let read = |book: &Book| {
            book.read(&self.repo, tree)
                .map(|content| Arc::new(content.unwrap_or_default()))
        };
        let backlog = Backlog::parse(prd).with_context(|| self.prd.name())?;
        Ok(State {
            commit,
            tree,
            backlog,
            progress: read(&self.progress)?,
            agents: read(&self.agents)?,
        })
    }

    /// `state` with its tree brought into line with its PRD and its log.
    pub fn bind(&self, state: State) -> Result<State> {
        let prd = state.backlog.text();
        let contents = [
            (&self.prd, prd.as_bytes()),
            (&self.progress, &state.progress[..]),
        ];
        let in_git: Vec<_> = contents
            .into_iter()
            .filter(|(_, content)| !content.is_empty())
            .filter_map(|(book, content)| Some((book.in_git()?, content)))
            .collect();
        Ok(State {
            tree: self.repo.write(state.tree, &in_git)?,
            ..state
        })
    }

    /// The tree that an agent left, without what it did to the books.
    pub fn strip(&self, base: ObjectId, found: ObjectId) -> Result<Work> {
        let tree = self.repo.graft(
            found,
            base,
            [&self.prd, &self.progress]
                .into_iter()
                .filter_map(Book::in_git),
        )?;
        Ok(Work {
            base,
            tree: self.with_patterns_of(base, tree)?,
        })
    }

    /// `tree` with the marked section of `AGENTS.md` as `source` has it.
    fn with_patterns_of(&self, source: ObjectId, tree: ObjectId) -> Result<ObjectId> {
        let Some(path) = self
            .agents
            .in_git()
            .filter(|path| self.repo.entry(source, path) != self.repo.entry(tree, path))
        else {
            return Ok(tree);
        };
        let [original, edited] =
            [source, tree].map(|tree| self.repo.read(tree, path).map(Option::unwrap_or_default));
        let (edited, original) = (edited?, original?);
        let mended = patterns::with_section_of(&original, &edited);
        if mended == edited {
            Ok(tree)
        } else {
            self.repo.write(tree, &[(path, &mended)])
        }
    }

    /// Replays `work` on `state`.
    pub fn merge(&self, work: Work, state: &State) -> Result<Merged> {
        let touches_agents = self.agents.in_git().is_some_and(|path| {
            self.repo.entry(work.base, path) != self.repo.entry(work.tree, path)
        });
        if !touches_agents || work.base == state.tree {
            return self.repo.merge(work, state.tree);
        }
        // With the same patterns on all three sides, only the agents' own edits can conflict.
        let [base, tree] =
            [work.base, work.tree].map(|tree| self.with_patterns_of(state.tree, tree));
        self.repo.merge(
            Work {
                base: base?,
                tree: tree?,
            },
            state.tree,
        )
    }

    /// The state that follows `state` when a story lands as `tree`. `None` if the story is no longer there.
    pub fn record(&self, state: &State, tree: ObjectId, entry: &Entry) -> Result<Option<State>> {
        let Some(story) = state.backlog.with_key(&entry.story_key) else {
            return Ok(None);
        };
        let mut next = State {
            tree,
            progress: progress::append(&state.progress, &entry.text).into(),
            ..state.clone()
        };
        next.backlog.mark(story.index);
        if let Some(path) = self.agents.in_git().filter(|_| !entry.patterns.is_empty()) {
            next.agents = self.repo.read(tree, path)?.unwrap_or_default().into();
        }
        if let Some((log, agents)) = (!entry.patterns.is_empty())
            .then(|| patterns::merge(&next.progress, &next.agents, &entry.patterns))
            .flatten()
        {
            next.tree = self
                .agents
                .in_git()
                .map_or(Ok(tree), |path| self.repo.write(tree, &[(path, &agents)]))?;
            (next.progress, next.agents) = (log.into(), agents.into());
        }
        self.bind(next).map(Some)
    }

    /// Writes the PRD and the log in `dir`: the loose ones, and the others too if `all`.
    pub fn place(&self, dir: &Path, state: &State, all: bool) -> Result<()> {
        for book in [&self.prd, &self.progress]
            .into_iter()
            .filter(|book| (all || book.is_loose) && self.has_copy(book, dir))
        {
            let prd = std::ptr::eq(book, &self.prd).then(|| state.backlog.text());
            book.place(
                dir,
                prd.as_ref().map_or(&state.progress[..], String::as_bytes),
            )?;
        }
        Ok(())
    }

    /// Leaves the checkout's PRD to the user, but for any mark on the `open` stories.
    pub fn withdraw_marks<'a>(
        &self,
        open: impl Iterator<Item = &'a Story>,
        reporter: &Reporter,
    ) -> Result<()> {
        let Ok(found) = Backlog::load(&self.prd.path) else {
            return Ok(());
        };
        let Some((reopened, ids)) = found.without_marks(open)? else {
            return Ok(());
        };
        files::reinstate(&self.prd.path, reopened.text())?;
        reporter.notice(never_verified(&ids))
    }

    /// An ignored `AGENTS.md` gets the patterns on disk, around whatever its user has written since.
    pub fn place_loose_patterns(&self, state: &State) -> Result<()> {
        if !self.agents.is_loose {
            return Ok(());
        }
        let current = files::read_untrusted(&self.agents.path)?.unwrap_or_default();
        self.agents.place(
            &self.repo.root,
            &patterns::with_section_of(&state.agents, &current),
        )
    }

    pub fn has_copy(&self, book: &Book, dir: &Path) -> bool {
        book.inside.is_some() || dir == self.repo.root
    }

    /// Whether a loose book in the checkout, or any if `all`, is not as `state` has it.
    pub fn were_edited(&self, state: &State, all: bool) -> Result<bool> {
        let differs = |book: &Book, content: &dyn Fn() -> Vec<u8>| -> Result<bool> {
            Ok((all || book.is_loose)
                && files::read_untrusted(&book.path)?.unwrap_or_default() != content())
        };
        Ok(differs(&self.prd, &|| state.backlog.text().into())?
            || differs(&self.progress, &|| state.progress.to_vec())?)
    }
}

pub fn never_verified(ids: &str) -> String {
    format!("{ids} was marked done but never verified, so it is open again")
}
