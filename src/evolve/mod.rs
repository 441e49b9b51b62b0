//! Meta Context Engineering: a meta agent evolves `learn`, a base agent follows that to edit `iterate`,
//! and a gate keeps the better of champion and candidate.

pub mod adoption;
pub mod archive;
mod propose;
mod rollout_source;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::bench::RolloutRunner;
use crate::bench::experiment::Experiment;
use crate::bench::gate::{self, Count, Decision, Gate, Objective, RolloutSource, Rule, Syllabus};
use crate::library::audit::{self, Giveaways, Rejection};
use crate::model::{Event, Role, SearchResult, Split, files};
use crate::skill::Skill;
use archive::{Archive, Candidate, Scores};
use propose::{Edit, Proposers};
use rollout_source::{Field, SearchOver};

/// This many rounds in a row with nothing worth a rollout end the search; from the start, they fail the pilot.
const BARREN_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Parent {
    /// Always edit the best so far
    Champion,
    /// Draw from all that have been scored, favouring good ones with few children
    Archive,
}

/// What decides an evolution's course. The same plan resumes it.
#[derive(Serialize)]
pub struct Plan {
    pub rule: Rule,
    pub objective: Objective,
    pub seed: u64,
    pub freeze_learn: bool,
    pub parent: Parent,
    #[serde(serialize_with = "by_fingerprint")]
    pub installed: Vec<Skill>,
    /// Candidates to try before any is proposed.
    #[serde(serialize_with = "by_fingerprint")]
    pub seeds: Vec<Skill>,
    #[serde(skip)]
    pub rounds: usize,
    #[serde(skip)]
    pub max_rollouts: usize,
}

fn by_fingerprint<S: serde::Serializer>(
    skills: &[Skill],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(skills.iter().map(Skill::fingerprint))
}

#[derive(Serialize, Deserialize)]
pub struct Conclusion {
    pub verdict: SearchResult,
    /// The last champion, if it is not the installed skill.
    pub candidate: Option<String>,
    pub why: String,
    /// Against the installed skill on the sealed stories or, under a published rule, its last validation.
    pub evidence: Option<Decision>,
    pub rollouts: usize,
    /// The fingerprints of the stories that it was trained on, and selected on.
    pub learned_from: [Vec<String>; 2],
}

struct Evolution<'a> {
    plan: &'a Plan,
    field: Field<'a>,
    gate: Box<dyn Gate>,
    giveaways: Giveaways,
    syllabus: Syllabus,
    random: fastrand::Rng,
    champion: usize,
    learn: Skill,
}

/// The installed `iterate` and `learn`.
pub fn installed(root: &std::path::Path) -> Result<Vec<Skill>> {
    let load = |name| {
        let skill = Skill::installed(root, name)?;
        skill.validate().map_err(|error| {
            anyhow::anyhow!("the {name} skill: {error}\nhint: `ralph init --skill` in a new folder shows a valid one")
        })?;
        Ok(skill)
    };
    ["iterate", "learn"].into_iter().map(load).collect()
}

/// The skills in the subfolders of `folder`, or the folder itself.
pub fn seeds_in(folder: &std::path::Path) -> Result<Vec<Skill>> {
    let mains = files::below(folder).filter(|file| file.ends_with(crate::skill::MAIN_FILE));
    let seeds: Vec<_> = mains
        .map(|main| Skill::load(&main.with_file_name(""), "iterate"))
        .collect::<Result<_>>()?;
    ensure!(
        !seeds.is_empty(),
        "there is no SKILL.md in {}\nhint: put each candidate in a folder of its own there",
        folder.display()
    );
    Ok(seeds)
}

