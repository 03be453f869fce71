use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DomainReservation, GangAttempt, PlainCondition, ReservedNode};

/// Stands in place of a uid for the IMEX domain that a clique's ComputeDomains share.
pub const SHARED_DOMAIN: &str = "shared";

/// What keeps ComputeDomains apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Isolation {
    /// Each is an IMEX domain, with channel 0 and nodes of its own.
    #[default]
    Domain,
    /// The clique is one IMEX domain, and each has a channel in it from 1 up.
    Channel,
}

impl Isolation {
    /// The one under which a ComputeDomain has this channel.
    pub fn of_channel(channel: u32) -> Self {
        if channel == 0 { Self::Domain } else { Self::Channel }
    }

    /// The uid of the IMEX domain that serves a ComputeDomain.
    pub fn imex_domain(self, uid: &str) -> &str {
        if self == Self::Domain { uid } else { SHARED_DOMAIN }
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Domain { "domain" } else { "channel" })
    }
}

impl FromStr for Isolation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Domain, Self::Channel]
            .into_iter()
            .find(|it| it.to_string() == text)
            .ok_or("it must be domain or channel")
    }
}

/// Which domain holds which node of one clique.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Clique", status = "CliqueStatus")]
#[kube(doc = "The ledger of one NVLink clique, named by its id. Only the allocator writes it.")]
#[kube(printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#)]
#[kube(printcolumn = r#"{"name": "Held", "type": "integer", "jsonPath": ".status.held"}"#)]
#[kube(printcolumn = r#"{"name": "Sick", "type": "integer", "jsonPath": ".status.sick"}"#)]
#[kube(printcolumn = r#"{"name": "Domains", "type": "integer", "jsonPath": ".status.domains"}"#)]
#[kube(printcolumn = r#"{"name": "Isolation", "type": "string", "jsonPath": ".status.isolation"}"#)]
#[kube(printcolumn = r#"{"name": "Pending", "type": "string", "jsonPath": ".status.pendingIsolation"}"#)]
#[kube(
    printcolumn = r#"{"name": "Problem", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].message", "priority": 1}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct CliqueSpec {
    /// The domains that hold nodes here.
    #[serde(default)]
    pub domains: Vec<LedgerDomain>,
    /// Present under channel isolation: the standing IMEX domain of all its nodes.
    #[serde(default)]
    pub shared: Option<LedgerDomain>,
    /// Raised to make a write fail that a former leader may still have in flight.
    #[serde(default)]
    pub fence: u32,
    /// The idle nodes whose daemon is being replaced. No domain may take them meanwhile.
    #[serde(default)]
    pub upgrading: Vec<DaemonUpgrade>,
    /// Present beside NVIDIA's driver, in place of `domains`: the nodes that are kept for each domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservations: Option<Vec<DomainReservation>>,
}

/// A summary for people. Nothing depends on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CliqueStatus {
    /// How many nodes the clique has.
    pub nodes: u32,
    /// How many of them a domain holds.
    pub held: u32,
    /// How many take no groups, for a fault or a cordon.
    pub sick: u32,
    /// How many domains hold nodes.
    pub domains: u32,
    /// The one in force.
    pub isolation: Isolation,
    /// The one that it takes once it is empty, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_isolation: Option<Isolation>,
    /// `Ready`, if no node is sick.
    pub conditions: Vec<PlainCondition>,
}

/// An outdated daemon that may be stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DaemonUpgrade {
    /// Its node.
    pub node: String,
    /// The uid of its Pod.
    pub pod_uid: String,
    /// A resourceVersion of that Pod, which tells its successor from its forerunner.
    pub pod_version: String,
}

/// One domain's share of a clique. The shared IMEX domain has no namespace, name or channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LedgerDomain {
    /// The ComputeDomain's uid.
    pub uid: String,
    /// Its namespace. Only claims in this namespace are prepared.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its IMEX channel.
    pub channel: u32,
    /// The length of its IMEX node list, on which all members must agree.
    pub slots: u32,
    /// Its nodes.
    pub members: Vec<LedgerMember>,
    /// While set, no new claim is prepared, because the members do not all reach each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_peers: bool,
    /// Whether no other gang is placed in the clique while it is there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// Present while its gang is Reserving. None of its nodes is given up until that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserving: Option<GangAttempt>,
    /// Present if its IMEX uses mutual TLS. That is fixed when the entry is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<DomainAuthority>,
}

