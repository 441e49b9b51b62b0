//! OpenAI's Codex CLI.

use serde_json::Value;

use super::transcript::{inclusive_usage, string};
use super::{Adapter, Failure, Home, Transcript, words};
use crate::model::files;

pub(super) static ADAPTER: Adapter = Adapter {
    package: "@openai/codex",
    // Its own sandbox cannot start inside ralph's.
    arguments: |launch| {
        let web = if launch.has_web {
            ""
        } else {
            " -c web_search=disabled"
        };
        words(&format!(
            "exec --json --dangerously-bypass-approvals-and-sandbox --ephemeral{web} -"
        ))
    },
    read,
    tool_server: |server, child| server.codex(child),
    reports_cost: false,
    reports_late: true,
    home: || Home {
        dir: files::in_home("CODEX_HOME", ".codex"),
        variable: ("CODEX_HOME", ""),
        settings: &[
            "config.toml",
            "hooks.json",
            "AGENTS.md",
            "rules/",
            "prompts/",
        ],
        optional_settings: &[
            "AGENTS.override.md",
            ".env",
            "hooks",
            "skills",
            "plugins",
            "packages",
            "bin",
        ],
        logins: &["auth.json"],
        project_settings: &[".codex"],
        ..Home::default()
    },
};

fn read(event: &Value, transcript: &mut Transcript) {
    let item = &event["item"];
    match (string(&event["type"]), string(&item["type"])) {
        ("item.completed", "agent_message") => transcript.say(string(&item["text"])),
        ("item.completed", "file_change") => transcript.act("edit", &item["changes"][0]),
        ("item.started", "command_execution") => transcript.act("run", item),
        ("item.started", tool @ ("mcp_tool_call" | "web_search")) => transcript.act(tool, item),
        ("error", _) => transcript.retry(Failure::classify(string(&event["message"]), None)),
        ("turn.completed", _) => {
            transcript.usage += inclusive_usage(
                &event["usage"],
                ["input_tokens", "cached_input_tokens", "output_tokens"],
            );
            transcript.finish(None);
        }
        ("turn.failed", _) => transcript.finish(Some(Failure::classify(
            string(&event["error"]["message"]),
            None,
        ))),
        _ => {}
    }
}