/// An error leaves the evolution ready to be resumed.
pub fn run(runner: &RolloutRunner, experiment: &mut Experiment, plan: &Plan) -> Result<Conclusion> {
    let [iterate, learn] = &plan.installed[..] else {
        unreachable!("`installed` gives two")
    };
    let mut archive = Archive {
        dir: experiment.dir.clone(),
        candidates: Vec::new(),
    };
    archive.add(Candidate {
        id: format!("{}-0", experiment.id),
        iterate: iterate.clone(),
        learn: learn.clone(),
        parent: None,
        scores: Scores::default(),
    })?;
    let giveaways = Giveaways {
        story_ids: runner
            .bench
            .tasks
            .iter()
            .map(|task| task.story.id.clone())
            .collect(),
        lines: runner.bench.telling_lines(&runner.store)?,
    };
    let (field, gate) = (
        Field::new(runner, experiment, archive, plan.max_rollouts),
        gate::for_search(plan.rule, plan.objective, plan.seed),
    );
    let random = fastrand::Rng::with_seed(plan.seed);
    Evolution {
        plan,
        field,
        gate,
        giveaways,
        syllabus: Syllabus::default(),
        random,
        champion: 0,
        learn: learn.clone(),
    }
    .run()
}

impl Evolution<'_> {
    fn run(&mut self) -> Result<Conclusion> {
        let confirmation =
            gate::for_confirming(self.plan.rule, self.plan.objective, self.plan.seed);
        self.field.reserve = confirmation
            .as_ref()
            .map_or(0, |gate| gate.most_rollouts(&self.field));
        self.prepare(confirmation.is_some())?;
        let (verdict, why) = match self.search().map_err(anyhow::Error::downcast::<SearchOver>) {
            Ok(ending) => ending,
            // Nothing was tried, so nothing is concluded, and a larger budget goes on from here.
            Err(Ok(SearchOver(rollout_source::OUT_OF_BUDGET)))
                if self.field.archive.candidates.len() == 1 =>
            {
                anyhow::bail!(crate::model::Stop::Budget(
                    "the budget is too small to try a candidate and then confirm it".to_owned()
                ))
            }
            Err(Ok(SearchOver(why))) => (SearchResult::NotShownBetter, why.to_owned()),
            Err(Err(error)) => return Err(error),
        };
        let champion = self.field.archive.candidates[self.champion].clone();
        let (verdict, why, evidence) = match confirmation {
            _ if self.champion == 0 => (verdict, format!("no candidate was promoted; {why}"), None),
            None => (
                SearchResult::Selected,
                format!(
                    "the {} rule chose it, and nothing has confirmed it",
                    self.plan.rule
                ),
                champion.scores.validation,
            ),
            Some(mut gate) => {
                self.announce(format!(
                    "confirming {} on the sealed stories, since {why}",
                    champion.id
                ))?;
                self.field.experiment.use_sealed(self.field.runner)?;
                self.field.arms = [0, self.champion];
                let decision = gate.judge(&mut self.field)?;
                let (verdict, how) = if decision.accepted {
                    (SearchResult::Confirmed, "beat")
                } else {
                    (SearchResult::NotShownBetter, "was not shown to beat")
                };
                (
                    verdict,
                    format!("it {how} the installed skill on the sealed stories"),
                    Some(decision),
                )
            }
        };
        let learned_from = [Split::Train, Split::Validation].map(|split| {
            self.field
                .runner
                .bench
                .split(split)
                .iter()
                .map(|task| task.fingerprint())
                .collect()
        });
        Ok(Conclusion {
            verdict,
            candidate: (self.champion > 0).then_some(champion.id),
            why,
            evidence,
            rollouts: self.field.used,
            learned_from,
        })
    }

    /// Refuses what cannot work, before anything is spent.
    fn prepare(&self, confirms: bool) -> Result<()> {
        let RolloutRunner { context, bench, .. } = self.field.runner;
        let needed = [
            (Split::Train, self.plan.rounds > 0),
            (Split::Validation, true),
            (Split::Sealed, confirms),
        ];
        let is_short = needed
            .iter()
            .any(|(split, is_needed)| *is_needed && self.field.size(*split) == 0);
        ensure!(
            !is_short,
            "this bench is too small to evolve on: it has {}\nhint: aim for 10, 20 and 20",
            bench.sizes()
        );
        let worker = context.agent(Role::Work)?;
        [Role::Meta, Role::Learn].into_iter().try_for_each(|role| {
            context
                .agent(role)
                .map(drop)
                .with_context(|| format!("the {role} agent"))
        })?;
        ensure!(
            self.plan.objective == Objective::Pass || worker.format.is_some(),
            "{worker} reports no tokens, so its cost cannot be evolved\nhint: set `agent_format`"
        );
        bench
            .size_warning()
            .into_iter()
            .try_for_each(|warning| context.reporter.notice(warning))
    }

    fn announce(&self, text: String) -> Result<()> {
        self.field.runner.context.reporter.emit(Event::Phase {
            text,
            most_rollouts: self.plan.max_rollouts,
        })
    }

    /// Returns what to say should nothing have been promoted, and why the search ended.
    fn search(&mut self) -> Result<(SearchResult, String)> {
        if let Some(ending) = self.pilot()? {
            return Ok(ending);
        }
        for seed in &self.plan.seeds {
            self.try_out(0, Ok(seed.clone()))?;
        }
        let mut barren = 0;
        for round in 1..=self.plan.rounds {
            self.announce(format!("round {round} of {}", self.plan.rounds))?;
            let parent = if self.plan.parent == Parent::Archive {
                self.field.archive.draw(&mut self.random)
            } else {
                self.champion
            };
            let edit = self.propose(parent)?;
            barren = if self.try_out(parent, edit)? {
                0
            } else {
                barren + 1
            };
            if barren == BARREN_ROUNDS {
                let verdict = if round == BARREN_ROUNDS {
                    SearchResult::PilotFailed
                } else {
                    SearchResult::NotShownBetter
                };
                return Ok((
                    verdict,
                    format!("the proposers made no valid new edit in {BARREN_ROUNDS} rounds"),
                ));
            }
        }
        Ok((
            SearchResult::NotShownBetter,
            "the rounds are over".to_owned(),
        ))
    }

    /// The first measurement of the installed skill, and whether it shows that a search would be wasted.
    fn pilot(&mut self) -> Result<Option<(SearchResult, String)>> {
        let least = 3 * self.field.size(Split::Validation) + self.field.reserve;
        if self.plan.max_rollouts < least {
            return Ok(Some((
                SearchResult::NotShownBetter,
                format!(
                    "confirming takes {} rollouts, so --max-rollouts must be at least {least} for any search",
                    self.field.reserve
                ),
            )));
        }
        self.announce("pilot: measuring the installed skill".to_owned())?;
        let Count { passes, tries, .. } = self.gate.start(&mut self.field)?;
        let outcome = if tries == 0 {
            "installed".to_owned()
        } else {
            format!("installed; passed {passes} of {tries} on validation")
        };
        self.conclude(
            0,
            Scores {
                outcome,
                ..Scores::default()
            },
        )?;
        let too_easy = "this bench is too easy to show a better pass rate\nhint: try `--objective cost`, or a weaker model";
        Ok(match self.plan.objective {
            _ if tries == 0 => None,
            _ if passes == 0 => Some((
                SearchResult::PilotFailed,
                format!(
                    "the worker passed nothing\nhint: read a trace under {}",
                    self.field.archive.folder(0).display()
                ),
            )),
            Objective::Pass if passes == tries => {
                Some((SearchResult::NotShownBetter, too_easy.to_owned()))
            }
            Objective::Pass if 10 * passes >= 9 * tries => self
                .field
                .runner
                .context
                .reporter
                .notice(too_easy.replace("is too", "may be too"))
                .map(|()| None)?,
            _ => None,
        })
    }

    fn next_id(&self) -> String {
        format!(
            "{}-{}",
            self.field.experiment.id,
            self.field.archive.candidates.len()
        )
    }

    fn propose(&mut self, parent: usize) -> Result<Edit> {
        let (runner, objective) = (self.field.runner, self.plan.objective);
        let dir = archive::folder_of(&self.field.archive.dir, &self.next_id()).join("proposal");
        let proposers = |archive| Proposers {
            runner,
            archive,
            objective,
            dir: dir.clone(),
        };
        if !proposers(&self.field.archive).has_edit(Role::Learn) {
            // A proposal is worth paying for only if it can then be given a fair try.
            self.field
                .afford(Syllabus::BATCH + self.field.size(Split::Validation))?;
        }
        if !self.plan.freeze_learn {
            let edit = proposers(&self.field.archive)
                .meta(&self.learn)?
                .map_err(Rejection::Invalid);
            match edit.and_then(|edited| {
                audit::fitness(&edited, &self.learn, &self.giveaways).map(|()| edited)
            }) {
                Ok(learn) => self.learn = learn,
                Err(rejection) => runner
                    .context
                    .reporter
                    .notice(format!("the meta agent's edit is dropped: {rejection}"))?,
            }
        }
        let training = self.train(parent)?;
        let archive = &self.field.archive;
        Proposers {
            runner,
            archive,
            objective,
            dir,
        }
        .base(&self.learn, &archive.candidates[parent].iterate, &training)
    }

    /// The parent's rollouts on the next batch of training stories.
    fn train(&mut self, parent: usize) -> Result<Vec<(PathBuf, crate::model::Rollout)>> {
        let stories = self.syllabus.next_batch(self.field.size(Split::Train));
        let unseen: Vec<_> = stories
            .iter()
            .filter(|story| !self.field.has_run(parent, Split::Train, **story))
            .map(|story| (parent, *story))
            .collect();
        self.field.roll(Split::Train, &unseen)?;
        let read = |story| {
            let dir = self.field.place(parent, Split::Train, story, 0);
            Ok((dir.clone(), crate::bench::result_in(&dir)?))
        };
        stories.into_iter().map(read).collect()
    }

    /// Audits an edit and, if it is worth it, puts it to the gate. Returns whether it was.
    fn try_out(&mut self, parent: usize, edit: Edit) -> Result<bool> {
        let earlier = &self.field.archive.candidates;
        let scored = earlier
            .iter()
            .filter(|it| it.scores.validation.is_some() || it.parent.is_none())
            .map(|it| (it.id.as_str(), &it.iterate));
        let audited = edit.clone().map_err(Rejection::Invalid).and_then(|skill| {
            audit::candidate(&skill, &earlier[parent].iterate, scored, &self.giveaways)
        });
        let iterate = edit.unwrap_or_else(|_| earlier[parent].iterate.clone());
        let index = self.field.archive.add(Candidate {
            id: self.next_id(),
            iterate,
            learn: self.learn.clone(),
            parent: Some(parent),
            scores: Scores::default(),
        })?;
        if let Err(rejection) = audited {
            return self
                .conclude(
                    index,
                    Scores {
                        outcome: format!("rejected free: {rejection}"),
                        ..Scores::default()
                    },
                )
                .map(|()| false);
        }
        self.field.arms = [self.champion, index];
        let decision = self.gate.judge(&mut self.field)?;
        let ([new, old], promoted) = (decision.totals(), decision.accepted);
        let counts = format!(
            "{} of {} against the champion's {} of {}",
            new.passes, new.tries, old.passes, old.tries
        );
        self.champion = if promoted { index } else { self.champion };
        let outcome = format!(
            "{}: {counts}",
            if promoted {
                "promoted"
            } else {
                "not shown better"
            }
        );
        self.conclude(
            index,
            Scores {
                outcome,
                promoted,
                validation: Some(decision),
                parent: None,
            },
        )
        .map(|()| true)
    }

    fn conclude(&mut self, index: usize, scores: Scores) -> Result<()> {
        let event = Event::Candidate {
            candidate: self.field.archive.candidates[index].id.clone(),
            promoted: scores.promoted,
            outcome: scores.outcome.clone(),
        };
        self.field.archive.score(index, scores, self.champion)?;
        self.field.runner.context.reporter.emit(event)
    }
}
