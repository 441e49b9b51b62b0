//! Gathers what the next attempt at a story starts from, and is told.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::books::{Books, State};
use crate::attempt::prompt::{Advice, Earlier, Prompt};
use crate::attempt::{Guard, Instructions, RunContext, file};
use crate::backlog::Story;
use crate::checks::Baseline;
use crate::model::{Cause, ObjectId};

pub struct Briefing {
    /// The files to start from.
    pub tree: ObjectId,
    pub prompt: String,
    pub guard: Guard,
    /// Of the attempt before if the checks failed it, and otherwise of the start of the run.
    pub check_log: PathBuf,
}

pub struct Briefer<'a> {
    pub context: &'a RunContext,
    pub books: &'a Books,
    pub instructions: &'a Instructions,
    pub advice: &'a [Advice],
}

impl Briefer<'_> {
    pub fn brief(
        &self,
        state: &State,
        story: &Story,
        checks: &[String],
        baseline: &Baseline,
    ) -> Result<Briefing> {
        let Self {
            context,
            books,
            instructions,
            advice,
        } = self;
        let guard = Guard::new(context, &books.repo, state.tree, checks, story)?;
        let (tree, earlier) = self.carry_over(state, story, &guard)?;
        let hints = context.reporter.journal.history(|history| {
            history
                .hints
                .iter()
                .chain(
                    history
                        .stories
                        .get(&story.key)
                        .into_iter()
                        .flat_map(|record| &record.hints),
                )
                .map(|hint| format!("- {hint}"))
                .collect()
        });

        let check_log = earlier
            .as_ref()
            .and_then(|it| it.log.clone())
            .unwrap_or(context.reporter.journal.attempt_dir(0).join(file::CHECKS));
        let prompt = Prompt {
            instructions,
            advice,
            backlog: &state.backlog,
            progress: &state.progress,
            paths: [books.prd.name(), books.progress.name()],
            protected: [
                guard.names(&books.repo, state.tree),
                context.settings.protect.clone(),
            ]
            .concat(),
            limit: context.settings.prompt_bytes,
            story,
            checks,
            baseline,
            hints,
            earlier,
        };
        Ok(Briefing {
            tree,
            prompt: prompt.render()?,
            guard,
            check_log,
        })
    }

    /// The last attempt's files are kept, unless they are no use or it failed just as the one before it did.
    fn carry_over(
        &self,
        state: &State,
        story: &Story,
        guard: &Guard,
    ) -> Result<(ObjectId, Option<Earlier>)> {
        let journal = &self.context.reporter.journal;
        let latest: Vec<_> = journal.history(|history| {
            let failures = history
                .stories
                .get(&story.key)
                .map(|record| &record.failures[..])
                .unwrap_or_default();
            history.ends(failures).rev().take(2).cloned().collect()
        });
        let Some(last) = latest.first() else {
            return Ok((state.tree, None));
        };
        let cause = last.verdict.cause;
        let is_going_round = matches!(
            cause,
            Cause::CheckFailed | Cause::HookFailed | Cause::Rejected | Cause::NoChange
        ) && latest
            .get(1)
            .is_some_and(|before| before.verdict.signature() == last.verdict.signature());
        let is_usable = |work: &crate::model::Work| {
            work.base != work.tree && [work.base, work.tree].iter().all(|tree| self.books.repo.has_tree(*tree))
            // An interrupted attempt may never have come before the guard.
            && self.books.repo.changes(work.base, work.tree).is_ok_and(|changes| guard.judge(&changes).is_none())
        };
        let kept = last
            .work
            .filter(|work| cause.keeps_files() && !is_going_round && is_usable(work));
        let merged = kept.map(|work| self.books.merge(work, state)).transpose()?;
        let log = Some(journal.attempt_dir(last.attempt).join(file::CHECKS))
            .filter(|log: &PathBuf| Path::exists(log));
        let earlier = Earlier {
            verdict: last.verdict.clone(),
            files_kept: merged.is_some(),
            conflicts: merged
                .as_ref()
                .map(|merged| merged.conflicts.clone())
                .unwrap_or_default(),
            log: log.filter(|_| matches!(cause, Cause::CheckFailed | Cause::HookFailed)),
            saved: last.saved.clone(),
        };
        Ok((
            merged.map_or(state.tree, |merged| merged.tree),
            Some(earlier),
        ))
    }
}
