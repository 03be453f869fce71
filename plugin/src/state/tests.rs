use std::collections::BTreeSet;

use cliquet_api::resources::*;
use cliquet_daemon::protocol::*;
use cliquet_service::driver::DriverRoot;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::admission::Verdict;
use super::record::*;
use super::*;
use crate::host::disk::Files;

fn ledger(domain: &str, slot: u32, leaving: Option<&str>) -> Option<CliqueSpec> {
    let member =
        LedgerMember { node: "n".into(), slot, leaving: leaving.map(Into::into), ..Default::default() };
    let entry = LedgerDomain {
        uid: domain.into(),
        namespace: "train".into(),
        slots: 18,
        members: vec![member],
        ..Default::default()
    };
    Some(CliqueSpec { domains: vec![entry], ..CliqueSpec::default() })
}

fn claim(domain: &str) -> Record {
    Record { namespace: "train".into(), domain: domain.into(), ..Record::default() }
}

fn reading(state: FabricState) -> Reading {
    let clique = (state == FabricState::Healthy).then(|| "c.1".to_owned());
    Reading::new(FabricHealth { state, reason: String::new() }, clique)
}

/// What a daemon answers once it has carried out a request.
fn answer(request: &Request) -> Report {
    let (seat, health) = match &request.desired {
        Desired::Run { seat, .. } => (Some(seat.clone()), Health::Ready(BTreeSet::new())),
        _ => (None, Health::Idle(String::new())),
    };
    Report {
        request: request.id,
        address: [10, 0, 0, 1].into(),
        seat,
        health,
        doubt: None,
        since: None,
        public_key: String::new(),
    }
}

impl NodeState {
    fn observe(&mut self, reading: Reading) {
        self.change(|state| state.reading = Some(reading));
    }

    fn change(&mut self, edit: impl FnOnce(&mut Self)) {
        edit(self);
        self.derive(Timestamp::UNIX_EPOCH);
    }

    fn serving(domain: &str) -> Self {
        let mut state = Self { node: "n".into(), ..Self::default() };
        state.observe(reading(FabricState::Healthy));
        state.change(|state| state.ledger = ledger(domain, 0, None));
        state.change(|state| state.daemon = state.request.as_ref().map(answer));
        state
    }

    fn prepare(&mut self, uid: &str, domain: &str) {
        self.change(|state| {
            drop(state.prepared.insert(uid.into(), Some(Record { has_channel: true, ..claim(domain) })))
        });
    }
}

#[test]
fn invariant_6_a_stale_ready_report_admits_nothing() {
    let mut state = NodeState::serving("a");
    assert_eq!(state.admit("x", &claim("a")), Verdict::Channel(0));
    state.change(|state| state.ledger = ledger("a", 0, Some("7")));
    state.change(|state| state.ledger = ledger("a", 0, None));
    assert!(matches!(state.admit("x", &claim("a")), Verdict::Wait(_)));
}

#[test]
fn invariant_7_a_claim_from_another_namespace_is_refused() {
    let stranger = Record { namespace: "other".into(), ..claim("a") };
    assert!(matches!(NodeState::serving("a").admit("x", &stranger), Verdict::Refuse(_)));
}

#[test]
fn a_leaving_node_is_released_only_with_nothing_prepared_and_takes_no_new_claim() {
    let mut state = NodeState::serving("a");
    state.prepare("x", "a");
    state.change(|state| state.ledger = ledger("a", 0, Some("7")));
    assert!(state.status().released.is_empty());
    assert!(matches!(state.admit("y", &claim("a")), Verdict::Wait(_)));
    assert_eq!(state.admit("x", &claim("a")), Verdict::Channel(0));
    state.change(|state| state.prepared.clear());
    assert_eq!(state.status().released, ["7"]);
    assert_eq!(state.request.unwrap().desired, Desired::Idle);
}

#[test]
fn a_damaged_record_keeps_imex_and_the_node() {
    let mut state = NodeState::serving("a");
    let request = state.request.clone();
    state.prepared.insert("x".into(), None);
    state.change(|state| state.ledger = ledger("b", 0, None));
    assert!(matches!(state.admit("y", &claim("b")), Verdict::Wait(_)));
    assert_eq!((state.status().unlisted, state.request), (vec!["a".to_owned()], request));
}

