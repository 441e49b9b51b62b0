//! The two things that never land: a secret, and a file too large for a forge. Either would stay in the history.

use std::path::Path;

use anyhow::Result;

use crate::git::{Change, Repo};
use crate::model::{Cause, ObjectId, Verdict, text};
use crate::process::Secrets;

/// GitHub refuses a push that holds a larger file, in any of its commits.
const LARGEST: usize = 100 << 20;

/// The verdict on `changes` to the tree `base`, if they add either. It names the file and never the secret.
pub fn judge(
    repo: &Repo,
    secrets: &Secrets,
    base: ObjectId,
    changes: &[&Change],
) -> Result<Option<Verdict>> {
    let mut too_large = Vec::new();
    let mut with_secrets = Vec::new();
    for change in changes {
        let Some(entry) = change.new.filter(|entry| entry.is_file()) else {
            continue;
        };
        // The size is that of what git stores, so a file that goes to LFS is small.
        if repo.size(entry.id)? > LARGEST {
            too_large.push(change.path.as_path());
            continue;
        }
        let content = repo.blob(entry.id)?;
        for secret in secrets.found_in(&String::from_utf8_lossy(&content)) {
            if !is_in_tree(repo, base, secret)? {
                with_secrets.push(change.path.as_path());
                break;
            }
        }
    }
    let names = |paths: &[&Path]| text::listing(paths.iter().map(|path| path.display()), ", ");
    let mut faults = Vec::new();
    let mut advice = String::new();
    if !with_secrets.is_empty() {
        faults.push(format!("added a secret to {}", names(&with_secrets)));
        advice += "A key, token or password must not be committed. Read it from the environment, and give tests and examples a value that is plainly made up. ";
    }
    if !too_large.is_empty() {
        faults.push(format!(
            "added a file of over {} MiB: {}",
            LARGEST >> 20,
            names(&too_large)
        ));
        advice += "A forge refuses a file of that size. Delete it, or have git ignore it. ";
    }
    advice += "If the story needs it in the repository, say that you are blocked: a person can add the file to the story's `allowChanges`.";
    Ok((!faults.is_empty())
        .then(|| Verdict::new(Cause::ForbiddenContent, faults.join("; ")).with_detail(advice)))
}

/// A value that the project has committed already, such as a key for its tests, is no news.
fn is_in_tree(repo: &Repo, tree: ObjectId, value: &str) -> Result<bool> {
    for file in repo.changes(repo.tree_of(None)?, tree)? {
        if repo.text(file.new)?.contains(value) {
            return Ok(true);
        }
    }
    Ok(false)
}
