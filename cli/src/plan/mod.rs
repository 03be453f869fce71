//! `plan`: adds what manifests would bring about to a snapshot of the cluster, and asks the allocator's planner.

mod exclusive;
mod hand_written;
mod pods;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cliquet_admission::Policy;
use cliquet_allocator::run::watches::snapshot;
use cliquet_api::domain::generated_domain;
use cliquet_api::names::{GATE, label};
use cliquet_api::reason::Reason;
use cliquet_api::words::{counted, listed};
use cliquet_api::workloads::Registry;
use cliquet_api::workloads::templates::describe;
use cliquet_inject::Manifest;
use cliquet_planner::model::{Key, Kind, Object};
use cliquet_planner::report::Forecast;
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::{Settings, forecast};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use self::pods::{Admission, Groups};
use crate::cluster::{Target, kinds_to_forecast, list_some, own, policy, settings};
use crate::manifests::Files;
use crate::output::{Output, Screen, Tone, harmless, print};

/// What a Pod may name, and the same manifests may bring along.
const INPUTS: [Kind; 4] =
    [Kind::ComputeDomain, Kind::ResourceClaim, Kind::ResourceClaimTemplate, Kind::PersistentVolumeClaim];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Fits,
    /// Once Pods that are ending have gone.
    FitsSoon,
    Preempts,
    Waits,
    NeverFits,
    /// It has all its Pods already.
    Exists,
    /// The allocator does not choose its nodes, or not before another gate is lifted.
    NotOurs,
}

#[derive(Clone, Debug, Serialize)]
struct Placement {
    namespace: String,
    domain: String,
    workloads: Vec<String>,
    /// Those that do not exist yet.
    pods: usize,
    outcome: Outcome,
    #[serde(flatten)]
    forecast: Forecast,
}

#[derive(Debug, Serialize)]
struct Report {
    /// Whether no group would wait with no room in sight.
    fits: bool,
    groups: Vec<Placement>,
    warnings: Vec<String>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let manifests = options.files.read()?;
    ensure!(!manifests.is_empty(), "the input holds no objects");
    let client = target.connect().await?;
    let classes = Api::all(client.clone());
    let deployments =
        own::<Deployment>(&client).await.context("cannot read the flags of Cliquet's Deployments")?;
    let settings = settings(&client, &deployments).await?;
    let (policy, namespaces) =
        (Policy { driver: settings.driver, ..policy(&deployments) }, Api::<Namespace>::all(client.clone()));
    let (cluster, priorities, placing) = tokio::join!(
        snapshot(&client, kinds_to_forecast(&settings), &settings),
        list_some(&classes, Default::default(), |_| true),
        list_some(
            &namespaces,
            ListParams::default().labels(&format!("{}=true", label::PLACE_CLAIMS)),
            |_| true
        ),
    );
    let cluster = cluster?;
    let admission = Admission {
        namespace: client.default_namespace().to_owned(),
        priorities: priorities.context("cannot list priorityclasses")?,
        policy,
        placing_namespaces: placing.iter().flatten().map(ResourceExt::name_any).collect(),
    };
    let report = Report::of(&manifests, cluster, &admission, settings, Timestamp::now())?;
    report.warnings.iter().for_each(|warning| eprintln!("Warning: {}", harmless(warning)));
    print(&options.output.render(&report, |screen| report.text(screen)))?;
    Ok(ExitCode::from(u8::from(!report.fits)))
}

/// Adds an object as the newest of all, unless the cluster has one of its name.
fn suppose(
    cluster: &mut Snapshot,
    kind: Kind,
    namespace: &str,
    mut object: Value,
    now: Timestamp,
    serial: usize,
) -> Result<()> {
    let key = Key::new(namespace, object["metadata"]["name"].as_str().context("it has no name")?);
    let version = (u64::MAX / 2 + serial as u64).to_string();
    let metadata = json!({"namespace": namespace, "uid": format!("planned {kind:?} {key}"), "resourceVersion": version, "creationTimestamp": now});
    json_patch::merge(&mut object, &json!({"metadata": metadata}));
    if !cluster.has(kind, &key) {
        cluster.apply(Object::read(kind, &object, Registry::default())?);
    }
    Ok(())
}

impl Placement {
    /// A hand-written domain may have several.
    fn by_segment(self, forecasts: Vec<Forecast>) -> Vec<Self> {
        if forecasts.is_empty() {
            return vec![self];
        }
        let is_whole = forecasts.len() == 1;
        let segments = forecasts.into_iter().map(|forecast| {
            let outcome = match forecast.reason {
                None => Outcome::Fits,
                Some(Reason::RoomComing) => Outcome::FitsSoon,
                Some(Reason::Preempting) => Outcome::Preempts,
                Some(Reason::TooLarge) => Outcome::NeverFits,
                Some(_) => Outcome::Waits,
            };
            Self {
                outcome,
                pods: if is_whole { self.pods } else { forecast.waiting },
                forecast,
                ..self.clone()
            }
        });
        segments.collect()
    }
}

