//! `plan`: adds what manifests would bring about to a snapshot of the cluster, and asks the allocator's planner.

mod customer;
mod exclusive;
mod hand_written;
mod placement;
mod pods;
mod refusals;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cliquet_admission::Policy;
use cliquet_allocator::run::watches::{Scope, snapshot};
use cliquet_api::names::label;
use cliquet_inject::Manifest;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use self::placement::Report;
use self::pods::Admission;
use self::trial::Trial;
use crate::cluster::{flags_of, fleet, is_forbidden, kinds_to_forecast, list_some, own, policy, settings};
use crate::manifests::Files;
use crate::output::{Output, harmless, print};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let manifests = options.files.read(cliquet_inject::read_unchanged)?;
    ensure!(!manifests.is_empty(), "the input holds no objects");
    let client = target.connect().await?;
    let report = match for_administrator(&client, &manifests).await {
        Err(error) if is_forbidden(&error) => match fleet(&client).await? {
            Some(fleet) => customer::plan(&client, &manifests, fleet).await?,
            None => return Err(error),
        },
        report => report?,
    };
    report.warnings.iter().for_each(|warning| eprintln!("Warning: {}", harmless(warning)));
    print(&options.output.render(&report, |screen| report.text(screen)))?;
    Ok(ExitCode::from(u8::from(report.fits == Some(false))))
}

async fn for_administrator(client: &Client, manifests: &[Manifest]) -> Result<Report> {
    let deployments =
        own::<Deployment>(client).await.context("cannot read the flags of Cliquet's Deployments")?;
    let settings = settings(client, &deployments).await?;
    let (classes, namespaces) = (Api::all(client.clone()), Api::<Namespace>::all(client.clone()));
    let (cluster, priorities, placing) = tokio::join!(
        snapshot(client, Scope::Cluster, kinds_to_forecast(&settings), &settings),
        list_some(&classes, Default::default(), |_| true),
        list_some(
            &namespaces,
            ListParams::default().labels(&format!("{}=true", label::PLACE_CLAIMS)),
            |_| true
        ),
    );
    let cluster = cluster?;
    ensure!(
        cluster.has_its_driver(),
        "nothing is placed while nodes.driver does not name the driver that is on; see kubectl cliquet doctor"
    );
    let admission = Admission {
        namespace: client.default_namespace().to_owned(),
        priorities: Some(priorities.context("cannot list priorityclasses")?),
        policy: Policy { driver: settings.driver, ..policy(&flags_of(&deployments, "webhook")) },
        placing_namespaces: placing.iter().flatten().map(ResourceExt::name_any).collect(),
    };
    let mut trial = Trial::of(manifests, cluster, &admission, |_, _| {})?;
    refusals::ask_server(client, manifests, settings.workloads).await?;
    trial.foresee(&settings);
    Ok(Report::of(trial.placements, trial.warnings))
}