/// The CA of one IMEX domain. Both fields are empty until it has been made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DomainAuthority {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// Its key, encrypted with one that only the allocator can read.
    pub sealed_key: String,
}

/// What a daemon shows its peers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberIdentity {
    /// The daemon's public key, in PEM.
    pub public_key: String,
    /// The certificate for that key, or empty until it has been signed.
    pub certificate: String,
}

/// A node that a domain holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerMember {
    /// The node's name.
    pub node: String,
    /// Its line in the IMEX node list.
    pub slot: u32,
    /// The address of its daemon.
    pub address: String,
    /// Whether it serves direct claims, and so offers no device to template claims.
    pub direct: bool,
    /// Under channel isolation: room is kept here for its Pods to come, so no further domain may have the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expecting: bool,
    /// Set once the node is to be given up. It is free when its FabricNode lists this token as released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<String>,
    /// Under wait-for-peers: the start of its IMEX that was seen connected. No claim is prepared under a later one.
    #[serde(default, rename = "connectedRun", skip_serializing_if = "Option::is_none")]
    pub connected_run: Option<MicroTime>,
    /// Present if its domain uses mutual TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<MemberIdentity>,
}

impl CliqueSpec {
    /// The entry of one domain.
    pub fn domain(&self, uid: &str) -> Option<&LedgerDomain> {
        self.domains.iter().find(|domain| domain.uid == uid)
    }

    /// The isolation in force.
    pub fn isolation(&self) -> Isolation {
        if self.shared.is_some() { Isolation::Channel } else { Isolation::Domain }
    }

    /// The domains that hold a node, each with the node's entry in it.
    pub fn holders<'a>(&'a self, node: &str) -> impl Iterator<Item = (&'a LedgerDomain, &'a LedgerMember)> {
        self.domains.iter().filter_map(move |domain| Some((domain, domain.member(node)?)))
    }

    /// The first of those, and under domain isolation the only one.
    pub fn holder(&self, node: &str) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.holders(node).next()
    }

    /// The entries that are IMEX domains.
    pub fn imex_domains(&self) -> &[LedgerDomain] {
        self.shared.as_ref().map_or(&self.domains, std::slice::from_ref)
    }

    /// The IMEX domain that a node is in, and its entry there.
    pub fn imex_of(&self, node: &str) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.imex_domains().iter().find_map(|domain| Some((domain, domain.member(node)?)))
    }

    /// Every entry, the shared one included.
    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut LedgerDomain> {
        self.domains.iter_mut().chain(&mut self.shared)
    }
}

impl LedgerDomain {
    /// The entry of one node.
    pub fn member(&self, node: &str) -> Option<&LedgerMember> {
        self.members.iter().find(|member| member.node == node)
    }

    /// Whether a member has a key without a certificate.
    pub fn needs_signing(&self) -> bool {
        self.members.iter().filter_map(|member| member.identity.as_ref()).any(|it| it.certificate.is_empty())
    }

    /// The members that are not leaving.
    pub fn active(&self) -> impl Iterator<Item = &LedgerMember> {
        self.members.iter().filter(|member| member.leaving.is_none())
    }
}

impl From<&LedgerDomain> for DomainReservation {
    fn from(entry: &LedgerDomain) -> Self {
        let LedgerDomain { uid, namespace, name, members, exclusive, reserving, .. } = entry.clone();
        let nodes =
            members.into_iter().map(|it| ReservedNode { name: it.node, leaving: it.leaving.is_some() });
        Self { uid, namespace, name, nodes: nodes.collect(), exclusive, reserving }
    }
}

impl From<DomainReservation> for LedgerDomain {
    fn from(
        DomainReservation { uid, namespace, name, nodes, exclusive, reserving }: DomainReservation,
    ) -> Self {
        let members = (0..).zip(nodes).map(|(slot, ReservedNode { name, leaving })| LedgerMember {
            node: name,
            slot,
            leaving: leaving.then(String::new),
            ..LedgerMember::default()
        });
        // NVIDIA's daemons number their own slots, so these set no limit.
        let slots = u32::MAX;
        Self {
            uid,
            namespace,
            name,
            slots,
            members: members.collect(),
            exclusive,
            reserving,
            ..Self::default()
        }
    }
}
