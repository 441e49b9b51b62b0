//! Keeps the user's checkout in step with the branch, wherever that touches nothing of theirs.
//!
//! If the branch moved under files that could not follow, the user's next commit would undo a
//! story. So such a checkout *stays behind*, on a branch of its own at the commit that it shows,
//! and it *comes back* as soon as it can.

use std::path::PathBuf;

use anyhow::Result;

use crate::git::{FastForward, Followed, Repo, TreeEntry};
use crate::model::{ObjectId, regex};

/// One of ralph's own files, as it was when the run took it from the checkout uncommitted.
pub type Adopted = (PathBuf, Option<TreeEntry>);

/// The run's branch, given one that a checkout was left behind on.
pub fn branch_ahead_of(name: &str) -> Option<&str> {
    Some(
        regex!("^(.+)-behind(?:-[0-9]+)?$")
            .captures(name)?
            .get(1)?
            .as_str(),
    )
}

/// HEAD's tree, with those of the `adopted` files that the checkout still holds.
pub fn starting_tree(checkout: &Repo, adopted: &[Adopted]) -> Result<ObjectId> {
    let mut held = Vec::new();
    for (path, entry) in adopted {
        if checkout.holds(path, *entry)? {
            held.push((path.clone(), *entry));
        }
    }
    checkout.edit(checkout.tree_of(checkout.head()?)?, held)
}

/// Takes `checkout` off `branch` without changing a file. Returns what to tell the user.
pub fn stay_behind(checkout: &Repo, branch: &str, why: &str) -> Result<String> {
    let head = checkout.head()?;
    let mut name = format!("{branch}-behind");
    for number in 2.. {
        if checkout.tip(&name)?.is_none_or(|tip| Some(tip) == head) {
            break;
        }
        name = format!("{branch}-behind-{number}");
    }
    if let Some(head) = head {
        checkout.advance(&name, checkout.tip(&name)?, head)?;
    }
    checkout.point_head_at(&name)?;
    Ok(format!(
        "your checkout cannot follow {branch}, because {why}. It stays as it is, on the branch {name}, and the run goes on\n\
         hint: to bring your edits along, run `git switch --merge {branch}`; if you have committed them, `git merge {branch}`"
    ))
}

/// Puts a checkout that stayed behind back on `branch`, if it now can be. Returns whether it was.
pub fn come_back(checkout: &Repo, branch: &str, adopted: &[Adopted]) -> Result<bool> {
    let Some(behind) = checkout
        .branch()?
        .filter(|current| branch_ahead_of(current) == Some(branch))
    else {
        return Ok(false);
    };
    let Some(tip) = checkout.tip(branch)? else {
        return Ok(false);
    };
    let head = checkout.head()?;
    if let Some(head) = head
        && !checkout.reaches(tip, head)?
    {
        return Ok(false);
    }
    let forward = FastForward {
        checkout,
        from: starting_tree(checkout, adopted)?,
        to: checkout.tree_of(Some(tip))?,
    };
    if let Followed::No(_) = forward.run()? {
        return Ok(false);
    }
    checkout.point_head_at(branch)?;
    if head.is_some() {
        checkout.delete_refs(&[format!("refs/heads/{behind}")])?;
    }
    Ok(true)
}
