//! The branch as the runner knows it. Only the dispatcher holds it.
//!
//! Its state is a commit, with what waits for the next one on top: ralph's own files as the user
//! left them, stories that were added, and skills that were learned.
//! `landing.rs` moves it, and `edits.rs` takes in what the user does meanwhile.

use std::path::PathBuf;

use anyhow::Result;

use super::crash_record::CrashRecord;
use super::edits::LastSeen;
use super::follow::Adopted;
use super::start::{self, Changed};
use super::{Scope, archive};
use crate::attempt::{ProjectState, RunnerFiles};
use crate::backlog::Backlog;
use crate::context::RunContext;
use crate::git::Signing;
use crate::library::Library;
use crate::model::{Amendment, Author, Event, ObjectId, text};

pub struct Branch<'a> {
    pub(super) context: &'a RunContext,
    pub(super) files: &'a RunnerFiles,
    pub(super) record: &'a CrashRecord,
    pub name: &'a str,
    pub(super) signing: Signing,
    pub(super) state: ProjectState,
    /// The uncommitted files that came from the checkout, and that it can therefore give up.
    pub(super) adopted: Vec<Adopted>,
    /// Those that are in the state and in no file yet.
    pub(super) additions: Vec<Amendment>,
    /// How many of the journal's queued ones those are. They stay queued until a commit holds them.
    pub(super) queued_taken: usize,
    pub(super) last_seen: LastSeen,
    /// The library that the user saw, before the checkout went to the branch.
    pub skills_at_start: Vec<String>,
}

/// How many stories were added to the backlog.
#[derive(Default)]
pub struct Added {
    pub by_user: usize,
    /// An agent may have written these.
    pub by_others: usize,
}

impl<'a> Branch<'a> {
    /// `written` is the PRD as the user sees it. Whatever can refuse a run does so here, before an agent is paid.
    pub fn open(
        context: &'a RunContext,
        files: &'a RunnerFiles,
        record: &'a CrashRecord,
        name: &'a str,
        written: &Backlog,
        scope: Scope,
    ) -> Result<Self> {
        let repo = &context.repo;
        let journal = &context.reporter.journal;
        let signing = repo.rehearse_commit()?;
        let predecessor = archive::predecessor(journal, files, written)?;
        let skills_at_start = Library::of(&repo.root, &journal.dir).names();
        start::reach_branch(&context.settings, files, name, written, scope)?;

        let commit = repo.tip(name)?;
        let mut branch = Self {
            context,
            files,
            record,
            name,
            signing,
            state: files.load_with(commit, repo.tree_of(commit)?, written.clone())?,
            adopted: Vec::new(),
            additions: Vec::new(),
            queued_taken: 0,
            last_seen: LastSeen::default(),
            skills_at_start,
        };
        branch.adopt_own_files()?;
        if let Some(earlier) = predecessor {
            branch.archive(&earlier)?;
        }
        branch.add_written_stories(written)?;
        branch.remember_prd()?;
        Ok(branch)
    }

    pub fn state(&self) -> &ProjectState {
        &self.state
    }

    pub fn backlog(&self) -> &Backlog {
        &self.state.backlog
    }

    /// Whether the user's checkout is on this branch.
    pub fn is_shown(&self) -> Result<bool> {
        self.context.repo.is_on(self.name)
    }

    /// Keeps the PRD, since the user will write the next one over it.
    pub fn remember_prd(&self) -> Result<()> {
        archive::remember(
            &self.context.reporter.journal,
            self.files,
            self.backlog().text().as_bytes(),
        )
    }

    /// Has ralph's own files go in with the next story, as the checkout has them now.
    pub fn adopt_own_files(&mut self) -> Result<()> {
        let repo = &self.context.repo;
        let head = repo.tree_of(repo.head()?)?;
        let tip = repo.tree_of(self.state.commit)?;
        let mut paths = Vec::new();
        for path in Changed::in_checkout(&self.context.settings, self.files)?.own {
            // Where the branch has a version of its own, that one has the run's work in it.
            if !repo.differs(head, tip, &path)? {
                paths.push(path);
            }
        }
        if let Some(prd) = self.files.prd.in_git()
            && repo.entry(tip, prd)?.is_none()
        {
            paths.push(prd.to_owned());
        }
        let earlier = std::mem::take(&mut self.adopted)
            .into_iter()
            .map(|(path, _)| path);
        let tree = repo.graft(self.state.tree, tip, earlier)?;
        self.last_seen = LastSeen::now(self.files);
        self.adopt(repo.with_checkout_files(tree, &paths)?, &paths)
    }

