//! What `ralph plan --from` reads.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::git::forge;
use crate::model::{Problem, files};

const LARGEST: usize = 200 << 10;

/// A Markdown file; or `github`, `github:LABEL` or `github:12,15` for open issues.
pub fn read(source: &str, root: &Path) -> Result<String> {
    let text = match source.split_once(':').unwrap_or((source, "")) {
        ("github", filter) if !Path::new(source).is_file() => issues(filter, root)?,
        _ => {
            let bytes = files::read(source.as_ref())?.with_context(|| {
                Problem::new(format!("there is no file {source}"))
                    .hint("give a Markdown file, `github`, `github:LABEL` or `github:12,15`")
            })?;
            String::from_utf8(bytes).ok().with_context(|| {
                Problem::new(format!("{source} is not UTF-8")).hint("save it as UTF-8")
            })?
        }
    };
    ensure!(
        !text.trim().is_empty(),
        Problem::new(format!("{source} has nothing to plan from"))
            .hint("give a file with text in it, or a label that open issues have")
    );
    ensure!(
        text.len() <= LARGEST,
        Problem::new(format!("{source} is over {} KB", LARGEST >> 10)).hint("plan it in parts")
    );
    Ok(text)
}

fn issues(filter: &str, root: &Path) -> Result<String> {
    // `gh` has no word for "all". Far fewer than this are too much text, and are refused for that.
    const ALL: &str = "--limit=100000";
    const FIELDS: &str = "--json=number,title,body";
    let ask = |arguments: &[&str]| -> Result<Value> {
        Ok(serde_json::from_str(&forge::gh(root, arguments, "")?)?)
    };
    let numbers: Option<Vec<u64>> = filter
        .split(',')
        .map(|number| number.trim().trim_start_matches('#').parse().ok())
        .collect();
    let found = match numbers {
        Some(numbers) => numbers
            .iter()
            .map(|number| ask(&["issue", "view", &number.to_string(), FIELDS]))
            .collect::<Result<_>>()?,
        None => {
            let label = format!("--label={filter}");
            let arguments: Vec<_> = ["issue", "list", "--state=open", ALL, FIELDS]
                .into_iter()
                .chain((!filter.is_empty()).then_some(label.as_str()))
                .collect();
            ask(&arguments)?.as_array().cloned().unwrap_or_default()
        }
    };
    let describe = |issue: &Value| {
        format!(
            "## Issue {}: {}\n\n{}\n\n",
            issue["number"],
            issue["title"].as_str().unwrap_or_default(),
            issue["body"].as_str().unwrap_or_default()
        )
    };
    Ok(found.iter().map(describe).collect())
}
