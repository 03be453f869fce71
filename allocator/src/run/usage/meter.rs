//! The arithmetic of the meter. No I/O.
//!
//! A reading has totals and rates, and so holds for all later times until a rate changes. A counter never shows more than
//! the stored reading comes to, which is where the next leader starts. So it never falls, which Prometheus would count again.

use std::collections::{BTreeMap, HashMap};

use cliquet_planner::report::Holdings;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A stored reading is renewed this often while anything is held, and believed for twice as long. Leaders that
/// fail before they meter would else carry its rates on for ever.
const RENEW_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// By namespace: used, closed and spare GPUs, and waiting groups.
pub type Rates = HashMap<String, [i64; 4]>;
/// By name, what tells each namespace from an earlier one of that name.
pub type Namespaces = HashMap<String, String>;

pub fn rates(all: &BTreeMap<String, Holdings>) -> Rates {
    let each = all
        .iter()
        .map(|(name, it)| (name, [it.used_gpus, it.closed_gpus, it.spare_gpus, it.waiting_groups as i64]));
    each.filter(|(_, rates)| *rates != [0; 4]).map(|(name, rates)| (name.clone(), rates)).collect()
}

/// The namespace's identity, the totals in seconds, and their rates. As a tuple, many fit in one ConfigMap.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Account(String, [f64; 4], [i64; 4]);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    at: Timestamp,
    namespaces: BTreeMap<String, Account>,
}

impl Reading {
    fn totals(&self, Account(_, totals, rates): &Account, now: Timestamp) -> [f64; 4] {
        let passed = now.duration_since(self.at).as_secs_f64().max(0.0);
        std::array::from_fn(|at| totals[at] + passed * rates[at] as f64)
    }

    fn advance(&mut self, now: Timestamp) {
        let totals = Vec::from_iter(self.namespaces.values().map(|it| self.totals(it, now)));
        self.namespaces.values_mut().zip(totals).for_each(|(account, totals)| account.1 = totals);
        self.at = self.at.max(now);
    }

    fn believed_until(&self) -> Timestamp {
        self.at + RENEW_AFTER * 2
    }

    fn same_as(&self, name: &str, Account(identity, ..): &Account) -> Option<&Account> {
        self.namespaces.get(name).filter(|it| it.0 == *identity)
    }
}

#[derive(Debug)]
pub struct Meter {
    actual: Reading,
    /// Each that may be the stored one. There are several only while a write is not known to have landed.
    stored: Vec<Reading>,
    /// Whether this leader has stored any, after which no write of the last can land.
    has_stored: bool,
}

impl Meter {
    /// From the end of the last leader's term until now, only what is held both before and after counts.
    pub fn resume(stored: Reading, last_term_end: Timestamp, rates: &Rates, now: Timestamp) -> Self {
        let mut actual = stored.clone();
        actual.advance(last_term_end.min(now).min(stored.believed_until()));
        for (name, Account(.., before)) in &mut actual.namespaces {
            *before = std::array::from_fn(|at| rates.get(name).map_or(0, |after| before[at].min(after[at])));
        }
        Self { actual, stored: vec![stored], has_stored: false }
    }

    pub fn update(&mut self, rates: &Rates, namespaces: &Namespaces, now: Timestamp) {
        self.actual.advance(now);
        let accounts = &mut self.actual.namespaces;
        accounts.retain(|name, account| namespaces.get(name) == Some(&account.0));
        for (name, identity) in rates.keys().filter_map(|name| namespaces.get_key_value(name)) {
            accounts.entry(name.clone()).or_insert_with(|| Account(identity.clone(), [0.0; 4], [0; 4]));
        }
        accounts.iter_mut().for_each(|(name, it)| it.2 = rates.get(name).copied().unwrap_or_default());
    }

    /// What the counters show.
    pub fn shown(&self, now: Timestamp) -> impl Iterator<Item = (&str, [f64; 4])> {
        self.actual.namespaces.iter().map(move |(name, account)| {
            let stored = self.stored.iter().map(|it| {
                it.same_as(name, account).map_or([0.0; 4], |own| it.totals(own, now.min(it.believed_until())))
            });
            let least = |one: [f64; 4], other: [f64; 4]| std::array::from_fn(|at| one[at].min(other[at]));
            // In whole seconds, since a sum of fractions may come out a little lower the next time.
            (name.as_str(), stored.fold(self.actual.totals(account, now), least).map(f64::floor))
        })
    }

