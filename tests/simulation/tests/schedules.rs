//! Random schedules of the whole system. `SCHEDULES` sets how many and `FIRST_SEED` from where.
//! `SEED` replays one with a trace.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use cliquet_simulation::schedule::{Sabotage, Schedule};

fn number(name: &str) -> Option<u64> {
    std::env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text:?} is not a number")))
}

/// How many moves the schedules of this process have made, and how many of those to repack.
static MOVES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

fn failure(seed: u64, sabotage: Option<Sabotage>) -> Option<String> {
    let run = || {
        let mut schedule = Schedule::new(seed, sabotage);
        schedule.run();
        MOVES
            .iter()
            .zip(schedule.move_counts())
            .for_each(|(all, own)| _ = all.fetch_add(own, Ordering::Relaxed));
    };
    let panic = catch_unwind(run).err()?;
    Some(
        panic
            .downcast::<String>()
            .map_or_else(|other| format!("{:?}", other.downcast_ref::<&str>()), |text| *text),
    )
}

#[test]
fn invariants_1_to_12_hold_in_every_schedule() {
    if let Some(seed) = number("SEED") {
        let mut schedule = Schedule::new(seed, None);
        schedule.is_traced = true;
        schedule.run();
        return;
    }
    let first = number("FIRST_SEED").unwrap_or(0);
    let (next, end) = (AtomicU64::new(first), first + number("SCHEDULES").unwrap_or(300));
    // A long run goes on after a failure, so that one rare bug does not hide another.
    let run = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        let failed = seeds.filter_map(|seed| Some((seed, failure(seed, None)?))).take(5);
        failed.inspect(|(seed, _)| println!("seed {seed} fails")).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    let failed: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    println!("{:?} moves were made, {:?} of them to repack", MOVES[0], MOVES[1]);
    let replay = |(seed, why): &(u64, String)| {
        format!("{why}\nreplay it with: SEED={seed} cargo test --workspace --test schedules invariants\n")
    };
    assert!(failed.is_empty(), "{}", failed.iter().map(replay).collect::<String>());
}

#[test]
fn rare_schedules_end_well() {
    for (seed, what) in [
        (47373, "a template that comes after its domain"),
        (55098, "a node that a waiting group keeps from a running one"),
        (63691, "a spare that comes free"),
        (78122, "a Pod that is released late, under an earlier commit"),
        (95363, "claims that are allocated late, under an earlier commit"),
    ] {
        assert_eq!(failure(seed, None), None, "{what}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let writes = |seed| Schedule::new(seed, None).run();
    let first = [1, 2, 3, 4].map(writes);
    assert!(first == [1, 2, 3, 4].map(writes) && first[0] != first[1], "{first:?}");
}

#[test]
fn the_checks_catch_each_planted_fault() {
    for (sabotage, invariant) in [
        (Sabotage::SharedNodeList, "invariant 4"),
        (Sabotage::PrepareAfterUnprepare, "invariant 5"),
        (Sabotage::NoCompareAndSwap, "invariant 4"),
        (Sabotage::SegmentsAlone, "invariant 3"),
        (Sabotage::NoAbort, "invariant 11"),
        (Sabotage::EvictBeforeReserving, "invariant 12"),
        (Sabotage::EvictBeforeCommittingMove, "invariant 12"),
        (Sabotage::IgnorePolicy, "invariant 12"),
        (Sabotage::ForgetTerminating, "invariant 3: the move"),
        (Sabotage::EndlessMove, "invariant 11"),
    ] {
        let seed =
            (0..500).find(|seed| failure(*seed, Some(sabotage)).is_some_and(|why| why.contains(invariant)));
        println!("{sabotage:?} breaks {invariant} at seed {seed:?}");
        assert_eq!(failure(seed.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed")), None), None);
    }
}
