//! The merge queue. Whatever lands was checked on top of all that landed before it.
//!
//! Finished work waits in line. The owner of the first in line takes everything that is waiting as one
//! *batch*, stacks it on the batches ahead, and checks the result in its own workspace. Batches are
//! checked side by side, in as many lanes as there are cores, and land in order. One that fails is halved
//! until the culprit stands alone, and those behind it start again. With one job, every batch is one story.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::books::{Entry, State};
use super::line::{Arrival, Line};
use crate::attempt::{AttemptContext, Hooks, SetupFailed, Workspace, file};
use crate::checks::{self, Baseline, Checked, Known, Suite};
use crate::model::{AttemptFinished, AttemptId, Cause, ObjectId, Verdict, Work, files, lock, text};

/// Work that has met every rule but the checks.
pub struct Candidate {
    pub work: Work,
    pub entry: Entry,
    pub message: String,
    pub verify: Vec<String>,
    pub started: Instant,
    /// What to record if it lands.
    pub finished: AttemptFinished,
}

struct Waiting {
    candidate: Arc<Candidate>,
    /// The largest batch that it may be in.
    limit: usize,
}

struct Batch {
    /// Each with the state that it leads to.
    members: Vec<(Waiting, State)>,
    is_checking: bool,
    is_moot: Arc<AtomicBool>,
}

pub struct Queue<'a> {
    inner: Mutex<Inner<'a>>,
    changed: Condvar,
    lanes: usize,
}

pub struct Inner<'a> {
    pub line: Line<'a>,
    waiting: VecDeque<Waiting>,
    train: VecDeque<Batch>,
    verdicts: HashMap<AttemptId, Verdict>,
    /// So that no tree is checked twice.
    known: HashMap<ObjectId, Known>,
}

