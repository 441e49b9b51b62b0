//! `--push`: a run on a machine that forgets goes on from the last one's branch and records, which the remote keeps.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::git::Repo;
use crate::git::forge::{self, REMOTE};
use crate::journal::{self, Journal};
use crate::model::{ObjectId, Problem, files};

pub struct Remote<'a> {
    repo: &'a Repo,
    branch: String,
    theirs: Option<ObjectId>,
    trunk: Option<ObjectId>,
    records: Option<ObjectId>,
}

/// Beside the branches, so that it shows in no pull request.
fn records_ref(branch: &str) -> String {
    format!("refs/ralph-records/{branch}")
}

fn catch_up(repo: &Repo, branch: &str, theirs: ObjectId) -> Result<()> {
    if let Some(ours) = repo.tip(branch)? {
        if repo.reaches(ours, theirs)? {
            return Ok(());
        }
        ensure!(
            repo.reaches(theirs, ours)?,
            Problem::new(format!("{branch} has diverged from {REMOTE}'s"))
                .hint("merge or rebase it; ralph never forces a push")
        );
    }
    repo.catch_up(branch, theirs)
}

/// The remote's default branch is not fetched, so its tip may be unknown here.
fn is_merged(repo: &Repo, trunk: ObjectId, tip: ObjectId) -> Result<bool> {
    Ok(repo.has_commit(trunk)? && repo.reaches(trunk, tip)?)
}

impl<'a> Remote<'a> {
    /// Brings the branch and the journal up to the remote's. A remote that cannot be reached is found before an agent is paid.
    pub fn pull(repo: &'a Repo, branch: String, journal: &Journal) -> Result<Self> {
        let advice = "hint: `--push` and `--pr` need a remote of that name that you can push to";
        let (head, records) = (format!("refs/heads/{branch}"), records_ref(&branch));
        let listing = repo
            .list_remote(&[&head, &records])
            .map_err(|error| anyhow::anyhow!("cannot reach {REMOTE}: {error}\n{advice}"))?;
        let trunk = listing.trunk()?;
        ensure!(
            trunk.as_ref().is_none_or(|(name, _)| *name != branch),
            "{branch} is {REMOTE}'s default branch, and ralph pushes only for review\nhint: give the PRD a \"branchName\" of its own"
        );
        let theirs = repo.fetch(&listing, &head, &format!("refs/remotes/{REMOTE}/{branch}"))?;
        if let Some(theirs) = theirs {
            repo.deepen()?;
            catch_up(repo, &branch, theirs)?;
        }
        let records = repo.fetch(&listing, &records, &records)?;
        if let Some(stored) = repo.entry(repo.tree_of(records)?, journal::FILE.as_ref())? {
            journal.take_in(&repo.blob(stored.id)?)?;
        }
        Ok(Self {
            theirs,
            trunk: trunk.map(|(_, tip)| tip),
            repo,
            branch,
            records,
        })
    }

    /// Pushes what has landed, and the journal. Returns whether the remote now has a branch to review.
    pub fn push(&self, journal: &Journal, wants_merge_request: bool) -> Result<bool> {
        let (repo, branch) = (self.repo, &self.branch);
        let mut to_review = repo.tip(branch)?;
        if let Some((trunk, tip)) = self.trunk.zip(to_review)
            && is_merged(repo, trunk, tip)?
        {
            to_review = None;
        }
        let tip = to_review.filter(|tip| Some(*tip) != self.theirs);
        let options: &[_] = if wants_merge_request {
            &["--push-option=merge_request.create"]
        } else {
            &[]
        };
        let pushed = tip.map_or(Ok(()), |tip| {
            repo.push(tip, &format!("refs/heads/{branch}"), options)
        });
        // Work that only this machine has would be lost with it.
        if let (Err(error), Some(tip)) = (&pushed, tip) {
            let rescue = format!("{branch}-{}", tip.short());
            repo.push(tip, &format!("refs/heads/{rescue}"), &[])
                .with_context(|| format!("cannot push {branch}"))?;
            anyhow::bail!(
                "cannot push {branch}: {error}\nhint: this run's commits were pushed to {rescue} instead; merge them into it"
            );
        }
        let text = files::read(&journal.dir.join(journal::FILE))?.unwrap_or_default();
        let tree = repo.edit(
            repo.tree_of(None)?,
            [(
                journal::FILE.into(),
                Some(crate::git::TreeEntry::file(repo.store(&text)?)),
            )],
        )?;
        repo.push(
            repo.scratch_commit(tree, self.records, "Records of a run\n")?,
            &records_ref(branch),
            &[],
        )?;
        Ok(to_review.is_some())
    }

    /// Opens the branch's pull request, or updates the open one. Returns its address.
    pub fn propose(&self, title: &str, body: &str) -> Result<String> {
        let (root, head): (&Path, _) = (&self.repo.root, format!("--head={}", self.branch));
        let open: serde_json::Value = serde_json::from_str(&forge::gh(
            root,
            &[
                "pr",
                "list",
                &head,
                "--state=open",
                "--json=number,isCrossRepository",
            ],
            "",
        )?)
        .context("the branch was pushed, but the answer of `gh pr list` cannot be read")?;
        // A fork can have a branch of the same name.
        match open
            .as_array()
            .into_iter()
            .flatten()
            .find(|request| request["isCrossRepository"] != true)
        {
            Some(request) => forge::gh(
                root,
                &[
                    "pr",
                    "edit",
                    &request["number"].to_string(),
                    "--body-file=-",
                ],
                body,
            ),
            None => forge::gh(
                root,
                &[
                    "pr",
                    "create",
                    &head,
                    &format!("--title={title}"),
                    "--body-file=-",
                ],
                body,
            ),
        }
    }
}
