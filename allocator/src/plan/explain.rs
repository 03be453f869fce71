//! Why Pods that fit nowhere wait, in numbers and names.

use std::collections::BTreeMap;

use cliquet_api::names::annotation;

use super::fit::{NO_CHANNEL, Outlook, Packing};
use super::notices::{Obstacle, counted};
use super::search::Search;

impl<'r, 'a> Search<'r, 'a> {
    pub fn explain(&self, roomiest: Option<&'a str>, is_placed: bool) -> Obstacle {
        let Some(best) = roomiest else {
            return Obstacle::new("NoRoom", "no node is in a clique; see kubectl get fabricnodes");
        };
        let (given, pods) = (self.base.seats.len(), self.needs.len());
        let ideal = self.whole(best, Outlook::Ideal).or_else(|| self.best(Outlook::Ideal)).or_else(|| {
            self.cliques()
                .map(|clique| self.pack(clique, Outlook::Ideal))
                .max_by_key(|packing| packing.seats.len())
        });
        let seated = ideal.as_ref().map_or(0, |ideal| ideal.seats.len() - given);
        let (used, gpus) = ideal.as_ref().map_or((0, 0), |ideal| extent(ideal, given));
        let nodes = if seated == 0 { pods } else { (pods * used).div_ceil(seated) };
        let each = if gpus > 0 { format!(" with {}", counted(gpus, "GPU")) } else { String::new() };

        // Every Pod that is left over must be of a kind that fits on some node, or its size is not the trouble.
        let is_only_too_many = seated < pods && self.fits_somewhere(seated);
        if is_only_too_many && self.confined_to.is_none() {
            let is_spread = self.needs.iter().any(|need| !need.shape.spread.is_empty());
            let under = if is_spread { " under their topology spread" } else { "" };
            let message = format!(
                "its {} need {}{each} in one clique, but the largest offers {used}{under}; {} splits a workload into several domains",
                counted(pods, "Pod"),
                counted(nodes, "node"),
                annotation::SEGMENT_SIZE
            );
            return Obstacle::new("TooLarge", message);
        }
        let lacks_channel = |clique: &&str| {
            self.cluster
                .hosts
                .in_clique(clique)
                .any(|host| self.base.check_host(host, Outlook::Now) == Err(NO_CHANNEL))
        };
        let mut exhausted = self.cliques().filter(lacks_channel);
        if let Some(clique) = exhausted.next().filter(|_| self.room(best, Outlook::Now) == 0) {
            return self.base.no_channel(clique);
        }
        let stuck = self.pack(best, Outlook::Now).seats.len() - given;
        let (free, others) = self.tally(best, if seated < pods && !is_only_too_many { seated } else { 0 });
        let mut message = match self.confined_to {
            Some(_) if is_placed => format!(
                "needs {}{each} in its clique, {best}, which has {free}{others}",
                counted(nodes, "more node")
            ),
            _ => format!(
                "needs {}{each} in one clique; the best, {best}, has {free}{others}",
                counted(nodes, "node")
            ),
        };
        if free >= nodes {
            message += &format!(", but only {stuck} of its {} fit on them", counted(pods, "Pod"));
        }
        Obstacle::new("NoRoom", message)
    }

    fn fits_somewhere(&self, position: usize) -> bool {
        let mut hosts = self.cliques().flat_map(|clique| self.cluster.hosts.in_clique(clique));
        hosts.any(|host| self.base.check(self.needs[position], host, Outlook::Ideal).is_ok())
    }

    /// How many nodes would take one of the Pods, and what is the matter with the rest.
    fn tally(&self, clique: &str, position: usize) -> (usize, String) {
        let mut counts = BTreeMap::<_, usize>::new();
        for host in self.cluster.hosts.in_clique(clique) {
            *counts
                .entry(
                    self.base.check(self.needs[position], host, Outlook::Now).err().map(|it| it.to_string()),
                )
                .or_default() += 1;
        }
        let free = counts.remove(&None).unwrap_or_default();
        let parts: Vec<_> =
            counts.into_iter().filter_map(|(why, count)| Some(format!("{count} {}", why?))).collect();
        (free, if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) })
    }
}

/// The nodes that the seats from `first` on take, and the most GPUs that they take on one.
fn extent(packing: &Packing, first: usize) -> (usize, i64) {
    let mut gpus = BTreeMap::<_, i64>::new();
    for (need, host) in &packing.seats[first..] {
        *gpus.entry(host.id).or_default() += need.gpus(host);
    }
    (gpus.len(), gpus.into_values().max().unwrap_or_default())
}
