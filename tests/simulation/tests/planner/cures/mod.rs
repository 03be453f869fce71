//! Each reason's cure is followed, and the trouble is seen to end. A reason with no such test fails.

mod of_nodes;
mod of_pods;
mod of_room;

use std::path::Path;

use cliquet_api::reason::Reason::{self, *};
use cliquet_planner::report::ailments::ailing_groups;
use strum::IntoEnumIterator;

use crate::*;

/// The Pods that are in trouble have names that start with `g`.
struct Cure {
    reason: Reason,
    /// Those of the cure that `follow` carries out.
    words: &'static str,
    cause: fn() -> World,
    follow: fn(&mut World),
}

/// They tell of no trouble, or of one that is not Cliquet's to cure.
const NEED_NONE: [Reason; 5] = [Placed, Recovered, HostManaged, Ended, NoSandbox];

/// The tests that follow a cure as part of something else, or on a lab.
const ELSEWHERE: [(&[Reason], &str); 24] = [
    (
        &[NoIndex, NoGpu, Refused, NoPods, OtherGate, Terminating, Unschedulable],
        "a_users_own_mistakes_end_with_the_cure_that_explain_gives",
    ),
    (
        &[MissedWebhook, WebhookDown, NoAllocator],
        "what_comes_of_a_missing_component_ends_with_the_cure_that_explain_gives",
    ),
    (&[CliqueShort], "invariant_12_by_default_nothing_is_evicted_and_the_advice_works"),
    (&[Moving], "invariant_3_replacements_wait_for_the_old_pods_and_a_repair_does_not_call_the_move_off"),
    (&[NodeQuota], "domains_beyond_the_quota_wait_and_hold_nothing_whoever_chose_their_nodes"),
    (&[RolloutBlocked], "a_surge_with_no_room_names_the_setting_at_apply_and_while_it_waits"),
    (&[EarlierRun], "runs_that_do_not_fit_together_run_in_turn"),
    (&[Renumbered], "a_replacement_waits_while_its_siblings_run_under_another_numbering"),
    (&[RoomComing], "a_replacement_waits_for_its_terminating_forerunner_although_a_spare_is_free"),
    (&[MissingDeviceClass], "a_group_stays_gated_until_the_class_of_its_claim_exists"),
    (&[PodGroupShort], "nothing_is_held_until_the_group_has_its_minimum_and_its_size_is_then_known"),
    (&[DomainDeleted], "a_replacement_waits_while_its_siblings_run_under_a_deleted_domain"),
    (
        &[Migrating],
        "a_job_that_was_placed_beside_nvidia_runs_on_under_our_driver_and_its_replacement_is_listed_with_its_cure",
    ),
    (&[DriverOff], "while_nvidias_half_is_off_nothing_is_written_and_pods_are_told_why"),
    (&[Stranded], "a_stranded_group_is_reported_with_the_opt_in_as_its_cure_and_that_works"),
    (&[WrongCliqueLabel], "a_clique_label_that_the_hardware_contradicts_is_corrected_with_no_fight"),
    (
        &[ImexNotReady, PeersUnreachable],
        "explain_names_an_imex_that_is_not_ready_a_peer_that_is_cut_off_and_an_imex_that_died",
    ),
    (
        &[NodeUnable, FailedPrepareDynamicResources],
        "a_full_disk_holds_a_pod_up_with_the_reason_until_there_is_room",
    ),
    (&[ImexUnknown], "a_job_outlives_a_driver_root_that_is_emptied_and_refilled_and_is_told_of_no_failure"),
    (&[PeersUnknown], "a_slow_list_of_peers_is_unknown_until_it_comes_and_then_counts"),
    (&[ChannelLeak], "a_node_whose_toolkit_hands_out_channels_takes_no_domain_until_that_is_turned_off"),
    (&[FabricUnwell], "each_sick_fabric_has_its_own_reason_takes_no_group_and_recovers"),
    (&[ImexFailed], "a_hosts_own_imex_is_named_and_keeps_groups_away_until_it_stops"),
    (&[RecordDamaged], "a_damaged_record_raises_an_event_and_its_channel_is_not_given_away"),
];

fn all() -> impl Iterator<Item = &'static Cure> {
    [of_room::CURES, of_pods::CURES, of_nodes::CURES].into_iter().flatten()
}

fn with(racks: &[usize], workload: Value) -> World {
    let mut world = World::new(racks);
    start(&mut world, workload);
    world
}

fn and(mut world: World, change: impl FnOnce(&mut World)) -> World {
    change(&mut world);
    world.wait(20 * SECOND);
    world
}

/// Applies another manifest in place of `g`.
fn redo(world: &mut World, workload: Value) {
    end(world, "g");
    start(world, workload);
}

fn on(name: &str, node: &str) -> Value {
    pod(name, &indexed(0, 4)).with(json!({"spec": {"nodeName": node}}))
}

/// In Events, conditions and `status`.
fn told(world: &World) -> Vec<String> {
    let conditions = world.all(Kind::ComputeDomain).flat_map(|it| it["status"]["conditions"].items());
    let conditions = conditions.map(|it| format!("{}: {}", it["reason"].text(), it["message"].text()));
    let ailments = ailing_groups(&world.leader.snapshot, &world.settings)
        .into_iter()
        .map(|it| format!("{}: {}", it.reason, it.message));
    world.leader.events.values().cloned().chain(conditions).chain(ailments).collect()
}

fn failure(Cure { reason, words, cause, follow }: &Cure) -> Option<String> {
    let is_told = |world: &World| told(world).iter().any(|it| it.starts_with(&format!("{reason}: ")));
    let mut world = cause();
    if !is_told(&world) || !reason.cure().contains(words) {
        return Some(format!("{reason} with {words:?} is not told: {:?}", told(&world)));
    }
    follow(&mut world);
    world.wait(MINUTE);
    world.leader.events.clear();
    world.leader.touch_all();
    world.wait(20 * SECOND);
    let (pods, running) =
        (world.all(Kind::Pod).filter(|it| it.name().starts_with('g')).count(), world.running("g").len());
    (is_told(&world) || running < pods.max(1))
        .then(|| format!("{reason} outlasts {words:?}, with {running} of {pods} Pods: {:?}", told(&world)))
}

#[test]
fn each_cure_ends_its_trouble() {
    let failures = Vec::from_iter(all().filter_map(failure));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_reason_has_a_test_of_its_cure() {
    let folders = ["tests/planner", "../e2e/tests/simulated", "../e2e/tests/kubelets"];
    let files =
        folders.iter().flat_map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join(it).read_dir().unwrap());
    let sources = String::from_iter(files.filter_map(|it| std::fs::read_to_string(it.unwrap().path()).ok()));
    let existing = ELSEWHERE.iter().filter(|(_, test)| sources.contains(&format!("#[test]\nfn {test}(")));
    let tested = Vec::from_iter(
        all().map(|it| it.reason).chain(existing.flat_map(|(reasons, _)| reasons.to_vec())).chain(NEED_NONE),
    );
    assert_eq!(Vec::from_iter(Reason::iter().filter(|it| !tested.contains(it))), []);
}
