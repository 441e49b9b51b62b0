//! Skills to and from other tools: their Agent Skills folders, and the one-file `skill.yaml` form.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::yaml::fields_of;
use super::{Library, LibrarySkill};
use crate::backlog::fields;
use crate::model::{files, text};
use crate::skill::{self, Skill};

pub const USUAL_PLACES: [&str; 2] = [".agents/skills", ".claude/skills"];
const YAML_FILE: &str = "skill.yaml";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    /// An Agent Skills folder
    Folder,
    /// A folder with one skill.yaml
    Yaml,
}

/// The skills at `path`, which is one skill or a folder of them. Each is named by its main file.
pub fn sources_in(path: &Path) -> Vec<PathBuf> {
    let one = |path: &Path| match path.is_dir() {
        true => [skill::MAIN_FILE, YAML_FILE, "skill.yml"]
            .iter()
            .map(|name| path.join(name))
            .find(|file| file.is_file()),
        false => Some(path.to_owned())
            .filter(|file| file.is_file() && (is_yaml(file) || file.ends_with(skill::MAIN_FILE))),
    };
    one(path).map_or_else(
        || {
            files::children(path)
                .iter()
                .filter_map(|child| one(child))
                .collect()
        },
        |file| vec![file],
    )
}

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
}

pub fn read(source: &Path) -> Result<LibrarySkill> {
    let folder = files::resolved(&std::path::absolute(source)?.with_file_name(""));
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    if !is_yaml(source) {
        let mut skill = Skill::load(&folder, &name)?;
        for link in files::below(&folder).filter(|path| path.is_symlink()) {
            let (inner, target) = (link.strip_prefix(&folder)?, files::resolved(&link));
            let content = target
                .strip_prefix(&folder)
                .ok()
                .and_then(|target| skill.files.get(target))
                .cloned();
            let content = content.with_context(|| {
                format!(
                    "{} links to a folder, or out of the skill\nhint: put a copy in its place",
                    inner.display()
                )
            })?;
            skill.files.insert(inner.to_owned(), content);
        }
        return LibrarySkill::from_skill(skill);
    }
    ensure!(
        source.metadata()?.len() <= skill::LARGEST,
        "it is over {} MB",
        skill::LARGEST >> 20
    );
    from_yaml(&files::read(source)?.unwrap_or_default(), &name)
}

fn from_yaml(source: &[u8], default_name: &str) -> Result<LibrarySkill> {
    let mut fields = fields_of(source)?;
    let mut take = |name: &str| fields.shift_remove(name).unwrap_or_default();
    let prose = take("prose")
        .as_str()
        .map(str::to_owned)
        .context("it has no `prose`\nhint: put the instructions there")?;
    let cases = serde_json::from_value::<Option<_>>(take("test_cases"))
        .context("`test_cases` must be a list")?;
    let others = serde_json::from_value::<Option<BTreeMap<PathBuf, String>>>(take("files"))
        .context("`files` must give the text of each path")?;
    let mut files: BTreeMap<_, _> = others
        .into_iter()
        .flatten()
        .map(|(path, text)| (path, text.into_bytes()))
        .collect();
    let (passed, failures) = (
        take("audit_passed"),
        fields::list(Some(&take("audit_failures"))),
    );
    let tools = match take("code_tools") {
        Value::Null => Vec::new(),
        Value::Array(tools) => tools,
        Value::Object(tools) => tools
            .into_iter()
            .map(|(name, code)| json!({"name": name, "code": code}))
            .collect(),
        _ => bail!("`code_tools` must be a list"),
    };
    for (index, mut tool) in tools.into_iter().enumerate() {
        let mut take = |name: &str| {
            tool.as_object_mut()?
                .shift_remove(name)?
                .as_str()
                .map(str::to_owned)
        };
        let name = take("name").unwrap_or(format!("tool-{}", index + 1));
        let code = ["code", "source", "content"]
            .into_iter()
            .find_map(take)
            .or(tool.as_str().map(str::to_owned));
        let code = code.with_context(|| format!("the tool `{name}` has no `code`"))?;
        ensure!(
            files
                .insert(Path::new("scripts").join(&name), code.into())
                .is_none(),
            "two tools are named `{name}`"
        );
        fields.extend(
            tool.as_object()
                .is_some_and(|rest| !rest.is_empty())
                .then(|| (format!("tool {name}"), tool)),
        );
    }
    let failures: Vec<_> = failures
        .iter()
        .map(|failure| text::one_line(failure, 1000))
        .collect();
    fields.extend([
        ("audit-passed".to_owned(), passed),
        ("audit-failures".to_owned(), failures.join("\n").into()),
    ]);
    // This form has no rule for names, and `snake_case` is common in it.
    if let Some(Value::String(name)) = fields.get_mut("name") {
        *name = name.trim().to_lowercase().replace(['_', ' '], "-");
    }
    LibrarySkill::assemble(
        default_name,
        fields,
        prose,
        cases.unwrap_or_default(),
        files,
    )
}

