//! Many Pods at once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cliquet_api::names::annotation;
use cliquet_service::cluster::{Change, watch};
use cliquet_simulation::build::{Json, indexed, plain, pod};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, PartialObjectMeta};
use kube::runtime::watcher::Config;
use serde_json::Value;

use crate::Lab;
use crate::lab::PATIENCE;

const AT_ONCE: usize = 16;
const RACK: usize = 18;

/// Whole-node Pods without the index.
pub fn plain_pods(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|number| pod(&format!("plain-{number}"), &plain(4)))
}

/// Whole-node Pods in groups that each fill a rack. The last may be smaller.
pub fn grouped_pods(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| {
        let (group, size) = (number / RACK, RACK.min(count - number / RACK * RACK));
        pod(&format!("g{group}-{}", number % RACK), &indexed(group, 4).annotated(annotation::SIZE, size))
    })
}

impl Lab {
    async fn create_all(&self, pods: impl Iterator<Item = Value>) {
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let create = async |pod| {
            drop(api.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap())
        };
        stream::iter(pods).for_each_concurrent(AT_ONCE, create).await;
    }

    /// Creates Pods, 16 at a time.
    pub fn create_pods(&self, pods: impl Iterator<Item = Value>) {
        self.runtime.block_on(self.create_all(pods));
    }

    /// Creates Pods in an empty namespace, and gives the time until the last is bound, once all run.
    pub fn flood(&self, pods: impl Iterator<Item = Value>) -> Duration {
        let (pods, start) = (pods.collect::<Vec<_>>(), Instant::now());
        let count = pods.len();
        self.runtime.block_on(async {
            let bound = async { (self.reach("spec.nodeName!=", count).await, start.elapsed()).1 };
            let ((), time) = tokio::join!(self.create_all(pods.into_iter()), bound);
            self.reach("status.phase=Running", count).await;
            time
        })
    }

    async fn reach(&self, fields: &str, count: usize) {
        let api = Api::<PartialObjectMeta<Pod>>::namespaced(self.client.clone(), &self.namespace);
        let mut changes = watch(api, Config::default().fields(fields), |pod| pod.metadata.name);
        let mut found = HashSet::new();
        while found.len() < count {
            match tokio::time::timeout(PATIENCE, changes.next()).await {
                Ok(Some(Change::Reset(all))) => found.extend(all),
                Ok(Some(change)) => found.extend(change.into_single()),
                _ => panic!("only {} of {count} Pods have {fields}", found.len()),
            }
        }
    }

    /// Deletes the namespace's Pods with no grace, which spares the simulated nodes their part.
    pub fn purge(&self) {
        let (api, now) = (self.api_in(&self.namespace, "Pod"), DeleteParams::default().grace_period(0));
        let delete = async |pod: Value| match api.delete(pod.name(), &now).await {
            // Its owner has gone, and the garbage collector was quicker.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            result => drop(result.unwrap()),
        };
        let pods = self.list("Pod");
        self.runtime.block_on(stream::iter(pods).for_each_concurrent(AT_ONCE, delete));
    }
}
