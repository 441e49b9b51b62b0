use anyhow::{Context, Result};

use crate::attempt::file;
use crate::journal::{AttemptRecord, Journal};
use crate::model::{clock, files, text};
use crate::project::Project;
use crate::report::{print, print_json, table};

const LONGEST_DIFF: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// An attempt's number, or a story's id for its latest attempt
    #[arg(value_name = "ATTEMPT")]
    which: Option<String>,
    #[command(flatten)]
    parts: Parts,
    /// List only the latest N attempts
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// List one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args, PartialEq, Default)]
struct Parts {
    /// Show the prompt
    #[arg(long)]
    prompt: bool,
    /// Show all that the agent printed
    #[arg(long)]
    trace: bool,
    /// Show the agent's changes
    #[arg(long)]
    diff: bool,
    /// Show the output of the checks and hooks
    #[arg(long)]
    checks: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let project = Project::open(&())?;
    project.repo()?;
    let journal = project.journal()?;
    journal.history(|history| {
        let mut newest_first = history.attempts.values().rev();
        let chosen = match &args.which {
            Some(which) => which
                .parse()
                .ok()
                .and_then(|id| history.attempts.get(&id))
                .or_else(|| newest_first.find(|it| it.start.story.id.eq_ignore_ascii_case(which))),
            None if args.parts != Parts::default() => newest_first.next(),
            None => {
                let shown = history.attempts.values().skip(
                    args.last
                        .map_or(0, |last| history.attempts.len().saturating_sub(last)),
                );
                list(shown, args.json);
                return Ok(());
            }
        };
        let chosen = chosen.context("there is no such attempt\nhint: `ralph log` lists them")?;
        if args.json {
            list([chosen].into_iter(), true);
            return Ok(());
        }
        show(&project, &journal, chosen, &args.parts)
    })
}

fn list<'a>(attempts: impl Iterator<Item = &'a AttemptRecord>, json: bool) {
    if json {
        return attempts.for_each(|it| {
            it.end
                .as_ref()
                .map_or_else(|| print_json(&it.start), print_json)
        });
    }
    let row = |attempt: &AttemptRecord| {
        let (start, end) = (&attempt.start, attempt.end.as_ref());
        let outcome = end.map_or("running, or cut short".into(), |end| {
            end.commit.map_or(end.verdict.to_string(), |commit| {
                format!("landed as {}", commit.short())
            })
        });
        let time = end.map_or("-".into(), |end| clock::span(end.seconds));
        vec![
            start.attempt.to_string(),
            attempt.started.local("%m-%d %H:%M"),
            start.story.id.clone(),
            time,
            attempt.usage.show_tokens(),
            attempt.usage.show_cost(),
            text::one_line(&outcome, 100),
        ]
    };
    let rows: Vec<_> = ["ATTEMPT STARTED STORY TIME TOKENS COST OUTCOME"
        .split(' ')
        .map(str::to_owned)
        .collect()]
    .into_iter()
    .chain(attempts.map(row))
    .collect();
    print(if rows.len() == 1 {
        "No attempts yet; `ralph loop` makes them.".to_owned()
    } else {
        table::render(&rows)
    });
}

type Content<'a> = &'a dyn Fn() -> Result<String>;

/// One part alone is printed bare, so that it can be piped. None means all.
fn show(
    project: &Project,
    journal: &Journal,
    attempt: &AttemptRecord,
    parts: &Parts,
) -> Result<()> {
    let (dir, repo, end) = (
        journal.attempt_dir(attempt.start.attempt),
        project.repo()?,
        attempt.end.as_ref(),
    );
    let asked = [parts.prompt, parts.trace, parts.diff, parts.checks]
        .into_iter()
        .filter(|asked| *asked)
        .count();
    if asked != 1 {
        let story = &attempt.start.story;
        print(format!(
            "Attempt {}: {} - {}\nAgent: {}, {}\nFiles: {}",
            attempt.start.attempt,
            story.id,
            story.title,
            attempt.agent,
            attempt.usage,
            dir.display()
        ));
        attempt.skills.iter().for_each(|it| {
            print(format!(
                "Skill: {} v{}, {}",
                it.skill.name, it.skill.version, it.arm
            ))
        });
        end.iter()
            .for_each(|end| print(format!("Verdict: {}\n{}", end.verdict, end.verdict.detail)));
        end.and_then(|end| end.saved.as_ref())
            .iter()
            .for_each(|saved| print(format!("Saved on: {saved}")));
    }
    let stored = |name: &str| files::read_text(&dir.join(name));
    let work = end
        .and_then(|end| end.work)
        .filter(|work| repo.has_tree(work.base) && repo.has_tree(work.tree));
    let sections: [(&str, bool, Content); 5] = [
        ("Prompt", parts.prompt, &|| stored(file::PROMPT)),
        ("Trace", parts.trace, &|| stored(file::TRACE)),
        ("Diff", parts.diff, &|| {
            work.map_or(Ok(String::new()), |work| {
                repo.patch(work.base, work.tree, LONGEST_DIFF)
            })
        }),
        ("Checks", parts.checks, &|| stored(file::CHECKS)),
        ("Review", false, &|| {
            stored(&format!("review-{}", file::TRACE))
        }),
    ];
    for (heading, _, content) in sections
        .into_iter()
        .filter(|(_, wanted, _)| *wanted || asked == 0)
    {
        match content()? {
            content if asked == 1 => print(content),
            content if !content.is_empty() => print(format!("\n== {heading}\n{content}")),
            _ => {}
        }
    }
    Ok(())
}
