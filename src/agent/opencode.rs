//! OpenCode.

use serde_json::Value;

use super::transcript::{string, total};
use super::{Adapter, Failure, FailureClass, Home, Transcript, words};
use crate::model::clock::Time;
use crate::model::{Usage, files};

pub(super) static ADAPTER: Adapter = Adapter {
    package: "opencode-ai",
    // Without a title it spends a request on thinking of one.
    arguments: |launch| {
        [
            words("run --format json --auto --title ralph --dir"),
            vec![launch.dir.into()],
        ]
        .concat()
    },
    read,
    tool_server: |server, child| server.opencode(child),
    reports_cost: true,
    reports_late: false,
    home: || Home {
        dir: files::in_home("XDG_DATA_HOME", ".local/share").join("opencode"),
        variable: ("XDG_DATA_HOME", "opencode"),
        optional_settings: &["bin"],
        logins: &["auth.json", "mcp-auth.json"],
        other_state: vec![files::in_home("XDG_STATE_HOME", ".local/state").join("opencode")],
        prerequisite: Some((
            files::in_home("XDG_CONFIG_HOME", ".config").join("opencode/.gitignore"),
            "node_modules\n",
        )),
        project_settings: &[
            "opencode.json",
            "opencode.jsonc",
            ".opencode/plugin",
            ".opencode/plugins",
        ],
        ..Home::default()
    },
};

fn read(event: &Value, transcript: &mut Transcript) {
    let part = &event["part"];
    match string(&event["type"]) {
        "text" => transcript.say(string(&part["text"])),
        "tool_use" => transcript.act(string(&part["tool"]), &part["state"]["input"]),
        "step_start" => transcript.finished = false,
        "step_finish" => {
            let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
            transcript.usage += Usage {
                input: total(tokens, &["input"]).saturating_add(total(cache, &["write"])),
                cached: total(cache, &["read"]),
                output: total(tokens, &["output", "reasoning"]),
                // It says 0 for a model whose price it does not know.
                cost: part["cost"].as_f64().filter(|cost| *cost > 0.0),
            };
            if part["reason"] == "stop" {
                transcript.finish(None);
            }
        }
        // Not terminal: it may recover, and the next step then clears this.
        "error" => transcript.failure = Some(failure(&event["error"])),
        _ => {}
    }
}

fn failure(error: &Value) -> Failure {
    let (data, message) = (&error["data"], string(&error["data"]["message"]));
    let wait = string(&data["responseHeaders"]["retry-after"])
        .parse()
        .ok()
        .filter(|seconds| *seconds > 120);
    match (string(&error["name"]), wait) {
        ("ContextOverflowError", _) => Failure::new(FailureClass::ContextOverflow, message),
        ("ProviderAuthError", _) => Failure::new(FailureClass::Login, message),
        (_, Some(seconds)) => Failure::new(
            FailureClass::UsageLimit(Some(Time::now() + std::time::Duration::from_secs(seconds))),
            message,
        ),
        _ => Failure::classify(message, data["statusCode"].as_u64()),
    }
}
