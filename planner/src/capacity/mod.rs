//! What is free, now or once some Pods have gone, and every reason why a node is taken.

mod drafts;
mod isolation;
mod overlay;
mod reservation;
mod rules;
mod when;

pub(crate) use drafts::Drafts;
pub(crate) use isolation::{channels_to_give, enter, no_channel, settle_isolation, take_public_key};
pub(crate) use overlay::{Capacity, IncomingPod, Promises};
pub(crate) use reservation::{Claimant, Reservation, reservations_on};
pub(crate) use rules::GangRules;
pub(crate) use when::{Gone, When, is_ending, pods_of_entry};