impl Report {
    fn of(
        manifests: &[Manifest],
        mut cluster: Snapshot,
        admission: &Admission,
        settings: Settings,
        now: Timestamp,
    ) -> Result<Self> {
        ensure!(
            cluster.has_its_driver(),
            "nothing is placed while nodes.driver does not name the driver that is on; see kubectl cliquet doctor"
        );
        let mut groups = Groups::default();
        let input_kind =
            |it: &Manifest| INPUTS.into_iter().find(|kind| it.object["kind"] == kind.resource().kind);
        let (inputs, workloads): (Vec<_>, Vec<_>) = manifests.iter().partition(|it| input_kind(it).is_some());
        for manifest @ Manifest { origin, object } in inputs.into_iter().chain(workloads) {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&admission.namespace);
            match input_kind(manifest) {
                Some(kind) => suppose(&mut cluster, kind, namespace, object.clone(), now, 0),
                None => groups.add(object, admission, &cluster),
            }
            .with_context(|| format!("{origin}: {}", describe(object)))?;
        }
        for (namespace, claim) in groups.volume_claims {
            suppose(&mut cluster, Kind::PersistentVolumeClaim, &namespace, claim, now, 0)?;
        }
        let mut placements = Vec::new();
        let mut all: Vec<_> = groups.all.into_iter().collect();
        all.sort_by_key(|(_, group)| group.order);
        for (serial, (key, group)) in all.into_iter().enumerate() {
            let is_ours = |pod: &Value| pod["spec"]["schedulingGates"] == json!([{"name": GATE}]);
            let outcome = match group.new.iter().all(is_ours) {
                _ if group.new.is_empty() => Outcome::Exists,
                true => Outcome::Waits,
                false => Outcome::NotOurs,
            };
            let (workloads, pods, forecast) = (group.workloads.clone(), group.new.len(), Forecast::default());
            if outcome == Outcome::Waits {
                suppose(
                    &mut cluster,
                    Kind::ComputeDomain,
                    &key.namespace,
                    generated_domain(&key.name),
                    now,
                    serial,
                )?;
                group
                    .into_pods()
                    .try_for_each(|pod| suppose(&mut cluster, Kind::Pod, &key.namespace, pod, now, serial))?;
            }
            placements.push(Placement {
                namespace: key.namespace,
                domain: key.name,
                workloads,
                pods,
                outcome,
                forecast,
            });
        }
        let mut forecasts = BTreeMap::<_, Vec<_>>::new();
        for it in forecast(&mut cluster, &settings, now)
            .into_iter()
            .filter(|it| it.waiting > 0 || it.reason.is_some())
        {
            forecasts.entry(it.domain.clone()).or_default().push(it);
        }
        let placements = Vec::from_iter(placements.into_iter().flat_map(|it| {
            let own = forecasts
                .remove(&Key::new(&it.namespace, &it.domain))
                .filter(|_| it.outcome == Outcome::Waits);
            it.by_segment(own.unwrap_or_default())
        }));
        let fits = !placements.iter().any(|it| matches!(it.outcome, Outcome::Waits | Outcome::NeverFits));
        Ok(Self { fits, groups: placements, warnings: groups.warnings })
    }

    fn text(&self, screen: Screen) -> String {
        if self.groups.is_empty() {
            return "No Pod of these manifests has both a GPU and the index or a ComputeDomain's claim.\n"
                .to_owned();
        }
        let paragraphs =
            self.groups.iter().map(|Placement { namespace, domain, workloads, pods, outcome, forecast }| {
                let (tone, verdict) = match outcome {
                    Outcome::Fits => (Tone::Good, "fits now"),
                    Outcome::FitsSoon => (Tone::Pending, "fits soon"),
                    Outcome::Preempts => (Tone::Pending, "preempts"),
                    Outcome::Waits => (Tone::Bad, "waits"),
                    Outcome::NeverFits => (Tone::Bad, "never fits"),
                    Outcome::Exists => (Tone::Faint, "exists"),
                    Outcome::NotOurs => (Tone::Faint, "not ours"),
                };
                let place = forecast.clique.as_ref().map(|clique| {
                    format!(
                        "{} in clique {clique}: {}",
                        counted(forecast.nodes.len(), "node"),
                        screen.listed(&forecast.nodes)
                    )
                });
                let segment = forecast.gang.as_ref().map(|_| {
                    format!(
                        "segment {} of a gang of {}, which starts whole",
                        forecast.segment, forecast.segments
                    )
                });
                let lines = [
                    Some(format!(
                        "{namespace}/{domain}: {} of {}",
                        counted(*pods, "new Pod"),
                        listed(workloads)
                    )),
                    segment,
                    place,
                    (!forecast.victims.is_empty())
                        .then(|| format!("evicts {}", screen.listed(&forecast.victims))),
                    forecast.message.clone().filter(|_| forecast.victims.is_empty()),
                    (*outcome == Outcome::NotOurs)
                        .then(|| "a scheduler, a nodeName or another gate decides first".to_owned()),
                ];
                let lines: Vec<_> = lines.iter().flatten().map(|line| screen.wrap(12, line)).collect();
                format!("{}  {}", screen.paint(tone, &format!("{verdict:10}")), lines.join(&" ".repeat(12)))
            });
        paragraphs.collect()
    }
}
