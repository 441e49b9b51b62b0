//! Google's Gemini CLI.

use serde_json::Value;

use super::home::Cloud;
use super::transcript::{inclusive_usage, string, total};
use super::{Adapter, Failure, Home, Transcript, words};
use crate::model::files;

pub(super) static ADAPTER: Adapter = Adapter {
    package: "@google/gemini-cli",
    // Without `-p` it refuses to start from inside another Gemini.
    arguments: |_| {
        [
            words("--output-format stream-json --approval-mode yolo --skip-trust -p"),
            vec!["Follow the instructions above.".into()],
        ]
        .concat()
    },
    read,
    tool_server: |server, _| server.gemini(),
    reports_cost: false,
    reports_late: true,
    home,
};

fn read(event: &Value, transcript: &mut Transcript) {
    match string(&event["type"]) {
        // It echoes the prompt as a user message, and splits its own into pieces.
        "message" if event["role"] == "assistant" => transcript.say(&format!(
            "{}{}",
            transcript.message,
            string(&event["content"])
        )),
        "tool_use" => transcript.act(string(&event["tool_name"]), &event["parameters"]),
        "result" => {
            let stats = &event["stats"];
            transcript.usage = inclusive_usage(stats, ["input_tokens", "cached", "output_tokens"]);
            // Thinking shows only in the total.
            transcript.usage.output +=
                total(stats, &["total_tokens"]).saturating_sub(transcript.usage.tokens());
            transcript.finish(
                (event["status"] != "success")
                    .then(|| Failure::classify(string(&event["error"]["message"]), None)),
            );
        }
        _ => {}
    }
}

fn home() -> Home {
    let home = Home {
        dir: files::in_home("GEMINI_CLI_HOME", "").join(".gemini"),
        variable: ("GEMINI_CLI_HOME", ".gemini"),
        settings: &[
            "settings.json",
            "trustedFolders.json",
            "GEMINI.md",
            "extensions/",
            "commands/",
            "hooks/",
            "policies/",
        ],
        optional_settings: &[".env", "skills", "agents"],
        logins: &[
            "oauth_creds.json",
            "google_accounts.json",
            "gemini-credentials.json",
        ],
        project_settings: &[".gemini/settings.json", ".gemini/hooks"],
        names_tool_servers: true,
        ..Home::default()
    };
    home.with_cloud("GOOGLE_GENAI_USE_VERTEXAI", Cloud::Google)
}
