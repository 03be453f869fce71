//! To direct claims.

use cliquet_api::claims::{direct_allocation, direct_claim_spec};
use cliquet_api::names::{CLAIM_FINALIZER, label};
use serde_json::json;

use super::patches::{self, merge_status, owned_by};
use super::{Purpose, Urgency, Write};
use crate::model::{Claim, Domain, Key, Kind, Pod};

/// With this owner and finalizer, Kubernetes itself deallocates and deletes the claim when the Pod ends.
pub(crate) fn create(domain: &Domain, pod: &Pod, name: &str) -> Write {
    let metadata = json!({
        "labels": {label::DOMAIN: domain.meta.key.name},
        "ownerReferences": owned_by(Kind::Pod, &pod.meta),
        "finalizers": [CLAIM_FINALIZER],
    });
    let (key, spec) = (Key::new(&pod.meta.key.namespace, name), direct_claim_spec(&domain.uid));
    patches::create(Purpose::CreateClaim, Kind::ResourceClaim, &key, metadata, ("spec", spec))
        .at(Urgency::Claim)
}

pub(crate) fn allocate(claim: &Claim, domain: &Domain, pod: &Pod, node: &str) -> Write {
    let consumer = json!({"resource": "pods", "name": pod.meta.key.name, "uid": pod.meta.uid});
    let mut allocation = direct_allocation(&domain.uid, node);
    // After a failed bind, the scheduler of 1.36 adds a missing time, which is refused for ever as a change.
    // Nothing reads it, and the Pod's keeps a retried write the same.
    allocation["allocationTimestamp"] = json!(pod.created.to_string());
    let status = json!({"allocation": allocation, "reservedFor": [consumer]});
    merge_status(Purpose::AllocateClaim, Kind::ResourceClaim, &claim.meta, status).at(Urgency::Allocation)
}

pub(crate) fn deallocate(claim: &Claim) -> Write {
    let status = json!({"allocation": null, "reservedFor": null});
    merge_status(Purpose::DeallocateClaim, Kind::ResourceClaim, &claim.meta, status)
}

pub(crate) fn delete(claim: &Claim) -> Write {
    patches::delete(Purpose::DeleteClaim, Kind::ResourceClaim, &claim.meta)
}
