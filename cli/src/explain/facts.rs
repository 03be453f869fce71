//! What a tenant can read of one namespace.

use std::collections::BTreeSet;

use anyhow::Result;
use cliquet_api::claims::{asks_for_channel, configured_domain};
use cliquet_api::names::{POD_CLAIM, is_name, label};
use cliquet_api::resources::ComputeDomain;
use cliquet_api::workloads::{WorkloadId, WorkloadKind, controller_of};
use cliquet_planner::model::Kind;
use cliquet_service::cluster::{self, call};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::subject::{DOMAIN, Subject};
use crate::cluster::list;

/// The one Event that is no warning and still matters.
pub const PULLING: &str = "Pulling";

/// A workload that some of the subject's Pods belong to.
pub struct Owner {
    pub id: WorkloadId,
    pub kind: &'static WorkloadKind,
    pub object: Value,
}

#[derive(Default)]
pub struct Facts {
    pub namespace: String,
    /// The subject's own.
    pub pods: Vec<Pod>,
    pub events: Vec<Event>,
    pub domains: Vec<ComputeDomain>,
    /// Those that ask for a channel.
    pub claims: Vec<ResourceClaim>,
    /// The workloads that the Pods belong to, which say how many there should be.
    pub owners: Vec<Owner>,
    pub misses_owners: bool,
    /// What could not be read. Only the Pods are indispensable.
    pub gaps: Vec<String>,
    pub knows_domains: bool,
    pub knows_events: bool,
}

impl Facts {
    pub async fn read(client: &Client, subject: &Subject) -> Result<Self> {
        let namespace = client.default_namespace();
        let pods = async {
            match subject.kind {
                "Pod" => Ok(Vec::from_iter(
                    call(Api::default_namespaced(client.clone()).get_opt(&subject.name)).await?,
                )),
                DOMAIN => {
                    list(client, Some(namespace), |pod: &Pod| {
                        pod.spec.iter().any(|it| it.resource_claims.is_some())
                    })
                    .await
                }
                _ => list(client, Some(namespace), |pod| subject.owns(pod)).await,
            }
        };
        let (pods, events, domains, claims) = tokio::join!(
            pods,
            list(client, Some(namespace), |event: &Event| event.type_.as_deref() == Some("Warning")
                || event.reason.as_deref() == Some(PULLING)),
            list(client, Some(namespace), |_: &ComputeDomain| true),
            list(client, Some(namespace), |claim: &ResourceClaim| asks_for_channel(&claim.spec)),
        );
        let gaps = [events.as_ref().err(), domains.as_ref().err()]
            .into_iter()
            .flatten()
            .map(|it| format!("{it:#}"))
            .collect();
        let mut facts = Self {
            namespace: namespace.to_owned(),
            knows_domains: domains.is_ok(),
            knows_events: events.is_ok(),
            pods: Vec::new(),
            events: events.unwrap_or_default(),
            domains: domains.unwrap_or_default(),
            claims: claims.unwrap_or_default(),
            gaps,
            ..Self::default()
        };
        let is_own =
            |pod: &Pod| subject.kind != DOMAIN || facts.domain_name(pod).as_ref() == Some(&subject.name);
        facts.pods = pods?.into_iter().filter(is_own).collect();
        facts.read_owners(client, subject).await;
        Ok(facts)
    }

    async fn read_owners(&mut self, client: &Client, subject: &Subject) {
        let owner_of = |pod| {
            let mut candidates =
                [subject.workloads.position_of(pod).workload].into_iter().chain(controller_of(pod));
            candidates.find(|it| subject.kind == DOMAIN || subject.is_or_makes(&it.kind, &it.name))
        };
        let ids: BTreeSet<_> = self.pods.iter().filter_map(owner_of).filter(|it| is_name(&it.name)).collect();
        let versions = |id: WorkloadId| {
            Vec::from_iter(
                subject.workloads.sized().filter(|kind| kind.has(&id)).map(|kind| (id.clone(), kind)),
            )
        };
        for (id, kind) in ids.into_iter().flat_map(versions) {
            if self.owners.iter().any(|owner| owner.id == id) {
                continue;
            }
            let api = Api::<DynamicObject>::default_namespaced_with(
                client.clone(),
                &Kind::Workload(kind).resource(),
            );
            match call(api.get(&id.name)).await {
                Ok(found) => self.owners.push(Owner { id, kind, object: json!(found) }),
                Err(error) if error.is_not_found() => {}
                Err(error) => {
                    self.misses_owners = true;
                    self.gaps.push(format!("cannot read the size of the {} {}: {error}", id.kind, id.name));
                }
            }
        }
    }

    /// Who was on the other side of its preemptions. These Events are in Cliquet's namespace, so a tenant gets none.
    pub async fn preemptions(&self, client: &Client, subject: &Subject) -> Vec<String> {
        let ours = ListParams::default().labels(&format!("{}={}", label::CONCERNS, self.namespace));
        let domains: BTreeSet<_> = self.pods.iter().filter_map(|pod| self.domain_name(pod)).collect();
        let events = Api::all(client.clone());
        let told = cluster::list(&events, ours, |event: Event| {
            let (kind, name) = event.related.and_then(|it| it.kind.zip(it.name))?;
            let is_ours = subject.is_or_makes(&kind, &name)
                || (kind == DOMAIN && domains.contains(&name))
                || (kind == "Pod" && self.pods.iter().any(|pod| pod.name_any() == name));
            is_ours.then_some(format!("at {}, {name}: {}", event.last_timestamp?.0, event.message?))
        });
        told.await.unwrap_or_default()
    }

    /// Whether the subject is known not to exist.
    pub fn lacks(&self, subject: &Subject) -> bool {
        let has_no_domain =
            subject.kind == DOMAIN && self.knows_domains && self.domain(&subject.name).is_none();
        self.pods.is_empty() && (subject.kind == "Pod" || has_no_domain)
    }

    pub fn domain(&self, name: &str) -> Option<&ComputeDomain> {
        self.domains.iter().find(|domain| domain.name_any() == name)
    }

    /// By the webhook's label, or by a claim as NVIDIA's users write it.
    pub fn domain_name(&self, pod: &Pod) -> Option<String> {
        pod.spec.iter().flat_map(|spec| &spec.resource_claims).flatten().find_map(|entry| {
            let claim = self.claims.iter().find(|claim| claim.metadata.name == entry.resource_claim_name);
            let uid = claim.and_then(|claim| configured_domain(&claim.spec));
            let is_it = |domain: &&ComputeDomain| {
                entry.resource_claim_template_name.as_ref()
                    == Some(&domain.spec.channel.resource_claim_template.name)
                    || (uid.is_some() && domain.metadata.uid == uid)
            };
            let labelled = pod.labels().get(label::DOMAIN).filter(|_| entry.name == POD_CLAIM).cloned();
            self.domains.iter().find(is_it).map(ResourceExt::name_any).or(labelled)
        })
    }

    /// The warnings about a Pod, the latest first.
    pub fn warnings(&self, pod: &Pod) -> Vec<&Event> {
        let mut own: Vec<_> =
            self.events.iter().filter(|event| event.involved_object.uid == pod.metadata.uid).collect();
        own.retain(|event| event.reason.as_deref() != Some(PULLING));
        own.sort_by_key(|event| std::cmp::Reverse(event.last_timestamp.clone()));
        own
    }
}
