//! Turns dependency names into positions, and refuses a graph that could never finish.

use std::collections::HashMap;

use super::{Flaw, Story};
use crate::model::text;

/// Fills in each story's `needs`.
pub(super) fn link(stories: &mut [Story]) -> Result<(), Flaw> {
    let mut by_id: HashMap<String, Vec<usize>> = HashMap::new();
    for story in stories.iter() {
        by_id.entry(story.id.clone()).or_default().push(story.index);
    }
    for story in stories.iter_mut() {
        // "A, B" is two ids, unless a story has that very id.
        let names = story
            .depends_on
            .iter()
            .flat_map(|name| name.split(|c| c == ',' && !by_id.contains_key(name)))
            .map(str::trim);
        for name in names {
            let Some(needed) = by_id.get(name) else {
                return Err(unknown_dependency(story, name, by_id.keys()));
            };
            // A repeated id means all of its other stories.
            story.needs.extend(
                needed
                    .iter()
                    .filter(|other| **other != story.index || needed.len() == 1),
            );
        }
    }
    let Some(cycle) = cycle(stories) else {
        return Ok(());
    };
    let round_trip = cycle.iter().chain(&cycle[..1]);
    let path = text::listing(round_trip.map(|index| &stories[*index].id), " -> ");
    Err(Flaw::new(
        stories[cycle[0]].place.start,
        format!("the dependencies form a cycle: {path}"),
        "remove one of them",
    ))
}

fn unknown_dependency<'a>(
    story: &Story,
    name: &str,
    ids: impl Iterator<Item = &'a String>,
) -> Flaw {
    let others = ids.map(String::as_str).filter(|id| *id != story.id);
    let hint = match text::nearest(name, others) {
        Some(id) => format!("did you mean {id}?"),
        None => "add that story, or remove the dependency".to_owned(),
    };
    let message = format!("{} depends on {name}, and there is no such story", story.id);
    Flaw::new(story.place.start, message, hint)
}

/// A depth-first search with its own stack, since a chain can be thousands long.
fn cycle(stories: &[Story]) -> Option<Vec<usize>> {
    let mut entered = vec![false; stories.len()];
    let mut finished = vec![false; stories.len()];
    for start in 0..stories.len() {
        let mut path = vec![(start, stories[start].needs.iter())];
        entered[start] = true;
        while let Some((index, needs)) = path.last_mut() {
            match needs.find(|needed| !finished[**needed]) {
                // A story that was entered and not finished is on the path.
                Some(&needed) if entered[needed] => {
                    return Some(
                        path.iter()
                            .map(|(index, _)| *index)
                            .skip_while(|index| *index != needed)
                            .collect(),
                    );
                }
                Some(&needed) => {
                    entered[needed] = true;
                    path.push((needed, stories[needed].needs.iter()));
                }
                None => {
                    finished[*index] = true;
                    path.pop();
                }
            }
        }
    }
    None
}

/// For each story, the length of the longest chain that it heads, in which each story waits for the one before.
/// A chain ends before a story for which `counts` is false. There must be no cycle.
pub(super) fn chains(stories: &[Story], counts: impl Fn(&Story) -> bool) -> Vec<usize> {
    // A story's chain is known once those of all that need it are.
    let mut unknown = vec![0; stories.len()];
    for needed in stories.iter().flat_map(|story| &story.needs) {
        unknown[*needed] += 1;
    }
    let mut known = Vec::from_iter((0..stories.len()).filter(|index| unknown[*index] == 0));
    let mut lengths = vec![0; stories.len()];
    while let Some(index) = known.pop() {
        let story = &stories[index];
        lengths[index] = if counts(story) { lengths[index] + 1 } else { 0 };
        for &needed in &story.needs {
            lengths[needed] = lengths[needed].max(lengths[index]);
            unknown[needed] -= 1;
            if unknown[needed] == 0 {
                known.push(needed);
            }
        }
    }
    lengths
}
