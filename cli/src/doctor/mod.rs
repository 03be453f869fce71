//! `doctor`: runs the checks, and prints what they find.

mod bundle;
mod checks;
mod facts;
mod findings;
mod nodes;
mod nvidia;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use self::facts::Facts;
use crate::output::{Output, TROUBLE, harmless, print};
use crate::report::{Entry, Finding, Report, Verdict};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Options {
    /// Also save what a bug report needs in this new JSON file; it holds names and addresses, but no secrets
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let facts = Facts::read(&client).await?;
    let report = examine(&facts, Timestamp::now());
    print(&options.output.render(&report, |screen| report.text(screen)))?;
    if let Some(path) = &options.bundle {
        bundle::write(bundle::create(path)?, &client, &facts, &report).await?;
        eprintln!("Saved {}", harmless(&path.to_string_lossy()));
    }
    Ok(ExitCode::from(if report.has(Verdict::Fail) {
        1
    } else if report.has(Verdict::Skipped) {
        TROUBLE
    } else {
        0
    }))
}

fn examine(facts: &Facts, now: Timestamp) -> Report {
    let checks = checks::under(facts.driver).iter().flat_map(|&(check, run)| {
        let findings = run(facts, now).unwrap_or_else(|error| vec![Finding::skipped(error.to_string())]);
        findings.into_iter().map(move |finding| Entry { check, finding })
    });
    Report { checks: checks.collect() }
}
