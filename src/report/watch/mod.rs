//! `ralph watch`: a full-screen view of a run, from the journal and the traces. It steers by appending events, like any other command.

mod screen;

use std::time::Duration;

use anyhow::Result;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::widgets::ListState;

use super::evidence::Evidence;
use super::summary::Row;
use crate::backlog::Backlog;
use crate::git::Repo;
use crate::journal::{Journal, Record, RunLock};
use crate::model::{Event, StoryRef};
use crate::process::signals;
use crate::run::status::State;

const REFRESH: Duration = Duration::from_millis(400);
const PANES: [&str; 4] = ["Output", "Diff", "Checks", "Story"];

#[derive(Default)]
struct View {
    list: ListState,
    /// Until the user chooses a story, the view follows the work.
    has_chosen: bool,
    pane: usize,
    /// Lines from the end of output, or from the start of anything else.
    scroll: usize,
    /// The hint that is being typed.
    typing: Option<String>,
    message: String,
}

/// What the keys act on.
struct Selected {
    story: StoryRef,
    state: State,
    is_live: bool,
    is_paused: bool,
}

pub fn run(repo: &Repo, journal: &Journal, load: &dyn Fn() -> Result<Backlog>) -> Result<()> {
    let (mut backlog, mut view) = (load()?, View::default());
    let mut terminal = ratatui::try_init()?;
    let mut show = || -> Result<()> {
        while signals::received().is_none() {
            journal.refresh()?;
            // Somebody may be halfway through saving it.
            backlog = load().unwrap_or(backlog.clone());
            let is_live = RunLock::is_held(&repo.git_dir);
            let selected = journal.history(|history| {
                let rows = Row::all(&backlog, history, is_live, 0);
                let busiest = (0..rows.len()).rev().max_by_key(|index| {
                    (
                        rows[*index].status.state == State::Running,
                        rows[*index].attempts.last().map(|it| it.start.attempt),
                    )
                });
                let index = view
                    .list
                    .selected()
                    .filter(|_| view.has_chosen)
                    .or(busiest)
                    .unwrap_or(0)
                    .min(rows.len() - 1);
                view.list.select(Some(index));
                let content = view.content(
                    &rows[index],
                    &Evidence {
                        repo,
                        journal,
                        limit: 100 << 10,
                    },
                );
                terminal.draw(|frame| {
                    screen::draw(frame, &mut view, history, is_live, &rows, &content)
                })?;
                anyhow::Ok(Selected {
                    story: rows[index].status.story.reference(),
                    state: rows[index].status.state,
                    is_live,
                    is_paused: history.paused,
                })
            })?;
            let mut wait = REFRESH;
            while event::poll(std::mem::take(&mut wait))? {
                let Some(key) = event::read()?
                    .as_key_event()
                    .filter(|key| key.kind != KeyEventKind::Release)
                else {
                    continue;
                };
                if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL
                    || key.code == KeyCode::Char('q') && view.typing.is_none()
                {
                    return Ok(());
                }
                let before = view.list.selected();
                view.press(key, &selected)
                    .into_iter()
                    .try_for_each(|event| journal.append(&Record::now(event)))?;
                if view.list.selected() != before {
                    // The next key is meant for the story that is now selected.
                    break;
                }
            }
        }
        Ok(())
    };
    let outcome = show();
    ratatui::try_restore()?;
    outcome
}

impl View {
    fn content(&self, row: &Row, evidence: &Evidence) -> String {
        match (PANES[self.pane], row.attempts.last()) {
            ("Output", Some(attempt)) => evidence.trace(attempt),
            ("Diff", Some(attempt)) => evidence.diff(attempt),
            ("Checks", Some(attempt)) => evidence.checks(attempt),
            _ => {
                let attempts: String = row
                    .ends()
                    .map(|end| format!("\nAttempt {}: {}", end.attempt, end.verdict))
                    .collect();
                crate::model::text::plain(&format!(
                    "{}{attempts}\n{}",
                    row.status.story.brief(),
                    row.reason().unwrap_or_default()
                ))
                .into_owned()
            }
        }
    }

    fn follows_the_end(&self) -> bool {
        matches!(PANES[self.pane], "Output" | "Checks")
    }

    /// Returns what the run is to be told, if anything.
    fn press(&mut self, key: KeyEvent, selected: &Selected) -> Option<Event> {
        if let Some(mut hint) = self.typing.take() {
            match key.code {
                KeyCode::Enter if !hint.trim().is_empty() => {
                    return self.say(
                        "Later attempts will get the hint.",
                        Event::Hint {
                            text: hint,
                            story: None,
                        },
                    );
                }
                KeyCode::Enter | KeyCode::Esc => return None,
                KeyCode::Backspace => drop(hint.pop()),
                KeyCode::Char(letter) if hint.len() < 1000 => hint.push(letter),
                _ => {}
            }
            self.typing = Some(hint);
            return None;
        }
        let (story, at) = (selected.story.clone(), self.list.selected().unwrap_or(0));
        self.message.clear();
        match (key.code, selected.state) {
            (KeyCode::Up | KeyCode::Char('k'), _) => self.choose(at.saturating_sub(1)),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.choose(at + 1),
            (KeyCode::Tab | KeyCode::Right, _) => {
                (self.pane, self.scroll) = ((self.pane + 1) % PANES.len(), 0)
            }
            (KeyCode::BackTab | KeyCode::Left, _) => {
                (self.pane, self.scroll) = ((self.pane + PANES.len() - 1) % PANES.len(), 0)
            }
            (code @ (KeyCode::PageUp | KeyCode::PageDown), _) => {
                self.scroll = self.scroll.saturating_add_signed(
                    if (code == KeyCode::PageUp) == self.follows_the_end() {
                        10
                    } else {
                        -10
                    },
                );
            }
            (KeyCode::Char('h'), _) => self.typing = Some(String::new()),
            (KeyCode::Char('p'), _) if !selected.is_live => {
                "No run is going on.".clone_into(&mut self.message)
            }
            (KeyCode::Char('p'), _) if selected.is_paused => {
                return self.say("Going on.", Event::Resumed);
            }
            (KeyCode::Char('p'), _) => {
                return self.say("Pausing once the running attempts finish.", Event::Paused);
            }
            (KeyCode::Char('s'), State::Open | State::Running | State::Parked) => {
                return self.say(&format!("Skipped {}.", story.id), Event::Skipped { story });
            }
            (KeyCode::Char('r'), State::Parked | State::Skipped) => {
                return self.say(
                    &format!("{} will be tried again.", story.id),
                    Event::Retried { story },
                );
            }
            (KeyCode::Char('s' | 'r'), state) => self.message = format!("{} is {state}.", story.id),
            _ => {}
        }
        None
    }

    fn choose(&mut self, index: usize) {
        (self.has_chosen, self.scroll) = (true, 0);
        self.list.select(Some(index));
    }

    fn say(&mut self, message: &str, event: Event) -> Option<Event> {
        message.clone_into(&mut self.message);
        Some(event)
    }
}
