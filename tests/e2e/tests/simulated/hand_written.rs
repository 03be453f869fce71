//! Hand-written ComputeDomains, before and after their namespace opts in.

use crate::*;

#[test]
fn a_stranded_group_is_told_to_opt_in_and_then_starts_whole_while_other_claims_pass() {
    let lab = Lab::enter();
    occupy(&lab, 1, 3..=18);
    occupy(&lab, 2, 1..=18);
    lab.create(&hand_written("train", 0, "Single"));
    lab.create(&tied_to_one_clique("train", 4));
    lab.running("train", 2);
    (1..=4).for_each(|number| lab.delete("Pod", &format!("filler-{}", node_name(2, number))));
    lab.told("ComputeDomain", "train", label::PLACE_CLAIMS);
    let ailing = &lab.cliquet("status").1["ailing"][0];
    assert_eq!((&ailing["reason"], &ailing["wastedGpus"]), (&json!("Stranded"), &json!(8)));

    lab.place_claims();
    assert_eq!(lab.shell("kubectl -n $NS delete pods --selector app=train").0, 0);
    assert_eq!(racks_of(&lab.running("train", 4)), [2]);
    lab.ready_domain("train", 4);

    let mistyped = lab.file_of(&[tied_to_one_clique("trian", 1)]);
    let warnings = &lab.cliquet(&format!("plan -f {mistyped} 2>/dev/null")).1["warnings"];
    assert!(warnings.to_string().contains("trian-channel"), "{warnings}");

    lab.create(&nic_template());
    let admitted = lab.create(&pod("other", &cliquet_simulation::build::claiming("nic")));
    let released = lab.until("it is released", || lab.get("Pod", "other").filter(|pod| !is_gated(pod)));
    assert!(is_gated(&admitted) && released["spec"]["affinity"].is_null(), "{released}");
}
