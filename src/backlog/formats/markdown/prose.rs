//! What the documents that go with a plan ask for, and what they rule out.

use super::outline::Outline;
use super::units::{self, Checklist};
use crate::model::regex;

/// The passages of `text` that say what is out of scope.
pub fn out_of_scope(text: &str) -> Vec<&str> {
    let outline = Outline::of(text);
    let names_it =
        regex!(r"(?i)^[\W\d]*(out[ -]of[ -]scope|not in scope|non-? ?goals?|exclusions)\b");
    let mut passages = Vec::new();
    for heading in &outline.headings {
        if names_it.is_match(&text[heading.words.clone()]) {
            passages.extend(text.get(heading.place.end..heading.section_end));
        }
    }
    // Or a label, such as `**Non-Goals:**`, with the rest of its line or the list below it.
    let labelled = regex!(
        r"(?im)^(?:[-*] )?\**(?:out[ -]of[ -]scope|not in scope|non-? ?goals?)[*: \t]*[*:](.*\s*?(?:\n[ \t]*(?:[-*+]|\d+\.|[ \t]) .*)*)"
    );
    passages.extend(
        labelled
            .captures_iter(text)
            .map(|found| found.extract::<1>().1[0]),
    );
    passages
        .into_iter()
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .collect()
}

/// The first line of each thing that `text` asks for: its open checkboxes or, if it has none, its requirements.
pub fn requests(text: &str) -> Vec<&str> {
    let outline = &Outline::of(text);
    let checklist = Checklist { text, outline };
    let mut wanted: Vec<_> = outline.boxes.iter().collect();
    wanted.retain(|it| it.parent.is_none() && checklist.is_wanted(it));
    if !wanted.is_empty() {
        wanted.retain(|it| !it.is_ticked && checklist.is_required(it));
        return wanted.iter().map(|it| &text[it.words.clone()]).collect();
    }

    let names_requirements =
        |words: &str| regex!(r"(?i)requirement|features|user stories").is_match(words);
    let is_background = |words: &str| {
        units::is_set_aside(words)
            || regex!(r"(?i)^[\W\d]*(assumptions|background|where it fits|open questions|notes)\b")
                .is_match(words)
    };
    let mut items: Vec<_> = outline.plain_items.iter().collect();
    items.retain(|(_, heading)| !checklist.is_below(*heading, is_background));
    if items
        .iter()
        .any(|(_, heading)| checklist.is_below(*heading, names_requirements))
    {
        items.retain(|(_, heading)| checklist.is_below(*heading, names_requirements));
    }
    let without_bullet = |line| regex!(r"^\S+\s+").splitn(line, 2).last().unwrap_or(line);
    items
        .iter()
        .map(|(line, _)| without_bullet(&text[line.clone()]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_ruled_out_is_found_below_a_heading_or_a_label() {
        let text = "# Design\n## Goals / Non-Goals\n**Goals:**\n- tags\n\n**Non-Goals:**\n- colours\n- icons\n\nMore.\n\
                    ## 5. Out of scope\nSharing.\n## Risks\n- **Not in scope:** sync\n";
        assert_eq!(
            out_of_scope(text),
            ["Sharing.", "- colours\n- icons", "sync"]
        );
    }

    #[test]
    fn a_document_asks_for_its_open_boxes_or_else_its_requirements() {
        assert_eq!(
            requests("- [x] a\n- [ ] b\n  - [ ] c\n- d\n## Future\n- [ ] e\n"),
            ["b"]
        );
        assert_eq!(
            requests(
                "# T\n## Goal\n- g\n## Requirements\n1. a\n   - x\n2. b\n## Not in scope\n- c\n"
            ),
            ["a", "b"]
        );
    }
}
