//! One evolution: the pilot, the rounds, and the confirmation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::archive::{self, Archive, Candidate, INSTALLED, Scores};
use super::propose::{Edit, Proposers};
use super::rollout_source::{MARGIN, SearchOver, SearchRollouts};
use super::{Conclusion, Parent, Plan};
use crate::bench::RolloutRunner;
use crate::bench::experiment::Experiment;
use crate::bench::gate::{self, Count, Gate, Objective, RolloutSource, TrainingBatches};
use crate::library::audit::{self, Giveaways, Rejection};
use crate::model::{Event, Problem, Role, Rollout, SearchResult, Split, Stop};
use crate::skill::{CONTEXT_SCRIPT, Skill};

/// This many rounds in a row with nothing worth a rollout end the search. If they are the first
/// rounds, the pilot has failed.
const BARREN_ROUNDS: usize = 3;
/// The least that a search needs: two passes over validation for the pilot, and one for a
/// candidate.
const LEAST_VALIDATION_PASSES: usize = 3;
/// A pilot that passes this many percent of its rollouts leaves little room to improve.
const NEARLY_ALL_PERCENT: u32 = 90;

struct Evolution<'a> {
    plan: &'a Plan,
    runner: &'a RolloutRunner,
    rollouts: SearchRollouts<'a>,
    gate: Box<dyn Gate>,
    giveaways: Giveaways,
    training: TrainingBatches,
    random: fastrand::Rng,
    /// The best candidate so far, by its index in the archive.
    champion: usize,
    learn: Skill,
}

/// How a search ended.
struct Ending {
    /// What to say if no candidate was promoted.
    verdict: SearchResult,
    why: String,
}

impl Ending {
    fn new(verdict: SearchResult, why: impl ToString) -> Self {
        Self {
            verdict,
            why: why.to_string(),
        }
    }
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
        id: format!("{}-{INSTALLED}", experiment.id),
        iterate: iterate.clone(),
        learn: learn.clone(),
        parent: None,
        scores: Scores::default(),
    })?;
    let tasks = &runner.bench.tasks;
    let giveaways = Giveaways {
        story_ids: tasks.iter().map(|task| task.story.id.clone()).collect(),
        lines: runner.bench.telling_lines(&runner.store)?,
    };
    let mut evolution = Evolution {
        plan,
        runner,
        rollouts: SearchRollouts::new(runner, experiment, archive, plan.max_rollouts),
        gate: gate::for_search(plan.rule, plan.objective, plan.seed),
        giveaways,
        training: TrainingBatches::default(),
        random: fastrand::Rng::with_seed(plan.seed),
        champion: INSTALLED,
        learn: learn.clone(),
    };
    evolution.run()
}

