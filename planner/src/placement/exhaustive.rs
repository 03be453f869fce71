//! Tries every way to spread Pods over nodes, for those that first fit could not seat.
//!
//! It fills one node after another. What is left for the later nodes is only a count for each batch, so a
//! dead end is known when it comes up again, and a large group of a few kinds takes few steps. Rules that
//! span nodes are checked once all Pods have a node.

use std::collections::HashSet;

use super::batches::Batch;
use super::effort::CutOff;
use super::filters::Trial;
use super::request::Seat;
use crate::capacity::When;
use crate::model::Bulk;
use crate::snapshot::NodeInfo;

const FEW_BATCHES: usize = 4;

/// The most that some nodes could take, which is more than they can take together.
#[derive(Clone)]
struct Ceiling {
    pods_by_batch: Vec<usize>,
    bulk: Bulk,
}

pub(super) struct Exhaustive<'s, 't, 'a> {
    trial: &'t Trial<'t, 'a>,
    /// The Pods that had their nodes before.
    base: &'s [Seat<'t, 'a>],
    batches: &'s [Batch<'t, 'a>],
    nodes: &'s [&'a NodeInfo],
    when: When<'s>,
    /// For the nodes from each position on.
    ceilings: Vec<Ceiling>,
    /// How many Pods of each batch have no node yet.
    left: Vec<usize>,
    /// The others, by the positions of their batch and node.
    seated: Vec<(usize, usize)>,
    dead_ends: HashSet<(usize, Vec<usize>)>,
    /// How often all had a node, and a rule that spans nodes was broken.
    rejections: usize,
    last_step: usize,
}

type Found<'t, 'a> = Result<Option<Vec<Seat<'t, 'a>>>, CutOff>;

impl<'s, 't, 'a> Exhaustive<'s, 't, 'a> {
    /// `base`, and a seat for each further Pod.
    pub fn search(
        trial: &'t Trial<'t, 'a>,
        base: &'s [Seat<'t, 'a>],
        batches: &'s [Batch<'t, 'a>],
        nodes: &'s [&'a NodeInfo],
        when: When<'s>,
    ) -> Found<'t, 'a> {
        let (ceilings, seated, dead_ends) = Default::default();
        let left = batches.iter().map(Batch::len).collect();
        let last_step = trial.effort.last_step_of_new_search();
        let mut it = Self {
            trial,
            base,
            batches,
            nodes,
            when,
            ceilings,
            left,
            seated,
            dead_ends,
            rejections: 0,
            last_step,
        };
        it.measure_ceilings()?;
        it.fill_from(0)
    }

    fn measure_ceilings(&mut self) -> Result<(), CutOff> {
        let mut ceiling = Ceiling { pods_by_batch: vec![0; self.batches.len()], bulk: Bulk::default() };
        self.ceilings.push(ceiling.clone());
        for &node in self.nodes.iter().rev() {
            for (batch, most) in self.batches.iter().zip(&mut ceiling.pods_by_batch) {
                // The ceilings alone settle most searches, so those of a few kinds of Pod are free.
                if self.batches.len() > FEW_BATCHES {
                    self.spend(1)?;
                }
                let mut here = self.base_on(node);
                for &pod in batch {
                    if !self.trial.may_pass(pod, node, &here, self.when) {
                        break;
                    }
                    here.push((pod, node));
                    *most += 1;
                }
            }
            ceiling.bulk = ceiling.bulk.plus(self.trial.free_on(node, self.base, self.when));
            self.ceilings.push(ceiling.clone());
        }
        self.ceilings.reverse();
        Ok(())
    }

    fn base_on(&self, node: &NodeInfo) -> Vec<Seat<'t, 'a>> {
        self.base.iter().copied().filter(|(_, at)| at.id == node.id).collect()
    }

    /// Seats those that are left on the nodes from this position on.
    fn fill_from(&mut self, node: usize) -> Found<'t, 'a> {
        if self.left.iter().all(|count| *count == 0) {
            return self.confirm();
        }
        let (ceiling, left) = (&self.ceilings[node], self.batches.iter().zip(&self.left));
        let bulk = Bulk::sum(left.map(|(batch, count)| batch[0].least_bulk.times(*count)));
        let is_possible = self.left.iter().zip(&ceiling.pods_by_batch).all(|(count, most)| count <= most)
            && bulk.is_within(ceiling.bulk);
        let state = (node, self.left.clone());
        if !is_possible || self.dead_ends.contains(&state) {
            return Ok(None);
        }
        let rejections = self.rejections;
        let found = self.fill(node, 0, &mut self.base_on(self.nodes[node]))?;
        // A rejection may be the fault of the earlier nodes.
        if rejections == self.rejections {
            self.dead_ends.insert(state);
        }
        Ok(found)
    }

    /// Tries each set of further Pods on a node, from the batches that start at `first`. The fullest goes first.
    fn fill(&mut self, node: usize, first: usize, here: &mut Vec<Seat<'t, 'a>>) -> Found<'t, 'a> {
        for batch in first..self.batches.len() {
            let pods = &self.batches[batch];
            let Some(&pod) = pods.get(pods.len() - self.left[batch]) else { continue };
            self.spend(1)?;
            if !self.trial.may_pass(pod, self.nodes[node], here, self.when) {
                continue;
            }
            self.left[batch] -= 1;
            self.seated.push((batch, node));
            here.push((pod, self.nodes[node]));
            if let Some(found) = self.fill(node, batch, here)? {
                return Ok(Some(found));
            }
            here.pop();
            self.seated.pop();
            self.left[batch] += 1;
        }
        self.fill_from(node + 1)
    }

    /// Puts them all through every filter. Like the scheduler, it tries a Pod again when another has its node.
    fn confirm(&mut self) -> Found<'t, 'a> {
        let mut waiting = Vec::new();
        for (position, batch) in self.batches.iter().enumerate() {
            let nodes = self.seated.iter().filter(|(batch, _)| *batch == position);
            waiting.extend(batch.iter().copied().zip(nodes.map(|(_, node)| self.nodes[*node])));
        }
        let mut all = self.base.to_vec();
        while !waiting.is_empty() {
            let before = waiting.len();
            self.spend(before)?;
            waiting.retain(|&(pod, node)| {
                self.trial.check(pod, node, &all, self.when).map(|()| all.push((pod, node))).is_err()
            });
            if waiting.len() == before {
                self.rejections += 1;
                return Ok(None);
            }
        }
        Ok(Some(all))
    }

    fn spend(&self, steps: usize) -> Result<(), CutOff> {
        self.trial.effort.spend(steps, self.last_step)
    }
}
