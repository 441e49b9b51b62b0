//! One library skill: an Agent Skills folder, with its version, status and audit in its `metadata`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::yaml::{self, line, scalar};
use crate::backlog::fields;
use crate::backlog::schema::UserStory;
use crate::model::{SkillRef, SkillStatus, fingerprint, regex, text};
use crate::skill::{self, Skill};

/// Raised when an older ralph would misread a skill.
const FORMAT: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub struct LibrarySkill {
    pub name: String,
    pub description: String,
    pub version: String,
    pub status: SkillStatus,
    pub body: String,
    /// What its last test or audit found wrong; empty if it passed.
    pub findings: Option<Vec<String>>,
    /// As they were written, so that none of their fields is lost.
    pub cases: Vec<Value>,
    /// All but `SKILL.md` and the test cases.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// The specification's optional fields, and the rest of `metadata`.
    pub extras: BTreeMap<String, String>,
}

/// The keys of `extras` that ralph writes: the key of the story that it came from, and the last rewrite.
pub const STORY: &str = "story";
pub const CHANGE: &str = "change";

const OPTIONAL_FIELDS: [&str; 3] = ["license", "compatibility", "allowed-tools"];

/// A small story that shows the skill at work.
pub struct Case {
    pub story: UserStory,
    pub files: BTreeMap<PathBuf, String>,
}

impl LibrarySkill {
    /// Reads a skill as any tool may have written it. Fields that the specification lacks go to `metadata`.
    pub fn from_skill(mut skill: Skill) -> Result<Self> {
        let (front, body) = skill.parts();
        let main = skill
            .files
            .remove(Path::new(skill::MAIN_FILE))
            .unwrap_or_default();
        ensure!(
            str::from_utf8(&main).is_ok(),
            "{} is not UTF-8\nhint: save it as UTF-8",
            skill::MAIN_FILE
        );
        ensure!(
            !front.is_empty(),
            "it has no front matter\nhint: start it with `name` and `description` between `---` lines"
        );
        let cases = skill
            .files
            .remove(Path::new(skill::TESTS_FILE))
            .map(|cases| yaml::parse::<Option<_>>(&cases));
        let cases = cases
            .transpose()
            .context(skill::TESTS_FILE)?
            .flatten()
            .unwrap_or_default();
        let mut fields = yaml::front_matter(&front)?;
        // Another tool may mean something else by it. A person decides whether it is active.
        if fields
            .get("status")
            .is_some_and(|word| status_named(&fields::words(word)).is_err())
        {
            let theirs = fields.insert("status".into(), "draft".into());
            fields.extend(theirs.map(|word| ("given-status".to_owned(), word)));
        }
        Self::assemble(&skill.name, fields, body, cases, skill.files)
    }

    pub(super) fn assemble(
        default_name: &str,
        fields: Map<String, Value>,
        body: String,
        cases: Vec<Value>,
        files: BTreeMap<PathBuf, Vec<u8>>,
    ) -> Result<Self> {
        let mut extras: BTreeMap<_, _> = fields
            .iter()
            .map(|(name, value)| (name.clone(), scalar(name, value)))
            .collect();
        let is_for_people = extras
            .get("disable-model-invocation")
            .is_some_and(|value| !["false", "no"].contains(&&*value.to_lowercase()));
        let mut take = |name: &str| extras.remove(name).filter(|value| !value.is_empty());
        ensure!(
            take("ralph").is_none_or(|it| it == FORMAT),
            "it was written by a newer ralph\nhint: upgrade ralph"
        );
        let status = match take("status") {
            Some(word) => status_named(&word)?,
            None if is_for_people => SkillStatus::Draft,
            None => SkillStatus::Active,
        };
        let failures: Vec<_> = take("audit-failures")
            .iter()
            .flat_map(|all| all.lines())
            .map(str::to_owned)
            .collect();
        let has_passed = take("audit-passed").is_some_and(|value| value == "true");
        let lesson = Self {
            name: take("name").unwrap_or(default_name.to_owned()),
            description: take("description").unwrap_or_default(),
            version: take("version").unwrap_or("1".to_owned()),
            findings: (has_passed || !failures.is_empty()).then_some(failures),
            body: body.trim().to_owned(),
            status,
            cases,
            files,
            extras,
        };
        ensure!(!lesson.body.is_empty(), "it has no instructions");
        let is_made = |name: &&str| lesson.files.contains_key(Path::new(name));
        ensure!(
            ![skill::MAIN_FILE, skill::TESTS_FILE].iter().any(is_made),
            "`files` cannot hold SKILL.md or tests.yaml\nhint: use `prose` and `test_cases`"
        );
        lesson
            .files
            .keys()
            .try_for_each(|path| ensure_inside(path))?;
        lesson.to_skill().validate()?;
        lesson.cases()?;
        Ok(lesson)
    }

