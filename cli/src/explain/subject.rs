//! What is to be explained.

use std::fmt;

use anyhow::anyhow;
use cliquet_api::intent::excerpt;
use cliquet_api::names::is_name;
use cliquet_api::workloads::{Registry, WorkloadKind, controller_of};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;

use crate::cluster::installed_policy;
use crate::target::Target;

pub const DOMAIN: &str = "ComputeDomain";

/// The kinds that have no Pod template of their own, and the usual short names.
const ALIASES: [(&str, &str); 19] = [
    ("po", "Pod"),
    ("cd", DOMAIN),
    ("domain", DOMAIN),
    ("computedomain", DOMAIN),
    ("computedomains", DOMAIN),
    ("sts", "StatefulSet"),
    ("deploy", "Deployment"),
    ("ds", "DaemonSet"),
    ("rs", "ReplicaSet"),
    ("cj", "CronJob"),
    ("lws", "LeaderWorkerSet"),
    ("pcs", "PodCliqueSet"),
    ("vcjob", "Job"),
    ("vj", "Job"),
    ("rbg", "RoleBasedGroup"),
    ("wf", "Workflow"),
    ("nss", "NodeSet"),
    // It runs as a JobSet of the same name.
    ("trainjob", "JobSet"),
    ("trainjobs", "JobSet"),
];

/// An object, as `kind/name`.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: &'static str,
    pub name: String,
    pub workloads: Registry,
}

impl Subject {
    /// Connects, since the cluster may know further kinds.
    pub async fn find(text: &str, target: &Target) -> anyhow::Result<(Self, Client)> {
        target.require_one_namespace()?;
        let client = target.connect().await;
        let workloads = match &client {
            Ok(client) => installed_policy(client).await.workloads,
            Err(_) => Registry::default(),
        };
        let subject =
            Self::parse(text, workloads).map_err(|why| anyhow!("invalid value {}: {why}", excerpt(text)))?;
        Ok((subject, client?))
    }

    pub fn parse(text: &str, workloads: Registry) -> Result<Self, String> {
        let (kind, name) =
            text.split_once('/').ok_or("it must be KIND/NAME, such as pod/worker-0 or job/train")?;
        let word = kind.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let is_it = |it: &&WorkloadKind| it.plural == word || it.name.eq_ignore_ascii_case(&word);
        let alias = ALIASES.iter().find(|(alias, _)| *alias == word).map(|(_, kind)| *kind);
        let kind = alias.or(workloads.all().find(is_it).map(|it| it.name));
        let kind = kind
            .ok_or_else(|| format!("{} is not pod, computedomain or a kind of workload", excerpt(&word)))?;
        is_name(name)
            .then(|| Self { kind, name: name.to_owned(), workloads })
            .ok_or_else(|| format!("{} is not a name", excerpt(name)))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

impl Subject {
    /// Whether it is this object, or makes it under its own name and a suffix.
    pub fn is_or_makes(&self, kind: &str, name: &str) -> bool {
        let suffix = name.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('-'));
        match (self.kind, kind) {
            ("Deployment", "ReplicaSet") | ("CronJob", "Job") => suffix.is_some_and(|it| !it.contains('-')),
            ("RayJob" | "RayService", "RayCluster") => {
                suffix.is_some_and(|it| !it.trim_start_matches("raycluster-").contains('-'))
            }
            _ => self.kind == kind && self.name == name,
        }
    }

    /// Whether this may be the controller of its Pods. Their labels say more, but an Event has only the name.
    pub fn may_own(&self, kind: &str, name: &str) -> bool {
        let is_nested = matches!((self.kind, kind), ("JobSet", "Job") | ("LeaderWorkerSet", "StatefulSet"));
        let rest = name.strip_prefix(&self.name).filter(|_| is_nested);
        self.is_or_makes(kind, name) || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// For a workload.
    pub fn owns(&self, pod: &Pod) -> bool {
        controller_of(pod)
            .into_iter()
            .chain([self.workloads.position_of(pod).workload])
            .any(|it| self.is_or_makes(&it.kind, &it.name))
    }
}
