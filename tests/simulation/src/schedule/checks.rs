//! The invariants, checked against what is true on the nodes and not against what is reported.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::{annotation, label};
use cliquet_api::resources::{CliqueSpec, Isolation, SHARED_DOMAIN};
use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Write};
use serde_json::Value;

use super::Schedule;
use super::gangs::{domain_of, group_of, segment_of};
use super::node::Node;
use super::sandbox::{Sandbox, Stage};
use super::users::HAND_WRITTEN;
use crate::build::{Json, rack_of};

fn running(node: &Node) -> impl Iterator<Item = &Sandbox> {
    node.sandboxes.values().filter(|sandbox| sandbox.stage == Stage::Running)
}

/// No node is deleted or changes its clique here, so each must have been asked to leave before it is dropped.
///
/// Only the shared IMEX domain may drop one unasked, if it is idle and a leader can have seen it cordoned or sick.
pub(super) fn check_nobody_is_lost(old: &CliqueSpec, new: &CliqueSpec, nodes: &[Node]) {
    let may_rest =
        |name: &str| new.holder(name).is_none() && nodes.iter().any(|it| it.name == name && it.was_unwell);
    let shared = old.shared.iter().filter(|_| !old.domains.is_empty() && !new.domains.is_empty());
    for (domain, member) in
        old.domains.iter().chain(shared).flat_map(|it| it.active().map(move |member| (it, member)))
    {
        let entry = new.domains.iter().chain(&new.shared).find(|it| it.uid == domain.uid);
        let slot = entry
            .filter(|it| it.channel == domain.channel)
            .and_then(|it| it.member(&member.node))
            .map(|it| it.slot);
        let rests = slot.is_none() && domain.uid == SHARED_DOMAIN && may_rest(&member.node);
        assert!(slot == Some(member.slot) || rests, "invariant 4: {} lost {}", domain.name, member.node);
    }
}

impl Schedule {
    pub(super) fn check_safety(&self) {
        let mut seated = BTreeSet::new();
        for (_, ledger) in self.ledgers.values() {
            for domain in ledger.imex_domains() {
                let slots: BTreeSet<_> = domain.members.iter().map(|member| member.slot).collect();
                assert_eq!(
                    slots.len(),
                    domain.members.len(),
                    "invariant 4: {} has a slot twice",
                    domain.name
                );
                for member in &domain.members {
                    assert!(seated.insert(&member.node), "invariant 2: the ledger has {} twice", member.node);
                }
            }
        }
        match self.world.has_nvidias_driver() {
            true => self.check_running_pods_have_their_domains(),
            false => self.check_channels(),
        }
        self.check_segments_are_in_one_rack();
        let spec = self.world.get(Kind::Pod, "plain").map_or(&Value::Null, |pod| &pod["spec"]);
        assert!(spec["resourceClaims"].is_null() && spec["schedulingGates"].is_null(), "invariant 1: {spec}");
    }

    fn check_channels(&self) {
        let (mut channels, mut holders) = (BTreeMap::new(), BTreeMap::new());
        for node in &self.nodes {
            let (name, rack) = (&node.name, rack_of(&node.name));
            for Sandbox { claim, claim_uid, pod, .. } in running(node) {
                let (domain, ledger) = (&claim.domain, &self.ledgers[&node.clique()].1);
                assert!(ledger.holder(name).is_some(), "invariant 4: the ledger lost {name} under {pod}");
                let (entry, member) = (ledger.holders(name).find(|(it, _)| it.uid == *domain))
                    .unwrap_or_else(|| panic!("invariant 2: {name} went to another domain under {pod}"));
                let channel = *node
                    .files
                    .specs
                    .get(claim_uid)
                    .unwrap_or_else(|| panic!("invariant 6: {pod} lost its CDI file"));
                let imex_domain = Isolation::of_channel(channel).imex_domain(domain);
                let holder = *holders.entry((rack, imex_domain, channel)).or_insert(domain);
                let first = *channels.entry((rack, domain)).or_insert(entry.channel);
                assert_eq!(
                    (holder, first),
                    (domain, channel),
                    "invariant 2: {pod} has another domain's channel"
                );
                if let Some(imex) = &node.imex.process {
                    assert!(
                        !imex.is_ending && imex.seat.domain == imex_domain,
                        "invariant 6: {pod} lost its IMEX"
                    );
                    assert_eq!(imex.seat.slot, member.slot, "invariant 4: the IMEX of {name} lost its slot");
                }
            }
            let late = node.unprepared.iter().find(|uid| node.files.has(uid));
            assert_eq!(late, None, "invariant 5: {name} has files of a claim after its Unprepare");
        }
    }

