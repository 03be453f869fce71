//! Meters what each namespace has of the racks.

mod counters;
mod meter;
mod record;
mod route;

pub(super) use counters::Counters;
pub(super) use meter::{Rates, rates};
pub(super) use record::keep_meter;
pub use route::meter_route;
