//! The two things that never land: a secret, and a file too large for a forge. Either would stay in the history.

use std::path::Path;

use anyhow::Result;

use crate::git::{Change, Repo};
use crate::model::{Cause, ObjectId, Verdict, Work, text};
use crate::process::Secrets;

/// GitHub refuses a push that holds a larger file, in any of its commits.
const LARGEST: usize = 100 << 20;

/// Takes both out of `work`, since even refused work is saved, shown in reports and handed on.
/// Returns the verdict if there was either. That names the file, and never the secret.
pub fn remove(
    repo: &Repo,
    secrets: &Secrets,
    work: &mut Work,
    changes: &[&Change],
) -> Result<Option<Verdict>> {
    let mut too_large = Vec::new();
    let mut with_secrets = Vec::new();
    let mut edits = Vec::new();
    for Change { path, old, new } in changes {
        let Some(entry) = new.filter(|entry| entry.is_file()) else {
            continue;
        };
        // The size is that of what git stores, so a file that goes to LFS is small.
        if repo.size(entry.id)? > LARGEST {
            too_large.push(path.as_path());
            edits.push((path.clone(), *old));
            continue;
        }
        let content = repo.blob(entry.id)?;
        let text = String::from_utf8_lossy(&content);
        let mut masked: Option<String> = None;
        for secret in secrets.found_in(&text) {
            if !is_in_tree(repo, work.base, secret)? {
                masked = Some(
                    masked
                        .as_deref()
                        .unwrap_or(&*text)
                        .replace(secret, "[masked]"),
                );
            }
        }
        if let Some(masked) = masked {
            with_secrets.push(path.as_path());
            let cleaned = match str::from_utf8(&content) {
                Ok(_) => Some(entry.holding(repo.store(masked.as_bytes())?)),
                Err(_) => *old,
            };
            edits.push((path.clone(), cleaned));
        }
    }
    if edits.is_empty() {
        return Ok(None);
    }
    work.tree = repo.edit(work.tree, edits)?;
    Ok(Some(refusal(&with_secrets, &too_large)))
}

fn refusal(with_secrets: &[&Path], too_large: &[&Path]) -> Verdict {
    let names = |paths: &[&Path]| text::listing(paths.iter().map(|path| path.display()), ", ");
    let mut faults = Vec::new();
    let mut advice = String::new();
    if !with_secrets.is_empty() {
        faults.push(format!("added a secret to {}", names(with_secrets)));
        advice += "A key, token or password must not be committed, and `[masked]` now stands in its place. \
            Read it from the environment, and give tests and examples a value that is plainly made up. ";
    }
    if !too_large.is_empty() {
        faults.push(format!(
            "added a file of over {} MiB: {}",
            LARGEST >> 20,
            names(too_large)
        ));
        advice += "A forge refuses a file of that size, so it has been taken out. Do without it, or have git ignore it. ";
    }
    advice += "If the story needs it in the repository, say that you are blocked: a person can add the file to the story's `allowChanges`.";
    Verdict::new(Cause::ForbiddenContent, faults.join("; ")).with_detail(advice)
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
