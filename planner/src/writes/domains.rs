//! To ComputeDomains and their claim templates.

use cliquet_api::claims::claim_spec;
use cliquet_api::domain::generated_domain;
use cliquet_api::driver::Driver;
use cliquet_api::names::{DOMAIN_FINALIZER, TEMPLATE_CLASS, annotation, label};
use cliquet_api::resources::ComputeDomainStatus;
use serde_json::json;

use super::patches::{self, merge, merge_status, owned_by, set_finalizers};
use super::{Action, Purpose, Urgency, Write};
use crate::model::{Domain, Key, Kind, Ledger};

pub(crate) fn create(key: &Key, driver: Driver) -> Write {
    let mut domain = generated_domain(&key.name);
    if driver == Driver::Cliquet {
        domain["metadata"]["finalizers"] = json!([DOMAIN_FINALIZER]);
    }
    Write::new(Purpose::CreateDomain, Kind::ComputeDomain, key, Action::Create(domain))
}

pub(crate) fn add_finalizer(domain: &Domain) -> Write {
    let finalizers = domain.finalizers.iter().map(String::as_str).chain([DOMAIN_FINALIZER]);
    set_finalizers(Kind::ComputeDomain, &domain.meta, finalizers.collect())
}

pub(crate) fn keep_from_helm(domain: &Domain) -> Write {
    let patch = json!({"metadata": {"annotations": {annotation::HELM_POLICY: "keep"}}});
    merge(Purpose::KeepDomain, Kind::ComputeDomain, &domain.meta, patch).at(Urgency::Upkeep)
}

pub(crate) fn record_clique(domain: &Domain, ledger: &Ledger) -> Write {
    let annotations = json!({annotation::CLIQUE: *ledger.clique, annotation::LEDGER_VERSION: ledger.meta.version.to_string()});
    merge(
        Purpose::RecordClique,
        Kind::ComputeDomain,
        &domain.meta,
        json!({"metadata": {"annotations": annotations}}),
    )
}

pub(crate) fn set_waiting_note(domain: &Domain, note: Option<&str>) -> Write {
    let patch = json!({"metadata": {"annotations": {annotation::WAITING: note}}});
    merge(Purpose::NoteWait, Kind::ComputeDomain, &domain.meta, patch).at(Urgency::Upkeep)
}

pub(crate) fn set_status(domain: &Domain, status: &ComputeDomainStatus) -> Write {
    let nodes = (!status.nodes.is_empty()).then_some(&status.nodes);
    let status = json!({"status": status.status, "nodes": nodes, "conditions": status.conditions});
    merge_status(Purpose::UpdateStatus, Kind::ComputeDomain, &domain.meta, status).at(Urgency::Upkeep)
}

pub(crate) fn create_template(domain: &Domain, key: &Key) -> Write {
    let labels = json!({label::DOMAIN_UID: *domain.uid, label::TEMPLATE_TARGET: "Workload"});
    let metadata = json!({"labels": labels, "ownerReferences": owned_by(Kind::ComputeDomain, &domain.meta)});
    let spec = json!({"spec": claim_spec(TEMPLATE_CLASS, &domain.uid, domain.spec.channel.allocation_mode)});
    patches::create(Purpose::CreateTemplate, Kind::ResourceClaimTemplate, key, metadata, ("spec", spec))
}
