use std::fmt::Debug;

use futures::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tracing::{debug, warn};

use crate::backoff::Backoff;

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
///
/// `reduce` runs on each object as it arrives, so that a long list is never held in full.
pub fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    reduce: impl Fn(K) -> T + Send + 'static,
) -> BoxStream<'static, Change<T>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let url = api.resource_url().to_owned();
    let start = (watcher::watcher(api, config).boxed(), Backoff::default(), reduce, url);
    let changes = stream::unfold(start, async |(mut events, mut backoff, reduce, url)| {
        let mut listed = Vec::new();
        let change = loop {
            match events.next().await? {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.push(reduce(object)),
                Ok(Event::InitDone) => break Change::Reset(listed),
                Ok(Event::Apply(object)) => {
                    backoff.reset();
                    break Change::Apply(reduce(object));
                }
                Ok(Event::Delete(object)) => break Change::Delete(reduce(object)),
                Err(error) => {
                    tokio::time::sleep(backoff.delay()).await;
                    if is_missing_kind(&error) {
                        debug!(url, "the cluster does not have this kind");
                        break Change::Reset(Vec::new());
                    }
                    warn!(url, %error, "watch failed; retrying");
                }
            }
        };
        Some((change, (events, backoff, reduce, url)))
    });
    changes.boxed()
}

fn is_missing_kind(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
}
