//! Our annotations where nothing reads them, or under a key that is nearly right.

use cliquet_api::intent::{USER_KEYS, excerpt};
use cliquet_api::names::annotation::INDEX;
use cliquet_api::workloads::templates::{Template, children, field_name};
use serde_json::Value;

/// Far more than a workload has by accident.
const MOST: usize = 32;

/// Whether a key is the index's, or can only have been meant as that. The chart's match condition must let these through.
fn means_index(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let (prefix, name) = key.rsplit_once('/').unwrap_or(("", &key));
    let is_same_name =
        INDEX.ends_with(&format!("/{name}")) && (prefix.is_empty() || prefix.starts_with("dra.nvcf."));
    is_same_name
        || key.starts_with(INDEX)
        || INDEX.strip_suffix("-index") == Some(&key)
        || (key.len().abs_diff(INDEX.len()) <= 2 && strsim::osa_distance(&key, INDEX) <= 2)
}

/// Every key of a manifest's labels and annotations, with the pointer to its map.
fn keys<'a>(pointer: &str, value: &'a Value) -> Vec<(String, &'a str)> {
    if pointer.ends_with("/labels") || pointer.ends_with("/annotations") {
        return value
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
            .map(|key| (pointer.to_owned(), &**key))
            .collect();
    }
    children(pointer, value).into_iter().flat_map(|(pointer, child)| keys(&pointer, child)).collect()
}

/// Each such mistake, with its cure. A copy beside one that takes effect is none, as tools put the same annotations everywhere.
pub(crate) fn misplaced(object: &Value, templates: &[Template]) -> Vec<(String, String)> {
    let has = |template: &Template, key: &str| {
        object.pointer(&template.annotations()).is_some_and(|it| it.get(key).is_some())
    };
    let has_index = templates.iter().any(|template| has(template, INDEX));
    let all = ["metadata", "spec"].into_iter().flat_map(|part| keys(&format!("/{part}"), &object[part]));
    let mistakes = all.filter_map(|(pointer, key)| {
        let own = templates
            .iter()
            .find(|it| pointer.rsplit_once('/').is_some_and(|(parent, _)| parent == it.metadata));
        let meant = match means_index(key) {
            true => INDEX,
            false => USER_KEYS.into_iter().find(|ours| *ours == key && has_index)?,
        };
        // Of several templates only some may need it, so a label that is common to all proves nothing.
        let is_typo = key != meant && own.is_some_and(|it| pointer == it.annotations());
        let judged = own.filter(|_| is_typo).map_or(templates, std::slice::from_ref);
        if judged.iter().any(|template| has(template, meant)) {
            return None;
        }
        let homes = own.map_or(templates, std::slice::from_ref).iter().take(3);
        let places: Vec<_> = homes.map(|it| field_name(&it.annotations())).collect();
        let proper = if places.is_empty() { "its Pod template".to_owned() } else { places.join(" or ") };
        let place = field_name(&pointer);
        Some(match key == meant {
            true => (format!("{key} has no effect in {place}"), format!("it belongs in {proper}")),
            false => (
                format!("{} in {place} has no effect", excerpt(key)),
                format!("the key is {INDEX}, in {proper}"),
            ),
        })
    });
    mistakes.take(MOST).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slip_of_one_letter_and_every_suffix_means_the_index_and_other_keys_do_not() {
        for at in 0..INDEX.len() {
            let (before, after) = INDEX.split_at(at);
            for slip in [
                format!("{before}{}", &after[1..]),
                format!("{before}x{after}"),
                format!("{before}x{}", &after[1..]),
            ] {
                assert!(means_index(&slip), "{slip}");
            }
        }
        let name = "required-nvlink-domain-index";
        for near in [
            format!("dra.nvcf.nvidia.com/{name}"),
            format!("{INDEX}-value"),
            name.to_owned(),
            INDEX.to_uppercase(),
        ] {
            assert!(means_index(&near), "{near}");
        }
        for other in
            [&format!("example.com/{name}"), "dra.nvcf.nvidia.io/nvlink-domain-partition", "index", ""]
        {
            assert!(!means_index(other), "{other}");
        }
    }
}
