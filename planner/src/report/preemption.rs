//! Tells each side of a preemption what it may know.

use cliquet_api::reason::Reason::{Preempted, Preempting};
use cliquet_api::words::listed;

use super::wording::name_of;
use super::{Event, Topic};
use crate::model::{Domain, Kind};
use crate::schedule::{Decision, Victim};

pub(super) fn preemption_events(Decision { choice, priority, .. }: &Decision, domain: &Domain) -> Vec<Event> {
    let (key, mut events) = (&domain.meta.key, Vec::new());
    let is_foreign = |victim: &Victim| victim.key().namespace != key.namespace;
    for victim in &choice.victims {
        let named = format!("preempted by the NVLink group {key} with priority {priority}");
        let told = if is_foreign(victim) {
            "preempted by an NVLink group of higher priority in another namespace"
        } else {
            &named
        };
        events.extend(victim.pods.iter().map(|pod| {
            Event::warning(Kind::Pod, &pod.meta, Topic::Eviction, Preempted, told).once_evicted(&pod.meta)
        }));
        if let Some(pod) = victim.pods.first().filter(|_| is_foreign(victim)) {
            let message = format!("preempted {}", listed(choice.victims.iter().map(name_of)));
            let both_sides = [
                Event::warning(victim.kind(), victim.meta(), Topic::Preemption, Preempted, named),
                Event::warning(Kind::ComputeDomain, &domain.meta, Topic::Preemption, Preempting, message),
            ];
            events.extend(both_sides.map(|event| event.once_evicted(&pod.meta)));
        }
    }
    events
}
