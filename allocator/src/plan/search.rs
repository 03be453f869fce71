//! Finding the clique for a set of Pods.

use std::cmp::Reverse;

use super::fit::{Need, Outlook, Packing};
use crate::cluster::{Cluster, Host};

/// Which of the cliques that fit to take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Taste {
    /// It leaves the large gaps for large groups.
    Tightest,
    /// It leaves room for Pods that nothing announced.
    Emptiest,
}

/// Some Pods that must all go into one clique.
pub(super) struct Search<'r, 'a> {
    pub cluster: &'a Cluster,
    pub uid: &'a str,
    /// The seats that are given already.
    pub base: Packing<'r, 'a>,
    /// From the hardest to the easiest, and never empty.
    pub needs: Vec<&'r Need<'a>>,
    /// The only clique allowed, if there is one.
    pub confined_to: Option<&'a str>,
    /// In order, the only cliques worth a look, if not all are.
    pub among: Option<&'r [&'a str]>,
    /// The clique to stay with if it fits.
    pub favourite: Option<&'a str>,
    pub taste: Taste,
}

impl<'r, 'a> Search<'r, 'a> {
    pub fn cliques(&self) -> Box<dyn Iterator<Item = &'a str> + 'r> {
        let all = &self.cluster.hosts.cliques;
        match (self.confined_to, self.among) {
            (Some(only), _) => Box::new(all.contains_key(only).then_some(only).into_iter()),
            (None, Some(some)) => Box::new(some.iter().copied()),
            (None, None) => Box::new(all.keys().map(String::as_str)),
        }
    }

    /// The clique with the most nodes for the hardest Pod. If none has any, the first that it could ever use.
    pub fn roomiest(&self) -> Option<&'a str> {
        let rooms = self.cliques().map(|clique| (clique, self.room(clique, Outlook::Now)));
        match rooms.min_by_key(|(_, room)| Reverse(*room))? {
            (first, 0) => self.cliques().find(|clique| self.room(clique, Outlook::Ideal) > 0).or(Some(first)),
            (clique, _) => Some(clique),
        }
    }

    /// How many of a clique's nodes would take the hardest Pod.
    pub fn room(&self, clique: &str, outlook: Outlook) -> usize {
        self.cluster
            .hosts
            .in_clique(clique)
            .filter(|host| self.base.check(self.needs[0], host, outlook).is_ok())
            .count()
    }

    /// The best clique that takes them all, and their seats in it.
    pub fn best(&self, outlook: Outlook) -> Option<Packing<'r, 'a>> {
        let gpus = self.needs.iter().fold(0i64, |sum, need| sum.saturating_add(need.shape.request.gpus()));
        let could_fit = |clique: &&str| {
            let open = self
                .cluster
                .hosts
                .in_clique(clique)
                .filter(|host| self.base.check_host(host, outlook).is_ok());
            let spare =
                |host: &Host| if matches!(outlook, Outlook::Now) { free_gpus(host) } else { all_gpus(host) };
            open.map(spare).fold(0, i64::saturating_add) >= gpus
        };
        let favourite = self.favourite.filter(|it| self.confined_to.is_none_or(|only| only == *it));
        favourite.filter(could_fit).and_then(|clique| self.whole(clique, outlook)).or_else(|| {
            let mut others: Vec<_> =
                self.cliques().map(|clique| (clique, self.room(clique, outlook))).collect();
            others.retain(|(_, room)| *room > 0);
            others.sort_by_key(
                |(_, room)| if self.taste == Taste::Tightest { *room } else { usize::MAX - room },
            );
            others
                .into_iter()
                .map(|(clique, _)| clique)
                .filter(could_fit)
                .find_map(|it| self.whole(it, outlook))
        })
    }

    pub fn whole(&self, clique: &str, outlook: Outlook) -> Option<Packing<'r, 'a>> {
        Some(self.pack(clique, outlook))
            .filter(|packing| packing.seats.len() == self.base.seats.len() + self.needs.len())
    }

    /// Seats Pods until one does not fit: first fit, largest first.
    pub fn pack(&self, clique: &str, outlook: Outlook) -> Packing<'r, 'a> {
        let (mut packing, hosts) = (self.base.clone(), hosts_in_order(self.cluster, clique, self.uid));
        let _ = self.needs.iter().all(|need| packing.seat(need, &hosts, outlook));
        packing
    }
}

/// The group's own nodes, those with Pods first. Then the freest of the others, so that it takes as few as it can,
/// or where nodes are shared the fullest, so that whole ones are left.
pub(super) fn hosts_in_order<'a>(cluster: &'a Cluster, clique: &str, uid: &str) -> Vec<&'a Host> {
    let mut hosts: Vec<_> = cluster.hosts.in_clique(clique).collect();
    hosts.sort_by_cached_key(|host| {
        let is_own = host.is_held_by(uid);
        let is_occupied = is_own && host.residents.iter().any(|pod| pod.enrolment.is_some());
        let preference = if host.is_shared() { free_gpus(host) } else { -free_gpus(host) };
        (!is_own, !is_occupied, host.rivals(uid).next().is_some(), preference, host.holders.is_empty())
    });
    hosts
}

fn all_gpus(host: &Host) -> i64 {
    host.node.as_ref().map_or(0, |node| node.allocatable.gpus())
}

fn free_gpus(host: &Host) -> i64 {
    all_gpus(host).saturating_sub(host.used.gpus()).max(0)
}
