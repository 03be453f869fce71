//! `doctor`: runs the checks, and prints what they find.

mod bundle;
mod checks;
mod facts;
mod nodes;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cliquet_service::cluster::CallError;
use jiff::Timestamp;
use serde::Serialize;

use self::facts::Facts;
use crate::TROUBLE;
use crate::cluster::Target;
use crate::output::{Output, Screen, Tone, harmless, print};

const FINDINGS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Also save what a bug report needs in this new JSON file; it holds names and addresses, but no secrets
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Verdict {
    Fail,
    Warn,
    /// It could not be checked.
    Skipped,
    Pass,
}

#[derive(Debug, Serialize)]
struct Finding {
    verdict: Verdict,
    detail: String,
    /// The nodes that it is true of, if it is about nodes.
    nodes: Vec<String>,
    cure: Option<String>,
}

/// An error is what the check needed and could not read.
type Findings<'a> = Result<Vec<Finding>, &'a CallError>;

impl Finding {
    fn pass(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Pass, detail: detail.into(), nodes: Vec::new(), cure: None }
    }

    fn skipped(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Skipped, ..Self::pass(detail) }
    }

    fn warn(detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warn, cure: Some(cure.into()), ..Self::pass(detail) }
    }

    fn fail(detail: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { verdict: Verdict::Fail, ..Self::warn(detail, cure) }
    }
}

#[derive(Debug, Serialize)]
struct Entry {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Debug, Serialize)]
struct Report {
    checks: Vec<Entry>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let facts = Facts::read(&client).await?;
    let report = Report::of(&facts, Timestamp::now());
    print(&options.output.render(&report, |screen| report.text(screen)))?;
    if let Some(path) = &options.bundle {
        bundle::write(bundle::create(path)?, &client, &facts, &report).await?;
        eprintln!("Saved {}", harmless(&path.to_string_lossy()));
    }
    let has = |verdict| report.checks.iter().any(|entry| entry.finding.verdict == verdict);
    Ok(ExitCode::from(if has(Verdict::Fail) {
        1
    } else if has(Verdict::Skipped) {
        TROUBLE
    } else {
        0
    }))
}

impl Report {
    fn of(facts: &Facts, now: Timestamp) -> Self {
        let checks = checks::CHECKS.into_iter().flat_map(|(check, run)| {
            let findings = run(facts, now).unwrap_or_else(|error| vec![Finding::skipped(error.to_string())]);
            findings.into_iter().map(move |finding| Entry { check, finding })
        });
        Self { checks: checks.collect() }
    }

    fn text(&self, screen: Screen) -> String {
        let (mut text, shown) = (String::new(), if screen.is_wide { usize::MAX } else { FINDINGS_SHOWN });
        for entries in self.checks.chunk_by(|one, other| one.check == other.check) {
            for Entry { check, finding: Finding { verdict, detail, nodes, cure } } in
                entries.iter().take(shown)
            {
                let word = match verdict {
                    Verdict::Pass => screen.paint(Tone::Good, "ok  "),
                    Verdict::Warn => screen.paint(Tone::Pending, "warn"),
                    Verdict::Fail => screen.paint(Tone::Bad, "FAIL"),
                    Verdict::Skipped => screen.paint(Tone::Faint, "skip"),
                };
                let names = screen.listed(nodes);
                let detail = if nodes.is_empty() { detail.clone() } else { format!("{names}: {detail}") };
                text += &format!("{word}  {check:13}  {}", screen.wrap(21, &detail));
                text.extend(cure.iter().map(|cure| format!("{:>19}  {}", "Cure:", screen.wrap(21, cure))));
            }
            if entries.len() > shown {
                text += &format!("{:21}and {} more; -o wide shows all\n", "", entries.len() - shown);
            }
        }
        text
    }
}
