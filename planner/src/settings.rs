use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::flags::{duration, label_key};
use cliquet_api::intent::{GangScope, RecoveryPolicy, spare_count};
use cliquet_api::resources::Isolation;
use cliquet_api::workloads::Registry;

use crate::model::{HealthRules, Kind};

/// NVSentinel's fatal conditions, and the taints by which Kubernetes, GKE, AWS and AKS say that a node is about to go.
const FAILED_IF: &str = "condition:GpuNvlinkWatch,condition:GpuMemWatch,condition:SysLogsXIDError,\
    condition:SysLogsSXIDError,condition:SysLogsGPUFallenOff,condition:NVSwitchDown,\
    taint:node.kubernetes.io/out-of-service,taint:cloud.google.com/impending-node-termination,\
    taint:aws-node-termination-handler/scheduled-maintenance,taint:remediator.kubernetes.azure.com/unschedulable";
/// Maintenance that may be days away, or only a pause.
const LAST_IF: &str = "label:cloud.google.com/scheduled-maintenance-time,condition:VMEventScheduled";

/// How the planner is set up.
#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Whose plugin and daemons run on the GPU nodes: cliquet, or nvidia to do nothing but place
    #[arg(long, value_name = "NAME", default_value_t)]
    pub driver: Driver,
    /// Whether a waiting group may evict Pods of lower priority
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub preemption: bool,
    /// How long smaller groups may overtake a waiting one, before a clique's free nodes are saved for it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub backfill_patience: Duration,
    /// How long a gang waits before no larger one overtakes it, and cliques are saved for it beside those for others
    #[arg(long, value_name = "TIME", default_value = "11h", value_parser = duration)]
    pub starvation_patience: Duration,
    /// The most segments with recovery: move that are moved in an hour to make room for waiting gangs
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub repacks_per_hour: usize,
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
    /// What may be evicted after a fault, where a Pod does not say: wait, replace or move
    #[arg(long, value_name = "POLICY", default_value_t)]
    pub recovery: RecoveryPolicy,
    /// How many further nodes a gang keeps in each of its racks, where a Pod does not say
    #[arg(long, value_name = "COUNT", default_value_t = 0, value_parser = spare_count)]
    pub spares: u32,
    /// How long a node has failed before it is out
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub node_patience: Duration,
    /// How long a segment lacks a node in its clique before it moves
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub move_patience: Duration,
    /// How long a node that was out is chosen last
    #[arg(long, value_name = "TIME", default_value = "168h", value_parser = duration)]
    pub failure_memory: Duration,
    /// With more than this share of the nodes failed, and more than two, nothing is evicted for a fault or a drain
    #[arg(long, value_name = "PERCENT", default_value_t = 25, value_parser = clap::value_parser!(u8).range(0..=100))]
    pub max_failed_percent: u8,
    /// The most moves that faults may start in an hour
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    pub moves_per_hour: usize,
    /// A node has failed if it matches one of these: condition:TYPE, taint:KEY[=VALUE] or label:KEY[=VALUE]
    #[arg(long, value_name = "RULES", default_value = FAILED_IF)]
    pub failed_if: HealthRules,
    /// A node is chosen last if it matches one of these
    #[arg(long, value_name = "RULES", default_value = LAST_IF)]
    pub last_if: HealthRules,
    /// Further kinds of workload, as the chart's value workloadKinds
    #[arg(long = "workload-kinds", value_name = "JSON", default_value = "[]")]
    pub workloads: Registry,
}

impl Settings {
    /// Those that plans rest on.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let (asks_for_nodes, driver) = (self.provisioning_class.is_some(), self.driver);
        Kind::all(self.workloads).filter(move |kind| {
            kind.is_read_under(driver) && (asks_for_nodes || !Kind::FOR_PROVISIONING.contains(kind))
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}
