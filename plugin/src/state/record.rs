//! What is stored of a prepared claim.

use std::collections::BTreeMap;

use cliquet_api::resources::{AllocationMode, Isolation};
use serde::{Deserialize, Serialize};

/// Fields may be added without raising it, as long as they have defaults. Unknown ones are ignored.
pub const FORMAT_VERSION: u32 = 1;

/// One claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of this format.
    pub version: u32,
    /// The claim's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The uid of its ComputeDomain.
    pub domain: String,
    /// Which channels it gets.
    pub mode: AllocationMode,
    /// The name of its request.
    pub request: String,
    /// The device that it was allocated.
    pub device: String,
    /// Off the fabric a claim has no channel, and holds nothing.
    pub has_channel: bool,
    /// The boot in which it was last prepared.
    pub boot_id: String,
    /// The node's clique at that time.
    #[serde(default)]
    pub clique: String,
    /// The channel that it was given.
    #[serde(default)]
    pub channel: u32,
}

impl Record {
    /// The uid of the IMEX domain that it needs.
    pub fn imex_domain(&self) -> &str {
        Isolation::of_channel(self.channel).imex_domain(&self.domain)
    }
}

/// By claim uid. `None` is a claim that was prepared, but whose record cannot be read.
pub type Prepared = BTreeMap<String, Option<Record>>;

/// A claim that NVIDIA's plugin prepared, as its checkpoint has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inherited {
    /// The uid of its ComputeDomain.
    pub domain: String,
    /// Whether it is that of NVIDIA's daemon, and not a channel.
    pub is_daemon: bool,
    /// The names of its requests.
    pub requests: Vec<String>,
    /// The device that it was allocated.
    pub device: String,
    /// What kubelet was told to give its containers.
    pub cdi_ids: Vec<String>,
}
