//! The custom resources. Their doc comments become the descriptions in the CRDs.

mod clique;
mod compute_domain;
mod condition;
mod drain;
mod fabric_node;
mod fleet;
mod gang;
mod moves;
mod reservation;

pub use clique::{
    Clique, CliqueSpec, CliqueStatus, DaemonUpgrade, DomainAuthority, Isolation, LedgerDomain, LedgerMember,
    MemberIdentity, SHARED_DOMAIN,
};
pub use compute_domain::{
    AllocationMode, ChannelSpec, ComputeDomain, ComputeDomainSpec, ComputeDomainStatus, DomainNode,
    Readiness, TemplateName,
};
pub use condition::PlainCondition;
pub use drain::{Drain, DrainSpec};
pub use fabric_node::{
    DEFAULT_CHANNEL_COUNT, DriverFacts, FabricHealth, FabricNode, FabricNodeSpec, FabricNodeStatus,
    FabricState, ImexState, ImexStatus, InheritedDomain,
};
pub use fleet::{FLEET, Fleet, FleetSpec, RackShape};
pub use gang::{Gang, GangAttempt, GangPhase, GangSegment, GangSpec};
pub use moves::{Move, MoveCause, MovePhase, MoveSpec};
pub use reservation::{DomainReservation, ReservedNode};
