//! OpenAI's Responses API, which some models need before they will call tools.
//!
//! The agent thinks in Chat Completions, so each request and each answer is translated.

use serde_json::{Value, json};

/// Where a message keeps the model's reasoning, which has to be sent back with it.
const REASONING: &str = "reasoning_items";

/// Whether a refusal of Chat Completions says to use this API.
pub fn is_demanded_by(refusal: &str) -> bool {
    refusal.contains("v1/responses") || refusal.contains("Responses API")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn request(chat: &Value) -> Value {
    let tool = |tool: &Value| {
        let mut flat = tool["function"].clone();
        flat["type"] = "function".into();
        flat["strict"] = false.into();
        flat
    };
    json!({
        "model": chat["model"],
        "input": items(&chat["messages"]).flat_map(input).collect::<Vec<_>>(),
        "tools": items(&chat["tools"]).map(tool).collect::<Vec<_>>(),
        // The conversation is folded here, so the provider's copy would be of no use.
        "store": false,
        "include": ["reasoning.encrypted_content"],
    })
}

fn input(message: &Value) -> Vec<Value> {
    if message["role"] == "tool" {
        let (id, output) = (&message["tool_call_id"], &message["content"]);
        return vec![json!({"type": "function_call_output", "call_id": id, "output": output})];
    }
    let mut input: Vec<_> = items(&message[REASONING]).cloned().collect();
    if message["content"].as_str().is_some_and(|it| !it.is_empty()) {
        input.push(json!({"role": message["role"], "content": message["content"]}));
    }
    for call in items(&message["tool_calls"]) {
        input.push(json!({
            "type": "function_call",
            "call_id": call["id"],
            "name": call["function"]["name"],
            "arguments": call["function"]["arguments"],
        }));
    }
    input
}

/// `answer` as a chat completion. One that has failed, or is no answer at all, stays as it is.
pub fn completion(answer: Value) -> Value {
    if !answer["output"].is_array() || !answer["error"].is_null() {
        return answer;
    }
    let of_type =
        |kind: &'static str| items(&answer["output"]).filter(move |it| it["type"] == kind);
    let parts = of_type("message").flat_map(|message| items(&message["content"]));
    let text: String = parts
        .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
        .collect();
    let call = |call: &Value| json!({"id": call["call_id"], "function": {"name": call["name"], "arguments": call["arguments"]}});
    let finish_reason = match answer["incomplete_details"]["reason"].as_str() {
        None => "stop",
        Some("content_filter") => "content_filter",
        Some(_) => "length",
    };
    let usage = &answer["usage"];
    json!({
        "choices": [{
            "finish_reason": finish_reason,
            "message": {
                "content": text,
                "tool_calls": of_type("function_call").map(call).collect::<Vec<_>>(),
                REASONING: of_type("reasoning").collect::<Vec<_>>(),
            },
        }],
        "usage": {
            "prompt_tokens": usage["input_tokens"],
            "prompt_tokens_details": usage["input_tokens_details"],
            "completion_tokens": usage["output_tokens"],
            "cost": usage["cost"],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::endpoint::usage_in;
    use crate::builtin::reply::Reply;

    #[test]
    fn a_call_goes_back_after_its_reasoning_and_before_its_result() {
        let reasoning =
            json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"});
        let call = json!({"type": "function_call", "call_id": "c1", "name": "bash", "arguments": "{\"command\":\"ls\"}"});
        let usage = json!({"input_tokens": 10, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 3});
        let answer =
            completion(json!({"output": [reasoning, call], "error": null, "usage": usage}));
        let usage = usage_in(&answer["usage"]);
        assert_eq!([usage.input, usage.cached, usage.output], [6, 4, 3]);

        let reply = Reply::of(&answer["choices"][0], 1);
        assert_eq!(reply.calls[0].argument("command").unwrap(), "ls");
        let result = json!({"role": "tool", "tool_call_id": "c1", "content": "a.txt"});
        let next = request(&json!({"messages": [reply.message, result]}));
        let output = json!({"type": "function_call_output", "call_id": "c1", "output": "a.txt"});
        assert_eq!(next["input"], json!([reasoning, call, output]));
    }
}
