//! From the planner's answer to a new backlog.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Source;
use super::{Proposal, coverage, made_checkable};
use crate::backlog::Backlog;
use crate::backlog::schema::{Prd, UserStory};
use crate::git::Repo;
use crate::model::files;

/// A backlog for ralph.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    #[serde(default)]
    project: String,
    #[serde(default)]
    branch_name: String,
    #[serde(default)]
    description: String,
    #[schemars(length(min = 1))]
    user_stories: Vec<DraftStory>,
}

#[derive(Deserialize, JsonSchema)]
struct DraftStory {
    #[serde(flatten)]
    story: UserStory,
    /// The numbers, in the list of the material's items, of those that it delivers in whole or in part.
    covers: Option<Vec<usize>>,
}

impl Draft {
    /// Fails with a reason that the planner can act on. `answer` is the text that it was read from.
    pub fn into_proposal(self, source: &Source, repo: &Repo, answer: &str) -> Result<Proposal> {
        let branch = self.branch_name;
        ensure!(
            Repo::is_branch_name(&branch),
            "`branchName` must be the name of a branch"
        );
        ensure!(
            repo.tip_here_or_remote(&branch)?.is_none(),
            "the branch {branch} exists already; choose a new name"
        );

        let has_claims = self.user_stories.iter().any(|draft| draft.covers.is_some());
        let mut covered = HashSet::new();
        let mut ids = HashSet::new();
        let mut user_stories = Vec::new();
        for DraftStory { story, covers } in self.user_stories {
            ensure!(
                ids.insert(story.id.clone()),
                "two stories have the id {}",
                story.id
            );
            let mut story = made_checkable(story)?;
            let claimed = covers.unwrap_or_default();
            let claimed = has_claims.then_some(&claimed[..]);
            // Only an issue that was read can be closed, whatever the answer says.
            story.closes.clear();
            for (index, item) in source.items.iter().enumerate() {
                let is_the_only_one = source.items.len() == 1 && !has_claims;
                if is_the_only_one || coverage::covers(&story, claimed, index, item) {
                    covered.insert(index);
                    story.closes.extend(item.issue);
                }
            }
            user_stories.push(story);
        }

        let file = source
            .file
            .as_ref()
            .and_then(|file| repo.relative(&files::resolved(file)));
        let prd = Prd {
            project: self.project,
            branch_name: Some(branch),
            description: self.description,
            source: file.map(|path| path.display().to_string()),
            user_stories,
        };
        let items = source.items.iter().enumerate();
        let uncovered = items.filter(|(index, _)| !covered.contains(index));
        Ok(Proposal {
            backlog: written(&prd)?,
            uncovered: uncovered.map(|(_, item)| item.to_string()).collect(),
            answer: answer.to_owned(),
        })
    }
}

/// An empty `dependsOn` says that a story is free to start, so each gets one.
fn written(prd: &Prd) -> Result<Backlog> {
    let mut prd = serde_json::to_value(prd)?;
    let stories = prd["userStories"]
        .as_array_mut()
        .context("there are no stories")?;
    for story in stories.iter_mut().filter_map(Value::as_object_mut) {
        story.shift_remove("passes");
        story.entry("dependsOn").or_insert(json!([]));
        story.insert("passes".into(), false.into());
    }
    Backlog::parse((serde_json::to_string_pretty(&prd)? + "\n").into())
}
