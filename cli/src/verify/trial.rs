//! Runs one rack's test against the cluster.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_api::names::GPU;
use cliquet_api::resources::FabricNode;
use cliquet_service::cluster::{CallError, call};
use futures::future::try_join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Node, Pod, PodSpec, Service};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, LogParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::checks::{self, CHECKS, Check, Progress, Sight};
use super::racks::Rack;
use super::{Options, job};
use crate::cluster::list_some;
use crate::report::{Entry, Finding, Verdict};

const PAUSE: Duration = Duration::from_millis(500);
const OUTPUT_LINES: i64 = 200;

pub struct Trial<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    /// That of the Job.
    pub name: String,
    pub options: &'a Options,
}

impl Trial<'_> {
    fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), self.namespace, &ApiResource::erase::<K>(&()))
    }

    fn pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    async fn create<K: Resource<DynamicType = ()>>(&self, object: Value) -> Result<DynamicObject> {
        let created =
            call(self.api::<K>().create(&PostParams::default(), &serde_json::from_value(object)?)).await;
        created
            .with_context(|| format!("cannot create the {} {}/{}", K::kind(&()), self.namespace, self.name))
    }

    /// Adds to the rack's checks up to the first that fails, and gives the output of the user's command.
    pub async fn run(&self, rack: &mut Rack<'_>, allocator: &PodSpec) -> Result<Option<String>> {
        let api = Api::<Node>::all(self.client.clone());
        let nodes = try_join_all(rack.nodes.iter().map(|node| call(api.get(&node.name)))).await?;
        let has_command = self.options.image.is_some();
        ensure!(!has_command || job::gpus(&nodes) > 0, "--image needs {GPU} on every node, and one has none");
        let job = self.create::<Job>(job::job(&self.name, &nodes, allocator, self.options)).await?;
        if has_command {
            self.create::<Service>(job::service(&self.name, &job.uid().unwrap_or_default())).await?;
        }
        let command =
            has_command.then_some((("Command", checks::command as Check), self.options.command_timeout));
        let mut sight = self.look(rack).await?;
        for ((check, judge), timeout) in
            CHECKS.map(|check| (check, self.options.timeout)).into_iter().chain(command)
        {
            let deadline = Instant::now() + timeout;
            let (finding, goes_on) = loop {
                match (judge(&sight), sight.disturbance()) {
                    (Progress::Done(finding), _) => break (finding, true),
                    (_, Some(disturbance)) => break (disturbance, false),
                    _ if has_command && sight.has_command_failed() => {
                        break (Finding::skipped("the command failed first"), true);
                    }
                    (Progress::Waiting(finding), _) if Instant::now() >= deadline => break (finding, false),
                    _ => sleep(PAUSE).await,
                }
                sight = self.look(rack).await?;
            };
            let (is_last, culprit) =
                (!goes_on || finding.verdict == Verdict::Fail, finding.nodes.first().cloned());
            rack.checks.push(Entry { check, finding });
            if check == "Command" {
                return Ok(self.output(&sight, culprit).await);
            } else if is_last {
                break;
            }
        }
        Ok(None)
    }

    async fn pods(&self) -> Result<Vec<Pod>, CallError> {
        list_some(
            &self.pod_api(),
            ListParams::default().labels(&format!("{}={}", job::JOB_NAME, self.name)),
            |_| true,
        )
        .await
    }

    async fn look(&self, rack: &Rack<'_>) -> Result<Sight> {
        // Before the Pods, so that a failure of the Job never shows ahead of its cause.
        let job = call(self.api::<Job>().get(&self.name)).await?;
        let (fabric, events) = (
            Api::<FabricNode>::all(self.client.clone()),
            Api::namespaced(self.client.clone(), self.namespace),
        );
        let is_ours =
            |event: &Event| event.involved_object.name.iter().any(|name| name.starts_with(&self.name));
        let (pods, fabric, warnings) = tokio::try_join!(
            self.pods(),
            try_join_all(rack.nodes.iter().map(|node| call(fabric.get(&node.name)))),
            list_some(&events, ListParams::default().fields("type=Warning"), is_ours),
        )?;
        Ok(Sight {
            rack: rack.id.to_owned(),
            pods,
            fabric: fabric
                .into_iter()
                .map(|node| (node.name_any(), node.status.unwrap_or_default()))
                .collect(),
            warning: warnings.into_iter().max_by_key(|event| event.last_timestamp.clone()),
            has_failed: job.data["status"]["failed"].as_u64() > Some(0),
        })
    }

    /// That of the Pod on this node, or else of the first.
    async fn output(&self, sight: &Sight, node: Option<String>) -> Option<String> {
        let is_there = |pod: &&Pod| pod.spec.iter().any(|spec| spec.node_name == node);
        let pod = sight.pods.iter().find(is_there).or(sight.pods.first())?;
        let tail = LogParams { tail_lines: Some(OUTPUT_LINES), ..LogParams::default() };
        call(self.pod_api().logs(&pod.name_any(), &tail)).await.ok()
    }

    /// Returns once the Job and its Pods are gone.
    pub async fn clean_up(&self) -> Result<()> {
        let remove = async {
            match call(self.api::<Job>().delete(&self.name, &DeleteParams::background())).await {
                Err(error) if !error.is_not_found() => return Err(error.into()),
                _ => {}
            }
            let deadline = Instant::now() + self.options.timeout;
            while !self.pods().await?.is_empty() {
                ensure!(Instant::now() < deadline, "its Pods are still terminating");
                sleep(PAUSE).await;
            }
            Ok(())
        };
        remove.await.with_context(|| format!("cannot remove the Job {}/{}", self.namespace, self.name))
    }
}
