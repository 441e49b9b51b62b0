//! Taskmaster's `tasks.json`: JSON with one list for each tag, and its own rules for status and order.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use jsonc_parser::ast::{Array, Value as Node};
use jsonc_parser::common::Ranged;
use serde_json::{Value, json};

use super::json::{self, Objects, Place, Spelling};
use super::{Contents, Edit, Field, Fields, Format, Header, Order};
use crate::backlog::{BacklogFile, Flaw, Standing, Story, fields};
use crate::model::text;

pub const FILE: &str = "tasks/tasks.json";
const DEFAULT_TAG: &str = "master";

/// Taskmaster cannot add a task once an id is not a number. So a story such as `FIX-1` gets the next
/// number, and keeps its own id in this field.
const OWN_ID: &str = "ralphId";

/// Taskmaster changes these by itself, and that does not make a task a new one.
const BOOKKEEPING: &[&str] = &[
    "updatedat",
    "createdat",
    "complexity",
    "recommendedsubtasks",
    "expansionprompt",
];

struct Taskmaster {
    objects: Objects,
    /// Each story's id in the file, by the id that ralph knows it by.
    numbers: HashMap<String, Value>,
    /// Each story as ralph reads it.
    tasks: Vec<Fields>,
}

pub(super) fn is_taskmaster(file: &BacklogFile, root: &Node) -> bool {
    let has = |list: &Array, name: &str| {
        let mut tasks = list.elements.iter().filter_map(Node::as_object);
        tasks.any(|task| task.get(name).is_some())
    };
    let is_in_its_place = file.path.ends_with(FILE);
    let holds_tasks = |node: &Node| {
        tasks_in(node).is_some_and(|list| {
            let looks_right = has(list, "testStrategy") || has(list, "subtasks");
            (is_in_its_place || looks_right) && has(list, "status") && !has(list, "passes")
        })
    };
    let mut tags = root.as_object().into_iter().flat_map(|it| &it.properties);
    let is_tagged = tags.any(|tag| holds_tasks(&tag.value));
    is_tagged || holds_tasks(root) && !file.path.ends_with("prd.json")
}

fn tasks_in<'a>(node: &'a Node<'a>) -> Option<&'a Array<'a>> {
    node.as_object()?.get_array("tasks")
}

pub(super) fn read(file: &BacklogFile, root: &Node) -> Result<Contents, Flaw> {
    let tag = file.reading.tag.as_deref().unwrap_or(DEFAULT_TAG);
    let (holder, list) = list_of(root, tag)?;
    let mut objects = Vec::new();
    let mut tasks = Vec::new();
    for (index, node) in list.elements.iter().enumerate() {
        let (object, task) = json::object_of(node).map_err(|flaw| flaw.about_story(index))?;
        objects.push(object);
        tasks.push(task);
    }
    if tasks.is_empty() {
        return Err(Flaw::empty_list(
            list.start(),
            "`task-master add-task` adds one",
        ));
    }
    let numbers = translate(&mut tasks);

    let mut stories = Vec::new();
    let mut places = Vec::new();
    let mut urgencies = Vec::new();
    for (index, (object, task)) in objects.into_iter().zip(&tasks).enumerate() {
        let mut story = Story::new(index, object.start()..object.end(), task.clone())
            .map_err(|flaw| flaw.about_story(index))?;
        let status = task.get("status").map(fields::words).unwrap_or_default();
        if fields::is_any(&status, &["deferred", "blocked", "review"]) {
            story.standing = Standing::Blocked;
        }
        if story.rank.1.is_infinite() {
            story.rank.1 = fields::priority(Some(&json!("medium")));
        }
        let is_started = fields::is(&status, "inprogress");
        let number = numbers.get(&story.id).and_then(as_number);
        urgencies.push((!is_started, story.rank.1, story.depends_on.len(), number));
        places.push(Place::of(object, &story));
        stories.push(story);
    }
    let mut order: Vec<_> = (0..stories.len()).collect();
    order.sort_by(|a, b| {
        let ordering = urgencies[*a].partial_cmp(&urgencies[*b]);
        ordering.expect("no priority is NaN")
    });

    let spelling = Spelling {
        field: "status".to_owned(),
        open: "\"pending\"".to_owned(),
        done: Some("\"done\"".to_owned()),
    };
    Ok(Contents {
        header: header(holder, tag),
        order: Order::Given(order),
        format: Box::new(Taskmaster {
            objects: Objects { places, spelling },
            numbers,
            tasks,
        }),
        stories,
    })
}