impl<'a> Queue<'a> {
    pub fn new(line: Line<'a>) -> Self {
        let inner = Inner {
            line,
            waiting: VecDeque::new(),
            train: VecDeque::new(),
            verdicts: HashMap::new(),
            known: HashMap::new(),
        };
        Self {
            inner: Mutex::new(inner),
            changed: Condvar::new(),
            lanes: std::thread::available_parallelism()
                .map_or(2, usize::from)
                .max(2),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner<'a>> {
        lock(&self.inner)
    }

    /// Runs `suite` on the workspace's tree, but for what has been run on that tree before.
    pub fn check(
        &self,
        attempt: &AttemptContext,
        workspace: &mut Workspace,
        suite: &Suite,
        baseline: Option<&Baseline>,
        is_moot: &dyn Fn() -> bool,
    ) -> Result<Checked> {
        let tree = workspace.files.tree;
        let mut known = self.lock().known.get(&tree).cloned().unwrap_or_default();
        let checked = attempt.check(workspace, suite, baseline, &mut known, is_moot)?;
        self.lock().known.entry(tree).or_default().extend(known);
        Ok(checked)
    }

    /// Returns when `candidate` has landed, or is known not to.
    pub fn land(
        &self,
        attempt: &AttemptContext,
        workspace: &mut Workspace,
        candidate: Candidate,
    ) -> Result<Verdict> {
        let mut inner = self.lock();
        inner.waiting.push_back(Waiting {
            candidate: Arc::new(candidate),
            limit: usize::MAX,
        });
        loop {
            if let Some(verdict) = inner.verdicts.remove(&attempt.id) {
                return Ok(verdict);
            }
            let place = inner
                .waiting
                .iter()
                .position(|waiting| waiting.id() == attempt.id);
            let has_lane =
                inner.train.iter().filter(|batch| batch.is_checking).count() < self.lanes;
            let outcome = match (place, attempt.halt()) {
                (Some(_), Some(stop)) => Err(stop.into()),
                (Some(0), None) if has_lane => {
                    let (guard, outcome) = self.drive(inner, attempt, workspace);
                    inner = guard;
                    outcome
                }
                _ => {
                    inner = self.wait(inner);
                    continue;
                }
            };
            self.changed.notify_all();
            if let Err(error) = outcome {
                let own = inner
                    .train
                    .iter()
                    .position(|batch| batch.members[0].0.id() == attempt.id);
                own.into_iter().for_each(|position| inner.disband(position));
                inner.waiting.retain(|waiting| waiting.id() != attempt.id);
                return Err(error);
            }
        }
    }

    fn wait<'g>(&self, inner: MutexGuard<'g, Inner<'a>>) -> MutexGuard<'g, Inner<'a>> {
        self.changed
            .wait_timeout(inner, Duration::from_millis(50))
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    /// Forms a batch and sees it through.
    fn drive<'g>(
        &'g self,
        mut inner: MutexGuard<'g, Inner<'a>>,
        attempt: &AttemptContext,
        workspace: &mut Workspace,
    ) -> (MutexGuard<'g, Inner<'a>>, Result<()>) {
        let batch = match inner.form_batch() {
            Ok(Some(batch)) => batch,
            Ok(None) if !inner.verdicts.contains_key(&attempt.id) => {
                return (self.wait(inner), Ok(()));
            }
            other => return (inner, other.map(drop)),
        };
        let verify = batch
            .members
            .iter()
            .flat_map(|(waiting, _)| waiting.candidate.verify.clone())
            .collect();
        let (tree, is_moot) = (
            batch.members[batch.members.len() - 1].1.tree,
            Arc::clone(&batch.is_moot),
        );
        let (baseline, first) = (inner.line.baseline.clone(), &batch.members[0].0.candidate);
        let is_merged = batch.members.len() > 1 || first.work.base != inner.tip().tree;
        let hooks = Hooks {
            attempt,
            branch: inner.line.branch,
            head: inner.line.state.commit,
        };
        inner.train.push_back(batch);
        self.changed.notify_all();
        drop(inner);

        let is_moot = || is_moot.load(Ordering::Relaxed);
        let checked = workspace
            .files
            .checkout(tree)
            .and_then(|()| attempt.set_up(workspace))
            .and_then(|()| {
                if is_merged && let Some(refusal) = hooks.judge_unchanged(workspace)? {
                    return Ok(Err(refusal));
                }
                let suite = Suite {
                    project: checks::for_project(&attempt.context.settings, &workspace.files.dir),
                    verify,
                };
                Ok(Ok((
                    self.check(attempt, workspace, &suite, Some(&baseline), &is_moot)?,
                    suite,
                )))
            });
        let mut inner = self.lock();
        let is_own = |batch: &Batch| batch.members[0].0.id() == attempt.id;
        inner
            .train
            .iter_mut()
            .filter(|batch| is_own(batch))
            .for_each(|batch| batch.is_checking = false);
        self.changed.notify_all();
        let checked = match checked.map_err(anyhow::Error::downcast::<SetupFailed>) {
            Ok(checked) => checked,
            Err(Ok(SetupFailed(why))) => {
                Err(Verdict::new(Cause::CheckFailed, "the set-up command failed").with_detail(why))
            }
            Err(Err(error)) => return (inner, Err(error)),
        };
        while !is_moot() && !inner.train.front().is_some_and(is_own) {
            inner = self.wait(inner);
        }
        let outcome = if is_moot() {
            Ok(())
        } else {
            inner.conclude(attempt, workspace, checked)
        };
        (inner, outcome)
    }
}

impl Waiting {
    fn id(&self) -> AttemptId {
        self.candidate.finished.attempt
    }
}

