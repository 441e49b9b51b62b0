//! The Chat Completions endpoint, and the limits on using it.

use std::fmt;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::agent::{Brief, Endpoint, Failure, FailureClass, Report};
use crate::model::clock::Time;
use crate::model::{Stop, Usage, http, lock, regex, text};

/// Under the runner's default `idle_timeout`.
const LONGEST_REQUEST: Duration = Duration::from_mins(14);
/// After this many, the runner waits instead, with every worker.
const TRIES: u32 = 5;

pub struct Chat {
    pub brief: Brief,
    client: ureq::Agent,
    report: Box<dyn Fn(&Report) + Send + Sync>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    usage: Usage,
    steps: u32,
    queries: u32,
}

/// Why the agent gives up by itself.
#[derive(Debug)]
pub enum Unfinished {
    Limit(&'static str),
    /// The endpoint does not say what a request consumed.
    Unmeasured,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit(name) => write!(f, "the limit `builtin.{name}` was reached"),
            Self::Unmeasured => {
                write!(f, "a budget is set, but the endpoint reports no tokens, or `prices` is not set")
            }
        }
    }
}

impl std::error::Error for Unfinished {}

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
        ensure!(self.arguments.is_object(), "the arguments are not a JSON object, or were cut off; call it again");
        self.arguments[name].as_str().with_context(|| format!("`{}` needs the string argument `{name}`", self.name))
    }
}

impl Chat {
    pub fn new(brief: Brief, report: Box<dyn Fn(&Report) + Send + Sync>) -> Self {
        Self { brief, report, client: http::client(LONGEST_REQUEST), tally: Mutex::default() }
    }

    pub fn report(&self, report: &Report) {
        (self.report)(report);
    }

    pub fn count_query(&self) -> Result<()> {
        let mut tally = lock(&self.tally);
        ensure!(tally.queries < self.brief.limits.max_queries, Unfinished::Limit("max_queries"));
        tally.queries += 1;
        Ok(())
    }

    /// One turn of a conversation.
    pub fn step(&self, messages: &[Value], tools: &[Value], is_sub_call: bool, stop: &OnceLock<Stop>) -> Result<Reply> {
        ensure!(lock(&self.tally).steps < self.brief.limits.max_steps, Unfinished::Limit("max_steps"));
        lock(&self.tally).steps += 1;
        let reply = self.ask(messages, tools, is_sub_call, stop)?;
        let aside = Some(reply.text.as_str())
            .filter(|text| !text.is_empty() && (reply.fault.is_some() || !reply.calls.is_empty()));
        aside.into_iter().chain(reply.fault).for_each(|text| self.report(&Report::Said { text: text.to_owned() }));
        Ok(reply)
    }

    pub fn ask(&self, messages: &[Value], tools: &[Value], is_sub_call: bool, stop: &OnceLock<Stop>) -> Result<Reply> {
        let (Brief { limits, endpoint, prices, max_cost, max_tokens, .. }, spent) =
            (&self.brief, lock(&self.tally).usage);
        let endpoint = endpoint.as_ref().context("there is no model to ask: `builtin.model` is not set")?;
        let is_spent = max_cost.is_some_and(|cap| spent.cost.unwrap_or(0.0) >= cap)
            || max_tokens.is_some_and(|cap| spent.tokens() >= cap);
        ensure!(!is_spent, Failure::new(FailureClass::Allowance, "the budget is spent"));
        ensure!(spent.tokens() < limits.max_tokens, Unfinished::Limit("max_tokens"));

        let model = limits.sub_model.as_ref().filter(|_| is_sub_call).unwrap_or(&endpoint.model);
        let mut request = json!({"model": model, "messages": messages});
        if !tools.is_empty() {
            request["tools"] = tools.into();
        }
        let answer = self.post_patiently(endpoint, &request.to_string(), stop)?;
        let mut usage = usage_in(&answer["usage"]);
        // A price for each call is for the whole process.
        usage.cost =
            usage
                .cost
                .or(prices
                    .and_then(|it| Some(it.if_known(&usage)? - if spent.cost.is_some() { it.per_call } else { 0.0 })));
        lock(&self.tally).usage += usage;
        self.report(&Report::Used { usage });
        ensure!(
            (max_cost.is_none() || usage.cost.is_some()) && (max_tokens.is_none() || usage.tokens() > 0),
            Unfinished::Unmeasured
        );
        Ok(Reply::of(&answer["choices"][0], messages.len()))
    }

    fn post_patiently(&self, endpoint: &Endpoint, request: &str, stop: &OnceLock<Stop>) -> Result<Value> {
        let mut tries = 0;
        loop {
            stop.get().cloned().map_or(Ok(()), Err)?;
            let (failure, wait) = match self.post(endpoint, request) {
                Ok(answer) => return Ok(answer),
                Err(refusal) => refusal,
            };
            tries += 1;
            if failure.class != FailureClass::Overload || tries == TRIES {
                return Err(failure.into());
            }
            self.report(&Report::Retrying { failure });
            std::thread::sleep(wait.unwrap_or(Duration::from_millis(500 << tries)));
        }
    }

