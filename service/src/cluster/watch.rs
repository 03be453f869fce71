use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::backoff::Backoff;

/// A server that is alive gives up on a page after 60 s. Kube has a deadline for watches, but none for lists.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);

/// What happened to the watched objects.
#[derive(Debug)]
pub enum Change<T> {
    /// These are all of them. Any others were deleted while the watch was down.
    Reset(Vec<T>),
    /// One was created or changed.
    Apply(T),
    /// One was deleted, or no longer matches the selectors.
    Delete(T),
}

impl<T> Change<T> {
    /// What is left of a watch that selects one object.
    pub fn into_single(self) -> Option<T> {
        match self {
            Self::Reset(mut all) => all.pop(),
            Self::Apply(object) => Some(object),
            Self::Delete(_) => None,
        }
    }
}

/// Watches for ever, retrying with back-off. A kind that the cluster does not have counts as empty.
pub fn events<K>(api: Api<K>, config: watcher::Config) -> BoxStream<'static, Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let open = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let start = (open(), open, false, Backoff::default(), url);
    let batches = stream::unfold(start, async |(mut events, open, is_listing, mut backoff, url)| {
        let batch = loop {
            let next = if is_listing {
                timeout(PAGE_DEADLINE, events.next()).await
            } else {
                Ok(events.next().await)
            };
            let Ok(next) = next else {
                warn!(url, "the API server did not answer a list within {PAGE_DEADLINE:?}; retrying");
                events = open();
                continue;
            };
            match next? {
                Ok(event) => {
                    if matches!(event, Event::Apply(_)) {
                        backoff.reset();
                    }
                    break vec![event];
                }
                Err(error) => {
                    sleep(backoff.delay()).await;
                    if is_missing_kind(&error) {
                        debug!(url, "the cluster does not have this kind");
                        break vec![Event::Init, Event::InitDone];
                    }
                    warn!(url, %error, "watch failed; retrying");
                }
            }
        };
        let is_listing = matches!(batch[..], [Event::Init | Event::InitApply(_)]);
        Some((stream::iter(batch), (events, open, is_listing, backoff, url)))
    });
    batches.flatten().boxed()
}

/// As [`events`], with each list in one piece. `reduce` runs on each object as it arrives.
pub fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    reduce: impl Fn(K) -> T + Send + 'static,
) -> BoxStream<'static, Change<T>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let mut listed = Vec::new();
    let mut take_in = move |event| {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.push(reduce(object)),
            Event::InitDone => return Some(Change::Reset(std::mem::take(&mut listed))),
            Event::Apply(object) => return Some(Change::Apply(reduce(object))),
            Event::Delete(object) => return Some(Change::Delete(reduce(object))),
        }
        None
    };
    events(api, config).filter_map(move |event| std::future::ready(take_in(event))).boxed()
}

fn is_missing_kind(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
}

/// For a watch of the one object of this name.
pub fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use k8s_openapi::api::core::v1::Node;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_is_never_answered_is_made_again() {
        let client = kube::Client::new(axum::Router::new().fallback(pending::<()>), "default");
        let starts = events(Api::<Node>::all(client), watcher::Config::default());
        let starts: Vec<_> = starts.take_until(sleep(Duration::from_secs(100))).collect().await;
        assert!(matches!(starts[..], [Event::Init, Event::Init]), "{starts:?}");
    }
}
