//! Which nodes of which racks are tested, and what is known against the others. No I/O.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cliquet_allocator::plan::overview::{CliqueView, NodeUse, NodeView, Overview};
use cliquet_api::intent::excerpt;
use cliquet_api::words::counted;

use crate::report::{Entry, Finding};
use crate::status::picture::short_id;

const CURE: &str = "Run kubectl cliquet doctor, which says how to mend it.";

pub struct Rack<'a> {
    /// Empty for the nodes that have yet to find theirs.
    pub id: &'a str,
    /// The group's nodes, or none if the rack is skipped.
    pub nodes: Vec<&'a NodeView>,
    pub checks: Vec<Entry>,
}

pub fn choose<'a>(overview: &'a Overview, named: &[String], most: usize) -> Result<Vec<Rack<'a>>> {
    let is_called = |clique: &CliqueView, name: &String| {
        clique.id == *name || short_id(&clique.id).as_ref() == Some(name)
    };
    for name in named {
        let is_known = overview.cliques.iter().any(|clique| is_called(clique, name));
        ensure!(is_known, "there is no rack {}; kubectl get cliques lists them", excerpt(name));
    }
    let wanted =
        overview.cliques.iter().filter(|it| named.is_empty() || named.iter().any(|name| is_called(it, name)));
    let lost = Some(faults(&overview.outside)).filter(|faults| named.is_empty() && !faults.is_empty());
    let lost = lost.map(|checks| Rack { id: "", nodes: Vec::new(), checks });
    Ok(wanted.map(|clique| choose_nodes(clique, most)).chain(lost).collect())
}

fn choose_nodes(clique: &CliqueView, most: usize) -> Rack<'_> {
    let (mut checks, all) = (faults(&clique.nodes), clique.nodes.len());
    let mut nodes: Vec<_> = clique.nodes.iter().filter(|node| node.state == NodeUse::Free).collect();
    let free = format!("{} of {} free", nodes.len(), counted(all, "node"));
    nodes.truncate(most);
    // A node alone has no peer to connect to.
    let finding = if nodes.len() < all.min(2) {
        nodes.clear();
        Finding::skipped(format!("the rack is full: {free}"))
    } else {
        Finding::pass(format!("{free}, and {} tested", nodes.len()))
    };
    checks.push(Entry { check: "Room", finding });
    Rack { id: &clique.id, nodes, checks }
}

fn faults(nodes: &[NodeView]) -> Vec<Entry> {
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| node.is_broken) {
        faults.entry(node.problem.as_deref().unwrap_or_default()).or_default().push(&node.name);
    }
    faults
        .into_iter()
        .map(|(problem, nodes)| Entry { check: "Nodes", finding: Finding::fail(problem, CURE).on(nodes) })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Verdict;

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
        let racks = choose(&overview, &[], 2).unwrap();
        let names = |rack: &Rack| Vec::from_iter(rack.nodes.iter().map(|node| node.name.as_str())).join(" ");
        assert_eq!(Vec::from_iter(racks.iter().map(names)), ["n1 n4", "", "n0"]);
        let [broken, full] = [0, 1].map(|check| &racks[1].checks[check].finding);
        assert_eq!(
            (broken.verdict, &*broken.nodes[0], full.verdict),
            (Verdict::Fail, "n2", Verdict::Skipped)
        );
        assert_eq!(choose(&overview, &["r.2".into()], 2).unwrap().len(), 1);
        assert!(choose(&overview, &["r.9".into()], 2).err().unwrap().to_string().contains("r.9"));
    }
}
