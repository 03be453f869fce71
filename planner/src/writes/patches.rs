//! The forms of call, for objects of any kind.

use cliquet_api::names::DOMAIN_FINALIZER;
use json_patch::jsonptr::{PointerBuf, Token};
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::{Value, json};

use super::{Action, Purpose, Write};
use crate::model::{Key, Kind, Meta};

pub(super) fn create(
    purpose: Purpose,
    kind: Kind,
    key: &Key,
    mut metadata: Value,
    (field, body): (&str, Value),
) -> Write {
    metadata["name"] = json!(key.name);
    let resource = kind.resource();
    let object =
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, field: body});
    Write::new(purpose, kind, key, Action::Create(object))
}

pub(super) fn owned_by(kind: Kind, owner: &Meta) -> Value {
    let resource = kind.resource();
    json!([{"apiVersion": resource.api_version, "kind": resource.kind, "name": owner.key.name, "uid": owner.uid, "controller": true}])
}

pub(crate) fn delete(purpose: Purpose, kind: Kind, meta: &Meta) -> Write {
    Write::new(purpose, kind, &meta.key, Action::Delete(meta.version))
}

pub(super) fn merge(purpose: Purpose, kind: Kind, meta: &Meta, patch: Value) -> Write {
    Write::new(purpose, kind, &meta.key, Action::Merge(unchanged_since(meta, patch)))
}

pub(super) fn merge_status(purpose: Purpose, kind: Kind, meta: &Meta, status: Value) -> Write {
    Write::new(
        purpose,
        kind,
        &meta.key,
        Action::MergeStatus(unchanged_since(meta, json!({"status": status}))),
    )
}

fn unchanged_since(meta: &Meta, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(meta.version.to_string());
    patch
}

/// A JSON patch leaves list items that we do not understand alone, where a merge patch would rewrite them.
pub(super) fn edit(purpose: Purpose, kind: Kind, meta: &Meta, mut operations: Vec<PatchOperation>) -> Write {
    let (path, value) =
        (PointerBuf::from_tokens(["metadata", "resourceVersion"]), json!(meta.version.to_string()));
    operations.push(PatchOperation::Replace(ReplaceOperation { path, value }));
    Write::new(purpose, kind, &meta.key, Action::Edit(Patch(operations)))
}

pub(super) fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}

pub(super) fn append(list: &[&str], is_empty: bool, item: Value) -> PatchOperation {
    if is_empty { add(list, json!([item])) } else { add(&[list, &["-"]].concat(), item) }
}

pub(super) fn remove<'a>(parent: &[&str], item: impl Into<Token<'a>>) -> PatchOperation {
    let path = PointerBuf::from_tokens(parent.iter().copied()).with_trailing_token(item);
    PatchOperation::Remove(RemoveOperation { path })
}

pub(super) fn set_finalizers(kind: Kind, meta: &Meta, finalizers: Vec<&str>) -> Write {
    merge(Purpose::UpdateFinalizer, kind, meta, json!({"metadata": {"finalizers": finalizers}}))
}

/// `None` if the object does not have ours.
pub(crate) fn drop_finalizer(kind: Kind, meta: &Meta, finalizers: &[String]) -> Option<Write> {
    let others: Vec<_> =
        finalizers.iter().map(String::as_str).filter(|name| *name != DOMAIN_FINALIZER).collect();
    (others.len() < finalizers.len()).then(|| set_finalizers(kind, meta, others))
}
