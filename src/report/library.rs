//! How the skill library is shown.

use serde_json::{Value, json};

use super::table;
use crate::bench::gate::Count;
use crate::journal::History;
use crate::library::LibrarySkill;
use crate::library::evidence::{Arms, Evidence, posterior};
use crate::library::repair_comparison::{RepairComparison, Side};
use crate::model::{Usage, clock, text};

/// For programs.
pub fn describe(lesson: &LibrarySkill, history: &History) -> Value {
    let evidence = Evidence::of(history, lesson);
    let arm = |count: Count| json!({"passes": count.passes, "tries": count.tries, "tokens": count.tokens, "posterior": posterior(count)});
    let arms = |arms: &Arms| json!({"shown": arm(arms.shown), "withheld": arm(arms.withheld), "lift": arms.lift()});
    let contexts: serde_json::Map<_, _> = evidence
        .contexts
        .iter()
        .map(|(name, it)| (name.clone(), arms(it)))
        .collect();
    json!({
        "name": lesson.name, "version": lesson.version, "status": lesson.status, "description": lesson.description,
        "audit_passed": lesson.findings.as_ref().map(Vec::is_empty), "audit_failures": lesson.findings.clone().unwrap_or_default(),
        "action": evidence.action(lesson), "evidence": arms(&evidence.arms), "seconds": evidence.seconds,
        "contexts": contexts, "failure_modes": evidence.modes,
    })
}

fn record(count: Count) -> String {
    if count.tries == 0 {
        "-".to_owned()
    } else {
        format!("{} of {}", count.passes, count.tries)
    }
}

fn cells(arms: &Arms) -> [String; 4] {
    let lift = arms.lift().map_or("-".to_owned(), |lift| lift.in_points());
    [
        record(arms.shown),
        posterior(arms.shown).to_string(),
        record(arms.withheld),
        lift,
    ]
}

fn headings(words: &str) -> Vec<String> {
    words.split(' ').map(str::to_owned).collect()
}

pub fn list(lessons: &[LibrarySkill], history: &History) -> String {
    let row = |lesson: &LibrarySkill| {
        let evidence = Evidence::of(history, lesson);
        let flag = if lesson.findings.as_ref().is_some_and(|it| !it.is_empty()) {
            ", did not pass"
        } else {
            ""
        };
        let about = [
            lesson.name.clone(),
            text::one_line(&lesson.version, 20),
            format!("{}{flag}", lesson.status),
        ];
        [
            &about[..],
            &cells(&evidence.arms),
            &[evidence
                .action(lesson)
                .map_or("-".to_owned(), |it| it.to_string())],
        ]
        .concat()
    };
    let rows = [headings(
        "SKILL VERSION STATUS PASSED POSTERIOR WITHOUT LIFT ACTION",
    )]
    .into_iter()
    .chain(lessons.iter().map(row));
    table::render(&rows.collect::<Vec<_>>())
}

pub fn show(lesson: &LibrarySkill, history: &History) -> String {
    let evidence = Evidence::of(history, lesson);
    let mut page = list(std::slice::from_ref(lesson), history);
    let Arms {
        shown, withheld, ..
    } = evidence.arms;
    if shown.tries > 0 {
        let tokens = |count: Count| {
            Usage {
                input: count.tokens / u64::from(count.tries.max(1)),
                ..Usage::default()
            }
            .show_tokens()
        };
        let time = clock::span(evidence.seconds / f64::from(shown.tries));
        page += &format!(
            "\nAn attempt takes {time} with it. Tokens: {} with it, {} without.\n\n",
            tokens(shown),
            tokens(withheld)
        );
        let contexts = evidence
            .contexts
            .iter()
            .map(|(name, arms)| [&[name.clone()][..], &cells(arms)].concat());
        page += &table::render(
            &[headings("CONTEXT PASSED POSTERIOR WITHOUT LIFT")]
                .into_iter()
                .chain(contexts)
                .collect::<Vec<_>>(),
        );
    }
    for mode in evidence.modes.iter().take(5) {
        page += &format!(
            "\nFailed as {} in attempt {}: {}",
            mode.cause,
            text::listing(&mode.attempts, ", "),
            mode.example
        );
    }
    page.extend(
        lesson
            .findings
            .iter()
            .flatten()
            .map(|finding| format!("\nNot passed: {finding}")),
    );
    format!(
        "{}\n\n{}\n\n{}",
        page.trim_end(),
        lesson.description,
        lesson.body
    )
}

pub fn repair_comparison(repair_comparison: &RepairComparison) -> String {
    let RepairComparison {
        stories,
        failed,
        skills,
        repair,
        retry,
        difference,
    } = repair_comparison;
    let row = |name: &str, side: &Side| {
        vec![
            name.to_owned(),
            format!("{} of {failed}", side.recovered.len()),
            side.agent_calls.to_string(),
            side.usage.show_tokens(),
            side.usage.show_cost(),
        ]
    };
    let table = table::render(&[
        headings("ARM RECOVERED CALLS TOKENS COST"),
        row("repair", repair),
        row("plain retry", retry),
    ]);
    let verdict = if difference.low > 0.0 {
        "better than"
    } else {
        "not shown better than"
    };
    match failed {
        0 => format!("All {stories} stories passed at once, so there was nothing to repair."),
        _ => format!(
            "{failed} of {stories} stories failed at first, and {} passed the tests and the audit.\n\n{table}\nRepair is {verdict} a plain retry: {}.",
            text::count(skills.len(), "skill"),
            difference.in_points()
        ),
    }
}
