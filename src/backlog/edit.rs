//! Changes to the text, in the file's own spelling.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Value};

use super::schema::UserStory;
use super::{Backlog, Standing, Story, fields, parse};

/// How this file says that a story is done or open. Values are JSON text.
pub(super) struct Spelling {
    field: String,
    done: Option<String>,
    open: String,
}

impl Spelling {
    pub fn of(text: &str, stories: &[Story]) -> Self {
        let field = stories
            .iter()
            .find_map(|story| story.place.done_field.as_ref())
            .map_or("passes", |(name, _)| name);
        let example = |standing| {
            let mut places = stories
                .iter()
                .filter(|story| story.standing == standing)
                .flat_map(|story| &story.place.done_field);
            places
                .find(|(name, _)| name == field)
                .map(|(_, values)| text[values[0].clone()].to_owned())
        };
        let usual_open = if fields::is_any(field, fields::STATUS) {
            "\"pending\""
        } else {
            "false"
        };
        Self {
            field: field.to_owned(),
            done: example(Standing::Done),
            open: example(Standing::Open).unwrap_or(usual_open.into()),
        }
    }

    fn done_for(&self, field: &str, open: &str) -> String {
        let is_word = |value: &str| value.starts_with('"');
        if let Some(done) = self
            .done
            .as_ref()
            .filter(|done| field == self.field && is_word(done) == is_word(open))
        {
            return done.clone();
        }
        let word = open.trim_matches('"');
        let done = match word.to_lowercase().as_str() {
            "0" => "1",
            "no" => "yes",
            "pending" => "completed",
            "failing" => "passing",
            "false" | "null" => "true",
            _ => "done",
        };
        let cased = match word
            .chars()
            .take(2)
            .filter(char::is_ascii_uppercase)
            .count()
        {
            0 => done.to_owned(),
            1 => done[..1].to_uppercase() + &done[1..],
            _ => done.to_uppercase(),
        };
        if is_word(open) {
            format!("\"{cased}\"")
        } else {
            cased
        }
    }
}

impl Backlog {
    pub fn mark(&mut self, index: usize) {
        self.marked[index] = self.file.stories[index].standing != Standing::Done;
    }

    /// The file as it should now be.
    pub fn text(&self) -> String {
        let marked = self
            .stories()
            .iter()
            .filter(|story| self.marked[story.index]);
        splice(
            &self.file.text,
            marked.flat_map(|story| self.marking(story)),
        )
    }

    fn marking(&self, story: &Story) -> Vec<(Range<usize>, String)> {
        let (text, spelling) = (&self.file.text, &self.file.spelling);
        if let Some((field, values)) = &story.place.done_field {
            return values
                .iter()
                .map(|value| {
                    (
                        value.clone(),
                        spelling.done_for(field, &text[value.clone()]),
                    )
                })
                .collect();
        }
        let last = &story.place.last_field;
        let (gap, done) = (
            space_before(text, last.start),
            spelling.done_for(&spelling.field, &spelling.open),
        );
        vec![(
            last.end..last.end,
            format!(",{gap}{}: {done}", Value::from(spelling.field.as_str())),
        )]
    }

