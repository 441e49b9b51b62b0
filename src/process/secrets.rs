//! Masks known secrets in whatever a child prints, before anything else sees it.

use std::borrow::Cow;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::Result;

use crate::model::{files, regex};

const MASK: &str = "[masked]";

/// A shorter value is more likely a word that also turns up in ordinary output.
const SHORTEST: usize = 8;

pub struct Secrets(AhoCorasick);

impl Secrets {
    /// The values with secret-sounding names in the environment and in the project's `.env` files.
    pub fn known_in(project: &Path) -> Result<Self> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let mut named: Vec<_> = std::env::vars_os()
            .map(|(name, value)| (text(name), text(value)))
            .collect();
        let is_env_file = |name: &str| {
            name.starts_with(".env") && !name.ends_with("ample") && !name.ends_with("template")
        };
        for file in files::children(project) {
            if file
                .file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_env_file)
            {
                let content = files::read_text(&file).unwrap_or_default();
                let pairs = content.lines().filter_map(|line| line.split_once('='));
                named.extend(pairs.map(|(name, value)| {
                    (
                        name.trim().into(),
                        value.trim().trim_matches(['"', '\'']).into(),
                    )
                }));
            }
        }
        Self::among(&named)
    }

    fn among(named: &[(String, String)]) -> Result<Self> {
        let sounds_secret = |name: &str| {
            let words = [
                "KEY",
                "APIKEY",
                "TOKEN",
                "SECRET",
                "PASSWORD",
                "PASSWD",
                "PASS",
                "PAT",
                "CREDENTIALS",
            ];
            name.to_uppercase()
                .split(['_', ' '])
                .any(|word| words.contains(&word))
        };
        let values = named
            .iter()
            .filter(|(name, value)| sounds_secret(name) && !value.starts_with('/'));
        let lines = values
            .flat_map(|(_, value)| value.lines())
            .filter(|line| line.len() >= SHORTEST);
        // Agents report inside JSON, where the same value is escaped.
        let spellings = lines.flat_map(|line| {
            [
                line.to_owned(),
                line.replace('\\', r"\\").replace('"', "\\\""),
            ]
        });
        Ok(Self(
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(spellings)?,
        ))
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if text.len() < SHORTEST {
            return text.into();
        }
        let tokens = regex!(
            r#"(?-u:\b)(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{30,}|glpat-[A-Za-z0-9_-]{20,}|sk-[A-Za-z0-9_-]{32,}|AKIA[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{35}|xox[abprs]-[A-Za-z0-9-]{20,}|npm_[A-Za-z0-9]{36})|(?<scheme>://)[A-Za-z0-9._%-]+:[A-Za-z0-9._%+=!*~-]+(?<at>@)"#
        );
        let text = tokens.replace_all(text, "${scheme}[masked]${at}");
        if self.0.is_match(&*text) {
            self.0
                .replace_all(&text, &vec![MASK; self.0.patterns_len()])
                .into()
        } else {
            text
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_named_values_and_token_shapes_only() {
        let named = [
            ("API_KEY", "a\"b-long-value"),
            ("KEYBOARD", "dvorak-layout"),
            ("DB_PASSWORD", "test"),
        ];
        let secrets =
            Secrets::among(&named.map(|(name, value)| (name.into(), value.into()))).unwrap();
        assert_eq!(
            secrets.mask(r#"a"b-long-value {"x":"a\"b-long-value"}"#),
            r#"[masked] {"x":"[masked]"}"#
        );
        assert_eq!(secrets.mask("dvorak-layout test"), "dvorak-layout test");
        assert_eq!(
            secrets.mask(&format!("ghp_{} pg://me:pw@db", "x".repeat(36))),
            "[masked] pg://[masked]@db"
        );
    }
}
