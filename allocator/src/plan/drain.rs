//! Saving up nodes for a group that smaller ones keep overtaking.
//!
//! Saved nodes stand idle, so the choice of clique decides what fairness costs. The one with the most free
//! nodes is a poor choice, as it tends to hold many small jobs, the last of which ends late.

use std::cmp::Reverse;

use super::fit::Outlook;
use super::preempt::victims;
use super::search::Search;
use crate::cluster::Host;

impl<'a> Search<'_, 'a> {
    /// The clique in which the fewest groups must end. Only a better one replaces the current, so waiting ends.
    pub fn clique_to_drain(&self, current: Option<&str>) -> Option<&'a str> {
        let ranked = self.cliques().filter_map(|clique| {
            Some((
                self.endings_needed(clique)?,
                Some(clique) != current,
                Reverse(self.room(clique, Outlook::Now)),
                clique,
            ))
        });
        ranked.min().map(|(.., clique)| clique)
    }

    fn endings_needed(&self, clique: &str) -> Option<usize> {
        let mut units = self.units_below(clique, i32::MAX);
        units.sort_by_cached_key(|unit| Reverse((unit.gpus(), unit.pods.len())));
        // What is left when all have ended, such as a DaemonSet's domain, stays for good.
        self.whole(clique, Outlook::After(&victims(&units)))?;
        let counts: Vec<_> = (0..=units.len()).collect();
        Some(counts.partition_point(|count| {
            self.whole(clique, Outlook::After(&victims(&units[..*count]))).is_none()
        }))
    }

    /// The nodes of that clique that no other domain holds, and that the Pods could use.
    pub fn nodes_to_save(&self, clique: &str) -> Vec<&'a Host> {
        let is_useful = |host: &&'a Host| {
            self.base.check_host(host, Outlook::Now).is_ok()
                && self.needs.iter().any(|need| self.base.check(need, host, Outlook::Drained).is_ok())
        };
        self.cluster.hosts.in_clique(clique).filter(is_useful).collect()
    }
}
