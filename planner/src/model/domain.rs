//! A ComputeDomain, and what NVIDIA's driver made for a domain.

use cliquet_api::intent::{BadAnnotation, waits_for_peers};
use cliquet_api::names::{DOMAIN_FINALIZER, annotation, label};
use cliquet_api::resources::{ComputeDomain, ComputeDomainSpec, ComputeDomainStatus};
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::{CliqueId, DomainUid, Key, Kind, Meta};

#[derive(Debug)]
pub(crate) struct Domain {
    pub uid: DomainUid,
    pub meta: Meta,
    pub spec: ComputeDomainSpec,
    pub status: Option<ComputeDomainStatus>,
    pub finalizers: Vec<String>,
    /// Whether we made it for annotated Pods.
    pub is_ours: bool,
    /// If it came from `inject`, the kinds of the workloads that named it.
    pub injected_for: Option<String>,
    /// Present if it also belongs to a Helm release: whether an upgrade that no longer has it would leave it.
    pub is_kept_by_helm: Option<bool>,
    /// The clique chosen for it, and the version of the ledger that the choice was made on.
    pub choice: Option<(CliqueId, u64)>,
    pub waits_for_peers: Result<bool, BadAnnotation>,
    /// Why its gated Pods wait, where no condition can say so.
    pub waiting_note: Option<String>,
}

impl Domain {
    pub(super) fn read(meta: Meta, domain: ComputeDomain) -> Self {
        let version = domain.annotations().get(annotation::LEDGER_VERSION).and_then(|text| text.parse().ok());
        Self {
            uid: DomainUid::new(&meta.uid),
            meta,
            is_ours: domain.labels().contains_key(label::GENERATED),
            injected_for: domain.annotations().get(annotation::INJECTED_FOR).cloned(),
            is_kept_by_helm: (domain.annotations().contains_key(annotation::INJECTED_FOR)
                && domain.labels().get(label::MANAGED_BY).is_some_and(|it| it == "Helm"))
            .then(|| domain.annotations().contains_key(annotation::HELM_POLICY)),
            choice: domain
                .annotations()
                .get(annotation::CLIQUE)
                .map(|clique| (CliqueId::new(clique), version.unwrap_or(0))),
            waits_for_peers: waits_for_peers(domain.annotations()),
            waiting_note: domain.annotations().get(annotation::WAITING).cloned(),
            finalizers: domain.metadata.finalizers.unwrap_or_default(),
            spec: domain.spec,
            status: domain.status,
        }
    }

    pub fn template_key(&self) -> Key {
        Key::new(&self.meta.key.namespace, &self.spec.channel.resource_claim_template.name)
    }

    pub fn chosen_clique(&self) -> Option<&CliqueId> {
        self.choice.as_ref().map(|(clique, _)| clique)
    }

    /// What its waiting Pods are marked with before it leaves the chosen clique. It is good for one choice only.
    pub fn move_fence(&self) -> Option<String> {
        self.choice.as_ref().map(|(clique, version)| format!("leaving {clique} {version}"))
    }
}

/// What NVIDIA's controller or daemons made for one domain's daemons.
#[derive(Debug)]
pub(crate) struct Leftover {
    pub kind: Kind,
    pub meta: Meta,
    pub domain_uid: DomainUid,
    pub finalizers: Vec<String>,
}

impl Leftover {
    pub(super) fn read(kind: Kind, meta: Meta, metadata: ObjectMeta) -> Option<Self> {
        let (domain_uid, finalizers) = (
            DomainUid::new(metadata.labels?.get(label::DOMAIN_UID)?),
            metadata.finalizers.unwrap_or_default(),
        );
        // Someone else may have copied the label, but hardly the finalizer.
        let is_nvidias =
            kind == Kind::ComputeDomainClique || finalizers.iter().any(|name| name == DOMAIN_FINALIZER);
        is_nvidias.then_some(Self { kind, meta, domain_uid, finalizers })
    }
}