fn to_yaml(lesson: &LibrarySkill) -> Result<String> {
    let (mut extras, mut tools, mut others) = (lesson.extras.clone(), Vec::new(), BTreeMap::new());
    for (path, content) in &lesson.files {
        let content = str::from_utf8(content).with_context(|| {
            format!(
                "{} is not text\nhint: export this skill as a folder",
                path.display()
            )
        })?;
        let Ok(name) = path.strip_prefix("scripts") else {
            others.insert(path, content);
            continue;
        };
        let about = extras
            .remove(&format!("tool {}", name.display()))
            .and_then(|it| serde_json::from_str(&it).ok());
        let mut tool = about.filter(Value::is_object).unwrap_or(json!({}));
        (tool["name"], tool["code"]) = (json!(name), content.into());
        tools.push(tool);
    }
    let mut form = json!({
        "name": lesson.name, "version": lesson.version, "status": lesson.status, "description": lesson.description,
        "prose": format!("{}\n", lesson.body), "test_cases": lesson.cases, "code_tools": tools,
        "audit_passed": lesson.findings.as_ref().is_some_and(Vec::is_empty), "audit_failures": lesson.findings.clone().unwrap_or_default(),
    });
    if !others.is_empty() {
        form["files"] = json!(others);
    }
    if !extras.is_empty() {
        form["metadata"] = json!(extras);
    }
    Ok(serde_saphyr::to_string(&form)?)
}

impl Library {
    /// Returns whether that changed anything.
    pub fn import(&self, lesson: &LibrarySkill, overwrites: bool) -> Result<bool> {
        // What has become of it here is no difference.
        let is_same =
            |own: LibrarySkill| own.shown() == lesson.shown() && own.cases == lesson.cases;
        if !overwrites && self.get(&lesson.name).is_ok_and(is_same) {
            return Ok(false);
        }
        ensure!(
            overwrites || !self.has(&lesson.name),
            "the library has another skill named `{}`\nhint: `--force` replaces it",
            lesson.name
        );
        self.save(lesson).map(|()| true)
    }

    /// Writes the skill's folder under `place`. Returns whether that changed anything.
    pub fn export(
        &self,
        lesson: &LibrarySkill,
        place: &Path,
        form: Form,
        overwrites: bool,
    ) -> Result<bool> {
        ensure!(
            !files::resolved(place).starts_with(files::resolved(&self.dir)),
            "{} is the library itself\nhint: choose another `--to`",
            place.display()
        );
        let (folder, skill) = (
            place.join(&lesson.name),
            match form {
                Form::Folder => lesson.to_skill(),
                Form::Yaml => Skill {
                    name: lesson.name.clone(),
                    files: [(YAML_FILE.into(), to_yaml(lesson)?.into())].into(),
                },
            },
        );
        let theirs = sources_in(&folder)
            .into_iter()
            .find(|file| file.parent() == Some(&folder) && is_yaml(file) == (form == Form::Yaml));
        if theirs.is_some_and(|file| read(&file).is_ok_and(|theirs| theirs == *lesson)) {
            return Ok(false);
        }
        ensure!(
            overwrites || !files::is_present(&folder),
            "{} holds something else\nhint: `--force` replaces it",
            folder.display()
        );
        self.put(&skill, &folder).map(|()| true)
    }
}
