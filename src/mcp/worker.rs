//! The built-in agent's runtime and branches, as tools for an outside agent.

use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Caller, Tool};
use crate::builtin::Agent;
use crate::model::lock;

#[derive(Deserialize, JsonSchema)]
struct Python {
    code: String,
}

#[derive(Deserialize, JsonSchema)]
struct Branch {
    /// A few words.
    description: String,
    /// The whole sub-task: the branch sees nothing of your conversation.
    prompt: String,
}

const PYTHON: &str = "Run Python in the project. Its objects last between calls. Long output becomes a named variable, and you see a preview. \
    In a story, the strings `progress`, `prd` and `check_log` hold the whole progress log, the PRD and the last check log. \
    Where a model is configured, llm_query(prompt) returns its answer, for reading long text piece by piece.";
const BRANCH: &str = "Have a fresh agent do a sub-task in the project, such as a search or a debugging session. \
    Only its last message enters your context. It shares the Python objects.";

pub fn tools(agent: Agent, has_model: bool) -> Vec<Tool> {
    let (has_python, agent) = (agent.has_python(), Arc::new(Mutex::new(agent)));
    let with = move |caller: Caller, call: &dyn Fn(&mut Agent) -> anyhow::Result<String>| {
        let mut agent = lock(&agent);
        agent.heed(caller.stop);
        call(&mut agent).map(Into::into)
    };
    let also_with = with.clone();
    let python = Tool::new("python", PYTHON, move |Python { code }, caller| {
        with(caller, &|agent| agent.python(&code))
    });
    let branch = Tool::new("branch", BRANCH, move |it: Branch, caller| {
        also_with(caller, &|agent| {
            agent.fresh_branch(&it.description, &it.prompt)
        })
    });
    [has_python.then_some(python), has_model.then_some(branch)]
        .into_iter()
        .flatten()
        .collect()
}
