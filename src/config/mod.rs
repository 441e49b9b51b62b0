//! The only door to settings: flags beat the environment, which beats `ralph.toml`.

mod settings;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::model::{Event, Globs, files, regex, text};
pub use settings::*;

pub const FILE: &str = "ralph.toml";

/// Settings by name, as one source gives them.
pub type Layer = Map<String, Value>;

/// The flags that were given, as settings.
pub fn layer(flags: &impl serde::Serialize) -> Layer {
    let Ok(Value::Object(mut layer)) = serde_json::to_value(flags) else {
        return Layer::new();
    };
    layer.retain(|_, value| {
        !value.is_null() && *value != false && value.as_array().is_none_or(|list| !list.is_empty())
    });
    layer
}

impl Settings {
    /// Reads the settings of the project at `root`. Paths in the result are absolute.
    pub fn load(root: &Path, flags: Layer) -> Result<Self> {
        let here = std::env::current_dir().context("cannot read the current folder")?;
        let mut merged = Layer::new();
        for (mut layer, base) in [
            (file_layer(root)?, root),
            (environment_layer()?, &here),
            (flags, &here),
        ] {
            anchor_paths(&mut layer, base);
            overlay(&mut merged, layer);
        }
        let settings: Self = serde_json::from_value(merged.into())?;
        settings.validate()?;
        Ok(settings)
    }

    fn validate(&self) -> Result<()> {
        let amounts = [
            ("max_attempts", self.max_attempts.into()),
            ("jobs", self.jobs as u64),
            ("builtin.max_steps", self.builtin.max_steps.into()),
            ("builtin.max_tokens", self.builtin.max_tokens),
        ];
        for (name, amount) in amounts
            .into_iter()
            .chain(self.max_iterations.map(|cap| ("max_iterations", cap)))
        {
            ensure!(
                amount > 0,
                "{name} is 0, so nothing could run\nhint: give 1 or more, or leave it out"
            );
        }
        ensure!(
            self.jobs <= 256,
            "jobs is {}\nhint: give at most 256",
            self.jobs
        );
        ensure!(
            (0.0..=0.5).contains(&self.skill_control),
            "skill_control is {}\nhint: give a share from 0 to 0.5",
            self.skill_control
        );
        ensure!(
            (300..=200_000).contains(&self.builtin.output_bytes),
            "builtin.output_bytes is {}\nhint: give 300 to 200000",
            self.builtin.output_bytes
        );
        let mut money = self
            .prices
            .iter()
            .chain(&self.builtin.prices)
            .flat_map(|it| [it.input, it.output, it.per_call])
            .chain(self.max_cost);
        ensure!(
            money.all(|dollars| dollars.is_finite() && dollars >= 0.0),
            "max_cost and prices must be amounts of dollars, such as 12.50"
        );
        ensure!(
            self.checks
                .iter()
                .flatten()
                .all(|check| !check.trim().is_empty()),
            "a check is empty\nhint: give a command, or leave it out"
        );
        for name in self.hooks.keys() {
            // Reading an event of that type lists the types that there are.
            let refusal = serde_json::from_value::<Event>(serde_json::json!({"type": name}))
                .err()
                .map(|error| error.to_string());
            if let Some(refusal) = refusal.filter(|refusal| refusal.starts_with("unknown variant"))
            {
                bail!("hooks: {}", with_suggestion(&refusal));
            }
        }
        for globs in [&self.junit, &self.protect, &self.artifacts, &self.copy] {
            Globs::new(globs)?;
        }
        for choice in self
            .roles
            .values()
            .chain(&self.fallback)
            .chain([&self.choice()])
        {
            ensure!(
                choice.agent.is_none() || choice.agent_cmd.is_none(),
                "both agent and agent_cmd are set\nhint: keep one of them"
            );
        }
        Ok(())
    }
}

