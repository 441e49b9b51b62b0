//! GitHub's Copilot CLI.

use serde_json::Value;

use super::transcript::{inclusive_usage, string};
use super::{Adapter, Failure, FailureClass, Home, Transcript, words};
use crate::model::files;
use crate::process::sandbox::places;

pub(super) static ADAPTER: Adapter = Adapter {
    package: "@github/copilot",
    arguments: |launch| {
        [
            words("--output-format json --allow-all --no-ask-user --usage-output-file"),
            vec![launch.usage_file.into()],
        ]
        .concat()
    },
    read,
    tool_server: |server, child| server.copilot(child),
    reports_cost: false,
    reports_late: true,
    home,
};

fn read(event: &Value, transcript: &mut Transcript) {
    let data = &event["data"];
    match string(&event["type"]) {
        "assistant.message" => transcript.say(string(&data["content"])),
        "tool.execution_start" => transcript.act(string(&data["toolName"]), &data["arguments"]),
        "session.error" if data["errorType"] == "authentication" => {
            transcript.failure = Some(Failure::new(FailureClass::Login, string(&data["message"])));
        }
        "session.error" => {
            transcript.failure = Some(Failure::classify(
                string(&data["message"]),
                data["statusCode"].as_u64(),
            ))
        }
        "result" => {
            let failure = transcript.failure.take().filter(|_| event["exitCode"] != 0);
            transcript.finish(failure);
        }
        // The usage file.
        _ => {
            let models = event["modelMetrics"]
                .as_object()
                .into_iter()
                .flat_map(|models| models.values());
            transcript.usage += models
                .map(|model| {
                    inclusive_usage(
                        &model["usage"],
                        ["inputTokens", "cacheReadTokens", "outputTokens"],
                    )
                })
                .sum();
        }
    }
}

fn home() -> Home {
    let mut home = Home {
        dir: files::in_home("COPILOT_HOME", ".copilot"),
        variable: ("COPILOT_HOME", ""),
        settings: &[
            "settings.json",
            "copilot-instructions.md",
            "hooks/",
            "agents/",
            "skills/",
        ],
        optional_settings: &["mcp-config.json", "installed-plugins", "pkg"],
        logins: &["config.json"],
        project_settings: &[".github/hooks", ".github/copilot", ".mcp.json"],
        ..Home::default()
    };
    // It gets the first login that it would use, and no other: a forge token is more than it needs.
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match [
        "COPILOT_PROVIDER_BASE_URL",
        "COPILOT_GITHUB_TOKEN",
        "GH_TOKEN",
        "GITHUB_TOKEN",
    ]
    .into_iter()
    .find(is_set)
    {
        Some(name) => home.login_variables.push(name),
        None => home.login_paths.extend([
            files::in_home("XDG_CONFIG_HOME", ".config").join("gh"),
            places::session_sockets(),
        ]),
    }
    home
}
