//! The `edit` tool.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::model::files;

/// Works on bytes, so that the rest of the file stays as it is in any encoding.
pub fn replace(path: &Path, old: &str, new: &str) -> Result<String> {
    ensure!(
        !path.to_string_lossy().starts_with(['~', '$']),
        "`~` and variables are not expanded here; give the path in full"
    );
    let content = files::read(path)?;
    if old.is_empty() {
        ensure!(
            !path.exists() || content.is_some_and(|it| it.is_empty()),
            "{} exists; give the `old` text to replace",
            path.display()
        );
        files::write(path, new)?;
        return Ok(format!("Created {}.", path.display()));
    }
    let content = content.with_context(|| format!("there is no file {}", path.display()))?;
    // A model writes \n, whatever the file has.
    let is_crlf = content.contains(&b'\n')
        && content
            .split_inclusive(|byte| *byte == b'\n')
            .all(|line| !line.ends_with(b"\n") || line.ends_with(b"\r\n"));
    let [old, new] = [old, new].map(|text| {
        if is_crlf {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text.to_owned()
        }
    });
    let first = memchr::memmem::find(&content, old.as_bytes());
    let last = memchr::memmem::rfind(&content, old.as_bytes());
    let at = match (first, last) {
        (Some(first), Some(last)) if first == last => first,
        (Some(_), _) => bail!(
            "`old` occurs more than once in {}; give more of the lines around it",
            path.display()
        ),
        (None, _) => bail!(
            "`old` does not occur in {}; it must match exactly, with its white space",
            path.display()
        ),
    };
    files::replace(
        &files::resolved(path),
        [&content[..at], new.as_bytes(), &content[at + old.len()..]].concat(),
    )?;
    Ok(format!("Edited {}.", path.display()))
}
