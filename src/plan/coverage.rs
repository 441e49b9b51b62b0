//! Which of the things that a document or some issues ask for have a story.

use super::source::Item;
use crate::backlog::schema::UserStory;
use crate::model::{regex, text};

/// Whether `story` delivers `item`, which has the place `index` in its list. `claimed` are the numbers
/// that the planner gave the story, counting from 1. Where it gave none at all, the story's words have to do.
pub fn covers(story: &UserStory, claimed: Option<&[usize]>, index: usize, item: &Item) -> bool {
    if let Some(claimed) = claimed {
        return claimed.contains(&(index + 1));
    }
    let words = format!(
        "{} {} {}",
        story.title,
        story.description,
        story.acceptance_criteria.join(" ")
    );
    let words = words.to_lowercase();
    if let Some(number) = item.issue {
        let mut mentions = regex!(r"(?:#|\bissue )(\d+)").captures_iter(&words);
        if mentions.any(|found| found[1] == number.to_string()) {
            return true;
        }
    }
    text::mentions(&words, item.words.to_lowercase().trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_planners_word_counts_and_without_it_the_storys_own_words() {
        let story = UserStory {
            title: "Add shelves".into(),
            description: "As #12 asks.".into(),
            ..UserStory::default()
        };
        let item = |words: &str, issue| Item {
            words: words.into(),
            issue,
        };
        assert!(covers(&story, None, 0, &item("add shelves.", None)));
        assert!(!covers(&story, None, 0, &item("Add loans", None)));
        assert!(covers(&story, None, 0, &item("Racks", Some(12))));
        assert!(!covers(&story, None, 0, &item("Racks", Some(1))));
        assert!(covers(&story, Some(&[2]), 1, &item("Add loans", None)));
        assert!(!covers(&story, Some(&[2]), 0, &item("Add shelves", None)));
    }
}
