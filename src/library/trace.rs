//! What a skill is learned from: an attempt in the journal, a rollout, or any agent's record.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::library_skill::STORY;
use super::{Library, LibrarySkill};
use crate::attempt::file;
use crate::backlog::{Backlog, Story};
use crate::bench::{RolloutRunner, Task};
use crate::git::Repo;
use crate::journal::Journal;
use crate::library::audit::weakness;
use crate::model::{AttemptId, ObjectId, Rollout, SkillArm, Verdict, Work, files, regex, text};

pub struct Trace<'a> {
    pub name: String,
    pub(super) source: Source<'a>,
    /// The runner's. An outside trace has none.
    pub verdict: Option<Verdict>,
    /// The library skills that it was given, the one in full first.
    pub used: Vec<String>,
    /// The files that it began with.
    pub(super) start: ObjectId,
    /// Its story, where that can be tried again.
    pub(super) exam: Option<Exam<'a>>,
}

pub(super) enum Source<'a> {
    AttemptContext(PathBuf, Option<Work>),
    Text(&'a str),
}

pub(super) struct Exam<'a> {
    pub backlog: Backlog,
    pub index: usize,
    pub prd: PathBuf,
    /// On a bench, the hidden tests judge it.
    pub bench: Option<(&'a RolloutRunner, &'a Task)>,
}

impl Exam<'_> {
    pub fn story(&self) -> &Story {
        &self.backlog.stories()[self.index]
    }
}

/// A project's attempts, to make traces of.
pub struct Records<'a> {
    pub repo: &'a Repo,
    pub journal: &'a Journal,
    /// The PRD, and its path as an agent would give it.
    pub backlog: Option<(Backlog, PathBuf)>,
}

impl Records<'_> {
    pub fn attempt(&self, id: AttemptId) -> Result<Trace<'static>> {
        let found = self.journal.history(|history| {
            history
                .attempts
                .get(&id)
                .and_then(|it| Some((it.end.clone()?, it.skills.clone())))
        });
        let (end, offer) = found.with_context(|| {
            format!("there is no finished attempt {id}\nhint: `ralph log` lists the attempts")
        })?;
        let work = end.work.filter(|work| {
            [work.base, work.tree]
                .iter()
                .all(|tree| self.repo.has_tree(*tree))
        });
        let exam = self.backlog.clone().and_then(|(backlog, prd)| {
            Some(Exam {
                index: backlog.with_key(&end.story.key)?.index,
                backlog,
                prd,
                bench: None,
            })
        });
        let seen = offer
            .filter(|offer| offer.arm != SkillArm::Withheld)
            .into_iter()
            .flat_map(|offer| [vec![offer.skill], offer.listed].concat());
        Ok(Trace {
            name: format!("attempt-{id}"),
            source: Source::AttemptContext(self.journal.attempt_dir(id), work),
            verdict: Some(end.verdict),
            used: seen.map(|skill| skill.name).collect(),
            start: work.map_or_else(|| self.head(), |work| Ok(work.base))?,
            exam,
        })
    }

    /// An attempt's id, a story's id for its last failure, or else the trace itself. It is never taken for a path.
    pub fn given<'t>(&self, trace: &'t str, library: &Library) -> Result<Trace<'t>> {
        ensure!(
            !trace.trim().is_empty(),
            "the trace is empty\nhint: give an attempt's id, or the text of a failed session"
        );
        ensure!(
            trace.len() as u64 <= files::LARGEST_TEXT,
            "the trace is over {} MB\nhint: give its end",
            files::LARGEST_TEXT >> 20
        );
        if let Ok(id) = trace.trim().parse() {
            return self.attempt(id);
        }
        if !trace
            .trim()
            .contains(|c: char| c.is_whitespace() || c == '{')
            && trace.len() < 200
        {
            let story = self
                .backlog
                .as_ref()
                .and_then(|(backlog, _)| backlog.named(trace.trim()).ok()?.pop());
            let failure = story
                .map(|story| self.last_failure(&story.key))
                .transpose()?
                .flatten();
            return failure.with_context(|| format!("`{}` is no story that has failed\nhint: give an attempt's id, or the text of the trace and not its path", trace.trim()));
        }
        // A name of one word turns up by chance, so it must be marked as a skill's.
        let marks = regex!(r#"(?i)skills?(?:_used|_name)?[\\/"'`:= ]+(\[[^\]]*|[a-z0-9-]+)"#)
            .captures_iter(trace);
        let marked: String = marks.map(|mark| format!("{}\n", &mark[1])).collect();
        let is_used =
            |name: &String| text::mentions(if name.contains('-') { trace } else { &marked }, name);
        let used = library.names().into_iter().filter(is_used).collect();
        Ok(Trace {
            name: "trace".to_owned(),
            source: Source::Text(trace),
            verdict: None,
            used,
            start: self.head()?,
            exam: None,
        })
    }

    /// The last failure of the story that `lesson` was written for, if it is known here.
    pub fn origin(&self, lesson: &LibrarySkill) -> Result<Option<Trace<'static>>> {
        lesson
            .extras
            .get(STORY)
            .map_or(Ok(None), |key| self.last_failure(key))
    }

    fn last_failure(&self, key: &str) -> Result<Option<Trace<'static>>> {
        let failure = self.journal.history(|history| {
            let record = history.stories.get(key)?;
            history
                .ends(&record.attempts)
                .rfind(|end| end.verdict.is_failure())
                .map(|end| end.attempt)
        });
        failure.map(|id| self.attempt(id)).transpose()
    }

    fn head(&self) -> Result<ObjectId> {
        self.repo.tree_of(self.repo.resolve("HEAD"))
    }
}

