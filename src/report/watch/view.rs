//! What the user is looking at, and what each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::ListState;

use crate::model::{Event, StoryRef};
use crate::report::summary::Row;
use crate::run::status::{Liveness, State};

/// Lines for one press of Page Up or Page Down.
const PAGE: usize = 10;
/// In bytes.
const LONGEST_HINT: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Pane {
    #[default]
    Output,
    Diff,
    Checks,
    Story,
}

impl Pane {
    pub const ALL: [Self; 4] = [Self::Output, Self::Diff, Self::Checks, Self::Story];

    /// Whether it grows at its end, which is then the part to keep in sight.
    pub fn is_log(self) -> bool {
        matches!(self, Self::Output | Self::Checks)
    }
}

#[derive(Default)]
pub(super) struct View {
    pub list: ListState,
    /// Until the user chooses a story, the view follows the work.
    has_chosen: bool,
    pub pane: Pane,
    /// Lines from the end of a log, or from the start of anything else.
    pub scroll: usize,
    /// The hint that is being typed.
    pub typing: Option<String>,
    pub message: String,
}

/// What the keys act on.
pub(super) struct Selected {
    pub story: StoryRef,
    pub state: State,
    pub liveness: Liveness,
    pub is_paused: bool,
}

impl View {
    /// Selects the user's choice or, until there is one, the story that was last worked on.
    pub fn select(&mut self, rows: &[Row]) -> usize {
        let index = match self.list.selected() {
            Some(chosen) if self.has_chosen => chosen.min(rows.len() - 1),
            _ => most_recent(rows),
        };
        self.list.select(Some(index));
        index
    }

    pub fn is_quit(&self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') => key.modifiers == KeyModifiers::CONTROL,
            KeyCode::Char('q') => self.typing.is_none(),
            _ => false,
        }
    }

    /// Returns what the run is to be told, if anything.
    pub fn press(&mut self, key: KeyCode, selected: &Selected) -> Option<Event> {
        if let Some(hint) = self.typing.take() {
            return self.type_into(hint, key);
        }
        self.message.clear();
        let index = self.list.selected().unwrap_or(0);
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.choose(index.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.choose(index + 1),
            KeyCode::Tab | KeyCode::Right => self.move_pane(1),
            KeyCode::BackTab | KeyCode::Left => self.move_pane(Pane::ALL.len() - 1),
            KeyCode::PageUp if self.pane.is_log() => self.scroll += PAGE,
            KeyCode::PageDown if !self.pane.is_log() => self.scroll += PAGE,
            KeyCode::PageUp | KeyCode::PageDown => self.scroll = self.scroll.saturating_sub(PAGE),
            KeyCode::Char('h') => self.typing = Some(String::new()),
            KeyCode::Char(letter) => return self.steer(letter, selected),
            _ => {}
        }
        None
    }

    fn type_into(&mut self, mut hint: String, key: KeyCode) -> Option<Event> {
        match key {
            KeyCode::Enter if !hint.trim().is_empty() => {
                let event = Event::Hint {
                    text: hint,
                    story: None,
                };
                return self.tell("Later attempts will get the hint.", event);
            }
            KeyCode::Enter | KeyCode::Esc => return None,
            KeyCode::Backspace => {
                hint.pop();
            }
            KeyCode::Char(letter) if hint.len() < LONGEST_HINT => hint.push(letter),
            _ => {}
        }
        self.typing = Some(hint);
        None
    }

    fn steer(&mut self, letter: char, selected: &Selected) -> Option<Event> {
        let story = selected.story.clone();
        let id = &selected.story.id;
        match (letter, selected.state) {
            ('p', _) if selected.liveness == Liveness::NoRun => self.refuse("No run is going on."),
            ('p', _) if selected.is_paused => self.tell("Going on.", Event::Resumed),
            ('p', _) => self.tell("Pausing once the running attempts finish.", Event::Paused),
            ('s', State::Open | State::Running | State::Parked) => {
                self.tell(&format!("Skipped {id}."), Event::Skipped { story })
            }
            ('r', State::Parked | State::Skipped) => self.tell(
                &format!("{id} will be tried again."),
                Event::Retried { story },
            ),
            ('s' | 'r', state) => self.refuse(&format!("{id} is {state}.")),
            _ => None,
        }
    }

    fn choose(&mut self, index: usize) {
        self.has_chosen = true;
        self.scroll = 0;
        self.list.select(Some(index));
    }

    /// To the right, and from the last round to the first.
    fn move_pane(&mut self, steps: usize) {
        self.pane = Pane::ALL[(self.pane as usize + steps) % Pane::ALL.len()];
        self.scroll = 0;
    }

    fn tell(&mut self, confirmation: &str, event: Event) -> Option<Event> {
        self.message = confirmation.to_owned();
        Some(event)
    }

    fn refuse(&mut self, why: &str) -> Option<Event> {
        self.message = why.to_owned();
        None
    }
}

fn most_recent(rows: &[Row]) -> usize {
    let recency = |index: &usize| {
        let row = &rows[*index];
        let last_attempt = row.attempts.last().map(|it| it.start.attempt);
        (row.status.state == State::Running, last_attempt)
    };
    // Reversed, because `max_by_key` gives a tie to the last.
    (0..rows.len()).rev().max_by_key(recency).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn story(state: State) -> Selected {
        let story = StoryRef {
            key: "key".into(),
            id: "S1".into(),
            title: "title".into(),
        };
        Selected {
            story,
            state,
            liveness: Liveness::Live,
            is_paused: false,
        }
    }

    #[test]
    fn while_a_hint_is_typed_letters_are_only_text() {
        let mut view = View::default();
        let open = story(State::Open);
        for letter in "hsqp".chars() {
            assert!(!view.is_quit(KeyCode::Char(letter).into()));
            assert!(view.press(KeyCode::Char(letter), &open).is_none());
        }
        view.press(KeyCode::Backspace, &open);
        let event = view.press(KeyCode::Enter, &open);
        assert!(matches!(event, Some(Event::Hint { text, .. }) if text == "sq"));
        assert!(view.is_quit(KeyCode::Char('q').into()));
    }

    #[test]
    fn only_a_story_that_is_held_can_be_retried() {
        let mut view = View::default();
        assert!(
            view.press(KeyCode::Char('r'), &story(State::Done))
                .is_none()
        );
        assert_eq!(view.message, "S1 is done.");
        let event = view.press(KeyCode::Char('r'), &story(State::Parked));
        assert!(matches!(event, Some(Event::Retried { .. })));
    }

    #[test]
    fn a_log_scrolls_back_from_its_end_and_other_panes_on_from_their_start() {
        let mut view = View::default();
        let open = story(State::Open);
        view.press(KeyCode::PageUp, &open);
        assert_eq!(view.scroll, PAGE);
        view.press(KeyCode::Left, &open);
        view.press(KeyCode::PageUp, &open);
        assert_eq!((view.pane, view.scroll), (Pane::Story, 0));
        view.press(KeyCode::PageDown, &open);
        assert_eq!(view.scroll, PAGE);
    }
}
