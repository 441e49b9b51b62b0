//! `prd.json` as people write it: read generously, and changed by as few bytes as possible.
//!
//! Whatever is wrong with a backlog's content is a [`Problem`], to which callers can downcast.

mod amend;
mod compare;
mod edit;
pub mod fields;
mod graph;
mod lists;
mod merge;
mod parse;
mod reply;
pub mod schema;
mod spelling;
mod story;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::model::{Problem, files, text};
pub use story::{Standing, Story};

/// The title of the story that `ralph init` writes.
pub const EXAMPLE: &str = "Say how to run the tests in the README";

/// Where a `prd.json` is looked for, in order.
pub const FOLDERS: [&str; 6] = ["", "scripts/ralph", "ralph", ".ralph", "tasks", "plans"];

/// A parsed PRD and the stories marked since. Cheap to clone.
#[derive(Clone)]
pub struct Backlog {
    file: Arc<Document>,
    /// For each story, whether it has been marked done since the file was parsed.
    marked: Vec<bool>,
}

struct Document {
    text: String,
    project: String,
    description: String,
    source: Option<String>,
    branch: Option<String>,
    stories: Vec<Story>,
    /// The stories' indexes, most urgent first.
    order: Vec<usize>,
    spelling: spelling::Spelling,
}

pub fn find(root: &Path) -> Option<PathBuf> {
    FOLDERS
        .iter()
        .map(|folder| root.join(folder).join("prd.json"))
        .find(|path| path.is_file())
}

/// The PRDs in the usual folders of `root` that have an open story.
pub fn with_open_stories(root: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = FOLDERS
        .iter()
        .map(|folder| Path::new(folder).join("prd.json"));
    paths.filter(|path| Backlog::load(&root.join(path)).is_ok_and(|it| it.open().next().is_some()))
}

/// The PRD that was asked for, or else the nearest one between `here` and `root`.
pub fn locate(chosen: Option<&Path>, here: &Path, root: &Path) -> Result<PathBuf> {
    let nearest = here
        .ancestors()
        .take_while(|folder| folder.starts_with(root))
        .find_map(find);
    let Some(path) = chosen.or(nearest.as_deref()) else {
        let message = format!(
            "there is no prd.json in {} or its folders {}",
            root.display(),
            FOLDERS[1..].join(", ")
        );
        bail!(Problem::new(message).hint("run `ralph init` to start one, or pass `--prd PATH`"));
    };
    Ok(files::resolved(path))
}

impl Backlog {
    pub fn load(path: &Path) -> Result<Self> {
        let size = std::fs::metadata(path).map_or(0, |found| found.len());
        if size > files::LARGEST_TEXT {
            let megabytes = files::LARGEST_TEXT >> 20;
            let message = format!("{} is over {megabytes} MB", path.display());
            bail!(Problem::new(message).hint("archive its finished stories"));
        }
        let Some(bytes) = files::read(path)? else {
            let message = format!("there is no file {}", path.display());
            bail!(Problem::new(message).hint("check `--prd`, or run `ralph init`"));
        };
        Self::parse(bytes).with_context(|| path.display().to_string())
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let file = parse::document(bytes)?;
        Ok(Self {
            marked: vec![false; file.stories.len()],
            file: Arc::new(file),
        })
    }

    pub fn of_one(story: schema::UserStory) -> Result<Self> {
        Self::parse(serde_json::to_vec_pretty(&schema::Prd {
            user_stories: vec![story],
            ..schema::Prd::default()
        })?)
    }

    pub fn project(&self) -> &str {
        &self.file.project
    }

    pub fn description(&self) -> &str {
        &self.file.description
    }

    /// The path of the document that it was made from.
    pub fn source_document(&self) -> Option<&str> {
        self.file.source.as_deref()
    }

    pub fn branch(&self) -> Option<&str> {
        self.file.branch.as_deref()
    }

    /// In the file's order.
    pub fn stories(&self) -> &[Story] {
        &self.file.stories
    }

    pub fn by_priority(&self) -> impl DoubleEndedIterator<Item = &Story> {
        self.file
            .order
            .iter()
            .map(|index| &self.file.stories[*index])
    }

    pub fn standing(&self, story: &Story) -> Standing {
        if self.marked[story.index] {
            Standing::Done
        } else {
            story.standing
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Story> {
        self.stories()
            .iter()
            .filter(|story| self.standing(story) == Standing::Open)
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.stories()
            .iter()
            .filter(|story| self.standing(story) == standing)
            .count()
    }

    /// How many stories there are, without those that will not be done.
    pub fn wanted(&self) -> usize {
        self.stories().len() - self.count(Standing::Cancelled)
    }

    /// The stories that `story` depends on and that are not done.
    pub fn awaited<'a>(&'a self, story: &'a Story) -> impl Iterator<Item = &'a Story> {
        story
            .needs
            .iter()
            .map(|index| &self.file.stories[*index])
            .filter(|needed| self.standing(needed) != Standing::Done)
    }

    /// The open stories whose dependencies are done, most urgent first.
    pub fn ready(&self) -> impl Iterator<Item = &Story> {
        self.by_priority().filter(|story| {
            self.standing(story) == Standing::Open && self.awaited(story).next().is_none()
        })
    }

    /// Even an empty list says that a story is free to start.
    pub fn declares_dependencies(&self) -> bool {
        self.stories()
            .iter()
            .any(|story| story.place.dependencies.is_some())
    }

    pub fn with_key(&self, key: &str) -> Option<&Story> {
        self.stories().iter().find(|story| story.key == key)
    }

    /// The stories that a user means by `name`: an id, or `#N` for a position.
    pub fn named(&self, name: &str) -> Result<Vec<&Story>> {
        let is_meant = |story: &&Story| {
            story.id.eq_ignore_ascii_case(name) || name == format!("#{}", story.index + 1)
        };
        let found: Vec<_> = self.stories().iter().filter(is_meant).collect();
        if found.is_empty() {
            let near = text::nearest(name, self.stories().iter().map(|story| story.id.as_str()));
            let hint = match near {
                Some(id) => format!("did you mean {id}?"),
                None => "`ralph status` lists them".to_owned(),
            };
            bail!(Problem::new(format!("there is no story {name}")).hint(hint));
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests;