/// The tasks of `tag`, and the object that holds them. An older file has one list, and no tags.
fn list_of<'a>(root: &'a Node<'a>, tag: &str) -> Result<(&'a Node<'a>, &'a Array<'a>), Flaw> {
    if let Some(list) = tasks_in(root) {
        return Ok((root, list));
    }
    let mut tags = Vec::new();
    for property in root.as_object().into_iter().flat_map(|it| &it.properties) {
        match tasks_in(&property.value) {
            Some(list) if property.name.as_str() == tag => return Ok((&property.value, list)),
            Some(_) => tags.push(property.name.as_str()),
            None => {}
        }
    }
    Err(Flaw::new(
        root.start(),
        format!("there is no tag {tag}, only {}", text::listing(tags, ", ")),
        "choose one as \"currentTag\" in .taskmaster/state.json",
    ))
}

fn header(holder: &Node, tag: &str) -> Header {
    let metadata = holder
        .as_object()
        .and_then(|holder| json::property(holder, &["metadata", "meta"]));
    let text = |names| json::text_of(metadata?, names);
    let usual_branch = match tag {
        DEFAULT_TAG => "ralph/taskmaster".to_owned(),
        tag => format!("ralph/{}", text::slug(tag)),
    };
    Header {
        project: text(fields::PROJECT).unwrap_or_default(),
        description: text(fields::DESCRIPTION).unwrap_or_default(),
        source: text(&["sourcefile", "prdsource"]),
        branch: Some(text(fields::BRANCH).unwrap_or(usual_branch)),
    }
}

/// The tag that Taskmaster would use for the tasks at `path`.
pub fn current_tag(path: &Path) -> Option<String> {
    let folder = path.ancestors().nth(2)?;
    let states = ["state.json", ".taskmaster/state.json"].map(|name| folder.join(name));
    let state = states.iter().find_map(|state| std::fs::read(state).ok())?;
    let state: Value = serde_json::from_slice(&state).ok()?;
    Some(state["currentTag"].as_str()?.to_owned())
}

/// Turns tasks into stories' fields. Returns each one's id in the file, by the id that it now has.
fn translate(tasks: &mut [Fields]) -> HashMap<String, Value> {
    let mut numbers = HashMap::new();
    let mut ids = HashMap::new();
    for task in tasks.iter_mut() {
        let Some(number) = task.get("id").cloned() else {
            continue;
        };
        let id = fields::words(&task.shift_remove(OWN_ID).unwrap_or(number.clone()));
        task.insert("id".to_owned(), id.clone().into());
        ids.insert(fields::words(&number), id.clone());
        numbers.entry(id).or_insert(number);
    }
    for task in tasks {
        task.retain(|name, _| !fields::is_any(name, BOOKKEEPING));
        if let Some(needed) = task.get_mut("dependencies") {
            let id_of = |written: String| {
                // `3.2` is a subtask of 3.
                let parent = written.split('.').next().unwrap_or_default();
                let id = ids.get(&written).or(ids.get(parent)).cloned();
                id.unwrap_or(written)
            };
            *needed = fields::list(Some(needed)).into_iter().map(id_of).collect();
        }
        if let Some(Value::Array(subtasks)) = task.get_mut("subtasks") {
            subtasks.retain(|subtask| subtask["status"] != "cancelled");
            for subtask in subtasks.iter_mut().filter(|it| it.is_object()) {
                *subtask = criterion(subtask).into();
            }
        }
    }
    numbers
}

fn criterion(subtask: &Value) -> String {
    let parts = ["title", "description", "details", "testStrategy"];
    let mut parts = parts.map(|name| fields::words(&subtask[name])).to_vec();
    parts.retain(|part| !part.is_empty());
    parts.join("\n").replace('\n', "\n  ")
}

