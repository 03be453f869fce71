use std::time::Duration;

use cliquet_api::flags::{duration, label_key};
use cliquet_api::intent::GangScope;
use cliquet_api::resources::Isolation;
use cliquet_api::workloads::Registry;

use crate::model::Kind;

/// How the planner is set up.
#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Whether a waiting group may evict Pods of lower priority
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub preemption: bool,
    /// How long smaller groups may overtake a waiting one, before a clique's free nodes are saved for it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub backfill_patience: Duration,
    /// How long nodes stay reserved for Pods that do not come
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub reservation_timeout: Duration,
    /// How long a released Pod may be unschedulable before it is evicted, for its controller to replace
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pub bind_deadline: Duration,
    /// The length of a domain's IMEX node list, unless its clique has more nodes
    #[arg(long, value_name = "COUNT", default_value_t = 18, value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub nodes_per_clique: u32,
    /// domain gives each ComputeDomain its own IMEX domain and nodes, and channel its own channel in the clique's
    #[arg(long, value_name = "KIND", default_value_t)]
    pub isolation: Isolation,
    /// Whether the IMEX of new domains uses mutual TLS
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub imex_mutual_tls: bool,
    /// Which segments start together where a Pod does not say: workload, replica or domain [default: by its kind]
    #[arg(long, value_name = "SCOPE")]
    pub gang: Option<GangScope>,
    /// The node label of which a gang must share one value, where a Pod does not say
    #[arg(long, value_name = "LABEL", value_parser = label_key)]
    pub within: Option<String>,
    /// Whether a gang has its racks to itself, where a Pod does not say
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub exclusive: bool,
    /// The node labels of the network above the rack, widest first [default: the known ones that the nodes have]
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = label_key)]
    pub network_levels: Vec<String>,
    /// The class of the ProvisioningRequests by which gangs that do not fit ask for nodes [default: they do not ask]
    #[arg(long, value_name = "CLASS")]
    pub provisioning_class: Option<String>,
    /// Further kinds of workload, as the chart's value workloadKinds
    #[arg(long = "workload-kinds", value_name = "JSON", default_value = "[]")]
    pub workloads: Registry,
}

impl Settings {
    /// Those that plans rest on.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let asks_for_nodes = self.provisioning_class.is_some();
        Kind::all(self.workloads).filter(move |kind| asks_for_nodes || !Kind::FOR_PROVISIONING.contains(kind))
    }
}

impl Default for Settings {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}
