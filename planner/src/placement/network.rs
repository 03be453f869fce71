//! The network above the rack, and which racks in it a gang should take.

use std::collections::{BTreeMap, HashMap};

use crate::model::CliqueId;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// Each widest first, and without the levels inside a rack.
const FAMILIES: [&[&str]; 5] = [
    &[
        "fabric.topograph.run/tier-4",
        "fabric.topograph.run/tier-3",
        "fabric.topograph.run/tier-2",
        "fabric.topograph.run/tier-1",
        "fabric.topograph.run/tier-0",
    ],
    &["cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"],
    &[
        "topology.k8s.aws/network-node-layer-1",
        "topology.k8s.aws/network-node-layer-2",
        "topology.k8s.aws/network-node-layer-3",
    ],
    &[
        "backend.coreweave.cloud/fabric",
        "backend.coreweave.cloud/superpod",
        "backend.coreweave.cloud/leafgroup",
    ],
    &[
        "oci.oraclecloud.com/rdma.hpc_island_id",
        "oci.oraclecloud.com/rdma.network_block_id",
        "oci.oraclecloud.com/rdma.local_block_id",
    ],
];

pub(crate) struct Network<'a> {
    /// The keys of the labels, widest first.
    pub levels: Vec<&'a str>,
    /// For each clique, a number for its branch at each level and one for itself. Without a label it is a branch alone.
    paths: HashMap<&'a CliqueId, Vec<usize>>,
}

/// A clique, and how many of its nodes the gang could have.
#[derive(Clone, Copy)]
pub(super) struct Rack<'n, 'a> {
    pub clique: &'a CliqueId,
    pub path: &'n [usize],
    pub room: usize,
}

/// What a clique's nodes say of one level. An empty value is none.
pub(crate) fn branch_of<'a>(snapshot: &'a Snapshot, clique: &CliqueId, key: &str) -> Option<&'a str> {
    snapshot.nodes.in_clique(clique).find_map(|node| node.branch(key))
}

impl<'a> Network<'a> {
    pub fn of(snapshot: &'a Snapshot, settings: &'a Settings) -> Self {
        let cliques = || snapshot.nodes.cliques.keys();
        // A glance at each rack tells which labels the cluster uses.
        let glances = || snapshot.nodes.cliques.values().flat_map(|ids| [ids.first(), ids.last()]).flatten();
        let users = |key: &str| glances().filter(|id| snapshot.nodes[**id].branch(key).is_some()).count();
        let mut levels = Vec::from_iter(settings.network_levels.iter().map(String::as_str));
        if levels.is_empty() {
            let family = FAMILIES.iter().rev().max_by_key(|keys| keys.iter().map(|key| users(key)).max());
            levels.extend(family.copied().unwrap_or_default());
        }
        levels.retain(|key| users(key) > 0);
        let mut numbers = HashMap::new();
        let paths = cliques().enumerate().map(|(own, clique)| {
            let values =
                levels.iter().map(|key| branch_of(snapshot, clique, key).ok_or(own)).chain([Err(own)]);
            let path = values.scan(usize::MAX, |parent, value| {
                let next = numbers.len();
                *parent = *numbers.entry((*parent, value)).or_insert(next);
                Some(*parent)
            });
            (clique, path.collect())
        });
        Self { paths: paths.collect(), levels }
    }

    pub fn path(&self, clique: &CliqueId) -> &[usize] {
        self.paths.get(clique).map_or(&[], Vec::as_slice)
    }
}

/// How many branches some racks are in at each level, widest first, and last how many they are.
pub(super) fn span<'n>(paths: impl Iterator<Item = &'n [usize]>) -> Vec<usize> {
    let mut branches = Vec::from_iter(paths.flat_map(|path| path.iter().copied().enumerate()));
    branches.sort_unstable();
    branches.dedup();
    branches.chunk_by(|one, other| one.0 == other.0).map(<[_]>::len).collect()
}

/// By size in nodes, how many segments have that.
type Sizes = BTreeMap<usize, usize>;

/// All racks, in the order in which to fill them: first those that hold segments of these sizes in the fewest branches.
///
/// A gang that has a rack already, at `anchor`, takes the nearest.
pub(super) fn arrange<'a>(
    racks: &[Rack<'_, 'a>],
    sizes: &[usize],
    anchor: Option<&[usize]>,
) -> Vec<&'a CliqueId> {
    let mut left = Sizes::new();
    sizes.iter().filter(|_| anchor.is_none()).for_each(|size| *left.entry(*size).or_default() += 1);
    let chosen = fill(racks, 0, &mut left);
    let near = anchor.or(chosen.last().map(|rack| rack.path)).unwrap_or_default();
    let mut others =
        Vec::from_iter(racks.iter().filter(|rack| !chosen.iter().any(|it| it.clique == rack.clique)));
    others.sort_by_key(|rack| {
        (rack.path.iter().zip(near).filter(|(own, other)| own != other).count(), rack.room)
    });
    chosen.iter().chain(others).map(|rack| rack.clique).collect()
}