#[test]
fn invariant_5_a_damaged_record_is_mended_only_while_prepared_and_for_a_domain_that_has_the_node() {
    let folder = tempfile::tempdir().unwrap();
    let at = || folder.path().to_owned();
    let files = Files { records: at(), specs: at(), driver: DriverRoot(at()) };
    let mut state = NodeState::serving("a");
    let [kept, ended] = [1, 2].map(|it| format!("00000000-0000-4000-8000-{it:012}"));
    state.prepared.extend([(kept.clone(), None), (ended.clone(), None)]);
    state.unprepare(&files, &ended).unwrap();
    let stranger = Record { namespace: "other".into(), ..claim("a") };
    let tries = [(&ended, claim("a")), (&kept, claim("b")), (&kept, stranger), (&kept, claim("a"))];
    assert!(state.mend(&files, &kept, &claim("a"), Some(2)).is_err());
    let mended = tries.map(|(uid, claim)| state.mend(&files, uid, &claim, Some(0)).unwrap());
    assert_eq!(mended, [false, false, false, true]);
    let record = Record { has_channel: true, clique: "c.1".into(), ..claim("a") };
    assert_eq!((files.load().unwrap(), state.status().damaged), ([(kept, Some(record))].into(), vec![]));
}

#[test]
fn off_the_fabric_a_claim_succeeds_without_a_channel_but_a_sick_fabric_is_not_that() {
    let mut state = NodeState::default();
    state.observe(reading(FabricState::Absent));
    assert_eq!(state.admit("x", &claim("a")), Verdict::NoChannel);
    for sick in [FabricState::Registering, FabricState::Unhealthy, FabricState::Unknown] {
        state.observe(reading(sick));
        assert!(matches!(state.admit("x", &claim("a")), Verdict::Wait(_)));
    }
}

#[test]
fn a_node_keeps_its_clique_under_prepared_claims_and_moves_once_they_are_gone() {
    let mut state = NodeState::serving("a");
    state.prepare("x", "a");
    state.observe(Reading { clique: Some("d.1".into()), ..reading(FabricState::Healthy) });
    assert_eq!((state.clique(), state.status().fabric.state), ("c.1", FabricState::Changed));
    assert!(matches!(state.admit("y", &claim("a")), Verdict::Wait(why) if why.contains("from c.1 to d.1")));
    state.change(|state| state.prepared.clear());
    assert_eq!((state.clique(), state.status().fabric.state), ("d.1", FabricState::Healthy));
}

#[test]
fn a_prepare_that_ran_out_of_time_has_its_pod_woken_once_it_could_succeed() {
    let mut state = NodeState::serving("a");
    state.observe(reading(FabricState::Registering));
    let (ticket, _) = state.begin_prepare("x").unwrap();
    state.change(|state| state.stall(ticket, Some(claim("a"))));
    assert_eq!(state.status().unblocked_at, None);
    state.observe(reading(FabricState::Healthy));
    assert!(state.status().unblocked_at.is_some() && !state.is_awaited());
}

#[test]
fn gpus_that_had_a_fabric_and_deny_it_are_sick_also_after_the_plugin_restarts() {
    let denial = Reading { is_unsupported: true, ..reading(FabricState::Absent) };
    let mut state = NodeState::serving("a");
    state.observe(denial.clone());
    let mut restarted = NodeState::default();
    restarted.observe(denial);
    restarted.change(|restarted| restarted.adopt(&state.status()));
    for state in [state, restarted] {
        assert_eq!((state.clique(), state.status().fabric.state), ("c.1", FabricState::Unhealthy));
        assert!(matches!(state.admit("x", &claim("a")), Verdict::Wait(_)));
    }
}

#[test]
fn a_barrier_that_was_lifted_for_an_earlier_run_of_imex_admits_nothing() {
    let mut state = NodeState::serving("a");
    let start_imex = |state: &mut NodeState, second| {
        state.daemon.as_mut().unwrap().since = Timestamp::from_second(second).ok();
    };
    start_imex(&mut state, 1);
    state.ledger.as_mut().unwrap().domains[0].members[0].connected_run = state.imex_status().since;
    assert_eq!(state.admit("x", &claim("a")), Verdict::Channel(0));
    start_imex(&mut state, 2);
    assert!(matches!(state.admit("x", &claim("a")), Verdict::Wait(why) if why.contains("wait-for-peers")));
}

