//! One message from the model, however malformed.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::model::{regex, text};

pub struct Reply {
    /// To send back. It keeps the fields that ralph does not know, since some providers insist on their reasoning.
    pub message: Value,
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// What to tell a model whose message is neither a tool call nor an answer.
    pub fault: Option<&'static str>,
    pub is_whole: bool,
}

pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// A string if they could not be read.
    pub arguments: Value,
}

impl ToolCall {
    pub fn argument(&self, name: &str) -> Result<&str> {
        ensure!(
            self.arguments.is_object(),
            "the arguments are not a JSON object, or were cut off; call it again"
        );
        self.arguments[name]
            .as_str()
            .with_context(|| format!("`{}` needs the string argument `{name}`", self.name))
    }
}

impl Reply {
    /// Mends the message too: a server refuses a conversation that holds a malformed call.
    pub fn of(choice: &Value, turn: usize) -> Self {
        let mut fields = choice["message"].as_object().cloned().unwrap_or_default();
        let written = fields
            .shift_remove("tool_calls")
            .and_then(|calls| calls.as_array().cloned())
            .unwrap_or_default();
        let (calls, mended): (Vec<_>, Vec<_>) = written
            .into_iter()
            .enumerate()
            .map(|(index, call)| mend(call, &format!("c{turn:05}{index:03}")))
            .unzip();
        let parts = |parts: &Vec<Value>| {
            parts
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect()
        };
        let content = &choice["message"]["content"];
        let text: String = content
            .as_str()
            .or(choice["message"]["refusal"].as_str())
            .map(str::to_owned)
            .or(content.as_array().map(parts))
            .unwrap_or_default();
        let fault = match () {
            _ if !calls.is_empty() => None,
            _ if choice["finish_reason"] == "content_filter" => {
                Some("The provider's content filter withheld your message.")
            }
            _ if choice["finish_reason"] == "length" => Some("Your message was cut off. Go on, in smaller steps."),
            _ if text.trim().is_empty() => Some("Your message was empty. Call a tool, or give your final answer."),
            _ if regex!(r#"(?m)^\s*<tool_call>|\A\s*\[?\s*\{\s*"name"\s*:[^\n]*"(?:arguments|parameters)"\s*:"#)
                .is_match(&text) =>
            {
                Some("That was text, and nothing ran. Make a real tool call, with valid JSON.")
            }
            _ => None,
        };
        fields.retain(|_, value| !value.is_null());
        let mut message = Value::from(fields);
        message["role"] = "assistant".into();
        if !mended.is_empty() {
            message["tool_calls"] = mended.into();
        } else if text.trim().is_empty() {
            message["content"] = "(nothing)".into();
        }
        Self {
            message,
            text,
            calls,
            fault,
            is_whole: !["length", "content_filter"]
                .iter()
                .any(|cut| choice["finish_reason"] == *cut),
        }
    }
}

fn mend(call: Value, spare_id: &str) -> (ToolCall, Value) {
    let function = &call["function"];
    let arguments = match &function["arguments"] {
        Value::String(written) => serde_json::from_str(written).unwrap_or(written.as_str().into()),
        other => other.clone(),
    };
    let id = call["id"]
        .as_str()
        .filter(|id| !id.is_empty())
        .unwrap_or(spare_id)
        .to_owned();
    let name = text::slug(function["name"].as_str().unwrap_or_default());
    let sent = if arguments.is_object() {
        arguments.to_string()
    } else {
        "{}".to_owned()
    };
    let mut fields = call.as_object().cloned().unwrap_or_default();
    fields.shift_remove("index");
    fields.extend(
        [
            ("id", json!(id)),
            ("type", json!("function")),
            ("function", json!({"name": name, "arguments": sent})),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    );
    (
        ToolCall {
            id,
            name,
            arguments,
        },
        fields.into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_server_sends_the_message_that_goes_back_is_well_formed() {
        let values = [
            json!(null),
            json!(""),
            json!("{"),
            json!("[1]"),
            json!(r#"{"command":"ls"}"#),
            json!({"command": 1}),
            json!(7),
            json!([]),
            json!("a b"),
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let [id, name, arguments, content, odd] =
                [(); 5].map(|()| values[random.usize(..values.len())].clone());
            let calls = [
                json!([{"id": id, "function": {"name": name, "arguments": arguments}}, odd]),
                odd.clone(),
            ];
            let reply = Reply::of(
                &json!({"message": {"content": content, "tool_calls": calls[random.usize(..2)], "reasoning_content": ""}}),
                1,
            );
            let sent = reply.message["tool_calls"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            assert!(sent.len() == reply.calls.len() && reply.message["reasoning_content"] == "");
            assert!(
                !sent.is_empty()
                    || reply.message["content"]
                        .as_str()
                        .is_some_and(|text| !text.is_empty())
            );
            for (sent, call) in sent.iter().zip(&reply.calls) {
                assert!(
                    sent["id"] == call.id
                        && !call.id.is_empty()
                        && regex!("^[a-zA-Z0-9_-]{1,64}$").is_match(&call.name)
                );
                assert!(
                    serde_json::from_str::<Value>(sent["function"]["arguments"].as_str().unwrap())
                        .unwrap()
                        .is_object()
                );
            }
        }
    }
}
