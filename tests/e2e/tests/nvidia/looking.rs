//! The command line, before anything is installed.

use crate::*;

#[test]
fn status_audit_and_plan_show_a_stranded_group_and_its_cure_works() {
    let lab = enter();
    occupy(&lab, &["rack1-node1", "rack1-node2", "rack2-node1", "rack2-node2"]);
    let set = submit_by_hand(&lab, "train", 4);
    lab.running("train", 2);
    ["plain-rack1-node1", "plain-rack2-node1"].iter().for_each(|pod| lab.delete("Pod", pod));
    let stuck = racks_of(&lab.running("train", 3))[0];
    lab.delete("Pod", &format!("plain-rack{}-node2", 3 - stuck));

    says(&lab, "status", "Stranded");
    says(&lab, "audit", label::PLACE_CLAIMS);
    let ailing = &lab.cliquet("status").1["ailing"];
    assert_eq!((ailing.items().len(), &ailing[0]["wastedGpus"]), (1, &json!(12)), "{ailing}");
    let file = lab.file_of(&[hand_written("next", 0, "Single"), tied_to_one_clique("next", 4)]);
    says(&lab, &format!("plan -f {file}"), &clique_id(3 - stuck)[30..]);

    install(&lab);
    lab.told("ComputeDomain", "train", label::PLACE_CLAIMS);
    lab.place_claims();
    lab.delete("StatefulSet", "train");
    lab.wait("its Pods are gone", || lab.list("Pod").len() == 1);
    lab.create(&set);
    assert_eq!(racks_of(&lab.running("train", 4)), [3 - stuck]);
    assert_eq!(lab.cliquet("status").1["ailing"].items().len(), 0);
}