    /// The same backlog with the `open` stories open again, and the ids of those that were marked; `None` if none was.
    pub fn without_marks<'a>(
        &self,
        open: impl Iterator<Item = &'a Story>,
    ) -> Result<Option<(Self, String)>> {
        let mut marked: Vec<_> = open
            .filter_map(|story| self.counterpart(story))
            .filter(|story| story.standing == Standing::Done)
            .collect();
        marked.sort_by_key(|story| story.index);
        marked.dedup_by_key(|story| story.index);
        let values = marked
            .iter()
            .flat_map(|story| &story.place.done_field)
            .flat_map(|(field, values)| {
                let open = if *field == self.file.spelling.field {
                    &self.file.spelling.open
                } else {
                    "false"
                };
                values.iter().map(|value| (value.clone(), open.to_owned()))
            });
        let ids = crate::model::text::listing(marked.iter().map(|story| &story.id), ", ");
        (!marked.is_empty())
            .then(|| {
                Ok((
                    Self::parse(splice(&self.file.text, values).into_bytes())?,
                    ids,
                ))
            })
            .transpose()
    }

    /// Whether this has `story` with the same words, rank and dependencies.
    pub fn has_same(&self, story: &Story) -> bool {
        let same = self
            .stories()
            .get(story.index)
            .filter(|other| other.key == story.key)
            .or_else(|| self.with_key(&story.key));
        same.is_some_and(|other| {
            other.rank.1 == story.rank.1 && other.depends_on == story.depends_on
        })
    }

    /// One story's JSON, as it was written.
    pub fn source(&self, story: &Story) -> &str {
        &self.file.text[story.place.whole.clone()]
    }

    /// The stories here that are not in `earlier`, nor rewordings of one that is.
    pub fn added_since(&self, earlier: &Self) -> Vec<&Story> {
        let mut surplus: HashMap<_, isize> = HashMap::new();
        for (stories, step) in [(self.stories(), 1), (earlier.stories(), -1)] {
            stories
                .iter()
                .for_each(|story| *surplus.entry(&story.own_id).or_default() += step);
        }
        let known: HashSet<_> = earlier.stories().iter().map(|story| &story.key).collect();
        let mut is_surplus = |story: &Story| {
            surplus
                .get_mut(&story.own_id)
                .is_some_and(|left| std::mem::replace(left, *left - 1) > 0)
        };
        let mut added: Vec<_> = self
            .stories()
            .iter()
            .rev()
            .filter(|story| !known.contains(&story.key) && is_surplus(story))
            .collect();
        added.reverse();
        added
    }

    /// The JSON of each of those, as it was written.
    pub fn sources_added_since(&self, earlier: &Self) -> Vec<String> {
        self.added_since(earlier)
            .into_iter()
            .map(|story| self.source(story).to_owned())
            .collect()
    }

    /// The same story in this version of the file, even if its notes were edited.
    pub fn counterpart(&self, story: &Story) -> Option<&Story> {
        let is_same = |other: &&Story| other.own_id == story.own_id && other.title == story.title;
        (self.stories().get(story.index).filter(is_same))
            .or_else(|| self.with_key(&story.key))
            .or_else(|| self.stories().iter().find(is_same))
    }

    /// Whether this says the same as `earlier`, but for layout, added stories and whether `own` is done.
    pub fn agrees_with(&self, earlier: &Self, own: Option<&Story>) -> bool {
        let added: HashSet<_> = self
            .added_since(earlier)
            .iter()
            .map(|story| story.index)
            .collect();
        let essence = |backlog: &Self, story: &Story| {
            let standing = own
                .is_none_or(|own| own.key != story.key)
                .then(|| backlog.standing(story));
            (
                story.key.clone(),
                standing,
                story.rank,
                story.depends_on.clone(),
                story.agent,
                story.model.clone(),
            )
        };
        let kept = self
            .stories()
            .iter()
            .filter(|story| !added.contains(&story.index));
        (self.project(), self.description()) == (earlier.project(), earlier.description())
            && kept.map(|story| essence(self, story)).eq(earlier
                .stories()
                .iter()
                .map(|story| essence(earlier, story)))
    }

    /// The same backlog with more stories at the end, all of them open. One that is there already is passed over.
    /// Only a story that is `trusted` keeps its leave to change protected files.
    pub fn extended(&self, additions: &[(String, bool)]) -> Result<Self> {
        let current = Self::parse(self.text().into_bytes())?;
        let (text, spelling) = (&current.file.text, &current.file.spelling);
        let last = &current
            .stories()
            .last()
            .expect("a backlog is never empty")
            .place;
        let (gap, field_gap) = (
            space_before(text, last.whole.start),
            space_before(text, last.last_field.start),
        );
        let mut present: HashSet<_> = self
            .stories()
            .iter()
            .map(|story| (story.own_id.clone(), story.title.clone()))
            .collect();
        let mut inserted = String::new();
        for (json, trusted) in additions {
            let node = parse::tree(json)?;
            let new = parse::story(&node, 0, 0).map_err(|(_, why)| anyhow!("the story {why}"))?;
            let Value::Object(mut story) = node.into() else {
                continue;
            };
            if !present.insert((new.own_id, new.title)) {
                continue;
            }
            let is_dropped = |name: &str| {
                fields::is_any(name, fields::DONE_FLAGS)
                    || fields::is_any(name, fields::STATUS)
                    || !trusted && fields::is_any(name, fields::ALLOW_CHANGES)
            };
            story.retain(|name, _| !is_dropped(name));
            story.insert(
                spelling.field.clone(),
                serde_json::from_str(&spelling.open)?,
            );
            inserted += &format!(",{gap}{}", laid_out(&story, gap, field_gap)?);
        }
        Self::parse(splice(text, [(last.whole.end..last.whole.end, inserted)]).into_bytes())
    }

    /// The same backlog with these stories, by index, depending on these ids as well.
    pub fn with_dependencies(&self, mut needs: Vec<(usize, Vec<Value>)>) -> Result<Self> {
        needs.sort_by_key(|(index, _)| *index);
        let edit = |(index, more): (usize, Vec<Value>)| {
            let story = &self.stories()[index];
            let mut seen = HashSet::new();
            let ids = story
                .depends_on
                .iter()
                .cloned()
                .chain(more.iter().map(fields::words))
                .filter(|id| seen.insert(id.clone()));
            let (list, last) = (
                format!(
                    "[{}]",
                    ids.map(|id| Value::from(id).to_string())
                        .collect::<Vec<_>>()
                        .join(", ")
                ),
                &story.place.last_field,
            );
            match &story.place.dependencies {
                Some(written) => (written.clone(), list),
                None => (
                    last.start..last.start,
                    format!(
                        "\"dependsOn\": {list},{}",
                        space_before(&self.file.text, last.start)
                    ),
                ),
            }
        };
        Self::parse(splice(&self.file.text, needs.into_iter().map(edit)).into_bytes())
    }

    /// The same backlog with `parts` in the place of `story`, in order. The last keeps its id, so what waited for it still does.
    pub fn split(&self, story: &Story, parts: Vec<UserStory>) -> Result<Self> {
        let (text, spelling, count) = (&self.file.text, &self.file.spelling, parts.len());
        let (gap, field_gap) = (
            space_before(text, story.place.whole.start),
            space_before(text, story.place.last_field.start),
        );
        let Value::Object(original) = parse::tree(self.source(story))?.into() else {
            unreachable!("a story is an object")
        };
        let priority = original
            .iter()
            .find(|(name, _)| fields::is_any(name, fields::PRIORITY))
            .map(|(_, value)| value);
        let (mut needs, mut written) = (story.depends_on.clone(), Vec::new());
        for (position, (mut part, letter)) in parts.into_iter().zip('a'..).enumerate() {
            part.id = if position + 1 == count {
                story.id.clone()
            } else {
                format!("{}{letter}", story.id)
            };
            part.verify.extend(
                story
                    .verify
                    .iter()
                    .filter(|_| position + 1 == count)
                    .cloned(),
            );
            let depends_on = std::mem::replace(&mut needs, vec![part.id.clone()]);
            let part = UserStory {
                allow_changes: story.allow_changes.clone(),
                agent: story.agent,
                model: story.model.clone(),
                priority: None,
                depends_on,
                ..part
            };
            let Value::Object(mut part) = serde_json::to_value(part)? else {
                unreachable!("a story is an object")
            };
            // In a classic PRD the priorities are the order, and one `dependsOn` would say that they no longer are.
            let is_classic = !self.declares_dependencies();
            part.retain(|name, _| {
                name != "passes"
                    && (name != "id" || story.own_id.is_some())
                    && (name != "dependsOn" || !is_classic)
            });
            let stepped = priority
                .and_then(Value::as_f64)
                .filter(|_| is_classic && position > 0)
                .map(|first| ((first * 100.0).round() + position as f64) / 100.0);
            part.extend(
                stepped
                    .map(Value::from)
                    .or(priority.cloned())
                    .map(|priority| ("priority".to_owned(), priority)),
            );
            part.insert(
                spelling.field.clone(),
                serde_json::from_str(&spelling.open)?,
            );
            written.push(laid_out(&part, gap, field_gap)?);
        }
        Self::parse(
            splice(
                text,
                [(story.place.whole.clone(), written.join(&format!(",{gap}")))],
            )
            .into_bytes(),
        )
    }

    /// An id that follows the last one's pattern: `US-008` after `US-007`.
    pub fn next_id(&self) -> String {
        let last = self
            .stories()
            .iter()
            .rev()
            .find_map(|story| story.own_id.as_deref())
            .unwrap_or("US-000");
        let prefix = last.trim_end_matches(|c: char| c.is_ascii_digit());
        let taken = self.stories().iter().map(|story| &story.id);
        let highest = taken
            .filter_map(|id| id.strip_prefix(prefix)?.parse::<u32>().ok())
            .max()
            .unwrap_or(0);
        format!(
            "{prefix}{:0width$}",
            u64::from(highest) + 1,
            width = last.len() - prefix.len()
        )
    }
}

/// Indented like its neighbour, whose brace follows `gap` and whose fields follow `field_gap`.
fn laid_out(story: &Map<String, Value>, gap: &str, field_gap: &str) -> Result<String> {
    let Some(step) = field_gap.strip_prefix(gap).filter(|_| gap.contains('\n')) else {
        return Ok(serde_json::to_string(story)?);
    };
    let mut pretty = Vec::new();
    story.serialize(&mut serde_json::Serializer::with_formatter(
        &mut pretty,
        PrettyFormatter::with_indent(step.as_bytes()),
    ))?;
    Ok(String::from_utf8(pretty)?.replace('\n', gap))
}

fn space_before(text: &str, offset: usize) -> &str {
    &text[text[..offset].trim_end().len()..offset]
}

/// The edits must be in order.
fn splice(text: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut spliced, mut copied) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        spliced.extend([&text[copied..range.start], &replacement]);
        copied = range.end;
    }
    spliced + &text[copied..]
}
