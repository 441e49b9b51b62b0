//! Turns dependency names into positions, and refuses a graph that could never finish.

use std::collections::HashMap;

use super::Story;
use crate::model::text;

/// An error is the story at fault and what is wrong.
pub(super) fn link(stories: &mut [Story]) -> Result<(), (usize, String)> {
    let mut by_id: HashMap<String, Vec<usize>> = HashMap::new();
    for story in stories.iter() {
        by_id.entry(story.id.clone()).or_default().push(story.index);
    }
    for story in stories.iter_mut() {
        let names = story
            .depends_on
            .iter()
            .flat_map(|name| name.split(|c| c == ',' && !by_id.contains_key(name)))
            .map(str::trim);
        for name in names {
            let Some(needed) = by_id.get(name) else {
                let near = text::nearest(
                    name,
                    by_id
                        .keys()
                        .map(String::as_str)
                        .filter(|id| *id != story.id),
                );
                let hint = near.map_or("add that story, or remove the dependency".into(), |id| {
                    format!("did you mean {id}?")
                });
                return Err((
                    story.index,
                    format!(
                        "{} depends on {name}, and there is no such story\nhint: {hint}",
                        story.id
                    ),
                ));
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
    let path = text::listing(
        cycle
            .iter()
            .chain(&cycle[..1])
            .map(|index| &stories[*index].id),
        " -> ",
    );
    Err((
        cycle[0],
        format!("the dependencies form a cycle: {path}\nhint: remove one of them"),
    ))
}

/// A depth-first search with its own stack, since a chain can be thousands long.
fn cycle(stories: &[Story]) -> Option<Vec<usize>> {
    let (mut entered, mut finished) = (vec![false; stories.len()], vec![false; stories.len()]);
    for start in 0..stories.len() {
        let mut path = vec![(start, stories[start].needs.iter())];
        entered[start] = true;
        while let Some((index, needs)) = path.last_mut() {
            match needs.find(|needed| !finished[**needed]) {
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
