//! Clearing away what NVIDIA's driver started, once it is unused.

use std::collections::BTreeSet;

use cliquet_api::driver::Driver;
use cliquet_api::names::label;

use crate::model::DomainUid;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::writes::{Purpose, Write, delete, drop_finalizer};

/// Whether NVIDIA's label can go, and with it the daemon. The plugin and the Pods must both say so.
pub(super) fn has_nvidia_job_ended(snapshot: &Snapshot, node: &NodeInfo) -> bool {
    let (Some(uid), Some(status)) = (node.label(label::DOMAIN_UID), &node.fabric) else { return false };
    let domain = snapshot.domain_by_uid(uid).map(|domain| &domain.meta.key);
    let mut started = node.pods().filter(|pod| pod.started.is_some());
    status.prepare_error.is_empty()
        && status.inherited.as_ref().is_none_or(|it| !it.in_use)
        && !started.any(|pod| domain.is_some() && snapshot.domain_key_of(pod) == domain)
}

pub(super) fn remove_leftovers(snapshot: &Snapshot, domains: &BTreeSet<DomainUid>) -> Vec<Write> {
    let unused = domains
        .iter()
        .filter(|uid| snapshot.driver() == Driver::Cliquet && snapshot.inherited_nodes(uid).next().is_none());
    let writes =
        unused.flat_map(|uid| snapshot.leftovers_of(uid)).filter_map(|it| match it.meta.is_deleting {
            true => drop_finalizer(it.kind, &it.meta, &it.finalizers),
            false => Some(delete(Purpose::DeleteLeftover, it.kind, &it.meta)),
        });
    writes.collect()
}