fn file_layer(root: &Path) -> Result<Layer> {
    let content = String::from_utf8(files::read(&root.join(FILE))?.unwrap_or_default());
    let content = content.map_err(|_| anyhow!("{FILE} is not UTF-8\nhint: save it as UTF-8"))?;
    // Read as settings first, because that error has a line and a column.
    if let Err(error) = toml::from_str::<Settings>(&content) {
        let line = error.span().map_or(1, |span| {
            content[..content.floor_char_boundary(span.start)]
                .matches('\n')
                .count()
                + 1
        });
        bail!("{FILE}, line {line}: {}", with_suggestion(error.message()));
    }
    Ok(toml::from_str(&content)?)
}

fn with_suggestion(message: &str) -> String {
    let mut quoted = regex!("`([^`]*)`")
        .captures_iter(message)
        .filter_map(|found| Some(found.get(1)?.as_str()));
    let Some(unknown) = quoted.next().filter(|_| message.starts_with("unknown")) else {
        return format!("{message}\nhint: `ralph init --print` shows every setting with its form");
    };
    match text::nearest(&unknown.replace('-', "_").to_lowercase(), quoted) {
        Some(known) => format!("`{unknown}` is not known\nhint: did you mean `{known}`?"),
        None => message.to_owned(),
    }
}

/// Each setting `name` can also be given as `RALPH_NAME`.
fn environment_layer() -> Result<Layer> {
    let mut layer = Layer::new();
    let Value::Object(defaults) = serde_json::to_value(Settings::default())? else {
        unreachable!("settings are a struct")
    };
    for name in defaults.keys() {
        let variable = format!("RALPH_{}", name.to_uppercase());
        let Some(given) = std::env::var(&variable)
            .ok()
            .filter(|given| !given.is_empty())
        else {
            continue;
        };
        let as_toml = given
            .parse::<toml::Value>()
            .ok()
            .and_then(|value| serde_json::to_value(value).ok());
        let as_flag = ["0", "1"]
            .iter()
            .position(|digit| *digit == given)
            .map(|digit| Value::Bool(digit == 1));
        let readings = as_toml
            .into_iter()
            .chain([given.as_str().into(), vec![given.as_str()].into()])
            .chain(as_flag);
        let fits = |value: &Value| {
            serde_json::from_value::<Settings>(
                Layer::from_iter([(name.clone(), value.clone())]).into(),
            )
            .is_ok()
        };
        let value = readings.into_iter().find(fits);
        layer.insert(
            name.clone(),
            value.with_context(|| {
                format!(
                    "{variable} cannot be `{given}`\nhint: see `{name}` in `ralph init --print`"
                )
            })?,
        );
    }
    Ok(layer)
}

fn anchor_paths(layer: &mut Layer, base: &Path) {
    let anchor = |value: &mut Value| {
        if let Some(path) = value.as_str().map(Path::new) {
            let full = path
                .strip_prefix("~")
                .map_or_else(|_| base.join(path), |rest| files::home().join(rest));
            *value = full.to_string_lossy().into();
        }
    };
    for name in ["prd", "prompt", "allow_write", "allow_read"] {
        match layer.get_mut(name) {
            Some(Value::Array(paths)) => paths.iter_mut().for_each(anchor),
            Some(path) => anchor(path),
            None => {}
        }
    }
}

fn overlay(lower: &mut Layer, higher: Layer) {
    // One agent's model and arguments mean nothing to another.
    let agent_of = |layer: &Layer| layer.get("agent").or(layer.get("agent_cmd")).cloned();
    if agent_of(lower)
        .zip(agent_of(&higher))
        .is_some_and(|(lower, higher)| lower != higher)
    {
        lower.retain(|name, _| !name.starts_with("agent") && name != "model");
    }
    for (name, value) in higher {
        match (lower.get_mut(&name), value) {
            (Some(Value::Array(granted)), Value::Array(more))
                if name.starts_with("allow_") || name == "pass_env" =>
            {
                granted.extend(more)
            }
            (_, value) => drop(lower.insert(name, value)),
        }
    }
}
