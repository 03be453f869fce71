//! A node dies under the real JobSet and LeaderWorkerSet controllers.

use crate::*;

fn movable() -> Value {
    template(4, "").annotated(annotation::RECOVERY, "move")
}

#[test]
fn a_job_set_moves_off_a_dead_node_and_neither_fails_nor_restarts() {
    let lab = enter();
    let mut set = job_set("g", 1, 18, movable());
    set["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = json!(0);
    lab.create(&set);
    lab.lose_a_node_and_move("g", false);
    let status = &lab.get("JobSet", "g").unwrap()["status"];
    assert!(status["restarts"].count() == 0 && status["terminalState"].is_null(), "{status}");
}

#[test]
fn a_leader_worker_set_moves_once_its_dead_node_is_out_of_service() {
    let lab = enter();
    lab.create(&leader_worker_set("g", 1, 18, movable()));
    lab.lose_a_node_and_move("g", true);
}