    fn check_segments_are_in_one_rack(&self) {
        let mut racks = BTreeMap::new();
        for (node, (uid, sandbox)) in
            self.nodes.iter().flat_map(|node| node.sandboxes.iter().map(move |it| (node, it)))
        {
            let is_live = |pod: &&Value| {
                pod["metadata"]["uid"] == *uid && pod["metadata"]["deletionTimestamp"].is_null()
            };
            let is_placed = sandbox.stage == Stage::Running && sandbox.pod.starts_with('g');
            if let Some(pod) =
                is_placed.then(|| self.world.get(Kind::Pod, &sandbox.pod)).flatten().filter(is_live)
            {
                let rack =
                    *racks.entry((&sandbox.claim.domain, segment_of(pod))).or_insert(rack_of(&node.name));
                assert_eq!(
                    rack,
                    rack_of(&node.name),
                    "invariant 3: the group of {} is in two racks",
                    sandbox.pod
                );
            }
        }
    }

    /// A leader may act late for a group that has gone, so any group that there has been counts.
    pub(super) fn check_eviction(&self, write: &Write) {
        let (Action::Evict(uid), name) = (&write.action, &write.key.name) else { return };
        let pod = self.world.get(Kind::Pod, name).filter(|pod| pod["metadata"]["uid"] == *uid);
        if let Some(pod) = pod.filter(|_| !name.starts_with("daemon-")) {
            let priority = pod["spec"]["priority"].count();
            assert!(priority < self.top_priority, "{name} was preempted by no group of higher priority");
        }
    }

    pub(super) fn check_converged(&self) {
        let all_running: BTreeSet<_> =
            self.nodes.iter().flat_map(running).map(|sandbox| &sandbox.pod).collect();
        for pod in self.user_pods().iter().filter(|pod| !all_running.contains(pod) && *pod != "plain") {
            let why = self.leaders[0].0.why(pod);
            let is_lasting =
                ["NoRoom", "Outgrown", "CliqueShort", "MoveBlocked", "TooLarge", "NoChannel", "NodeTaken"]
                    .iter()
                    .any(|reason| why.starts_with(reason));
            assert!(is_lasting, "invariants 9 and 10: {pod} does not run, and was told {why:?}");
        }
        let ours = self.nodes.iter().filter(|_| !self.world.has_nvidias_driver());
        for (node, sandbox) in ours.flat_map(|node| running(node).map(move |it| (node, it))) {
            let (name, seat) =
                (&node.name, &node.imex.process.as_ref().expect("invariant 9: IMEX is not back").seat);
            let record = node.files.records.get(&sandbox.claim_uid);
            assert!(matches!(record, Some(Some(_))), "invariant 9: {name} has a damaged record");
            let members = self.ledgers[&node.clique()].1.imex_of(name).expect("it is listed").0.active();
            let peers: BTreeSet<_> =
                members.map(|member| member.slot).filter(|slot| *slot != seat.slot).collect();
            assert_eq!(self.reached_by(node), peers, "invariant 4: {name} does not reach every member");
            let domain =
                self.world.all(Kind::ComputeDomain).find(|it| it["metadata"]["uid"] == sandbox.claim.domain);
            let status = &domain.expect("invariant 9: a running Pod has no domain")["status"];
            let is_listed =
                status["nodes"].items().iter().any(|it| it["name"] == *name && it["index"] == seat.slot);
            let holds = |kind: &str| {
                status["conditions"].items().iter().any(|it| it["type"] == kind && it["status"] == "True")
            };
            assert!(is_listed && holds("IMEXReady"), "invariant 9: {name} in {status}");
            let own = self.world.get(Kind::Pod, &sandbox.pod).map_or("", domain_of);
            let siblings = Vec::from_iter(
                self.world
                    .all(Kind::Pod)
                    .filter(|it| !own.is_empty() && group_of(domain_of(it)) == group_of(own)),
            );
            let stated = siblings
                .iter()
                .filter_map(|it| it["metadata"]["annotations"][annotation::SIZE].text().parse().ok())
                .max();
            let is_whole = stated <= Some(siblings.len())
                && siblings.iter().all(|it| all_running.contains(&it.name().to_owned()));
            assert!(
                holds("Ready") == is_whole && (holds("PeersConnected") || !is_whole),
                "invariant 9: {own} is whole ({is_whole}) in {status}"
            );
        }
    }

