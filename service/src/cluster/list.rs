use std::fmt::Debug;

use kube::api::ListParams;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::{CallError, call};

const PAGE: u32 = 500;

/// Lists a page at a time, and holds on to only what `reduce` gives.
pub async fn list<K, T>(
    api: &Api<K>,
    selectors: ListParams,
    mut reduce: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, CallError>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let (mut kept, mut page) = (Vec::new(), selectors.limit(PAGE));
    loop {
        let list = call(api.list(&page)).await?;
        kept.extend(list.items.into_iter().filter_map(&mut reduce));
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
