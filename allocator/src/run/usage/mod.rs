//! Meters what each namespace has of the racks.

mod counters;
mod meter;
mod record;

pub(super) use counters::Counters;
pub(super) use meter::{Rates, rates};
pub(super) use record::keep_meter;
