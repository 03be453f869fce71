//! Which nodes of which racks are tested, and what is known against the others. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use cliquet_api::intent::excerpt;
use cliquet_api::words::counted;
use cliquet_planner::report::overview::{CliqueView, NodeUse, NodeView, Overview};

use crate::report::{Entry, Finding, Verdict};
use crate::status::picture::short_id;

const CURE: &str = "Run kubectl cliquet doctor, which says how to mend it.";

pub struct Rack<'a> {
    /// Empty for the nodes that have yet to find theirs.
    pub id: &'a str,
    /// The group's nodes, or none if the rack is skipped.
    pub nodes: Vec<&'a NodeView>,
    pub checks: Vec<Entry>,
}

/// `served` are the nodes that have a Pod of the plugin.
pub fn choose<'a>(
    overview: &'a Overview,
    served: &BTreeSet<String>,
    named: &[String],
    most: usize,
) -> Result<Vec<Rack<'a>>> {
    let is_called = |clique: &CliqueView, name: &String| {
        clique.id == *name || short_id(&clique.id).as_ref() == Some(name)
    };
    for name in named {
        let is_known = overview.cliques.iter().any(|clique| is_called(clique, name));
        ensure!(is_known, "there is no rack {}; kubectl get cliques lists them", excerpt(name));
    }
    let wanted =
        overview.cliques.iter().filter(|it| named.is_empty() || named.iter().any(|name| is_called(it, name)));
    let mut lost = rackless(overview, served);
    if !named.is_empty() {
        // They may or may not belong to a rack that was named.
        lost.retain(|entry| entry.finding.verdict == Verdict::Fail);
        lost.iter_mut().for_each(|entry| entry.finding.verdict = Verdict::Warn);
    }
    let lost = (!lost.is_empty()).then_some(Rack { id: "", nodes: Vec::new(), checks: lost });
    Ok(wanted.map(|clique| choose_nodes(clique, most)).chain(lost).collect())
}

fn rackless(overview: &Overview, served: &BTreeSet<String>) -> Vec<Entry> {
    let known: BTreeSet<_> = overview.nodes().chain(&overview.outside).map(|node| &node.name).collect();
    let silent: Vec<_> = served.iter().filter(|node| !known.contains(node)).collect();
    let silence =
        (!silent.is_empty()).then(|| Finding::fail("cliquet-plugin reports nothing", CURE).on(silent));
    faults(&overview.outside)
        .into_iter()
        .chain(silence.map(|finding| Entry { check: "Nodes", finding }))
        .collect()
}

fn choose_nodes(clique: &CliqueView, most: usize) -> Rack<'_> {
    let mut checks = faults(&clique.nodes);
    let mut nodes: Vec<_> = clique.nodes.iter().filter(|node| node.state == NodeUse::Free).collect();
    let free = format!("{} of {} free", nodes.len(), counted(clique.nodes.len(), "node"));
    nodes.truncate(most);
    let finding = if nodes.len() >= 2 {
        Finding::pass(format!("{free}, and {} tested", nodes.len()))
    } else {
        nodes.clear();
        Finding::skipped(match clique.nodes.iter().filter(|node| node.state != NodeUse::Sick).count() {
            ..2 => format!("it takes two nodes in service to test a connection: {free}"),
            _ => format!("the rack is full: {free}"),
        })
    };
    checks.push(Entry { check: "Room", finding });
    Rack { id: &clique.id, nodes, checks }
}

fn faults(nodes: &[NodeView]) -> Vec<Entry> {
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| node.state == NodeUse::Sick) {
        faults
            .entry((!node.is_broken, node.problem.as_deref().unwrap_or_default()))
            .or_default()
            .push(&node.name);
    }
    let entry = |((is_set_aside, problem), nodes): ((bool, &str), Vec<_>)| {
        let finding = if is_set_aside { Finding::skipped(problem) } else { Finding::fail(problem, CURE) };
        Entry { check: "Nodes", finding: finding.on(nodes) }
    };
    faults.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overview(racks: &[&[NodeUse]]) -> Overview {
        let node = |(number, state): (usize, &NodeUse)| NodeView {
            name: format!("n{number}"),
            state: *state,
            is_broken: *state == NodeUse::Sick,
            ..NodeView::default()
        };
        let clique = |(number, states): (usize, &&[NodeUse])| CliqueView {
            id: format!("r.{number}"),
            nodes: states.iter().enumerate().map(node).collect(),
            ..CliqueView::default()
        };
        Overview { cliques: racks.iter().enumerate().map(clique).collect(), ..Overview::default() }
    }

    #[test]
    fn only_free_nodes_are_taken_and_a_broken_one_fails_even_a_full_rack() {
        use NodeUse::*;
        let overview =
            overview(&[&[Domain, Free, Busy, Reserved, Free, Free], &[Domain, Free, Sick], &[Free]]);
        let racks = choose(&overview, &BTreeSet::new(), &[], 2).unwrap();
        let names = |rack: &Rack| Vec::from_iter(rack.nodes.iter().map(|node| node.name.as_str())).join(" ");
        assert_eq!(Vec::from_iter(racks.iter().map(names)), ["n1 n4", "", ""]);
        let [broken, full] = [0, 1].map(|check| &racks[1].checks[check].finding);
        assert_eq!(
            (broken.verdict, &*broken.nodes[0], full.verdict),
            (Verdict::Fail, "n2", Verdict::Skipped)
        );
        let named = |name: &str| choose(&overview, &BTreeSet::new(), &[name.into()], 2);
        assert_eq!(named("r.2").unwrap().len(), 1);
        assert!(named("r.9").err().unwrap().to_string().contains("r.9"));
    }

    #[test]
    fn no_node_is_left_out_in_silence() {
        let mut overview = overview(&[&[NodeUse::Free, NodeUse::Free, NodeUse::Sick]]);
        overview.cliques[0].nodes[2].is_broken = false;
        let first_findings = |named: &[String]| {
            let racks = choose(&overview, &["n0".into(), "mute".into()].into(), named, 2).unwrap();
            Vec::from_iter(
                racks.iter().map(|it| &it.checks[0].finding).map(|it| (it.verdict, it.nodes.concat())),
            )
        };
        assert_eq!(first_findings(&[]), [(Verdict::Skipped, "n2".into()), (Verdict::Fail, "mute".into())]);
        assert_eq!(first_findings(&["r.0".into()])[1], (Verdict::Warn, "mute".into()));
    }
}
