//! What the API server has been asked, by its own metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Lab;

const WRITES: [&str; 6] = ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"];
/// Reviews are questions, though they are sent as writes.
const UNCOUNTED: [&str; 5] =
    ["events", "leases", "selfsubjectaccessreviews", "tokenreviews", "subjectaccessreviews"];

/// Counts since the API server started, or between two moments.
#[derive(Debug, Default)]
pub struct Traffic {
    /// By verb and resource, such as `POST pods/binding`. Refused ones count, and dry runs, Events and leases do not.
    pub writes: BTreeMap<String, usize>,
    /// What all watches have been sent, by resource.
    pub watch_events: BTreeMap<String, usize>,
    /// Answers with the code 429.
    pub throttled: usize,
}

impl Traffic {
    fn read(metrics: &str) -> Self {
        let mut traffic = Self::default();
        for line in metrics.lines() {
            let Some((name, (labels, value))) =
                line.split_once('{').and_then(|(name, rest)| Some((name, rest.rsplit_once("} ")?)))
            else {
                continue;
            };
            let label = |name: &str| {
                let value = labels.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
                value.unwrap_or_default().trim_matches('"')
            };
            let count = value.parse::<f64>().unwrap_or_default() as usize;
            if name == "apiserver_watch_events_total" {
                *traffic.watch_events.entry(label("resource").to_owned()).or_default() += count;
            } else if name == "apiserver_request_total" {
                traffic.throttled += if label("code") == "429" { count } else { 0 };
                if WRITES.contains(&label("verb"))
                    && !UNCOUNTED.contains(&label("resource"))
                    && label("dry_run").is_empty()
                {
                    let key = format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
                    *traffic.writes.entry(key.trim_end_matches('/').to_owned()).or_default() += count;
                }
            }
        }
        traffic
    }

    /// The number of all writes.
    pub fn total_writes(&self) -> usize {
        self.writes.values().sum()
    }
}

impl Lab {
    /// Waits until nothing has been written for a second.
    pub fn until_quiet(&self) {
        let is_quiet = || self.traffic_of(|| std::thread::sleep(Duration::from_secs(1))).1.writes.is_empty();
        assert!((0..600).any(|_| is_quiet()), "the writes do not end");
    }

    /// The traffic while something runs.
    pub fn traffic_of<T>(&self, work: impl FnOnce() -> T) -> (T, Traffic) {
        let read = || Traffic::read(&self.try_run("kubectl", &["get", "--raw", "/metrics"]).unwrap());
        let (before, result, after) = (read(), work(), read());
        let grown = |after: BTreeMap<String, usize>, before: &BTreeMap<String, usize>| {
            let counts = after.into_iter().map(|(key, count)| (count - before.get(&key).unwrap_or(&0), key));
            counts.filter(|(count, _)| *count > 0).map(|(count, key)| (key, count)).collect()
        };
        let traffic = Traffic {
            writes: grown(after.writes, &before.writes),
            watch_events: grown(after.watch_events, &before.watch_events),
            throttled: after.throttled - before.throttled,
        };
        (result, traffic)
    }
}
