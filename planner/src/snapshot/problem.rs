use cliquet_api::resources::FabricState;
use strum::Display;

/// Why a node takes no new Pod. Each reads as in "3 cordoned".
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub(crate) enum NodeProblem {
    #[strum(to_string = "without the plugin")]
    NoPlugin,
    #[strum(to_string = "cordoned")]
    Cordoned,
    #[strum(to_string = "not ready")]
    NotReady,
    /// It matches one of the chart's rules.
    #[strum(to_string = "reported as failed")]
    Reported,
    #[strum(to_string = "paused by the GPU Operator")]
    Paused,
    #[strum(to_string = "with a fabric that is still registering")]
    FabricRegistering,
    #[strum(to_string = "with GPUs in different cliques")]
    MixedCliques,
    #[strum(to_string = "with a changed clique")]
    CliqueChanged,
    #[strum(to_string = "with no fabric")]
    NoFabric,
    #[strum(to_string = "without a working GPU driver")]
    NoDriver,
    #[strum(to_string = "with an unhealthy fabric")]
    FabricUnhealthy,
    #[strum(to_string = "left to NVIDIA's daemon")]
    LeftToNvidia,
    #[strum(to_string = "without NVIDIA's plugin")]
    NoNvidiaPlugin,
    #[strum(to_string = "without the label nvidia.com/gpu.clique")]
    NoCliqueLabel,
    #[strum(to_string = "with a leftover Pod of the DaemonSet cliquet-daemon")]
    LeftoverDaemon,
    #[strum(to_string = "having the daemon replaced")]
    DaemonUpgrade,
    #[strum(to_string = "unable to prepare claims")]
    CannotPrepare,
    #[strum(to_string = "with an IMEX that cannot be asked")]
    ImexUnknown,
    #[strum(to_string = "without the daemon")]
    NoDaemon,
    #[strum(to_string = "with a failed IMEX")]
    ImexFailed,
    /// It has prepared a claim of a domain that the ledger does not list.
    #[strum(to_string = "in use")]
    UnlistedClaim,
    #[strum(to_string = "without a slot in the shared IMEX domain")]
    NoSharedSlot,
    #[strum(to_string = "with a container toolkit that lacks ignore-imex-channel-requests")]
    ChannelLeak,
    #[strum(to_string = "with CDI turned off")]
    NoCdi,
}

impl NodeProblem {
    pub fn of_fabric(state: FabricState) -> Option<Self> {
        match state {
            FabricState::Healthy => None,
            FabricState::Registering => Some(Self::FabricRegistering),
            FabricState::Mixed => Some(Self::MixedCliques),
            FabricState::Changed => Some(Self::CliqueChanged),
            FabricState::Absent => Some(Self::NoFabric),
            FabricState::Unknown => Some(Self::NoDriver),
            FabricState::Unhealthy => Some(Self::FabricUnhealthy),
        }
    }

    /// Whether it only shows that the node is at work.
    pub fn is_sign_of_work(self) -> bool {
        matches!(self, Self::LeftToNvidia | Self::DaemonUpgrade | Self::UnlistedClaim)
    }
}
