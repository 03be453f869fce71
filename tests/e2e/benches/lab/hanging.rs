//! From creating a group to all Running, alone and beside a namespace whose Pod updates hang.

use cliquet_e2e::{HangingWrites, Lab};
use cliquet_simulation::build::*;

use crate::figures::{Sample, heading};
use crate::startup::start;

const PODS: usize = 16;
const RUNS: usize = 7;

fn measure(lab: &Lab) -> f64 {
    start(lab, PODS, &[stateful_set("group", PODS, &indexed(0, 4))])[2]
}

/// It starts as the first write begins to hang, when the allocator does not know yet that it will.
fn measure_beside_hanging_writes(lab: &Lab) -> f64 {
    let other = Lab::enter();
    let hanging = HangingWrites::start(&other);
    other.create(&stateful_set("stuck", 4, &indexed(0, 4)));
    let _call = hanging.next_call();
    measure(lab)
}

pub fn run() {
    let (lab, mut runs) = (Lab::enter(), [Vec::new(), Vec::new()]);
    for _ in 0..RUNS {
        for (runs, way) in runs.iter_mut().zip([measure, measure_beside_hanging_writes]) {
            runs.push(way(&lab));
            lab.clear();
            lab.until_quiet();
        }
    }
    let [alone, beside] = runs.map(Sample::from_iter);
    heading("Pods | Alone | Beside hanging writes | Ratio");
    let ratio = beside.median() / alone.median();
    println!("| {PODS} | {} | {} | {ratio:.2} |", alone.show(2, " s"), beside.show(2, " s"));
}
