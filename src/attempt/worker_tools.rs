//! What an agent process gets of ralph's own: the built-in agent's brief, or its tools for an outside agent.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Call;
use crate::agent::{Agent, Brief, Endpoint, ToolServer};
use crate::context::{AttemptContext, WORST_CASE};
use crate::workspace::Workspace;

use crate::model::{Role, Usage, files};
use crate::process::Child;
use crate::process::sandbox::Access;

/// Beside its brief, the tool server keeps its trace, and a line for what each request consumed.
pub fn tool_files(brief: &Path) -> [PathBuf; 2] {
    ["log", "usage"].map(|extension| brief.with_extension(extension))
}

/// The agent can write this file too, so it can only add to the bill.
pub(super) fn tool_usage(brief: &Path) -> Usage {
    let lines = files::read_untrusted(&tool_files(brief)[1])
        .ok()
        .flatten()
        .unwrap_or_default();
    let requests = lines
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Usage>(line).ok());
    requests
        .map(|usage| Usage {
            cost: usage.cost.map(f64::abs),
            ..usage
        })
        .sum()
}

impl Workspace {
    pub(super) fn agent_home(&self) -> PathBuf {
        self.scratch.join("agent")
    }

    pub(super) fn brief_file(&self) -> PathBuf {
        self.temporary_dir().join("ralph-brief.json")
    }
}

impl AttemptContext<'_> {
    /// Returns whether the agent was given the tool server.
    pub(super) fn equip(
        &self,
        workspace: &Workspace,
        call: &Call,
        agent: &Agent,
        allowance: Option<f64>,
        child: &mut Child,
    ) -> Result<bool> {
        let (settings, file) = (&self.context.settings, workspace.brief_file());
        let gets_tools = settings.worker_tools && call.role == Role::Work && !agent.is_builtin();
        if !gets_tools && !agent.is_builtin() {
            return Ok(false);
        }
        let model = if gets_tools {
            settings.builtin.model.as_ref()
        } else {
            agent.model.as_ref()
        };
        let brief = Brief {
            limits: settings.builtin.clone(),
            endpoint: model
                .map(|model| Endpoint::of(&settings.builtin, Some(model)))
                .transpose()?,
            prices: if gets_tools {
                settings.builtin.prices.or(allowance.map(|_| WORST_CASE))
            } else {
                agent.prices
            },
            guarded_key: settings.guarded_key(),
            max_cost: allowance,
            max_tokens: settings
                .max_tokens
                .map(|cap| cap.saturating_sub(self.context.meter.spent().tokens())),
            documents: call
                .documents
                .iter()
                .map(|(name, path)| ((*name).to_owned(), path.clone()))
                .collect(),
        };
        tool_files(&file)
            .iter()
            .try_for_each(|path| files::remove(path))?;
        files::reinstate(&file, serde_json::to_vec(&brief)?)?;
        let program = crate::process::own_program()?;
        if let Some(policy) = &mut child.policy {
            policy.set(Access::Read, [&program]);
        }
        if gets_tools {
            let arguments = ["mcp", "--worker", "--brief", &file.to_string_lossy()];
            agent.offer(
                &ToolServer {
                    program: &program,
                    arguments,
                    file: &file.with_file_name("ralph-mcp.json"),
                    home: &workspace.agent_home(),
                },
                child,
            )?;
        } else {
            child
                .env
                .extend(settings.guarded_key().map(|key| (key, None)));
        }
        Ok(gets_tools)
    }

    /// Charges for what the tool server's model calls consumed, and keeps its trace.
    pub(super) fn settle_tools(&self, workspace: &Workspace) -> Result<()> {
        let brief = workspace.brief_file();
        if let Some(trace) = files::read_untrusted(&tool_files(&brief)[0])? {
            let mut log = crate::process::Log::open(&self.dir.join("tools.log"))?;
            log.write(&self.context.mask(&String::from_utf8_lossy(&trace)))?;
            log.finish()?;
        }
        let usage = tool_usage(&brief);
        if usage == Usage::default() {
            Ok(())
        } else {
            self.charge(Role::Work, "ralph's tools".to_owned(), usage, 0.0)
        }
    }
}
