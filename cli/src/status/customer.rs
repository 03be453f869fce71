//! `status` with the rights of one namespace.

use cliquet_api::names::GPU;
use cliquet_api::resources::RackShape;
use cliquet_api::words::counted;
use cliquet_planner::report::overview::{Overview, WaitingGroup};
use cliquet_planner::report::{Holdings, QuotaUse};
use jiff::Timestamp;
use serde::Serialize;

use super::holdings::limits;
use super::picture::queue;
use crate::output::Screen;

const UNSEEN: &str = "Only an administrator can see the racks, what is free in them, and the idle GPUs that are kept for this namespace.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnPart<'a> {
    namespace: &'a str,
    used_gpus: i64,
    nodes: usize,
    domains: usize,
    quotas: Vec<QuotaUse>,
    /// Of the rack with the most nodes.
    largest_rack: Option<&'a RackShape>,
    queue: Vec<WaitingGroup>,
    gaps: [&'static str; 1],
}

impl<'a> OwnPart<'a> {
    pub fn of(mut overview: Overview, namespace: &'a str, shapes: &'a [RackShape]) -> Self {
        let Holdings { used_gpus, nodes, domains, quotas, .. } =
            overview.namespaces.remove(namespace).unwrap_or_default();
        let largest_rack = shapes.iter().max_by_key(|it| it.nodes);
        Self {
            namespace,
            used_gpus,
            nodes,
            domains,
            quotas,
            largest_rack,
            queue: overview.queue,
            gaps: [UNSEEN],
        }
    }

    pub fn text(&self, now: Timestamp, screen: Screen) -> String {
        let (gpus, domains, nodes) =
            (counted(self.used_gpus, "GPU"), counted(self.domains, "domain"), counted(self.nodes, "node"));
        let rack = self.largest_rack.map(|RackShape { nodes, allocatable, .. }| {
            let gpus = allocatable.get(GPU).map_or("0", String::as_str);
            format!("The largest rack has {}, of {gpus} GPUs each.", counted(*nodes, "node"))
        });
        let lines = [
            Some(format!("The namespace {} uses {gpus}, and has {domains} on {nodes}.", self.namespace)),
            (!self.quotas.is_empty()).then(|| format!("Its quota: {}.", limits(&self.quotas))),
            rack,
        ];
        let text = String::from_iter(lines.iter().flatten().map(|line| screen.wrap(0, line)));
        format!("{text}{}\nNote: {}", queue(&self.queue, true, now, screen), screen.wrap(6, UNSEEN))
    }
}
