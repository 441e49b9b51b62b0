//! The only door to git. Objects and refs are read in-process with git2. Whatever touches an
//! index, a working tree or a ref goes through the real `git`, which alone honours filters,
//! sparse checkouts and signing.

mod command;
mod custody;
mod diff;
mod disposable;
pub mod forge;
mod fresh;
mod history;
mod ignored;
mod linked;
mod merge;
mod plain;
mod repo;
mod snapshot;
mod tree;
mod worktree;

pub use command::{REPOSITORY_VARIABLES, version};
pub use custody::Custody;
pub use disposable::Disposable;
pub use history::Commit;
pub use ignored::Ignored;
pub use merge::{Merged, patch_between};
pub use repo::Repo;
pub(crate) use repo::tune_libgit2;
pub use tree::{Change, TreeEntry};
pub use worktree::Worktree;
