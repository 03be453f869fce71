//! Why a segment cannot have the nodes that Kueue has chosen for it.

use std::collections::BTreeSet;

use cliquet_api::names::label::HOSTNAME;

use crate::capacity::When;
use crate::model::CliqueId;
use crate::placement::{PodRequest, Search};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Objection {
    Cliques(BTreeSet<CliqueId>),
    /// Another domain has that node to itself.
    Taken {
        node: String,
    },
    /// With words that read as in "one of those cordoned".
    Unfit {
        node: String,
        failure: String,
    },
    /// Each node would do for its Pod alone.
    Together,
}

pub(super) fn object_to_kueues_choice<'t, 'a>(search: &Search<'t, 'a>) -> Objection {
    let nodes = &search.snapshot().nodes;
    let chosen = |request: &'t PodRequest<'a>| {
        let host = request.requirements.node_selector.get(HOSTNAME)?;
        let mut named = nodes.get(host).into_iter().chain(nodes.all());
        Some((request, named.find(|node| node.label(HOSTNAME) == Some(host))?))
    };
    let seats = Vec::from_iter(search.requests.iter().copied().filter_map(chosen));
    let cliques = seats.iter().filter_map(|(_, node)| node.clique.as_ref()).chain(search.confined_to);
    let cliques = BTreeSet::from_iter(cliques.cloned());
    if cliques.len() > 1 {
        return Objection::Cliques(cliques);
    }
    let objection = seats.into_iter().find_map(|(request, node)| {
        let failure = search.base.check(request, node, When::Now).err()?.to_string();
        Some(match node.is_closed_to(Some(search.domain())) && !node.is_shared() {
            true => Objection::Taken { node: node.name.clone() },
            false => Objection::Unfit { node: node.name.clone(), failure },
        })
    });
    objection.unwrap_or(Objection::Together)
}
