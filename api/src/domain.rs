//! Which domain a Pod is in, and that domain's name.

use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

use crate::intent::{BadAnnotation, Intent, Scope};
use crate::names::{annotation, label};
use crate::workloads::Position;

/// A domain's name is also a label value.
const MAX_NAME: usize = 63;

/// The segment of a split workload that a Pod is in.
pub fn segment(intent: &Intent, position: &Position) -> Result<Option<u32>, BadAnnotation> {
    let Some(size) = intent.segment_size else { return Ok(None) };
    let rank = position.rank.ok_or_else(|| {
        let problem = format!("this Pod of a {} has no ordinal to split by", position.workload.kind);
        BadAnnotation::new(annotation::SEGMENT_SIZE, size, problem)
    })?;
    Ok(Some(rank.saturating_sub(position.extra_leaders) / size))
}

/// The rank at which a segment of a split workload begins.
pub fn first_rank_of(segment: u32, intent: &Intent, extra_leaders: u32) -> u32 {
    let before = segment.saturating_mul(intent.segment_size.unwrap_or(0));
    if segment == 0 { 0 } else { before.saturating_add(extra_leaders) }
}

/// The name of a Pod's ComputeDomain. It depends on nothing but the domain's identity.
pub fn domain_name(intent: &Intent, position: &Position) -> Result<String, BadAnnotation> {
    let index = intent.index.to_string().replace('-', "minus-");
    let segment = segment(intent, position)?.map(|number| format!("s{number}"));
    // Ordinals count within a replica, so a segment never reaches beyond one.
    let (unit, replica) = match intent.scope {
        Scope::Namespace if segment.is_none() => return Ok(format!("nvlink-{index}")),
        Scope::Workload if segment.is_none() => ("", ""),
        _ => (position.unit.as_str(), position.replica.as_str()),
    };
    let readable = [&position.workload.name, unit, replica, segment.as_deref().unwrap_or_default()];
    let hash = short_hash([position.workload.kind.as_str(), &index].into_iter().chain(readable));
    Ok(with_suffix(&format!("nvlink-{}", readable.join("-")), &hash))
}

/// The ComputeDomain of this name for annotated Pods, as both the allocator and `inject` write it.
pub fn generated_domain(name: &str) -> Value {
    json!({
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": {"name": name, "labels": {label::GENERATED: "true"}},
        "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}},
    })
}

/// Ten hexadecimal digits that stand for a list of strings.
pub fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part.as_bytes());
        context.update(&[0]);
    }
    context.finish().as_ref()[..5].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A DNS label of `readable`, cleaned and cut to fit, then `suffix`.
pub fn with_suffix(readable: &str, suffix: &str) -> String {
    let words = readable.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut prefix = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    prefix.truncate(MAX_NAME.saturating_sub(suffix.len() + 1));
    format!("{}-{suffix}", prefix.trim_end_matches('-')).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::WorkloadId;

    fn position(name: &str, replica: &str, ordinal: Option<u32>) -> Position {
        let workload = WorkloadId { group: String::new(), kind: "JobSet".into(), name: name.into() };
        Position { workload, replica: replica.into(), ordinal, rank: ordinal, ..Position::default() }
    }

    fn name(scope: Scope, index: i32, position: &Position) -> String {
        domain_name(&Intent { scope, index, ..Intent::default() }, position).unwrap()
    }

    /// Running domains bear these names, so a change here would split their groups.
    #[test]
    fn names_never_change() {
        let pod = position("train", "1", None);
        assert_eq!(name(Scope::Namespace, 5, &pod), "nvlink-5");
        assert_eq!(name(Scope::Namespace, -1, &pod), "nvlink-minus-1");
        assert_eq!(name(Scope::Workload, 0, &pod), "nvlink-train-fc7c292772");
        assert_eq!(name(Scope::Replica, 0, &pod), "nvlink-train-1-61957e933f");
    }

    #[test]
    fn identities_that_read_alike_get_different_names() {
        let long = "x".repeat(200);
        let pods = [position("a-1", "", None), position("a.1", "", None), position("a", "1", None)];
        let pods = pods.into_iter().chain([position(&long, "1", None), position(&long, "2", None)]);
        let names: std::collections::BTreeSet<_> =
            pods.flat_map(|pod| [0, 1].map(|index| name(Scope::Replica, index, &pod))).collect();
        assert_eq!(names.len(), 10);
        assert!(names.iter().all(|name| name.len() <= MAX_NAME && !name.contains('.')), "{names:?}");
    }

    #[test]
    fn segments_split_by_ordinal_and_need_one() {
        let intent = Intent { segment_size: Some(4), ..Intent::default() };
        let of = |ordinal| domain_name(&intent, &position("train", "0", ordinal));
        assert_eq!(of(Some(0)), of(Some(3)));
        assert_ne!(of(Some(3)), of(Some(4)));
        assert!(of(None).unwrap_err().to_string().contains("no ordinal"));
    }
}
