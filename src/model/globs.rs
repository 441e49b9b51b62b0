use std::path::Path;

use anyhow::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// Patterns for paths in a repository, read as `.gitignore` reads them.
pub struct Globs(Gitignore);

impl Globs {
    pub fn new<P: AsRef<str>>(patterns: impl IntoIterator<Item = P>) -> Result<Self> {
        let mut builder = GitignoreBuilder::new("");
        for pattern in patterns {
            let pattern = pattern.as_ref();
            let from_top = pattern
                .strip_prefix('.')
                .filter(|rest| rest.starts_with('/'))
                .unwrap_or(pattern);
            builder.add_line(None, from_top).with_context(|| {
                format!("`{pattern}` is not a pattern that .gitignore could hold")
            })?;
        }
        Ok(Self(builder.build()?))
    }

    /// Whether the relative `path`, or a folder that it is in, matches.
    pub fn matches(&self, path: &Path) -> bool {
        path.is_relative() && self.0.matched_path_or_any_parents(path, true).is_ignore()
    }
}
