//! Updates of a workload in a full rack.

use cliquet_admission::{Policy, check_update};

use crate::*;

fn replace_workload(world: &mut World, workload: &Value) {
    let kind = Kind::Workload(world.settings.workloads.kind_of(workload).unwrap());
    world.replace(kind, workload.clone());
}

fn with_new_image(workload: Value) -> Value {
    with_template(workload, json!({"metadata": {"labels": {"version": "2"}}}))
}

#[test]
fn a_surge_with_no_room_names_the_setting_at_apply_and_while_it_waits() {
    let (mut world, old) = (World::new(&[2, 2]), deployment("a", 2, &indexed(0, 4)));
    start(&mut world, old.clone());
    let new = with_new_image(old.clone());
    let cure = "set spec.strategy.rollingUpdate.maxUnavailable to 1";
    assert!(check_update(&old, &new, &Policy::default()).unwrap().ends_with(cure));
    replace_workload(&mut world, &new);
    world.create(pods_of(&new).remove(0).with(json!({"metadata": {"name": "a-abc-new"}})));
    world.wait(SECOND);
    assert_told(&world, "a-abc-new", "RolloutBlocked");
    assert_told(&world, "a-abc-new", cure);

    let cured = new.with(json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}));
    assert_eq!(check_update(&old, &cured, &Policy::default()), None);
    delete_pods(&mut world, "a-abc-0");
    assert!(world.running("a").contains_key("a-abc-new"));
}

#[test]
fn an_update_that_can_roll_or_changes_no_pod_gets_no_warning() {
    let (small, large) = (deployment("a", 3, &indexed(0, 4)), deployment("a", 4, &indexed(0, 4)));
    let recreated = with_new_image(small.clone()).with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let unannotated = deployment("a", 2, &plain(4));
    for (old, new) in [
        (&large, with_new_image(large.clone())),
        (&large, small.clone()),
        (&small, recreated),
        (&Value::Null, small.clone()),
        (&unannotated, with_new_image(unannotated.clone())),
        (&group("a", 2), with_new_image(group("a", 2))),
    ] {
        assert_eq!(check_update(old, &new, &Policy::default()), None, "{new}");
    }
}

#[test]
fn a_pod_with_a_new_index_names_the_old_pods_that_it_waits_behind() {
    let (mut world, [old, new]) =
        (World::new(&[2, 2]), [0, 7].map(|index| stateful_set("a", 2, &indexed(index, 4))));
    start(&mut world, old.clone());
    start(&mut world, stateful_set("b", 2, &indexed(1, 4)));
    assert!(check_update(&old, &new, &Policy::default()).unwrap().ends_with("delete the old Pods together"));
    replace_workload(&mut world, &new);
    for ordinal in [1, 0] {
        delete_pods(&mut world, &format!("a-{ordinal}"));
        world.create(pods_of(&new).remove(ordinal));
        world.wait(SECOND);
        if ordinal == 1 {
            assert_told(
                &world,
                "a-1",
                "RolloutBlocked: the StatefulSet a has changed its domain, and needs the room of its own Pods in the old one: a-0; delete",
            );
        }
    }
    assert_eq!(world.running("a").len(), 2);
}
