//! The steps of docs/migrating.md, forward and back, under a job that NVIDIA's driver started.

use cliquet_api::remedy::Remedy::*;

use crate::*;

fn upgrade_nvidia(lab: &Lab, setting: &str) {
    let chart = format!("{}/nvidia/chart", std::env::var("CLIQUET_NEIGHBOURS").unwrap());
    let arguments =
        ["upgrade", "nvidia", &chart, "--namespace", "nvidia", "--reuse-values", "--wait", "--set", setting];
    lab.try_run("helm", &arguments).unwrap();
}

fn set_nvidia(lab: &Lab, is_on: bool) {
    upgrade_nvidia(lab, &format!("resources.computeDomains.enabled={is_on}"));
}

fn set_driver(lab: &Lab, driver: &str) -> Result<String, String> {
    lab.helm(&format!(
        "upgrade cliquet charts/cliquet --reuse-values --wait=legacy --set nodes.driver={driver}"
    ))
}

/// A new group gets a channel, and its IMEX processes reach each other.
fn run_another_job(lab: &Lab, name: &str) {
    submit_by_hand(lab, name, 2);
    assert_have_channels(lab, &lab.running(name, 2));
    lab.ready_domain(name, 2);
}

fn end(lab: &Lab, name: &str) {
    lab.delete("StatefulSet", name);
    lab.delete("ComputeDomain", name);
    lab.wait("it is gone", || {
        lab.get("ComputeDomain", name).is_none()
            && lab.list("Pod").iter().all(|it| !it.name().starts_with(name))
    });
}

#[test]
fn a_job_keeps_its_pods_and_channel_through_every_step_and_back() {
    let lab = enter();
    submit_by_hand(&lab, "train", 2);
    let pods = lab.running("train", 2);
    lab.ready_domain("train", 2);
    let identity = |pod: &Value| {
        (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["containerID"].clone())
    };
    let imex = || Vec::from_iter(pods.iter().map(|pod| lab.imex_pid(node_of(pod))));
    let mut last = imex();
    let mut restarts = Vec::new();
    let mut check = |step: &'static str| {
        assert!(lab.running("train", 2).iter().map(identity).eq(pods.iter().map(identity)), "after {step}");
        assert_have_channels(&lab, &pods);
        let now =
            lab.until("its IMEX runs", || Some(imex()).filter(|all| all.iter().all(|pid| !pid.is_empty())));
        let restarted = now.iter().zip(&last).filter(|(now, last)| now != last).count();
        println!("{step}: IMEX restarted on {restarted} of its 2 nodes");
        restarts.extend((restarted > 0).then_some(step));
        last = now;
    };

    install(&lab);
    lab.place_claims();
    run_another_job(&lab, "placed");
    check("placement only");
    end(&lab, "placed");

    set_nvidia(&lab, false);
    set_driver(&lab, "cliquet").unwrap();
    run_another_job(&lab, "ours");
    check("everything");
    lab.patch("StatefulSet", "train", json!({"spec": {"replicas": 3}}));
    says(&lab, "status", "Migrating");
    lab.patch("StatefulSet", "train", json!({"spec": {"replicas": 2}}));

    let refusal = set_driver(&lab, "nvidia").unwrap_err();
    let log = lab.in_system("logs job/cliquet-driver-guard");
    assert!(log.contains(&format!("{}/ours", lab.namespace)), "{refusal}{log}");
    end(&lab, "ours");
    set_driver(&lab, "nvidia").unwrap();
    lab.cured(RemoveOwnDaemon, |cure| assert_eq!(lab.shell(cure.rsplit_once("Run: ").unwrap().1).0, 0));
    lab.cured(MendNvidiasPlugin, |_| set_nvidia(&lab, true));
    await_leader(&lab);
    run_another_job(&lab, "again");
    check("back to placement only");
    end(&lab, "again");

    uninstall(&lab);
    run_another_job(&lab, "alone");
    check("back to NVIDIA's alone");
    assert_eq!(restarts, [""; 0]);
    assert_eq!(rack_of(node_of(&lab.replace("train-0"))), rack_of(node_of(&pods[0])));
    lab.ready_domain("train", 2);
}

#[test]
fn doctors_cure_for_nodes_with_no_clique_label_works() {
    let lab = enter();
    install(&lab);
    let set_labelling = |is_on: bool| {
        upgrade_nvidia(
            &lab,
            &format!("kubeletPlugin.containers.computeDomains.gpuCliqueLabelEnabled={is_on}"),
        )
    };
    set_labelling(false);
    assert_eq!(lab.shell(&format!("kubectl label nodes --all {}-", label::CLIQUE)).0, 0);
    lab.cured(LabelCliques, |_| set_labelling(true));
    await_leader(&lab);
}
