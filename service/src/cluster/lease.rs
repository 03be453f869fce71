//! Leader election. It only saves work: every write that matters is also conditional.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{CallError, call};
use crate::backoff::Backoff;

const TERM_SECONDS: u8 = 15;
/// Shorter than the term, so that a leader stops before another can start.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_millis(500);

/// One process's part in an election.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last seen, and since when by our own clock, because clocks of other nodes may be off.
    seen: Option<(Lease, Instant)>,
}

impl Candidate {
    /// A candidate for the Lease of this name.
    pub fn new(api: Api<Lease>, name: &str, identity: &str) -> Self {
        Self { api, name: name.to_owned(), identity: identity.to_owned(), seen: None }
    }

    /// Returns once this process leads, with the time at which the last term ended or would have, if that is known.
    pub async fn win(&mut self) -> Option<Timestamp> {
        while !self.leads().await {
            sleep(ASK_EVERY).await;
        }
        let renewed = self.seen.as_ref()?.0.spec.as_ref()?.renew_time.as_ref()?;
        renewed.0.checked_add(Duration::from_secs(TERM_SECONDS.into())).ok()
    }

    /// Renews the Lease, and returns when another holds it or it could not be renewed in time.
    pub async fn hold(&mut self) {
        loop {
            // The pause counts too, so that a process that was frozen in it stops at once.
            let renewal = async {
                sleep(RENEW_EVERY).await;
                self.leads().await
            };
            if timeout(RENEW_WITHIN, renewal).await != Ok(true) {
                return;
            }
        }
    }

    /// Gives the Lease up, so that the next leader need not wait for its term to end.
    pub async fn resign(self) -> Result<(), CallError> {
        let mut lease = call(self.api.get(&self.name)).await?;
        if holder(&lease) == self.identity {
            lease.spec.get_or_insert_default().holder_identity = None;
            call(self.api.replace(&self.name, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }

    /// Tries until it is known whether this process has the Lease.
    async fn leads(&mut self) -> bool {
        let mut backoff = Backoff::new(ASK_EVERY, RENEW_EVERY);
        loop {
            match self.claim_if_free().await {
                Ok(leads) => return leads,
                Err(error) if error.is_conflict() => backoff.reset(),
                Err(error) => warn!(lease = self.name, %error, "cannot claim the Lease"),
            }
            sleep(backoff.delay()).await;
        }
    }

    async fn claim_if_free(&mut self) -> Result<bool, CallError> {
        let Some(lease) = call(self.api.get_opt(&self.name)).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            let lease = claimed(Lease { metadata, spec: None }, &self.identity);
            return call(self.api.create(&PostParams::default(), &lease)).await.map(|_| true);
        };
        let since =
            self.seen.take().filter(|(seen, _)| *seen == lease).map_or_else(Instant::now, |(_, at)| at);
        self.seen = Some((lease.clone(), since));
        if !is_free(&lease, &self.identity, since.elapsed()) {
            return Ok(false);
        }
        // The resourceVersion inside makes this a compare-and-swap.
        let lease = claimed(lease, &self.identity);
        call(self.api.replace(&self.name, &PostParams::default(), &lease)).await.map(|_| true)
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn is_free(lease: &Lease, identity: &str, unchanged_for: Duration) -> bool {
    ["", identity].contains(&holder(lease)) || unchanged_for.as_secs() >= TERM_SECONDS.into()
}

fn claimed(lease: Lease, identity: &str) -> Lease {
    let now = Some(MicroTime(Timestamp::now()));
    let is_renewal = holder(&lease) == identity;
    let old = lease.spec.unwrap_or_default();
    let spec = LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: Some(TERM_SECONDS.into()),
        acquire_time: if is_renewal { old.acquire_time } else { now.clone() },
        lease_transitions: Some(old.lease_transitions.map_or(0, |count| count + i32::from(!is_renewal))),
        renew_time: now,
        ..LeaseSpec::default()
    };
    Lease { metadata: lease.metadata, spec: Some(spec) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_is_free_only_after_a_whole_term_without_change() {
        let lease = claimed(Lease::default(), "a");
        assert!(is_free(&Lease::default(), "b", Duration::ZERO));
        assert!(is_free(&lease, "a", Duration::ZERO));
        assert!(!is_free(&lease, "b", Duration::from_millis(14_999)));
        assert!(is_free(&lease, "b", Duration::from_secs(15)));
    }

    fn candidate(server: axum::Router) -> Candidate {
        Candidate::new(Api::default_namespaced(kube::Client::new(server, "default")), "lease", "a")
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_stops_as_soon_as_it_sees_its_successor() {
        let taken = serde_json::to_string(&claimed(Lease::default(), "b")).unwrap();
        let start = Instant::now();
        candidate(axum::Router::new().fallback(async || taken)).hold().await;
        assert_eq!(start.elapsed(), RENEW_EVERY);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_was_frozen_for_a_term_stops_without_asking() {
        let mut candidate = candidate(axum::Router::new().fallback(std::future::pending::<()>));
        let mut holding = std::pin::pin!(candidate.hold());
        assert!(futures::poll!(&mut holding).is_pending());
        tokio::time::advance(Duration::from_secs(TERM_SECONDS.into())).await;
        assert!(futures::poll!(holding).is_ready());
    }
}