impl Evolution<'_> {
    fn run(&mut self) -> Result<Conclusion> {
        let confirmation =
            gate::for_confirming(self.plan.rule, self.plan.objective, self.plan.seed);
        let mut needed = vec![Split::Validation];
        if self.plan.rounds > 0 {
            needed.push(Split::Train);
        }
        if let Some(gate) = &confirmation {
            needed.push(Split::Sealed);
            self.rollouts.reserve = gate.most_rollouts(&self.rollouts);
        }
        self.prepare(&needed)?;

        let ending = self.search_within_budget()?;
        if self.champion == INSTALLED {
            let why = format!("no candidate was promoted; {}", ending.why);
            return Ok(self.conclusion(ending.verdict, why, None));
        }
        match confirmation {
            Some(gate) => self.confirm(gate, &ending.why),
            None => {
                let why = format!(
                    "the {} rule chose it, and nothing has confirmed it",
                    self.plan.rule
                );
                let decision = self.candidate(self.champion).scores.validation.clone();
                Ok(self.conclusion(SearchResult::Selected, why, decision))
            }
        }
    }

    /// Refuses what cannot work, before anything is spent.
    fn prepare(&self, needed: &[Split]) -> Result<()> {
        let RolloutRunner { context, bench, .. } = self.runner;
        ensure!(
            needed.iter().all(|split| self.rollouts.size(*split) > 0),
            Problem::new(format!(
                "this bench is too small to evolve on: it has {}",
                bench.sizes()
            ))
            .hint("aim for 10, 20 and 20")
        );
        let worker = context.agent(Role::Work)?;
        for role in [Role::Meta, Role::Learn] {
            context
                .agent(role)
                .with_context(|| format!("the {role} agent"))?;
        }
        ensure!(
            self.plan.objective == Objective::Pass || worker.format.is_some(),
            Problem::new(format!(
                "{worker} reports no tokens, so its cost cannot be evolved"
            ))
            .hint("set `agent_format`")
        );
        if let Some(warning) = bench.size_warning() {
            context.reporter.notice(warning)?;
        }
        Ok(())
    }

    fn search_within_budget(&mut self) -> Result<Ending> {
        let over: SearchOver = match self.search() {
            Ok(ending) => return Ok(ending),
            Err(error) => error.downcast()?,
        };
        // Nothing was tried, so nothing is concluded, and a larger budget goes on from here.
        if over == SearchOver::OutOfBudget && self.rollouts.archive.candidates.len() == 1 {
            let why = "the budget is too small to try a candidate and then confirm it";
            bail!(Stop::Budget(why.to_owned()));
        }
        Ok(Ending::new(SearchResult::NotShownBetter, over))
    }

    fn search(&mut self) -> Result<Ending> {
        if let Some(ending) = self.pilot()? {
            return Ok(ending);
        }
        for seed in &self.plan.seeds {
            self.try_out(INSTALLED, Ok(seed.clone()))?;
        }
        let mut barren = 0;
        for round in 1..=self.plan.rounds {
            self.announce(format!("round {round} of {}", self.plan.rounds))?;
            let parent = match self.plan.parent {
                Parent::Archive => self.rollouts.archive.draw(&mut self.random),
                Parent::Champion => self.champion,
            };
            let edit = self.propose(parent)?;
            let was_scored = self.try_out(parent, edit)?;
            barren = if was_scored { 0 } else { barren + 1 };
            if barren == BARREN_ROUNDS {
                let verdict = if round == BARREN_ROUNDS {
                    SearchResult::PilotFailed
                } else {
                    SearchResult::NotShownBetter
                };
                let why = format!("the proposers made no valid new edit in {BARREN_ROUNDS} rounds");
                return Ok(Ending::new(verdict, why));
            }
        }
        Ok(Ending::new(
            SearchResult::NotShownBetter,
            "the rounds are over",
        ))
    }

    /// Measures the installed skill. Gives an ending if that shows that a search would be wasted.
    fn pilot(&mut self) -> Result<Option<Ending>> {
        let reserve = self.rollouts.reserve;
        let least = LEAST_VALIDATION_PASSES * self.rollouts.size(Split::Validation) + reserve;
        if self.plan.max_rollouts < least {
            let why = format!(
                "confirming takes {reserve} rollouts, so --max-rollouts must be at least \
                 {least} for any search"
            );
            return Ok(Some(Ending::new(SearchResult::NotShownBetter, why)));
        }
        self.ensure_affordable(least)?;
        self.announce("pilot: measuring the installed skill".to_owned())?;
        let Count { passes, tries, .. } = self.gate.start(&mut self.rollouts)?;
        // Not every gate measures the champion in advance.
        if tries == 0 {
            self.record(INSTALLED, Scores::unscored("installed".to_owned()))?;
            return Ok(None);
        }
        let outcome = format!("installed; passed {passes} of {tries} on validation");
        self.record(INSTALLED, Scores::unscored(outcome))?;

        if passes == 0 {
            let traces = self.rollouts.archive.folder(INSTALLED);
            let why = Problem::new("the worker passed nothing")
                .hint(format!("read a trace under {}", traces.display()));
            return Ok(Some(Ending::new(SearchResult::PilotFailed, why)));
        }
        if self.plan.objective == Objective::Pass {
            let too_easy = |verb: &str| {
                Problem::new(format!(
                    "this bench {verb} too easy to show a better pass rate"
                ))
                .hint("try `--objective cost`, or a weaker model")
            };
            if passes == tries {
                return Ok(Some(Ending::new(
                    SearchResult::NotShownBetter,
                    too_easy("is"),
                )));
            }
            if 100 * passes >= NEARLY_ALL_PERCENT * tries {
                let reporter = &self.runner.context.reporter;
                reporter.notice(too_easy("may be").to_string())?;
            }
        }
        Ok(None)
    }

    fn propose(&mut self, parent: usize) -> Result<Edit> {
        if !self.proposers().has_edit(Role::Learn) {
            // A proposal is worth paying for only if it can then be given a fair try.
            let fair_try = TrainingBatches::SIZE + self.rollouts.size(Split::Validation);
            self.rollouts.afford(fair_try)?;
        }
        if !self.plan.freeze_learn {
            self.evolve_learn()?;
        }
        let training = self.train(parent)?;
        self.proposers()
            .base(&self.learn, &self.candidate(parent).iterate, &training)
    }

    fn evolve_learn(&mut self) -> Result<()> {
        let rejection = match self.proposers().meta(&self.learn)? {
            Ok(edited) => match audit::fitness(&edited, &self.learn, &self.giveaways) {
                Ok(()) => {
                    self.learn = edited;
                    return Ok(());
                }
                Err(rejection) => rejection,
            },
            Err(why) => Rejection::Invalid(why),
        };
        let reporter = &self.runner.context.reporter;
        reporter.notice(format!("the meta agent's edit is dropped: {rejection}"))
    }

    /// The parent's rollouts on the next batch of training stories, each with its folder.
    fn train(&mut self, parent: usize) -> Result<Vec<(PathBuf, Rollout)>> {
        let stories = self.training.next_batch(self.rollouts.size(Split::Train));
        let unseen: Vec<_> = stories
            .iter()
            .filter(|story| !self.rollouts.has_run(parent, Split::Train, **story))
            .map(|story| (parent, *story))
            .collect();
        self.rollouts.run_batch(Split::Train, &unseen)?;
        let mut results = Vec::new();
        for story in stories {
            let dir = self.rollouts.folder(parent, Split::Train, story, 0);
            let rollout = crate::bench::result_in(&dir)?;
            results.push((dir, rollout));
        }
        Ok(results)
    }

    /// Audits an edit and, if that passes, puts it to the gate. Returns whether it got that far.
    fn try_out(&mut self, parent: usize, edit: Edit) -> Result<bool> {
        let mut audited = self.audit(parent, &edit);
        if let (Ok(()), Ok(skill)) = (&audited, &edit)
            && self.has_broken_script(skill, parent)?
        {
            audited = Err(Rejection::ScriptFails);
        }
        // An edit that cannot be read still gets its place in the archive, as its parent's copy.
        let iterate = edit.unwrap_or_else(|_| self.candidate(parent).iterate.clone());
        let index = self.rollouts.archive.add(Candidate {
            id: self.next_id(),
            iterate,
            learn: self.learn.clone(),
            parent: Some(parent),
            scores: Scores::default(),
        })?;
        if let Err(rejection) = audited {
            self.record(
                index,
                Scores::unscored(format!("rejected free: {rejection}")),
            )?;
            return Ok(false);
        }
        self.rollouts.arms = [self.champion, index];
        let decision = self.gate.decide(&mut self.rollouts)?;
        if decision.accepted {
            self.champion = index;
        }
        self.record(index, Scores::of(decision))?;
        Ok(true)
    }

    fn audit(&self, parent: usize, edit: &Edit) -> Result<(), Rejection> {
        let skill = edit.clone().map_err(Rejection::Invalid)?;
        let earlier = &self.rollouts.archive.candidates;
        let scored = earlier
            .iter()
            .filter(|it| it.scores.validation.is_some() || it.parent.is_none())
            .map(|it| (it.id.as_str(), &it.iterate));
        audit::candidate(&skill, &earlier[parent].iterate, scored, &self.giveaways)
    }

    fn has_broken_script(&self, skill: &Skill, parent: usize) -> Result<bool> {
        let path = Path::new(CONTEXT_SCRIPT);
        let script = skill.files.get(path);
        let is_new = script.is_some() && script != self.candidate(parent).iterate.files.get(path);
        Ok(is_new
            && self
                .runner
                .context_script_fails(skill, &self.proposers().dir)?)
    }

    /// Refuses a budget that could not pay for `least` rollouts, before any of it is spent.
    fn ensure_affordable(&self, least: usize) -> Result<()> {
        let cap = self.runner.context.settings.max_cost;
        let (Some(price), Some(cap)) = (self.plan.rollout_price, cap) else {
            return Ok(());
        };
        let needed = (least as f64 * price * MARGIN).ceil();
        ensure!(
            cap >= needed || !self.rollouts.experiment.rollouts()?.is_empty(),
            Problem::new(format!(
                "${cap} cannot pay for one candidate and its confirmation, so nothing was spent"
            ))
            .hint(format!(
                "give a --max-cost of at least {needed}, or use a cheaper model"
            ))
        );
        Ok(())
    }

    /// The champion meets the installed skill, once, on the sealed stories.
    fn confirm(&mut self, mut gate: Box<dyn Gate>, why_now: &str) -> Result<Conclusion> {
        let id = &self.candidate(self.champion).id;
        self.announce(format!(
            "confirming {id} on the sealed stories, since {why_now}"
        ))?;
        self.rollouts.experiment.use_sealed(self.runner)?;
        self.rollouts.arms = [INSTALLED, self.champion];
        let decision = gate.decide(&mut self.rollouts)?;
        let (verdict, how) = if decision.accepted {
            (SearchResult::Confirmed, "beat")
        } else {
            (SearchResult::NotShownBetter, "was not shown to beat")
        };
        let why = format!("it {how} the installed skill on the sealed stories");
        Ok(self.conclusion(verdict, why, Some(decision)))
    }

    fn conclusion(
        &self,
        verdict: SearchResult,
        why: String,
        decision: Option<gate::Decision>,
    ) -> Conclusion {
        let fingerprints = |split| {
            let tasks = self.runner.bench.split(split);
            tasks.iter().map(|task| task.fingerprint()).collect()
        };
        let champion = self.candidate(self.champion);
        Conclusion {
            verdict,
            candidate: (self.champion != INSTALLED).then(|| champion.id.clone()),
            why,
            decision,
            rollouts: self.rollouts.used,
            learned_from: [Split::Train, Split::Validation].map(fingerprints),
        }
    }

    fn candidate(&self, index: usize) -> &Candidate {
        &self.rollouts.archive.candidates[index]
    }

    fn next_id(&self) -> String {
        let number = self.rollouts.archive.candidates.len();
        format!("{}-{number}", self.rollouts.experiment.id)
    }

    /// For the next candidate.
    fn proposers(&self) -> Proposers<'_> {
        let archive = &self.rollouts.archive;
        Proposers {
            runner: self.runner,
            archive,
            objective: self.plan.objective,
            dir: archive::folder_of(&archive.dir, &self.next_id()).join("proposal"),
        }
    }

    fn announce(&self, text: String) -> Result<()> {
        self.runner.context.reporter.emit(Event::Phase {
            text,
            most_rollouts: self.plan.max_rollouts,
        })
    }

    fn record(&mut self, index: usize, scores: Scores) -> Result<()> {
        let event = Event::Candidate {
            candidate: self.candidate(index).id.clone(),
            promoted: scores.promoted,
            outcome: scores.outcome.clone(),
        };
        self.rollouts.archive.score(index, scores, self.champion)?;
        self.runner.context.reporter.emit(event)
    }
}
