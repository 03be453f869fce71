//! `drain`: says what would become of a rack's segments, and stores the order to empty it.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cliquet_allocator::run::watches::{Scope, snapshot};
use cliquet_api::flags::duration;
use cliquet_api::intent::excerpt;
use cliquet_api::names::MANAGER;
use cliquet_api::resources::{Drain, DrainSpec};
use cliquet_api::words::{counted, listed};
use cliquet_planner::model::{Kind, Object};
use cliquet_planner::report::Departure;
use cliquet_planner::report::overview::Overview;
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::{Settings, forecast};
use cliquet_service::cluster::call;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::Serialize;
use serde_json::json;

use crate::cluster::{kinds_to_forecast, own, settings};
use crate::output::{Output, Screen, Tone, print};
use crate::status::racks::is_called;
use crate::target::Target;

#[derive(clap::Args)]
pub struct Options {
    /// The id of its clique, that id as status shortens it, or the name of one of its nodes
    #[arg(value_name = "RACK")]
    rack: String,
    /// How long its segments may go on before they move, such as 0s or 12h
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    deadline: std::time::Duration,
    /// Only say who would move where, and what is in the way
    #[arg(long)]
    dry_run: bool,
    /// Delete the rack's Pods even where a PodDisruptionBudget forbids their eviction
    #[arg(long)]
    ignore_budgets: bool,
    /// Open the rack again. Moves that have begun to evict are finished
    #[arg(long, conflicts_with_all = ["deadline", "dry_run", "ignore_budgets", "output"])]
    undo: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    clique: String,
    /// Absent in a dry run.
    deadline: Option<Timestamp>,
    segments: Vec<Leaver>,
}

#[derive(Debug, Serialize)]
struct Leaver {
    namespace: String,
    domain: String,
    #[serde(flatten)]
    departure: Departure,
    victims: Vec<String>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let deployments = own(&client).await.context("cannot read the flags of Cliquet's Deployments")?;
    let settings = settings(&client, &deployments).await?;
    let cluster = snapshot(&client, Scope::Cluster, kinds_to_forecast(&settings), &settings).await?;
    let clique = find_rack(&Overview::of(&cluster, &settings), &options.rack)?;
    if options.undo {
        return undo(client, &clique).await;
    }
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    let spec = |deadline| DrainSpec { deadline: Time(deadline), ignores_budgets: options.ignore_budgets };
    let segments = leavers(cluster, &settings, Drain::new(&clique, spec(now)), now)?;
    let deadline = (!options.dry_run).then_some(now + options.deadline);
    if let Some(deadline) = deadline {
        let (drain, force) =
            (Patch::Apply(Drain::new(&clique, spec(deadline))), PatchParams::apply(MANAGER).force());
        call(Api::<Drain>::all(client).patch(&clique, &force, &drain))
            .await
            .context("cannot store the Drain")?;
    }
    let report = Report { clique, deadline, segments };
    print(&options.output.render(&report, |screen| report.text(screen)))?;
    Ok(ExitCode::from(u8::from(report.segments.iter().any(|it| it.departure.blocker.is_some()))))
}

async fn undo(client: Client, clique: &str) -> Result<ExitCode> {
    match call(Api::<Drain>::all(client).delete(clique, &Default::default())).await {
        Ok(_) => print(&format!("The rack {clique} takes groups again.\n"))?,
        Err(error) if error.is_not_found() => print(&format!("The rack {clique} is not being drained.\n"))?,
        Err(error) => return Err(error).context("cannot delete the Drain"),
    }
    Ok(ExitCode::SUCCESS)
}

fn find_rack(overview: &Overview, name: &str) -> Result<String> {
    let found = overview.cliques.iter().filter(|it| is_called(it, name));
    match Vec::from_iter(found.map(|it| it.id.as_str()))[..] {
        [] => {
            bail!("no rack or node of one is called {}; kubectl get cliques lists the racks", excerpt(name))
        }
        [only] => Ok(only.to_owned()),
        ref several => bail!("{} could be any of the racks {}", excerpt(name), listed(several)),
    }
}

/// As if the deadline were now.
fn leavers(mut cluster: Snapshot, settings: &Settings, drain: Drain, now: Timestamp) -> Result<Vec<Leaver>> {
    ensure!(
        cluster.has_its_driver(),
        "nothing is moved while nodes.driver does not name the driver that is on; see kubectl cliquet doctor"
    );
    let (clique, mut supposed) = (drain.metadata.name.clone().unwrap_or_default(), json!(drain));
    supposed["metadata"]["resourceVersion"] = json!(u64::MAX.to_string());
    cluster.apply(Object::read(Kind::Drain, &supposed, settings.workloads)?);
    let all = forecast(&mut cluster, settings, now).into_iter().filter_map(|it| {
        let departure = it.departure.filter(|it| it.from.contains(&clique))?;
        Some(Leaver {
            namespace: it.domain.namespace,
            domain: it.domain.name,
            departure,
            victims: Vec::from_iter(it.victims),
        })
    });
    Ok(all.collect())
}

impl Report {
    fn text(&self, screen: Screen) -> String {
        let paragraphs = self.segments.iter().map(|Leaver { namespace, domain, departure, victims }| {
            let (tone, verdict) = match departure {
                Departure { blocker: Some(_), .. } => (Tone::Bad, "blocked"),
                Departure { to: Some(_), .. } => (Tone::Good, "moves"),
                _ => (Tone::Faint, "ends"),
            };
            let lines = [
                Some(format!("{namespace}/{domain}: {}", counted(departure.pods, "Pod"))),
                departure
                    .to
                    .as_ref()
                    .map(|clique| format!("to clique {clique}: {}", screen.listed(&departure.nodes))),
                (!victims.is_empty()).then(|| format!("evicts {}", screen.listed(victims))),
                departure.blocker.clone(),
            ];
            let lines = Vec::from_iter(lines.iter().flatten().map(|line| screen.wrap(9, line)));
            format!("{}  {}", screen.paint(tone, &format!("{verdict:7}")), lines.join(&" ".repeat(9)))
        });
        let summary = match self.deadline {
            None => format!(
                "The rack {} has {}. Nothing was changed.",
                self.clique,
                counted(self.segments.len(), "segment")
            ),
            Some(time) => format!(
                "The rack {0} takes nothing new, and what still runs at {time} moves. kubectl cliquet drain {0} --undo calls that off.",
                self.clique
            ),
        };
        paragraphs.chain([screen.wrap(0, &summary)]).collect()
    }
}
