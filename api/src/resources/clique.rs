use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which domain holds which node of one clique.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cliquet.dev", version = "v1alpha1", kind = "Clique")]
#[kube(doc = "The ledger of one NVLink clique, named by its id. Only the allocator writes it.")]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct CliqueSpec {
    /// The domains that hold nodes here.
    #[serde(default)]
    pub domains: Vec<LedgerDomain>,
    /// Raised to make a write fail that a former leader may still have in flight.
    #[serde(default)]
    pub fence: u32,
}

/// One domain's share of a clique.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Set once the node is to be given up. It is free when its FabricNode lists this token as released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<String>,
}

impl CliqueSpec {
    /// The entry of one domain.
    pub fn domain(&self, uid: &str) -> Option<&LedgerDomain> {
        self.domains.iter().find(|domain| domain.uid == uid)
    }

    /// The domain that holds a node, and the node's entry in it.
    pub fn holder(&self, node: &str) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.domains.iter().find_map(|domain| Some((domain, domain.member(node)?)))
    }
}

impl LedgerDomain {
    /// The entry of one node.
    pub fn member(&self, node: &str) -> Option<&LedgerMember> {
        self.members.iter().find(|member| member.node == node)
    }

    /// The members that are not leaving.
    pub fn active(&self) -> impl Iterator<Item = &LedgerMember> {
        self.members.iter().filter(|member| member.leaving.is_none())
    }
}
