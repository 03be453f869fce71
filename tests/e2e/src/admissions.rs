//! Watching that the webhook keeps answering.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cliquet_simulation::build::{indexed, pod};

use crate::{Lab, is_gated};

/// Fails if any of ten annotated Pods a second is refused meanwhile.
pub fn while_admitting(work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let lab = Lab::enter();
            while !is_done.load(Ordering::Relaxed) {
                assert!(is_gated(&lab.try_create(&pod("probe", &indexed(0, 1)), true).unwrap()));
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let _stop = Stop(&is_done);
        work();
    });
}