    /// As the library stores it.
    pub fn to_skill(&self) -> Skill {
        let own = [
            ("ralph", Some(FORMAT.to_owned())),
            ("version", Some(self.version.clone())),
            ("status", Some(self.status.to_string())),
            (
                "audit-passed",
                self.findings
                    .as_ref()
                    .map(|findings| findings.is_empty().to_string()),
            ),
            (
                "audit-failures",
                self.findings
                    .as_ref()
                    .filter(|it| !it.is_empty())
                    .map(|it| it.join("\n")),
            ),
        ];
        let own = own
            .iter()
            .filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let (optional, others): (Vec<_>, Vec<_>) = self
            .extras
            .iter()
            .map(|(name, value)| (name.as_str(), value))
            .partition(|(name, _)| OPTIONAL_FIELDS.contains(name));
        let metadata: String = own
            .chain(others)
            .map(|field| format!("  {}", line(field)))
            .collect();
        let mut skill = self.with_front(&format!(
            "{}metadata:\n{metadata}",
            optional.into_iter().map(line).collect::<String>()
        ));
        let cases = serde_saphyr::to_string(&self.cases)
            .ok()
            .filter(|_| !self.cases.is_empty());
        skill
            .files
            .extend(cases.map(|cases| (skill::TESTS_FILE.into(), cases.into())));
        skill
    }

    /// All that a worker sees of it.
    pub fn shown(&self) -> Skill {
        self.with_front("")
    }

    fn with_front(&self, more: &str) -> Skill {
        let required = [("name", &self.name), ("description", &self.description)]
            .map(line)
            .concat();
        let main = format!("---\n{required}{more}---\n\n{}\n", self.body);
        Skill {
            name: self.name.clone(),
            files: self
                .files
                .clone()
                .into_iter()
                .chain([(skill::MAIN_FILE.into(), main.into())])
                .collect(),
        }
    }

    /// Evidence goes by what a worker sees, so an edit by hand starts a new posterior too.
    pub fn reference(&self) -> SkillRef {
        let files = self
            .files
            .iter()
            .flat_map(|(path, content)| [path.as_os_str().as_encoded_bytes(), content]);
        let key = fingerprint(
            [&self.name, &self.description, &self.body]
                .map(|it| it.as_bytes())
                .into_iter()
                .chain(files),
        );
        SkillRef {
            name: self.name.clone(),
            version: self.version.clone(),
            key,
        }
    }

    pub fn next_version(&self) -> String {
        let last = regex!("^(.*?)([0-9]{1,9})$").captures(&self.version);
        last.and_then(|it| Some(format!("{}{}", &it[1], it[2].parse::<u64>().ok()? + 1)))
            .unwrap_or(format!("{}.2", self.version))
    }

    pub fn cases(&self) -> Result<Vec<Case>> {
        let read = |(index, case): (usize, &Value)| {
            let keys = case.as_object().into_iter().flat_map(|case| case.keys());
            if let Some(key) = keys
                .filter(|key| *key != "verify")
                .find(|key| strsim::damerau_levenshtein(&key.to_lowercase(), "verify") <= 2)
            {
                anyhow::bail!(
                    "test case {} has `{key}`\nhint: did you mean `verify`?",
                    index + 1
                );
            }
            let field = |names: &str| names.split(' ').find_map(|name| case.get(name));
            let task = case
                .as_str()
                .map(str::to_owned)
                .or(field("task input prompt description name").map(fields::words));
            let description =
                task.with_context(|| format!("test case {} has no `task`", index + 1))?;
            let files: BTreeMap<PathBuf, String> = field("files")
                .map(Deserialize::deserialize)
                .transpose()
                .with_context(|| {
                    format!(
                        "the `files` of test case {} must give the text of each path",
                        index + 1
                    )
                })?
                .unwrap_or_default();
            files.keys().try_for_each(|path| ensure_inside(path))?;
            let story = UserStory {
                id: format!("case-{}", index + 1),
                title: text::one_line(&description, 80),
                acceptance_criteria: fields::list(field(
                    "expected expected_output expected_behavior",
                )),
                verify: fields::list(field("verify")),
                description,
                ..UserStory::default()
            };
            Ok(Case { story, files })
        };
        self.cases.iter().enumerate().map(read).collect()
    }
}

fn status_named(word: &str) -> Result<SkillStatus> {
    clap::ValueEnum::from_str(word, true).map_err(|_| {
        anyhow!("`{word}` is not a status\nhint: give draft, test, active or deprecated")
    })
}

fn ensure_inside(path: &Path) -> Result<()> {
    let is_plain =
        |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    ensure!(
        path.file_name().is_some() && path.components().all(is_plain),
        "`{}` is not a plain relative path",
        path.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_being_stored() {
        let pieces = [
            "a", "né 添", ": ", "---", "\n", "\"", "'", "\\", "#", "{x}", "- ", "true", "1.10",
            "null", "~", "&a *a", "|",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let mut text = || {
            (0..random.usize(1..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect::<String>()
                .trim()
                .to_owned()
        };
        for _ in 0..300 {
            let [description, version, body, task, note] = [(); 5].map(|()| {
                Some(text())
                    .filter(|it| !it.is_empty())
                    .unwrap_or("x".into())
            });
            let lesson = LibrarySkill {
                name: "a-1".into(),
                status: SkillStatus::Test,
                findings: Some(vec![text::one_line(&note, 100)]),
                cases: vec![serde_json::json!({"task": task, "verify": note})],
                files: [("scripts/a".into(), task.clone().into())].into(),
                extras: [("license".into(), note.clone()), (format!("k{note}"), task)].into(),
                description,
                version,
                body,
            };
            assert_eq!(LibrarySkill::from_skill(lesson.to_skill()).unwrap(), lesson);
        }
    }
}
