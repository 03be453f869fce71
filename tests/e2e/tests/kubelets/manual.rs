//! The manual's pages work as they are written. Those that need another controller are among the neighbours' tests.

use crate::*;

#[test]
#[ignore = "it takes 5 minutes and uninstalls Cliquet; ./dev test manual runs it"]
fn each_page_works_to_its_end() {
    let lab = Lab::enter();
    // As for a reader, Kubernetes has learnt by now to count domains in a quota.
    lab.become_customer(true);
    lab.follow("quick-start.md");
    for task in
        ["across-racks", "customers", "node-faults", "drain", "adopt", "accept", "upgrade", "uninstall"]
    {
        lab.wait("the lab is at rest", || lab.is_at_rest());
        lab.follow(&format!("tasks/{task}.md"));
    }
}