fn as_number(id: &Value) -> Option<u64> {
    fields::words(id).parse().ok()
}

fn highest(numbers: &HashMap<String, Value>) -> Option<u64> {
    numbers.values().filter_map(as_number).max()
}

fn numbers_of(ids: Option<&Value>, numbers: &HashMap<String, Value>) -> Value {
    let number = |id: String| numbers.get(&id).cloned().unwrap_or(id.into());
    fields::list(ids).into_iter().map(number).collect()
}

impl Taskmaster {
    /// `stories` as tasks that Taskmaster accepts. One may take over the number of the story that is `leaving`.
    fn tasks_for(&self, mut stories: Vec<Fields>, leaving: Option<&str>) -> Vec<Fields> {
        let mut numbers = self.numbers.clone();
        let mut tasks = Vec::new();
        for story in &mut stories {
            let id = fields::take(story, fields::ID).map(|id| fields::words(&id));
            let next = highest(&numbers).unwrap_or(0).saturating_add(1);
            let number = match &id {
                Some(id) if leaving == Some(id) => numbers.get(id).cloned(),
                Some(id) => id
                    .parse::<u64>()
                    .ok()
                    .filter(|it| *it >= next)
                    .map(Value::from),
                None => None,
            };
            let number = number.unwrap_or(next.into());
            let id = id.unwrap_or(fields::words(&number));
            let mut task = Fields::new();
            task.insert("id".to_owned(), number.clone());
            if id != fields::words(&number) {
                task.insert(OWN_ID.to_owned(), id.clone().into());
            }
            numbers.insert(id, number);
            tasks.push(task);
        }
        // Only now, since one may depend on a later one.
        for (task, mut story) in tasks.iter_mut().zip(stories) {
            story.shift_remove(OWN_ID);
            let needed = fields::take(&mut story, fields::DEPENDENCIES);
            let priority =
                match fields::priority(fields::take(&mut story, fields::PRIORITY).as_ref()) {
                    ..=1.0 => "high",
                    3.0..f64::INFINITY => "low",
                    _ => "medium",
                };
            if let Some(title) = story.get("title").cloned() {
                story.entry("description").or_insert(title);
            }
            if let Some(Value::Array(subtasks)) = story.get_mut("subtasks") {
                for (subtask, id) in subtasks.iter_mut().zip(1..) {
                    *subtask = subtask_for(subtask, id);
                }
            }
            task.extend(story);
            task.insert("priority".to_owned(), priority.into());
            task.insert(
                "dependencies".to_owned(),
                numbers_of(needed.as_ref(), &numbers),
            );
        }
        tasks
    }
}

/// The reverse of [`criterion`].
fn subtask_for(criterion: &Value, id: usize) -> Value {
    let words = fields::words(criterion).replace("\n  ", "\n");
    let (title, description) = words.split_once('\n').unwrap_or((&words, ""));
    json!({"id": id, "title": title, "description": description, "dependencies": [], "status": "pending"})
}

impl Format for Taskmaster {
    fn marking(&self, text: &str, story: &Story, standing: Standing) -> Vec<Edit> {
        self.objects.marking(text, story, standing)
    }

    fn setting(&self, text: &str, story: &Story, field: Field, value: Value) -> Edit {
        match field {
            Field::Answers => self.objects.setting(text, story, field, value),
            Field::Dependencies => {
                let numbers = numbers_of(Some(&value), &self.numbers);
                self.objects
                    .depending(text, story, "dependencies", &numbers)
            }
        }
    }

    fn adding(&self, text: &str, last: &Story, stories: Vec<Fields>) -> Result<Edit> {
        self.objects
            .adding(text, last, self.tasks_for(stories, None))
    }

    fn replacing(&self, text: &str, story: &Story, parts: Vec<Fields>) -> Result<Edit> {
        let parts = self.tasks_for(parts, Some(&story.id));
        self.objects.replacing(text, story, parts)
    }

    fn json_of(&self, _: &str, story: &Story) -> String {
        Value::from(self.tasks[story.index].clone()).to_string()
    }

    fn next_id(&self) -> Option<String> {
        Some(highest(&self.numbers)?.saturating_add(1).to_string())
    }
}
