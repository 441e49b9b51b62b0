//! The remote, and GitHub through `gh`. Nothing here ever forces a push.

use std::path::Path;

use anyhow::Result;

use super::Repo;
use super::command::Git;
use crate::model::{ObjectId, regex};

pub const REMOTE: &str = "origin";

pub fn gh(dir: &Path, arguments: &[&str], input: &str) -> Result<String> {
    let command = duct::cmd("gh", arguments)
        .dir(dir)
        .env("GH_PROMPT_DISABLED", "1")
        .stdin_bytes(input);
    let advice = "it needs GitHub's CLI, and `gh auth status` shows whether that is logged in";
    crate::process::output_of(
        &format!("gh {}", arguments[..2].join(" ")),
        &command,
        advice,
    )
}

/// What `git ls-remote` said.
pub struct Listing(String);

impl Listing {
    /// The remote's default branch, and its tip.
    pub fn trunk(&self) -> Result<Option<(String, ObjectId)>> {
        let found = regex!(r"ref: refs/heads/(.+)\tHEAD\n([0-9a-f]+)\t").captures(&self.0);
        found
            .map(|found| Ok((found[1].to_owned(), found[2].to_owned().try_into()?)))
            .transpose()
    }

    fn has(&self, reference: &str) -> bool {
        self.0
            .lines()
            .any(|line| line.split('\t').nth(1) == Some(reference))
    }
}

impl Repo {
    /// A token in the environment serves git too, so none need be stored where an agent could read it.
    fn online(&self) -> Git {
        let has_token = ["GH_TOKEN", "GITHUB_TOKEN"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        if has_token {
            self.git()
                .setting("credential.helper=!gh auth git-credential")
        } else {
            self.git()
        }
    }

    pub fn list_remote(&self, references: &[&str]) -> Result<Listing> {
        self.online()
            .args(["ls-remote", "--symref", REMOTE, "HEAD"])
            .args(references)
            .text()
            .map(Listing)
    }

    /// A shallow clone cannot tell whether a branch was merged, or what the PRD said where it forked.
    pub fn deepen(&self) -> Result<()> {
        if self.common_dir.join("shallow").exists() {
            self.online()
                .words("fetch --quiet --no-tags --unshallow")
                .arg(REMOTE)
                .run()?;
            // libgit2 reads where history is cut only once.
            *self.objects() = git2::Repository::open(&self.git_dir)?;
        }
        Ok(())
    }

    /// Fetches the remote's `reference` to `copy`, and returns it. If it is not there, neither is the copy.
    pub fn fetch(
        &self,
        listing: &Listing,
        reference: &str,
        copy: &str,
    ) -> Result<Option<ObjectId>> {
        if !listing.has(reference) {
            if self.resolve(copy)?.is_some() {
                self.delete_refs(&[copy.to_owned()])?;
            }
            return Ok(None);
        }
        self.online()
            .words("fetch --quiet --no-tags")
            .args([REMOTE, &format!("+{reference}:{copy}")])
            .run()?;
        self.resolve(copy)
    }

    pub fn push(&self, commit: ObjectId, reference: &str, options: &[&str]) -> Result<()> {
        // Hooks are off, and LFS uploads from one.
        if self.common_dir.join("lfs/objects").exists()
            && self.filter_commands()?.contains("git-lfs")
        {
            self.online()
                .args(["lfs", "push", REMOTE])
                .object(commit)
                .run()?;
        }
        self.online()
            .words("push --quiet --no-follow-tags")
            .args(options)
            .args([REMOTE, &format!("{commit}:{reference}")])
            .run()
            .map(drop)
    }

    /// Moves `branch` forward to `to`, with the checkout if it is on that branch.
    pub fn catch_up(&self, branch: &str, to: ObjectId) -> Result<()> {
        if self.is_on(branch)? {
            return self
                .git()
                .words("merge --quiet --ff-only --no-overwrite-ignore")
                .object(to)
                .run()
                .map(drop);
        }
        self.advance(branch, self.tip(branch)?, to)
    }

    /// The repository's settings without any login in them, and whether there was one.
    pub fn config_without_logins(&self) -> Result<(String, bool)> {
        let config = crate::model::files::read_text(&self.common_dir.join("config"))?;
        let clean =
            regex!(r"(?im)^[ \t]*extraheader[ \t]*=.*$|(?<scheme>https?://)(?:[^/@\s:]*:[^/@\s]*|[^/@\s]{20,})@")
                .replace_all(&config, "${scheme}");
        Ok((clean.to_string(), clean != config))
    }
}