    /// Whether the stored reading has fallen behind.
    pub fn is_unsaved(&self, now: Timestamp) -> bool {
        let ([stored], true) = (&self.stored[..], self.has_stored) else { return true };
        let is_foreseen = |(name, account): (&String, &Account)| {
            stored.same_as(name, account).is_some_and(|own| {
                let mut pairs = stored.totals(own, now).into_iter().zip(self.actual.totals(account, now));
                own.2 == account.2 && pairs.all(|(stored, actual)| (stored - actual).abs() <= 1.0)
            })
        };
        let is_old = now >= stored.at + RENEW_AFTER && stored.namespaces.values().any(|it| it.2 != [0; 4]);
        is_old
            || stored.namespaces.len() != self.actual.namespaces.len()
            || !self.actual.namespaces.iter().all(is_foreseen)
    }

    /// The reading to store. It bounds the counters from now on, since the write may land unnoticed.
    pub fn begin_storing(&mut self, now: Timestamp) -> Reading {
        let mut reading = self.actual.clone();
        reading.advance(now);
        reading.namespaces.values_mut().for_each(|it| it.1 = it.1.map(f64::ceil));
        self.stored.push(reading.clone());
        reading
    }

    pub fn note_stored(&mut self) {
        self.stored.drain(..self.stored.len() - 1);
        self.has_stored = true;
    }

    pub fn note_refused(&mut self) {
        self.stored.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn using(gpus: i64) -> Rates {
        [("a".to_owned(), [gpus, 0, 0, 0])].into()
    }

    fn named(identity: &str) -> Namespaces {
        [("a".to_owned(), identity.to_owned())].into()
    }

    /// A new leader, and what it has stored.
    fn lead(stored: Reading, last_term_end: i64, gpus: i64, second: i64) -> (Meter, Reading) {
        let mut meter = Meter::resume(stored, at(last_term_end), &using(gpus), at(second));
        meter.update(&using(gpus), &named("1"), at(second));
        let stored = meter.begin_storing(at(second));
        meter.note_stored();
        (meter, stored)
    }

    fn used(meter: &Meter, second: i64) -> Option<f64> {
        meter.shown(at(second)).next().map(|(_, totals)| totals[0])
    }

    #[test]
    fn steady_use_is_counted_through_a_time_with_no_leader_and_needs_no_write() {
        let (first, stored) = lead(Reading::default(), 0, 8, 0);
        assert_eq!((used(&first, 100), first.is_unsaved(at(100))), (Some(800.0), false));
        assert_eq!(used(&lead(stored, 115, 8, 1000).0, 1000), Some(8000.0));
    }

    #[test]
    fn a_job_that_ended_while_no_one_led_is_counted_only_to_the_end_of_the_last_term() {
        let (_, stored) = lead(Reading::default(), 0, 8, 0);
        assert_eq!(used(&lead(stored, 100, 0, 90_000).0, 99_000), Some(800.0));
    }

    #[test]
    fn leaders_that_never_metered_carry_no_rate_on_for_long() {
        let (meter, stored) = lead(Reading::default(), 0, 1, 0);
        assert!(meter.is_unsaved(at(600)));
        assert_eq!(used(&lead(stored, 90_000, 0, 90_000).0, 90_000), Some(1200.0));
    }

    #[test]
    fn a_namespace_ends_its_series_and_another_of_its_name_starts_at_zero() {
        let (mut meter, stored) = lead(Reading::default(), 0, 8, 0);
        meter.update(&using(8), &Namespaces::new(), at(10));
        assert_eq!((used(&meter, 10), meter.is_unsaved(at(10))), (None, true));
        let mut next = Meter::resume(stored, at(20), &using(8), at(20));
        next.update(&using(8), &named("2"), at(20));
        assert_eq!(used(&next, 20), Some(0.0));
    }

    #[test]
    fn no_counter_falls_whatever_becomes_of_leaders_and_their_writes() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut meter, mut stored) = lead(Reading::default(), 0, 0, 0);
            let (mut gpus, mut highest, mut truth, mut has_crashed) = (0, 0.0, 0, false);
            for second in 1..=60 {
                truth += gpus;
                match random.u8(..12) {
                    0..4 => gpus = random.i64(0..=8),
                    4 if seed % 2 == 0 => {
                        (meter, has_crashed) =
                            (Meter::resume(stored.clone(), at(second), &using(gpus), at(second)), true)
                    }
                    5 => drop(meter.begin_storing(at(second))),
                    6 => stored = meter.begin_storing(at(second)),
                    7 => (stored, ()) = (meter.begin_storing(at(second)), meter.note_stored()),
                    _ => {}
                }
                meter.update(&using(gpus), &named("1"), at(second));
                let shown = used(&meter, second).unwrap();
                assert!(shown >= highest, "seed {seed}: {shown} after {highest}");
                highest = shown;
            }
            meter.begin_storing(at(60));
            meter.note_stored();
            assert!(has_crashed || used(&meter, 60) == Some(truth as f64), "seed {seed}");
        }
    }
}
