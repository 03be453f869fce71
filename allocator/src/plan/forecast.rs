//! What a plan would decide, for `kubectl cliquet plan`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::{Planner, Settings};
use crate::cluster::Cluster;
use crate::model::Key;

/// What would become of one group's waiting Pods.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Forecast {
    /// The domain.
    #[serde(skip)]
    pub domain: Key,
    /// The clique that it would have, now or once there is room.
    pub clique: Option<String>,
    /// Its nodes there.
    pub nodes: BTreeSet<String>,
    /// The Pods that it would evict, as `namespace/name`.
    pub victims: BTreeSet<String>,
    /// The reason of the Event that it would get, if it had to wait.
    pub reason: Option<&'static str>,
    /// That Event's message.
    pub message: Option<String>,
}

/// Plans once for all domains as a new leader would, but waits for no further Pods, and writes nothing.
pub fn forecast(cluster: &mut Cluster, settings: Settings, now: Timestamp) -> Vec<Forecast> {
    cluster.touch_all();
    let changes = cluster.take_changes();
    Planner { is_forecast: true, ..Planner::new(settings) }.plan(cluster, changes, now).forecasts
}