impl Inner<'_> {
    /// Whether the line's state can change without upsetting a batch.
    pub fn is_quiet(&self) -> bool {
        self.train.is_empty()
    }

    /// The branch, should every batch land.
    fn tip(&self) -> &State {
        self.train
            .back()
            .and_then(|batch| batch.members.last())
            .map_or(&self.line.state, |(_, state)| state)
    }

    /// `None` if the first in line has its verdict already, or must wait for it.
    fn form_batch(&mut self) -> Result<Option<Batch>> {
        if self.train.is_empty() {
            self.line.follow()?;
        }
        let books = self.line.books;
        let mut state = self.tip().clone();
        // Within a batch, one story could fix a failing test and the next break it again, unseen.
        let (mut states, mut limit) = (
            Vec::new(),
            if self.line.baseline.red().next().is_some() {
                1
            } else {
                usize::MAX
            },
        );
        for waiting in &self.waiting {
            limit = limit.min(waiting.limit);
            if states.len() >= limit {
                break;
            }
            let merged = books.merge(waiting.candidate.work, &state)?;
            let next = merged
                .conflicts
                .is_empty()
                .then(|| books.record(&state, merged.tree, &waiting.candidate.entry))
                .transpose()?;
            let refusal = match next {
                Some(Some(next)) => {
                    states.push(next.clone());
                    state = next;
                    continue;
                }
                // It gets its verdict when it is first in line.
                _ if !states.is_empty() => break,
                // What it conflicts with must land first, or the next agent would not get both sides.
                None if !self.train.is_empty() => return Ok(None),
                Some(None) => Verdict::new(Cause::Interrupted, "the story was edited meanwhile"),
                None => Verdict::new(
                    Cause::Conflict,
                    format!(
                        "it conflicts with other work in {}",
                        text::listing(merged.conflicts.iter().map(|path| path.display()), ", ")
                    ),
                ),
            };
            self.verdicts.insert(waiting.id(), refusal);
            self.waiting.pop_front();
            return Ok(None);
        }
        Ok(Some(Batch {
            members: self.waiting.drain(..states.len()).zip(states).collect(),
            is_checking: true,
            is_moot: Arc::default(),
        }))
    }

    /// Sends the batch at `position`, and all behind it, back to wait in the same order.
    fn disband(&mut self, position: usize) {
        for batch in self.train.split_off(position).into_iter().rev() {
            batch.is_moot.store(true, Ordering::Relaxed);
            batch
                .members
                .into_iter()
                .rev()
                .for_each(|(waiting, _)| self.waiting.push_front(waiting));
        }
    }

    /// Lands the first batch, halves it, or fails its only member.
    fn conclude(
        &mut self,
        attempt: &AttemptContext,
        workspace: &Workspace,
        checked: Result<(Checked, Suite), Verdict>,
    ) -> Result<()> {
        attempt.go_on()?;
        if self.line.follow()? {
            self.disband(0);
            return Ok(());
        }
        // The baseline may have improved since the checks began.
        let judged = checked.and_then(|(checked, suite)| {
            suite
                .judge(&self.line.baseline, &checked)
                .map_or(Ok((checked, suite)), Err)
        });
        let members = &mut self.train[0].members;
        let (checked, suite) = match judged {
            Ok(passed) => passed,
            Err(verdict) => {
                let size = members.len();
                members
                    .iter_mut()
                    .for_each(|(waiting, _)| waiting.limit = size.div_ceil(2));
                self.disband(0);
                if size == 1 {
                    self.waiting.pop_front();
                    self.verdicts.insert(attempt.id, verdict);
                }
                return Ok(());
            }
        };
        let arrivals = members
            .iter()
            .map(|(Waiting { candidate, .. }, state)| Arrival {
                state: state.clone(),
                message: candidate.message.clone(),
                finished: AttemptFinished {
                    seconds: candidate.started.elapsed().as_secs_f64(),
                    ..candidate.finished.clone()
                },
            });
        let before = self.line.state.tree;
        self.line
            .land(arrivals.collect(), workspace, attempt.dir.join("set-aside"))?;
        (self.line.baseline, self.line.is_baseline_stale) = (suite.baseline(checked), false);
        self.known.remove(&before);
        let landed = self
            .train
            .pop_front()
            .into_iter()
            .flat_map(|batch| batch.members);
        let ids: Vec<_> = landed.map(|(waiting, _)| waiting.id()).collect();
        self.verdicts
            .extend(ids.iter().map(|id| (*id, Verdict::passed())));
        let log_of = |id| {
            attempt
                .context
                .reporter
                .journal
                .attempt_dir(id)
                .join(file::CHECKS)
        };
        ids[1..].iter().try_for_each(|id| {
            files::write(
                &log_of(*id),
                files::read_text(&log_of(*id))?
                    + &format!("Checked in one batch with attempt {}.\n", attempt.id),
            )
        })
    }
}