/// Takes the best branch that holds all that is left, or else the one that holds most, and goes on with the rest.
fn fill<'n, 'a>(racks: &[Rack<'n, 'a>], depth: usize, left: &mut Sizes) -> Vec<Rack<'n, 'a>> {
    if let [only] = racks {
        return Vec::from_iter((take(only.room, left) > 0).then_some(*only));
    }
    let mut by_branch = BTreeMap::<_, Vec<_>>::new();
    racks
        .iter()
        .filter(|rack| rack.room > 0)
        .for_each(|rack| by_branch.entry(rack.path[depth]).or_default().push(*rack));
    let (mut branches, mut chosen) = (Vec::from_iter(by_branch.into_values()), Vec::new());
    let room = |racks: &[Rack]| racks.iter().map(|rack| rack.room).sum::<usize>();
    while !left.is_empty() {
        let rank = |branch: &Vec<Rack>| {
            let mut rest = left.clone();
            let taken: usize = branch.iter().map(|rack| take(rack.room, &mut rest)).sum();
            let used = if rest.is_empty() { fill(branch, depth + 1, &mut left.clone()) } else { Vec::new() };
            (taken > 0).then(|| {
                (usize::MAX - taken, span(used.iter().map(|rack| rack.path)), room(&used), room(branch))
            })
        };
        let Some((_, best)) = branches.iter().enumerate().filter_map(|(at, it)| Some((rank(it)?, at))).min()
        else {
            break;
        };
        chosen.extend(fill(&branches.remove(best), depth + 1, left));
    }
    chosen
}

/// Takes out the segments that fit in so many nodes, the largest first. It returns the nodes that they use.
fn take(room: usize, left: &mut Sizes) -> usize {
    let mut used = 0;
    for (size, count) in left.iter_mut().rev() {
        let fitting = (*count).min((room - used) / size);
        (*count, used) = (*count - fitting, used + fitting * size);
    }
    left.retain(|_, count| *count > 0);
    used
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::Cluster;
    use crate::model::Kind;

    /// The first racks in the order for so many segments of 2 nodes. Each rack is its spine, its leaf and its room.
    fn taken(racks: &[(usize, usize, usize)], segments: usize, count: usize) -> Vec<usize> {
        let ids = Vec::from_iter((0..racks.len()).map(|at| CliqueId::new(&at.to_string())));
        let paths = Vec::from_iter(racks.iter().enumerate().map(|(at, it)| [it.0, it.1, at]));
        let racks = Vec::from_iter(racks.iter().enumerate().map(|(at, it)| Rack {
            clique: &ids[at],
            path: &paths[at],
            room: it.2,
        }));
        arrange(&racks, &vec![2; segments], None)[..count].iter().map(|id| id.parse().unwrap()).collect()
    }

    #[test]
    fn the_narrowest_level_comes_first_then_the_fewest_branches_then_the_tightest_racks() {
        let racks = [
            (0, 0, 2),
            (0, 1, 2),
            (0, 2, 2),
            (0, 3, 2),
            (1, 4, 3),
            (1, 4, 3),
            (1, 5, 2),
            (1, 5, 2),
            (1, 6, 1),
        ];
        assert_eq!(taken(&racks, 2, 2), [6, 7]);
        assert_eq!(taken(&racks, 4, 4), [6, 7, 4, 5]);
        assert_eq!(taken(&[(0, 0, 2), (0, 0, 2), (1, 1, 5)], 2, 1), [2]);
    }

    #[test]
    fn the_family_that_the_nodes_have_is_taken_and_an_empty_value_is_none() {
        let (mut cluster, settings, key) = (Cluster::new(&[1, 1, 1]), Settings::default(), FAMILIES[3][1]);
        for (node, value) in [("a1", "one"), ("b1", ""), ("c1", "")] {
            cluster.put(Kind::Node, node, json!({"metadata": {"labels": {key: value}}}));
        }
        let network = Network::of(&cluster.snapshot, &settings);
        assert_eq!(network.levels, [key]);
        assert_eq!(span(cluster.snapshot.nodes.cliques.keys().map(|it| network.path(it))), [3, 3]);
    }
}
