//! Choosing racks, and summing them up where they are too many to draw.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use cliquet_api::intent::excerpt;
use cliquet_api::words::counted;
use cliquet_planner::report::overview::{CliqueView, NodeUse, NodeView, Overview};

use crate::output::{Screen, harmless};

const BRANCHES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Filter {
    /// Only this rack: by its clique's id, that id as status shortens it, a node, or a switch above it; may be repeated
    #[arg(long, value_name = "NAME")]
    rack: Vec<String>,
    /// Only the racks with a node that takes no groups
    #[arg(long)]
    problems: bool,
}

/// Whether a name is a rack's id, that id shortened, or one of its nodes.
pub fn is_called(clique: &CliqueView, name: &str) -> bool {
    let is_short = name
        .split_once("..")
        .is_some_and(|(start, end)| clique.id.starts_with(start) && clique.id.ends_with(end));
    clique.id == name || is_short || clique.nodes.iter().any(|node| node.name == name)
}

pub fn has_problem(clique: &CliqueView) -> bool {
    clique.nodes.iter().any(|node| node.state == NodeUse::Sick)
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.rack.is_empty() && !self.problems
    }

    /// What is left also says what fits in those racks, and who is in them.
    pub fn apply(&self, overview: &mut Overview) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let matches = |it: &CliqueView, name: &String| {
            is_called(it, name) || it.network.iter().flatten().any(|own| own == name)
        };
        for name in &self.rack {
            ensure!(
                overview.cliques.iter().any(|it| matches(it, name)),
                "--rack {} is no rack, node or switch",
                excerpt(name)
            );
        }
        overview.cliques.retain(|it| {
            (self.rack.is_empty() || self.rack.iter().any(|name| matches(it, name)))
                && (!self.problems || has_problem(it))
        });
        overview.outside.retain(|_| self.rack.is_empty());
        let rooms = || overview.cliques.iter().map(CliqueView::room);
        overview.largest_group = rooms().min_by_key(|it| Reverse((it.nodes, it.gpus))).unwrap_or_default();
        overview.most_gpus = rooms().min_by_key(|it| Reverse((it.gpus, it.nodes))).unwrap_or_default();
        let domains = overview.cliques.iter().flat_map(|it| &it.nodes).flat_map(|node| &node.domains);
        let present = BTreeSet::from_iter(domains.filter_map(|it| it.split('/').next()));
        overview.namespaces.retain(|name, _| present.contains(name.as_str()));
        Ok(())
    }
}

/// A row for each branch of the narrowest level that has few enough.
pub fn by_branch(overview: &Overview, screen: Screen) -> String {
    let grouped = |depth: usize| {
        let mut branches = BTreeMap::<_, Vec<_>>::new();
        for clique in &overview.cliques {
            let steps =
                clique.network.iter().take(depth).map(|it| harmless(it.as_deref().unwrap_or("unknown")));
            branches.entry(Vec::from_iter(steps).join(" > ")).or_default().push(clique);
        }
        branches
    };
    let depths = (0..=overview.network_levels.len()).rev();
    let branches = depths.map(grouped).find(|all| all.len() <= BRANCHES_SHOWN).unwrap_or_default();
    let width = branches.keys().map(|name| name.chars().count()).fold(6, usize::max);
    let mut text = format!("{:width$}  RACKS  EMPTY  FREE NODES  FREE GPUS    SICK NODES\n", "BRANCH");
    for (name, racks) in branches {
        let sum = |of: fn(&NodeView) -> i64| racks.iter().flat_map(|it| &it.nodes).map(of).sum::<i64>();
        let empty = racks.iter().filter(|it| it.room().nodes == it.nodes.len()).count();
        let nodes = format!("{}/{}", sum(|it| (it.state == NodeUse::Free).into()), sum(|_| 1));
        let (gpus, sick) = (
            format!("{}/{}", sum(|it| it.free_gpus), sum(|it| it.gpus)),
            sum(|it| (it.state == NodeUse::Sick).into()),
        );
        let name = if name.is_empty() { "all" } else { &name };
        text += &format!("{name:width$}  {:<5}  {empty:<5}  {nodes:10}  {gpus:11}  {sick}\n", racks.len());
    }
    let hint = format!(
        "{} are too many to draw. Choose some with --rack, --problems or -n, or all with -o wide.",
        counted(overview.cliques.len(), "rack")
    );
    text + &screen.wrap(0, &hint)
}
