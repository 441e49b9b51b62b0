//! One request to a Chat Completions endpoint, and the many ways in which providers refuse it.

use std::time::Duration;

use serde_json::Value;
use ureq::http::Response;

use crate::agent::{Endpoint, Failure, FailureClass};
use crate::model::clock::Time;
use crate::model::{Usage, text};

/// A shorter key is a placeholder, such as `none`, and masking it would garble the message.
const SHORTEST_KEY: usize = 8;
/// In bytes.
const LONGEST_MESSAGE: usize = 200;

pub struct Refusal {
    pub failure: Failure,
    /// How long the server asked to be left alone.
    pub wait: Option<Duration>,
}

/// `key_variable` names where the key came from, for the message if it is refused.
pub fn post(
    client: &ureq::Agent,
    endpoint: &Endpoint,
    key_variable: &str,
    request: &str,
) -> Result<Value, Refusal> {
    let response = send(client, endpoint, request).map_err(|error| {
        let why = format!("no answer from the endpoint: {error}");
        Refusal {
            failure: Failure::new(FailureClass::Overload, &why),
            wait: None,
        }
    })?;
    let body = response.body();
    let answer: Value = serde_json::from_str(body).unwrap_or_default();
    let is_success = response.status().is_success();
    if is_success && has_whole_message(&answer) {
        return Ok(answer);
    }

    let reported = error_in(&answer);
    let error = reported.unwrap_or(&answer);
    let wait = response
        .headers()
        .get("retry-after")
        .and_then(|header| retry_after(header.to_str().ok()?))
        .or(error["resets_in_seconds"].as_u64().map(Duration::from_secs));
    let failure = if !is_success || reported.is_some() {
        let status = match error["code"].as_u64() {
            Some(code) if is_success => code,
            _ => response.status().as_u16().into(),
        };
        let said = error["message"].as_str().or(error.as_str()).unwrap_or(body);
        let said = text::one_line(&without_key(said, endpoint), LONGEST_MESSAGE);
        let clue = clue(status, endpoint, key_variable);
        Failure::of_request(&format!("{said} (HTTP {status}{clue})"), status, wait)
    } else if body.trim_start().starts_with('<') {
        Failure::new(FailureClass::Other, "the base URL leads to a web page")
    } else {
        // A gateway that gave up on the model. What the model wrote so far must not be read as an
        // error's text.
        Failure::new(FailureClass::Overload, "the endpoint sent no whole message")
    };
    Err(Refusal { failure, wait })
}

fn send(
    client: &ureq::Agent,
    endpoint: &Endpoint,
    request: &str,
) -> Result<Response<String>, ureq::Error> {
    let mut post = client
        .post(&endpoint.url)
        .config()
        .http_status_as_error(false)
        .build()
        .content_type("application/json");
    if let Some(key) = &endpoint.key {
        post = post.header("Authorization", format!("Bearer {key}"));
    }
    let (head, mut body) = post.send(request)?.into_parts();
    Ok(Response::from_parts(head, body.read_to_string()?))
}

fn has_whole_message(answer: &Value) -> bool {
    let choice = &answer["choices"][0];
    let broke_off = choice["finish_reason"] == "error"
        || choice["finish_reason"] == "insufficient_system_resource";
    choice["message"].is_object() && choice["error"].is_null() && !broke_off
}

/// OpenRouter reports an error inside a 200, and Google inside a list.
fn error_in(answer: &Value) -> Option<&Value> {
    let places = [
        &answer["error"],
        &answer["choices"][0]["error"],
        &answer[0]["error"],
    ];
    places.into_iter().find(|error| !error.is_null())
}

/// Some providers quote the key that they refuse.
fn without_key(said: &str, endpoint: &Endpoint) -> String {
    match &endpoint.key {
        Some(key) if key.len() >= SHORTEST_KEY => said.replace(key, "[masked]"),
        _ => said.to_owned(),
    }
}

/// Points to the setting that is probably wrong.
fn clue(status: u64, endpoint: &Endpoint, key_variable: &str) -> String {
    match status {
        401 => format!("; the key is taken from {key_variable}"),
        404 => {
            // What follows `scheme://host/`. The host is left out, since it may hold a login.
            let path = endpoint.url.splitn(4, '/').last().unwrap_or_default();
            format!("; the path is /{path}")
        }
        _ => String::new(),
    }
}

/// Seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    let seconds = header
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| Some(Time::from_http_date(header)?.since(Time::now())))
}

pub fn usage_in(counts: &Value) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let cached = count(&counts["prompt_tokens_details"]["cached_tokens"])
        .max(count(&counts["prompt_cache_hit_tokens"]));
    let input = count(&counts["prompt_tokens"]).saturating_sub(cached);
    Usage {
        input,
        cached,
        output: count(&counts["completion_tokens"]),
        cost: counts["cost"].as_f64(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(
            retry_after("Sun, 06 Nov 1994 08:49:37 GMT"),
            Some(Duration::ZERO)
        );
        assert!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > Some(Duration::from_hours(1)));
        assert_eq!([retry_after("-1"), retry_after("soon")], [None; 2]);
    }
}