    /// A refusal comes with the wait that the server asked for.
    fn post(&self, endpoint: &Endpoint, request: &str) -> Result<Value, (Failure, Option<Duration>)> {
        let offline = |error: ureq::Error| {
            (Failure::new(FailureClass::Overload, &format!("no answer from the endpoint: {error}")), None)
        };
        let mut post = self
            .client
            .post(&endpoint.url)
            .config()
            .http_status_as_error(false)
            .build()
            .content_type("application/json");
        if let Some(key) = &endpoint.key {
            post = post.header("Authorization", format!("Bearer {key}"));
        }
        let mut response = post.send(request).map_err(offline)?;
        let body = response.body_mut().read_to_string().map_err(offline)?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let choice = &answer["choices"][0];
        let broke_off = choice["finish_reason"] == "error" || choice["finish_reason"] == "insufficient_system_resource";
        if response.status().is_success() && choice["message"].is_object() && choice["error"].is_null() && !broke_off {
            return Ok(answer);
        }
        // OpenRouter reports an error inside a 200, and Google inside a list.
        let error = [&answer["error"], &answer["choices"][0]["error"], &answer[0]["error"]]
            .into_iter()
            .find(|it| !it.is_null())
            .unwrap_or(&answer);
        let status = error["code"]
            .as_u64()
            .filter(|_| response.status().is_success())
            .unwrap_or(response.status().as_u16().into());
        let header = response.headers().get("retry-after").and_then(|value| value.to_str().ok());
        let wait = header.and_then(retry_after).or(error["resets_in_seconds"].as_u64().map(Duration::from_secs));
        let said = error["message"].as_str().or(error.as_str()).unwrap_or(&body);
        let said = text::one_line(
            &endpoint
                .key
                .iter()
                .filter(|key| key.len() >= 8)
                .fold(said.to_owned(), |said, key| said.replace(key, "[masked]")),
            200,
        );
        let context = match status {
            401 => format!("; the key is taken from {}", self.brief.limits.key_variable),
            404 => format!(
                "; the path is {}",
                endpoint.url.splitn(4, '/').last().map(|path| format!("/{path}")).unwrap_or_default()
            ),
            _ => String::new(),
        };
        let failure = match response.status().is_success() && std::ptr::eq(error, &answer) {
            false => Failure::of_request(&format!("{said} (HTTP {status}{context})"), status, wait),
            true if body.trim_start().starts_with('<') => {
                Failure::new(FailureClass::Other, "the base URL leads to a web page")
            }
            // A gateway that gave up on the model. What the model wrote so far must not be read as an error's text.
            true => Failure::new(FailureClass::Overload, "the endpoint sent no whole message"),
        };
        Err((failure, wait))
    }
}

/// Seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    let seconds = header.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| Some(Time::from_http_date(header)?.since(Time::now())))
}

fn usage_in(counts: &Value) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let cached =
        count(&counts["prompt_tokens_details"]["cached_tokens"]).max(count(&counts["prompt_cache_hit_tokens"]));
    let input = count(&counts["prompt_tokens"]).saturating_sub(cached);
    Usage { input, cached, output: count(&counts["completion_tokens"]), cost: counts["cost"].as_f64() }
}

impl Reply {
    /// Mends the message too: a server refuses a conversation that holds a malformed call.
    fn of(choice: &Value, turn: usize) -> Self {
        let mut fields = choice["message"].as_object().cloned().unwrap_or_default();
        let written = fields.shift_remove("tool_calls").and_then(|calls| calls.as_array().cloned()).unwrap_or_default();
        let (calls, mended): (Vec<_>, Vec<_>) =
            written.into_iter().enumerate().map(|(index, call)| mend(call, &format!("c{turn:05}{index:03}"))).unzip();
        let parts = |parts: &Vec<Value>| parts.iter().filter_map(|part| part["text"].as_str()).collect();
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
            is_whole: !["length", "content_filter"].iter().any(|cut| choice["finish_reason"] == *cut),
        }
    }
}

fn mend(call: Value, spare_id: &str) -> (ToolCall, Value) {
    let function = &call["function"];
    let arguments = match &function["arguments"] {
        Value::String(written) => serde_json::from_str(written).unwrap_or(written.as_str().into()),
        other => other.clone(),
    };
    let id = call["id"].as_str().filter(|id| !id.is_empty()).unwrap_or(spare_id).to_owned();
    let name = text::slug(function["name"].as_str().unwrap_or_default());
    let sent = if arguments.is_object() { arguments.to_string() } else { "{}".to_owned() };
    let mut fields = call.as_object().cloned().unwrap_or_default();
    fields.shift_remove("index");
    fields.extend(
        [("id", json!(id)), ("type", json!("function")), ("function", json!({"name": name, "arguments": sent}))]
            .map(|(name, value)| (name.to_owned(), value)),
    );
    (ToolCall { id, name, arguments }, fields.into())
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
            let [id, name, arguments, content, odd] = [(); 5].map(|()| values[random.usize(..values.len())].clone());
            let calls = [json!([{"id": id, "function": {"name": name, "arguments": arguments}}, odd]), odd.clone()];
            let reply = Reply::of(
                &json!({"message": {"content": content, "tool_calls": calls[random.usize(..2)], "reasoning_content": ""}}),
                1,
            );
            let sent = reply.message["tool_calls"].as_array().cloned().unwrap_or_default();
            assert!(sent.len() == reply.calls.len() && reply.message["reasoning_content"] == "");
            assert!(!sent.is_empty() || reply.message["content"].as_str().is_some_and(|text| !text.is_empty()));
            for (sent, call) in sent.iter().zip(&reply.calls) {
                assert!(
                    sent["id"] == call.id
                        && !call.id.is_empty()
                        && regex!("^[a-zA-Z0-9_-]{1,64}$").is_match(&call.name)
                );
                assert!(
                    serde_json::from_str::<Value>(sent["function"]["arguments"].as_str().unwrap()).unwrap().is_object()
                );
            }
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_hours(1)));
        assert_eq!([retry_after("-1"), retry_after("soon")], [None; 2]);
    }
}
