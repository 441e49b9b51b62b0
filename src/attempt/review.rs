//! The fourth rule of "done": without evidence, a second agent must agree.

use anyhow::Result;
use serde_json::json;

use super::{Call, Evidence};
use crate::agent::Reply;
use crate::backlog::Story;
use crate::checks::Baseline;
use crate::config::Review;
use crate::context::{AttemptContext, file};
use crate::git::{Repo, Staging};
use crate::model::{Cause, Role, Verdict, Work, template, text};
use crate::workspace::Workspace;

/// A longer diff is cut in the prompt, which then says where the whole one is.
const INLINE_DIFF: usize = 48 << 10;

/// What work that has passed the checks has to show for itself.
pub struct ReviewInputs<'a> {
    pub claimed: bool,
    pub verify_was_red: bool,
    /// The project's checks.
    pub before: &'a Baseline,
    pub after: &'a Baseline,
}

impl ReviewInputs<'_> {
    /// The reasons to call a reviewer.
    pub fn reasons(&self, review: Review, repo: &Repo, work: Work) -> Result<Vec<String>> {
        let (before, after) = (self.before.passes().unwrap_or(0), self.after.passes());
        let Evidence { adds_tests, doubts } =
            Evidence::of(repo, &repo.changes(work.base, work.tree)?)?;
        // Where the checks count their tests, a new one that they never ran shows nothing.
        let has_new_tests =
            adds_tests && !self.after.0.is_empty() && after.is_none_or(|after| after > before);
        let general = [
            (
                review == Review::Always,
                "every story is reviewed in this run",
            ),
            (
                !self.claimed,
                "the agent did not say that the story was done",
            ),
            (
                !self.verify_was_red && !has_new_tests,
                "no new test or `verify` command shows that the story works",
            ),
            (
                after.is_some_and(|after| after < before),
                "fewer tests pass than before",
            ),
        ];
        let general = general
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, reason)| reason.to_owned());
        Ok(general.chain(doubts.into_iter().take(20)).collect())
    }
}

impl AttemptContext<'_> {
    /// Returns the rejection, if it is one, and the criteria that the reviewer could not try.
    pub fn review(
        &self,
        workspace: &mut Workspace,
        story: &Story,
        work: Work,
        reasons: &[String],
    ) -> Result<(Option<Verdict>, Vec<String>)> {
        let repo = workspace.repo();
        let tree = workspace.tree();
        let diff = repo.patch(work.base, work.tree, INLINE_DIFF as u64)?;
        let whole = (diff.len() >= INLINE_DIFF).then(|| workspace.scratch.join(file::DIFF));
        whole
            .iter()
            .try_for_each(|path| repo.write_patch(work.base, work.tree, path))?;
        let changes = repo.changes(work.base, work.tree)?;
        let paths = text::listing(changes.iter().map(|change| change.path.display()), ", ");
        let values = json!({"story": story.brief(), "reasons": reasons, "paths": paths, "diff": diff, "whole": whole});
        let prompt = Reply::defused(&template::render("prompts/review.md", values)?);
        workspace.renew_git(Staging::Unstaged)?;
        let answer = self.call(workspace, &Call::new(Role::Review, &prompt));
        workspace.undo_changes(self, tree, "the reviewer")?;
        let answer = answer?;
        let Reply {
            accepted,
            note,
            unverified,
            ..
        } = answer.reply;
        let rejection = match accepted {
            Some(true) => None,
            Some(false) => Some(
                Verdict::new(Cause::Rejected, format!("the reviewer rejected it: {note}"))
                    .with_detail(note),
            ),
            None => Some(
                Verdict::new(Cause::Rejected, "the reviewer gave no answer")
                    .with_detail(answer.last_words),
            ),
        };
        Ok((rejection, unverified))
    }
}
