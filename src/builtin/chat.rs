//! The Chat Completions endpoint, and the limits on using it.

use std::fmt;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::reply::Reply;
use crate::agent::{Brief, Endpoint, Failure, FailureClass, Report};
use crate::model::clock::Time;
use crate::model::{Stop, Usage, http, lock, text};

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
                write!(
                    f,
                    "a budget is set, but the endpoint reports no tokens, or `prices` is not set"
                )
            }
        }
    }
}

impl std::error::Error for Unfinished {}

impl Chat {
    pub fn new(brief: Brief, report: Box<dyn Fn(&Report) + Send + Sync>) -> Self {
        Self {
            brief,
            report,
            client: http::client(LONGEST_REQUEST),
            tally: Mutex::default(),
        }
    }

    pub fn report(&self, report: &Report) {
        (self.report)(report);
    }

    pub fn count_query(&self) -> Result<()> {
        let mut tally = lock(&self.tally);
        ensure!(
            tally.queries < self.brief.limits.max_queries,
            Unfinished::Limit("max_queries")
        );
        tally.queries += 1;
        Ok(())
    }

    /// One turn of a conversation.
    pub fn step(
        &self,
        messages: &[Value],
        tools: &[Value],
        is_sub_call: bool,
        stop: &OnceLock<Stop>,
    ) -> Result<Reply> {
        ensure!(
            lock(&self.tally).steps < self.brief.limits.max_steps,
            Unfinished::Limit("max_steps")
        );
        lock(&self.tally).steps += 1;
        let reply = self.ask(messages, tools, is_sub_call, stop)?;
        let aside = Some(reply.text.as_str())
            .filter(|text| !text.is_empty() && (reply.fault.is_some() || !reply.calls.is_empty()));
        aside.into_iter().chain(reply.fault).for_each(|text| {
            self.report(&Report::Said {
                text: text.to_owned(),
            })
        });
        Ok(reply)
    }

    pub fn ask(
        &self,
        messages: &[Value],
        tools: &[Value],
        is_sub_call: bool,
        stop: &OnceLock<Stop>,
    ) -> Result<Reply> {
        let (
            Brief {
                limits,
                endpoint,
                prices,
                max_cost,
                max_tokens,
                ..
            },
            spent,
        ) = (&self.brief, lock(&self.tally).usage);
        let endpoint = endpoint
            .as_ref()
            .context("there is no model to ask: `builtin.model` is not set")?;
        let is_spent = max_cost.is_some_and(|cap| spent.cost.unwrap_or(0.0) >= cap)
            || max_tokens.is_some_and(|cap| spent.tokens() >= cap);
        ensure!(
            !is_spent,
            Failure::new(FailureClass::Allowance, "the budget is spent")
        );
        ensure!(
            spent.tokens() < limits.max_tokens,
            Unfinished::Limit("max_tokens")
        );

        let model = limits
            .sub_model
            .as_ref()
            .filter(|_| is_sub_call)
            .unwrap_or(&endpoint.model);
        let mut request = json!({"model": model, "messages": messages});
        if !tools.is_empty() {
            request["tools"] = tools.into();
        }
        let answer = self.post_patiently(endpoint, &request.to_string(), stop)?;
        let mut usage = usage_in(&answer["usage"]);
        // A price for each call is for the whole process.
        usage.cost = usage.cost.or(prices.and_then(|it| {
            Some(
                it.if_known(&usage)?
                    - if spent.cost.is_some() {
                        it.per_call
                    } else {
                        0.0
                    },
            )
        }));
        lock(&self.tally).usage += usage;
        self.report(&Report::Used { usage });
        ensure!(
            (max_cost.is_none() || usage.cost.is_some())
                && (max_tokens.is_none() || usage.tokens() > 0),
            Unfinished::Unmeasured
        );
        Ok(Reply::of(&answer["choices"][0], messages.len()))
    }

    fn post_patiently(
        &self,
        endpoint: &Endpoint,
        request: &str,
        stop: &OnceLock<Stop>,
    ) -> Result<Value> {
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
    fn post(
        &self,
        endpoint: &Endpoint,
        request: &str,
    ) -> Result<Value, (Failure, Option<Duration>)> {
        let offline = |error: ureq::Error| {
            (
                Failure::new(
                    FailureClass::Overload,
                    &format!("no answer from the endpoint: {error}"),
                ),
                None,
            )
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
        let broke_off = choice["finish_reason"] == "error"
            || choice["finish_reason"] == "insufficient_system_resource";
        if response.status().is_success()
            && choice["message"].is_object()
            && choice["error"].is_null()
            && !broke_off
        {
            return Ok(answer);
        }
        // OpenRouter reports an error inside a 200, and Google inside a list.
        let error = [
            &answer["error"],
            &answer["choices"][0]["error"],
            &answer[0]["error"],
        ]
        .into_iter()
        .find(|it| !it.is_null())
        .unwrap_or(&answer);
        let status = error["code"]
            .as_u64()
            .filter(|_| response.status().is_success())
            .unwrap_or(response.status().as_u16().into());
        let header = response
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok());
        let wait = header
            .and_then(retry_after)
            .or(error["resets_in_seconds"].as_u64().map(Duration::from_secs));
        let said = error["message"]
            .as_str()
            .or(error.as_str())
            .unwrap_or(&body);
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
                endpoint
                    .url
                    .splitn(4, '/')
                    .last()
                    .map(|path| format!("/{path}"))
                    .unwrap_or_default()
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
    let seconds = header
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| Some(Time::from_http_date(header)?.since(Time::now())))
}

fn usage_in(counts: &Value) -> Usage {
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
