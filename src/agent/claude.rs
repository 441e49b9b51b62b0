//! Claude Code.

use std::ffi::OsString;

use serde_json::{Value, json};

use super::home::Cloud;
use super::transcript::{string, total};
use super::{Adapter, Failure, FailureClass, Home, Launch, Transcript, words};
use crate::model::clock::Time;
use crate::model::{Usage, files};

pub(super) static ADAPTER: Adapter = Adapter {
    package: "@anthropic-ai/claude-code",
    arguments,
    read,
    tool_server: |server, child| server.claude(child),
    reports_cost: true,
    reports_late: false,
    home,
};

fn arguments(launch: &Launch) -> Vec<OsString> {
    // As root it refuses to skip permissions, so there the tools are granted by name.
    let permissions = match rustix::process::geteuid().is_root() {
        true => {
            "--allowedTools Bash,Read,Edit,Write,Glob,Grep,NotebookEdit,WebFetch,WebSearch,Skill --permission-mode acceptEdits"
        }
        false => "--dangerously-skip-permissions",
    };
    let budget = launch
        .max_cost
        .map(|dollars| format!(" --max-budget-usd {:.4}", dollars.max(0.0001)))
        .unwrap_or_default();
    let web = if launch.has_web {
        ""
    } else {
        " --disallowedTools WebFetch,WebSearch"
    };
    words(&format!(
        "-p{web} --output-format stream-json --verbose --no-session-persistence {permissions}{budget}"
    ))
}

pub(super) fn read(event: &Value, transcript: &mut Transcript) {
    match (string(&event["type"]), string(&event["subtype"])) {
        // An API error comes dressed as a message from the model.
        ("assistant", _) if event["error"].is_string() => {
            transcript.memo["error"] = event["error"].clone()
        }
        ("assistant", _) => read_message(&event["message"], transcript),
        ("rate_limit_event", _) => transcript.memo["limit"] = event["rate_limit_info"].clone(),
        ("system", "api_retry") => {
            let failure = Failure::classify(
                &format!(
                    "{} (status {})",
                    string(&event["error"]),
                    event["error_status"]
                ),
                None,
            );
            let class = if failure.class == FailureClass::Other {
                FailureClass::Overload
            } else {
                failure.class
            };
            transcript.retry(Failure { class, ..failure });
        }
        ("result", _) => read_result(event, transcript),
        _ => {}
    }
}

fn read_message(message: &Value, transcript: &mut Transcript) {
    // Each block of a message repeats its usage.
    let continues = message["id"].is_string() && message["id"] == transcript.memo["id"];
    if !continues {
        transcript.usage += usage(&message["usage"]);
    }
    transcript.memo = json!({"id": message["id"], "limit": transcript.memo["limit"]});
    for block in message["content"].as_array().into_iter().flatten() {
        match string(&block["type"]) {
            "text" => transcript.say(string(&block["text"])),
            "tool_use" => transcript.act(string(&block["name"]), &block["input"]),
            _ => {}
        }
    }
}

fn read_result(event: &Value, transcript: &mut Transcript) {
    // Only `modelUsage` counts subagents, and only it is filled in at a budget stop.
    let models = event["modelUsage"]
        .as_object()
        .into_iter()
        .flat_map(|models| models.values());
    let reported = [
        transcript.usage,
        usage(&event["usage"]),
        models.map(usage).sum(),
    ]
    .into_iter()
    .max_by_key(Usage::tokens);
    transcript.usage = Usage {
        cost: event["total_cost_usd"].as_f64(),
        ..reported.unwrap_or_default()
    };
    if event["is_error"] != true {
        if let Some(message) = event["result"].as_str() {
            transcript.say(message);
        }
        return transcript.finish(None);
    }
    let said = [&event["result"], &event["errors"][0], &event["error"]]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or_default();
    let limit = &transcript.memo["limit"];
    let class = match (string(&event["subtype"]), string(&transcript.memo["error"])) {
        ("error_max_budget_usd", _) => FailureClass::Allowance,
        ("error_max_turns", _) => FailureClass::Other,
        _ if event["terminal_reason"] == "prompt_too_long" => FailureClass::ContextOverflow,
        _ if limit["status"] == "rejected" && limit["resetsAt"].is_i64() => {
            FailureClass::UsageLimit(limit["resetsAt"].as_i64().and_then(Time::from_unix))
        }
        (_, "authentication_failed") => FailureClass::Login,
        (_, "billing_error") => FailureClass::NoCredit,
        _ => Failure::classify(said, event["api_error_status"].as_u64()).class,
    };
    transcript.finish(Some(Failure::new(class, said)));
}

fn usage(counts: &Value) -> Usage {
    Usage {
        input: total(
            counts,
            &[
                "input_tokens",
                "cache_creation_input_tokens",
                "inputTokens",
                "cacheCreationInputTokens",
            ],
        ),
        cached: total(counts, &["cache_read_input_tokens", "cacheReadInputTokens"]),
        output: total(counts, &["output_tokens", "outputTokens"]),
        cost: None,
    }
}

fn home() -> Home {
    let home = Home {
        dir: files::in_home("CLAUDE_CONFIG_DIR", ".claude"),
        variable: ("CLAUDE_CONFIG_DIR", ""),
        settings: &[
            "settings.json",
            "CLAUDE.md",
            "hooks/",
            "agents/",
            "commands/",
            "skills/",
            "plugins/",
            "rules/",
        ],
        optional_settings: &[
            "settings.local.json",
            "output-styles",
            "local",
            "scripts",
            "statusline.sh",
            "statusline-command.sh",
        ],
        logins: &[".credentials.json"],
        companions: vec![files::in_home("CLAUDE_CONFIG_DIR", "").join(".claude.json")],
        project_settings: &[
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".claude/hooks",
            ".mcp.json",
        ],
        ..Home::default()
    };
    home.with_cloud("CLAUDE_CODE_USE_BEDROCK", Cloud::Amazon)
        .with_cloud("CLAUDE_CODE_USE_VERTEX", Cloud::Google)
}
