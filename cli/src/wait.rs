//! `wait`: explains again and again, until nothing is left to explain.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cliquet_service::cluster::CallError;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::explain::Explanation;
use crate::explain::ending::Ending;
use crate::explain::facts::Facts;
use crate::explain::subject::Subject;
use crate::output::{Output, harmless, print, span};
use crate::target::Target;

const PAUSES: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Such as computedomain/nvlink-0, job/train or pod/worker-0; it need not exist yet
    #[arg(value_name = "KIND/NAME")]
    subject: String,
    /// How long to wait, such as 90s or 2h; 0s looks once
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: SignedDuration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Options { subject, timeout, output }: &Options, target: &Target) -> Result<ExitCode> {
    ensure!(!timeout.is_negative(), "--timeout is {timeout:#}, and must not be negative");
    let (subject, client) = Subject::find(subject, target).await?;
    let (subject, start, mut said) = (&subject, Instant::now(), None);
    loop {
        if let Some(ending) = Ending::read(&client, subject).await {
            let verb = if ending.has_succeeded { "succeeded" } else { "failed" };
            let line = format!(
                "{subject} has {verb}{}{}",
                if ending.message.is_empty() { "" } else { ": " },
                ending.message
            );
            let report =
                json!({"subject": subject.to_string(), "isDone": ending.has_succeeded, "ending": ending});
            print(&output.render(&report, |screen| screen.wrap(0, &line)))?;
            return Ok(ExitCode::from(u8::from(!ending.has_succeeded)));
        }
        let left = timeout.unsigned_abs().saturating_sub(start.elapsed());
        let news = match Facts::read(&client, subject).await {
            // A wait of hours should outlast a restart of the API server.
            Err(error) if said.is_some() && !left.is_zero() && is_outage(&error) => format!("{error:#}"),
            Err(error) => return Err(error),
            Ok(facts)
                if (!facts.knows_domains || facts.misses_owners) && (said.is_none() || left.is_zero()) =>
            {
                bail!("{}", facts.gaps.join("; "))
            }
            Ok(facts) => {
                let explanation = Explanation::of(subject, &facts, Timestamp::now());
                let is_done = explanation.is_done;
                if is_done || left.is_zero() {
                    let success =
                        format!("{subject} {}, and {}\n", explanation.verdict(), explanation.headline());
                    print(&output.render(&explanation, |screen| {
                        if is_done { success } else { explanation.text(screen) }
                    }))?;
                    return Ok(ExitCode::from(u8::from(!is_done)));
                }
                explanation.headline()
            }
        };
        if said.replace(news.clone()).as_ref() != Some(&news) {
            eprintln!("[{:>4}] {}", span(start.elapsed().as_secs() as i64), harmless(&news));
        }
        sleep((start.elapsed() / 20).clamp(PAUSES.start, PAUSES.end).min(left)).await;
    }
}

fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(CallError::is_passing)
}
