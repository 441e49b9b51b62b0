//! The message of a story's commit, in the forms that projects ask for.

use crate::model::{AttemptId, StoryRef, regex};

const USUAL: &str = "feat: {id} - {title}";
/// The strictest of the common limits on a subject.
const SHORT_SUBJECT: usize = 50;

/// The messages to offer a `commit-msg` hook, best first. `latest_subject` is that of the branch's tip.
pub fn forms(
    template: Option<&str>,
    story: &StoryRef,
    attempt: AttemptId,
    latest_subject: &str,
) -> Vec<String> {
    let id = &story.id;
    let title = story.title.trim_end_matches(['.', ' ']);
    let lower = title.to_lowercase();
    let mut letters = title.chars();
    let lower_first: String = letters
        .next()
        .into_iter()
        .flat_map(char::to_lowercase)
        .chain(letters)
        .collect();
    // One pass, so that a title which holds `{id}` stays as it is.
    let filled = regex!(r"\{(id|title)\}").replace_all(
        template.unwrap_or(USUAL),
        |found: &regex::Captures| {
            if &found[1] == "id" {
                id.clone()
            } else {
                story.title.clone()
            }
        },
    );
    let mut subjects = vec![
        filled.trim().to_owned(),
        format!("feat: {lower_first} ({id})"),
        shortened(&format!("feat: {lower}")),
        shortened(&format!("feat({}): {lower}", id.to_lowercase())),
        format!("{id}: {title}"),
        format!("[{id}] {title}"),
        shortened(title),
    ];
    // A project may insist on a scope from its own list, or on a ticket's number.
    if let Some(prefix) = regex!(r"^(?:\[[^\]]+\]|[^\s:]+:|[A-Z]+-[0-9]+) ").find(latest_subject) {
        subjects.push(shortened(&format!("{}{lower}", prefix.as_str())));
    }
    let mut messages = Vec::new();
    for subject in subjects {
        let message = format!("{subject}\n\nRalph-Story: {id}\nRalph-Attempt: {attempt}\n");
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    messages
}

/// Without the last words, where it would be too long.
fn shortened(subject: &str) -> String {
    if subject.len() <= SHORT_SUBJECT {
        return subject.to_owned();
    }
    let start = &subject[..subject.floor_char_boundary(SHORT_SUBJECT)];
    let words = start
        .rsplit_once(' ')
        .filter(|(words, _)| words.len() > SHORT_SUBJECT / 2);
    words
        .map_or(start, |(words, _)| words)
        .trim_end_matches([' ', '.', ',', ':'])
        .to_owned()
}