/// A ledger under channel isolation, from each domain's uid, channel and `leaving` token.
fn shared_ledger(domains: &[(&str, u32, Option<&str>)]) -> Option<CliqueSpec> {
    let entry = |(uid, channel, leaving): &(&str, u32, _)| LedgerDomain {
        channel: *channel,
        ..ledger(uid, 0, *leaving).unwrap().domains.remove(0)
    };
    let shared = Some(entry(&(SHARED_DOMAIN, 0, None)));
    Some(CliqueSpec { domains: domains.iter().map(entry).collect(), shared, ..CliqueSpec::default() })
}

#[test]
fn invariant_2_on_a_shared_node_each_domain_is_released_by_itself_and_no_ledger_can_mix_their_channels() {
    let mut state = NodeState::serving("a");
    state.change(|state| state.ledger = shared_ledger(&[("a", 1, None), ("b", 2, None)]));
    state.change(|state| state.daemon = state.request.as_ref().map(answer));
    assert_eq!(["a", "b"].map(|it| state.admit("x", &claim(it))), [Verdict::Channel(1), Verdict::Channel(2)]);
    let all = Record { mode: cliquet_api::resources::AllocationMode::All, ..claim("a") };
    assert!(matches!(state.admit("x", &all), Verdict::Refuse(why) if why.contains("allocationMode All")));
    state.prepared.insert("x".into(), Some(Record { has_channel: true, channel: 1, ..claim("a") }));
    let request = state.request.clone();
    state.change(|state| state.ledger = shared_ledger(&[("a", 1, Some("7.1")), ("b", 2, Some("7.2"))]));
    assert_eq!(state.status().released, ["7.2"]);
    state.change(|state| state.ledger = shared_ledger(&[("a", 3, None), ("c", 1, None)]));
    assert!(["a", "c"].iter().all(|it| matches!(state.admit("y", &claim(it)), Verdict::Wait(_))));
    state.change(|state| state.ledger = ledger("c", 0, None));
    assert!(matches!(state.admit("y", &claim("c")), Verdict::Wait(_)));
    assert_eq!((state.status().unlisted, state.request), (vec!["a".to_owned()], request));
}

#[test]
fn the_shared_imex_is_restarted_for_tls_and_a_node_outside_it_offers_no_device() {
    let mut state = NodeState::serving("a");
    state.change(|state| state.ledger = shared_ledger(&[]));
    let plain = answer(state.request.as_ref().unwrap()).seat;
    state.change(|state| {
        state
            .ledger
            .iter_mut()
            .flat_map(|it| &mut it.shared)
            .for_each(|it| it.authority = Some(Default::default()))
    });
    assert_ne!(answer(state.request.as_ref().unwrap()).seat, plain);
    assert!(state.offers_template_device());
    state.change(|state| {
        state.ledger.iter_mut().flat_map(|it| &mut it.shared).for_each(|it| it.members.clear())
    });
    assert!(!state.offers_template_device());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    /// Any ledger, however wrong, a lagging daemon, a failing fabric and restarts of the plugin.
    #[test]
    fn invariant_6_imex_runs_for_every_prepared_claim(steps in prop::collection::vec((0..9u8, 0..2usize, 0..2u32), 0..60)) {
        let mut state = NodeState::serving("a");
        let mut daemon = state.daemon.clone().unwrap();
        for (step, domain, number) in steps {
            let (domain, uid) = (["a", "b"][domain], format!("{domain}-{number}"));
            match step {
                0 => state.ledger = ledger(domain, number, None),
                1 => state.ledger = [ledger(domain, 0, Some("7")), Some(CliqueSpec::default())][number as usize].clone(),
                2 => daemon = state.request.as_ref().map_or(daemon, answer),
                3 => state.daemon = Some(daemon.clone()),
                4 | 5 if state.admit(&uid, &claim(domain)) == Verdict::Channel(0) => state.prepare(&uid, domain),
                6 => drop(state.prepared.remove(&uid)),
                7 => state.observe(reading([FabricState::Healthy, FabricState::Absent][number as usize])),
                8 => (state.ledger, state.daemon, state.request) = (None, None, None),
                _ => {}
            }
            state.derive(Timestamp::UNIX_EPOCH);
            for record in state.prepared.values().flatten() {
                prop_assert_eq!(daemon.seat.as_ref().map(|seat| &seat.domain), Some(&record.domain));
                prop_assert!(state.request.as_ref().is_none_or(|request| answer(request).seat == daemon.seat));
            }
        }
    }
}
