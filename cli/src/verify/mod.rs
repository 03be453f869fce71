//! `verify`: the acceptance test, rack by rack.

pub mod channel;
mod checks;
mod job;
mod options;
mod racks;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cliquet_allocator::run::watches::{Scope, snapshot};
use cliquet_api::domain::short_hash;
use cliquet_api::words::counted;
use cliquet_planner::report::overview::Overview;
use cliquet_service::process::termination;
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::Serialize;

pub use self::options::Options;
use self::racks::Rack;
use self::trial::Trial;
use crate::cluster::{component, flags_in, is_ready, kinds_of_racks, own, settings_in};
use crate::output::{Screen, TROUBLE, harmless, print};
use crate::report::{Entry, Finding, Report, Verdict};
use crate::target::Target;
use cliquet_api::driver::Driver;

const RACKS_AT_ONCE: usize = 8;
/// As a shell reports Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(Serialize)]
struct RackReport {
    rack: String,
    /// Pass only if its test ran to the end.
    verdict: Verdict,
    #[serde(flatten)]
    report: Report,
    /// The last lines that the user's command printed.
    output: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    racks: Vec<RackReport>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let own = own::<Pod>(&client).await.context("cannot find Cliquet's Pods")?;
    let plugins =
        own.iter().filter(|pod| component(*pod) == "plugin" && pod.metadata.deletion_timestamp.is_none());
    let served = plugins.filter_map(|pod| pod.spec.as_ref()?.node_name.clone()).collect();
    let allocator = own.into_iter().find(|pod| component(pod) == "allocator" && is_ready(pod));
    let Pod { metadata, spec, .. } =
        allocator.context("no cliquet-allocator is ready; run kubectl cliquet doctor")?;
    let (allocator, namespace) =
        (spec.unwrap_or_default(), target.namespace.clone().or(metadata.namespace).unwrap_or_default());
    let settings = settings_in(flags_in(&allocator).cloned().collect())?;
    ensure!(
        settings.driver == Driver::Cliquet,
        "verify tests Cliquet's own driver, and nodes.driver is nvidia; kubectl cliquet doctor checks that mode"
    );
    let kinds = kinds_of_racks(&settings);
    let overview = Overview::of(&snapshot(&client, Scope::Cluster, kinds, &settings).await?, &settings);
    let racks =
        racks::choose(&overview, &served, &options.racks, options.nodes.map_or(usize::MAX, usize::from))?;
    ensure!(!racks.is_empty(), "no node runs cliquet-plugin; run kubectl cliquet doctor");

    let (stop, run) = (termination()?.shared(), Timestamp::now().to_string());
    let tests = stream::iter(racks).map(|rack| {
        let name = format!("cliquet-verify-{}", short_hash([&run, rack.id]));
        test(rack, Trial { client: &client, namespace: &namespace, name, options }, &allocator, stop.clone())
    });
    let mut summary = Summary { racks: tests.buffer_unordered(RACKS_AT_ONCE).collect().await };
    summary.racks.sort_by(|one, other| one.rack.cmp(&other.rack));
    print(&options.output.render(&summary, |screen| summary.text(screen)))?;
    Ok(ExitCode::from(if stop.now_or_never().is_some() {
        INTERRUPTED
    } else if summary.count(Verdict::Fail) > 0 {
        1
    } else if summary.count(Verdict::Pass) == 0 {
        TROUBLE
    } else {
        0
    }))
}

async fn test(mut rack: Rack<'_>, trial: Trial<'_>, allocator: &PodSpec, stop: impl Future) -> RackReport {
    let (mut output, mut endings) = (None, Vec::new());
    let broke =
        |error: anyhow::Error| Finding::fail(format!("{error:#}"), "Mend that, and run the test again.");
    if !rack.nodes.is_empty() {
        tokio::select! {
            biased;
            _ = stop => endings.push(Finding::skipped("it was interrupted")),
            outcome = trial.run(&mut rack, allocator) => match outcome {
                Ok(said) => output = said,
                Err(error) => endings.push(broke(error)),
            },
        }
        endings.extend(trial.clean_up().await.err().map(broke));
    }
    rack.checks.extend(endings.into_iter().map(|finding| Entry { check: "Test", finding }));
    let last = rack.checks.last().map_or(Verdict::Skipped, |entry| entry.finding.verdict);
    let report = Report { checks: rack.checks };
    let verdict = if report.has(Verdict::Fail) { Verdict::Fail } else { last };
    RackReport { rack: rack.id.to_owned(), verdict, report, output }
}

impl Summary {
    fn count(&self, verdict: Verdict) -> usize {
        self.racks.iter().filter(|rack| rack.verdict == verdict).count()
    }

    fn text(&self, screen: Screen) -> String {
        let mut text = String::new();
        for RackReport { rack, report, output, .. } in &self.racks {
            let title =
                if rack.is_empty() { "In no rack".to_owned() } else { format!("Rack {}", harmless(rack)) };
            text += &format!("{title}\n{}", report.text(screen));
            text.extend(
                output
                    .iter()
                    .flat_map(|it| it.lines())
                    .map(|line| format!("    | {}\n", harmless(&line.replace('\t', " ")))),
            );
            text += "\n";
        }
        let (racks, lost): (Vec<_>, Vec<_>) = self.racks.iter().partition(|it| !it.rack.is_empty());
        let count = |verdict| racks.iter().filter(|rack| rack.verdict == verdict).count();
        let [passed, failed, skipped] = [Verdict::Pass, Verdict::Fail, Verdict::Skipped].map(count);
        let all = counted(racks.len(), "rack");
        text += &format!("Of {all}, {passed} passed, {failed} failed and {skipped} could not be tested.\n");
        if lost.iter().any(|it| it.verdict == Verdict::Fail) {
            text += "Nodes that are in no rack have failed.\n";
        }
        text
    }
}
