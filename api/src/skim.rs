//! Reads only the parts of an object that a decision can rest on. Most of a Pod's bytes are not among them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use self::Keep::{All, AllBut, Nothing, Only, Variables};
use crate::workloads::SIZE_VARIABLES;

/// What to keep of a value, or of each item of a list. Items keep their positions, so patches still fit.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// All of it.
    All,
    /// Not even its key.
    Nothing,
    /// These fields and no others.
    Only(&'static [(&'static str, Keep)]),
    /// These fields as stated, and the others whole.
    AllBut(&'static [(&'static str, Keep)]),
    /// Of a container's `env`, the variables with these names. No patch may touch that list.
    Variables(&'static [&'static str]),
}

const CONTAINER: Keep = Only(&[
    ("name", All),
    ("resources", All),
    ("restartPolicy", All),
    ("ports", All),
    ("env", Variables(&SIZE_VARIABLES)),
]);

const CONTAINER_STATUS: Keep = Only(&[
    ("allocatedResources", All),
    ("name", All),
    ("resources", Only(&[("requests", All)])),
    ("restartCount", All),
    ("state", Only(&[("waiting", All)])),
]);

const METADATA: Keep = AllBut(&[("managedFields", Nothing)]);

const POD_SPEC: Keep = Only(&[
    ("activeDeadlineSeconds", All),
    ("affinity", All),
    ("containers", CONTAINER),
    ("hostNetwork", All),
    ("initContainers", CONTAINER),
    ("nodeName", All),
    ("nodeSelector", All),
    ("overhead", All),
    ("preemptionPolicy", All),
    ("priority", All),
    ("priorityClassName", All),
    ("resourceClaims", All),
    ("resources", All),
    ("schedulerName", All),
    ("schedulingGates", All),
    ("schedulingGroup", All),
    ("tolerations", All),
    ("topologySpreadConstraints", All),
    ("volumes", Only(&[("persistentVolumeClaim", All)])),
]);

const POD_STATUS: Keep = Only(&[
    ("allocatedResources", All),
    ("conditions", All),
    ("containerStatuses", CONTAINER_STATUS),
    ("initContainerStatuses", CONTAINER_STATUS),
    ("nominatedNodeName", All),
    ("phase", All),
    ("podIP", All),
    ("resourceClaimStatuses", All),
    ("resources", Only(&[("requests", All)])),
]);

/// Says what [`Skimmed`] keeps.
pub trait Outline {
    /// That.
    const KEEP: Keep;
}

/// All that the webhook and the allocator read of a Pod.
#[derive(Clone, Debug, Default)]
pub struct OfPod;

impl Outline for OfPod {
    const KEEP: Keep = Only(&[("metadata", METADATA), ("spec", POD_SPEC), ("status", POD_STATUS)]);
}

/// Any object, less its field managers and a node's list of images.
#[derive(Clone, Debug, Default)]
pub struct OfAny;

impl Outline for OfAny {
    const KEEP: Keep = AllBut(&[("metadata", METADATA), ("status", AllBut(&[("images", Nothing)]))]);
}

/// What an outline keeps of a JSON value.
#[derive(Clone, Debug, Default)]
pub struct Skimmed<O>(pub Value, PhantomData<O>);

impl<'de, O: Outline> Deserialize<'de> for Skimmed<O> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        O::KEEP.deserialize(input).map(|value| Self(value, PhantomData))
    }
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Variable<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    value: Option<Text<'a>>,
}

impl<'de> DeserializeSeed<'de> for Keep {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        match self {
            All => Value::deserialize(input),
            Nothing => IgnoredAny::deserialize(input).map(|_| Value::Null),
            Only(_) | AllBut(_) => input.deserialize_any(self),
            Variables(names) => {
                let all = Option::<Vec<Variable>>::deserialize(input)?.into_iter().flatten();
                let kept = all.filter_map(|Variable { name, value }| {
                    let name = name.filter(|name| names.contains(&&*name.0))?;
                    Some(json!({"name": name.0, "value": value.map(|value| value.0)}))
                });
                Ok(kept.collect())
            }
        }
    }
}

/// A value of an unexpected type passes as it is, so that one odd object cannot fail a whole list.
macro_rules! pass {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E: Error>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Keep {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    pass!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let (listed, others) = match self {
            Only(listed) => (listed, Nothing),
            AllBut(listed) => (listed, All),
            _ => (&[][..], self),
        };
        let mut kept = Map::new();
        while let Some(Text(key)) = fields.next_key()? {
            let keep = listed.iter().find(|(name, _)| *name == key).map_or(others, |(_, keep)| *keep);
            let value = fields.next_value_seed(keep)?;
            if !matches!(keep, Nothing) {
                kept.insert(key.into_owned(), value);
            }
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_drops_the_bulk_and_keeps_positions_escapes_and_odd_values() {
        let text = r#"{"metadata": {"managedFields": [{}], "n\u0061me": "p"}, "status": 7, "spec": {
            "volumes": [{"name": "a", "emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "c"}}],
            "initContainers": null,
            "containers": [{"image": "i", "env": [{"name": "A", "value": "\n"}, {"name": "PET_NNODES", "value": "2"}]}]}}"#;
        let spec = json!({
            "volumes": [{}, {"persistentVolumeClaim": {"claimName": "c"}}],
            "initContainers": null,
            "containers": [{"env": [{"name": "PET_NNODES", "value": "2"}]}],
        });
        let skimmed: Skimmed<OfPod> = serde_json::from_str(text).unwrap();
        assert_eq!(skimmed.0, json!({"metadata": {"name": "p"}, "status": 7, "spec": spec}));
    }
}