    /// The same for the library alone, once the run itself has written to it.
    pub fn adopt_skills(&mut self) -> Result<()> {
        let paths = Changed::in_checkout(&self.context.settings, self.files)?.in_library();
        self.adopt(
            self.context
                .repo
                .with_checkout_files(self.state.tree, &paths)?,
            &paths,
        )
    }

    /// Takes `tree` as the state's, where it differs from it in the checkout's `paths`.
    pub(super) fn adopt(&mut self, tree: ObjectId, paths: &[PathBuf]) -> Result<()> {
        self.reload(self.state.commit, tree)?;
        self.adopted.retain(|(path, _)| !paths.contains(path));
        for path in paths {
            self.adopted
                .push((path.clone(), self.context.repo.entry(tree, path)?));
        }
        Ok(())
    }

    /// Reads the runner's files again, and adds the stories that are in none of them yet.
    pub(super) fn reload(&mut self, commit: Option<ObjectId>, tree: ObjectId) -> Result<()> {
        self.state = self.files.load(commit, tree)?;
        let additions = std::mem::take(&mut self.additions);
        self.add(&additions)?;
        Ok(())
    }

    fn archive(&mut self, earlier: &Backlog) -> Result<()> {
        let (state, folder) = archive::store(self.files, &self.state, earlier, self.name)?;
        self.state = state;
        if self.is_shown()? {
            self.adopt_own_files()?;
        }
        self.last_seen = LastSeen::now(self.files);
        let folder = folder.display();
        self.context.reporter.notice(format!(
            "the branch has changed, so the last PRD and its log are archived in {folder}"
        ))
    }

    /// The branch has its own copy of the PRD, with the marks in it. The one that the user saw may have new stories.
    fn add_written_stories(&mut self, written: &Backlog) -> Result<()> {
        let stories = written.sources_added_since(self.backlog());
        if stories.is_empty() {
            return Ok(());
        }
        if self.is_shown()? {
            // The switch to the branch has taken them out of the file, so the journal must keep them.
            return self.context.reporter.emit(Event::Queued {
                stories,
                by_user: true,
            });
        }
        self.add(&Vec::from_iter(stories.into_iter().map(Amendment::by_user)))?;
        Ok(())
    }

    /// Makes the amendments that wait in the journal. `None` if there are none.
    pub fn add_queued(&mut self) -> Result<Option<Added>> {
        let reporter = &self.context.reporter;
        let queued = reporter
            .journal
            .history(|history| history.queued[self.queued_taken..].to_vec());
        if queued.is_empty() {
            return Ok(None);
        }
        let ids = self.add(&self.backlog().with_missing_reverts(&queued))?;
        self.queued_taken += queued.len();
        let by_user = queued
            .iter()
            .filter(|it| {
                matches!(
                    it,
                    Amendment::Add {
                        author: Author::User,
                        ..
                    }
                )
            })
            .count()
            .min(ids.len());
        let added = Added {
            by_user,
            by_others: ids.len() - by_user,
        };
        let mut count = 0;
        if self.files.prd.is_untracked {
            self.write_untracked()?;
            count = self.forget_additions();
        }
        reporter.emit(Event::Added { count, ids })?;
        Ok(Some(added))
    }

    /// Once a file holds them. Returns how many of the journal's queued stories are dealt with.
    pub(super) fn forget_additions(&mut self) -> usize {
        self.additions.clear();
        std::mem::take(&mut self.queued_taken)
    }

    /// Returns the ids of the stories that are new.
    fn add(&mut self, amendments: &[Amendment]) -> Result<Vec<String>> {
        if amendments.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.backlog().stories().len();
        let (backlog, refused) = self.backlog().amended_where_possible(amendments);
        let is_made = |amendment: &&Amendment| refused.iter().all(|(it, _)| it != amendment);
        self.additions
            .extend(amendments.iter().filter(is_made).cloned());
        for (amendment, error) in refused {
            self.context.reporter.notice(match amendment {
                Amendment::Add { json, .. } => format!(
                    "a story could not be added: {error:#}\n{}",
                    text::one_line(json, 1000)
                ),
                Amendment::Answer { answer, .. } => {
                    format!("an answer was not used: {error:#}\n{}", answer.answer)
                }
                Amendment::Drop { .. } => format!("a story was not dropped: {error:#}"),
            })?;
        }
        let ids = backlog.stories()[known..]
            .iter()
            .map(|story| story.reference().id)
            .collect();
        self.state = self.files.store(ProjectState {
            backlog,
            ..self.state.clone()
        })?;
        Ok(ids)
    }
}