impl<'a> Trace<'a> {
    pub(super) fn of_rollout(
        runner: &'a RolloutRunner,
        task: &'a Task,
        dir: &Path,
        rollout: &Rollout,
    ) -> Result<Self> {
        Ok(Self {
            name: dir
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            source: Source::AttemptContext(dir.to_owned(), None),
            verdict: Some(rollout.verdict.clone()),
            used: Vec::new(),
            start: task.start,
            exam: Some(Exam {
                backlog: task.backlog()?,
                index: 0,
                prd: task.prd.clone(),
                bench: Some((runner, task)),
            }),
        })
    }

    pub fn story(&self) -> Option<&Story> {
        self.exam.as_ref().map(Exam::story)
    }

    pub(super) fn summary(&self) -> String {
        if let Source::Text(whole) = self.source {
            return text::plain(&text::tail(whole, 3000)).into_owned();
        }
        let story = self
            .story()
            .map(|story| text::head(&story.brief(), 1500).into_owned());
        let verdict = self.verdict.iter().map(|verdict| {
            format!(
                "The runner's verdict: {verdict}\n{}",
                text::head(&verdict.detail, 1500)
            )
        });
        story
            .into_iter()
            .chain(verdict)
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub(super) fn patch(&self, store: &Repo) -> Result<String> {
        match &self.source {
            Source::AttemptContext(_, Some(work)) => store.patch(work.base, work.tree, 1 << 20),
            Source::AttemptContext(dir, None) => files::read_text(&dir.join(file::DIFF)),
            Source::Text(_) => Ok(String::new()),
        }
    }

    /// Failures of one kind go together, the commonest first. Those that no skill could fix are left out.
    pub fn grouped<'t>(traces: &'t [Self], store: &Repo) -> Result<Vec<Vec<&'t Self>>> {
        let judged = traces
            .iter()
            .filter_map(|trace| Some((trace, trace.verdict.as_ref()?)));
        let judged = judged
            .map(|(trace, verdict)| Ok((trace, verdict, trace.patch(store)?)))
            .collect::<Result<Vec<_>>>()?;
        Ok(weakness::mine(judged)
            .into_iter()
            .map(|weakness| weakness.traces)
            .collect())
    }
}