    pub(super) fn check_silent(&mut self) {
        let before = self.world.version();
        self.leaders[0].0.touch_all();
        self.wait(Duration::from_secs(11));
        assert_eq!(self.world.version(), before, "invariant 9: a converged cluster wrote");
    }

    /// Kubernetes collects such a template. All others are the allocator's to delete.
    pub(super) fn note_if_orphan(&mut self, template: &str) {
        let Some(template) = self.world.get(Kind::ResourceClaimTemplate, template) else { return };
        let owner = &template["metadata"]["ownerReferences"][0];
        let domain = self.world.get(Kind::ComputeDomain, owner["name"].text());
        if owner.is_object() && domain.is_none_or(|it| it["metadata"]["uid"] != owner["uid"]) {
            self.orphans.insert(template["metadata"]["uid"].text().to_owned());
        }
    }

    pub(super) fn check_nothing_is_left(&self) {
        let kinds =
            [Kind::ComputeDomain, Kind::ResourceClaimTemplate, Kind::ResourceClaim, Kind::Gang, Kind::Move];
        let left = kinds
            .into_iter()
            .flat_map(|kind| self.world.all(kind))
            .filter(|it| !self.orphans.contains(it["metadata"]["uid"].text()))
            .find(|it| !it.name().starts_with(HAND_WRITTEN));
        assert_eq!((left, self.user_pods()), (None, Vec::new()), "invariant 8: an object is left");
        let was_written = self.serial > 0;
        assert!(
            !was_written || self.world.get(Kind::ComputeDomain, HAND_WRITTEN).is_some(),
            "invariant 8: it was deleted"
        );
        for (_, ledger) in self.ledgers.values() {
            assert!(ledger.domains.is_empty() && ledger.upgrading.is_empty(), "invariant 8: {ledger:?}");
            assert_eq!(ledger.isolation(), self.world.settings.isolation, "an empty clique has not switched");
        }
        for node in &self.nodes {
            let standing = (self.world.settings.isolation == Isolation::Channel).then_some(SHARED_DOMAIN);
            let is_clean = node.files.load().is_empty()
                && node.imex.process.as_ref().map(|it| it.seat.domain.as_str()) == standing
                && node.imex.written.is_some() == standing.is_some();
            assert!(is_clean, "invariant 8: something is left on {}: {:?}", node.name, node.files);
            let stored = self.world.get(Kind::Node, &node.name).expect("it exists");
            let is_marked = stored["metadata"]["labels"][label::IN_USE].is_string()
                || stored["metadata"]["annotations"][annotation::SPARE_FOR].is_string()
                || !stored["spec"]["taints"].items().is_empty();
            assert!(!is_marked, "invariant 8: {stored}");
            let daemon = self.world.get(Kind::Pod, &format!("daemon-{}", node.name));
            assert_eq!(
                daemon.map(|it| it["metadata"]["labels"]["controller-revision-hash"].text().to_owned()),
                (!self.world.has_nvidias_driver()).then(|| self.revision.to_string()),
                "an idle daemon is outdated"
            );
        }
    }
}
