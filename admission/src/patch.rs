//! Builds a JSON patch against the raw Pod, so that fields we do not know are never touched.

use json_patch::jsonptr::{Pointer, PointerBuf};
use json_patch::{AddOperation, PatchOperation, RemoveOperation};
use serde_json::{Value, json};

/// A Pod and the operations applied to it so far. Paths are JSON pointers.
pub(crate) struct Editor {
    pod: Value,
    operations: Vec<PatchOperation>,
}

/// The path of a label or annotation.
pub(crate) fn metadata_path(map: &str, key: &str) -> String {
    PointerBuf::from_tokens(["metadata", map, key]).to_string()
}

impl Editor {
    pub fn new(pod: Value) -> Self {
        Self { pod, operations: Vec::new() }
    }

    pub fn get(&self, path: &str) -> &Value {
        self.find_at(path).unwrap_or(&Value::Null)
    }

    /// Unlike `Value::pointer`, this allocates nothing.
    fn find_at(&self, path: &str) -> Option<&Value> {
        Pointer::parse(path).ok()?.resolve(&self.pod).ok()
    }

    pub fn list(&self, path: &str) -> &[Value] {
        self.get(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// The position of the list item with this name.
    pub fn find(&self, path: &str, name: &str) -> Option<usize> {
        self.list(path).iter().position(|item| item["name"] == name)
    }

    /// Sets a member of an object, creating the objects above it as needed.
    pub fn set(&mut self, path: &str, value: Value) {
        let pointer = pointer(path);
        match pointer.split_back() {
            Some((parent, key)) if self.get(parent.as_str()).is_null() => {
                self.set(parent.as_str(), json!({key.decoded(): value}));
            }
            _ if *self.get(path) == value => {}
            _ => self.apply(PatchOperation::Add(AddOperation { path: pointer, value })),
        }
    }

    /// Appends to a list, unless it holds the item already.
    pub fn include(&mut self, path: &str, item: Value) {
        if self.get(path).is_null() {
            self.set(path, json!([item]));
        } else if !self.list(path).contains(&item) {
            self.apply(PatchOperation::Add(AddOperation {
                path: pointer(&format!("{path}/-")),
                value: item,
            }));
        }
    }

    pub fn remove(&mut self, path: &str) {
        if self.find_at(path).is_some() {
            self.apply(PatchOperation::Remove(RemoveOperation { path: pointer(path) }));
        }
    }

    /// Removes the items of a list that `is_ours` picks.
    pub fn remove_where(&mut self, path: &str, is_ours: impl Fn(&Value) -> bool) {
        while let Some(position) = self.list(path).iter().position(&is_ours) {
            self.remove(&format!("{path}/{position}"));
        }
    }

    /// Removes an empty list or object, and then those above it that are left empty.
    pub fn remove_if_empty(&mut self, mut path: &str) {
        while [json!([]), json!({})].contains(self.get(path))
            && let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty())
        {
            self.remove(path);
            path = parent;
        }
    }

    pub fn into_pod(self) -> Value {
        self.pod
    }

    pub fn finish(self) -> Vec<PatchOperation> {
        self.operations
    }

    fn apply(&mut self, operation: PatchOperation) {
        json_patch::patch_unsafe(&mut self.pod, std::slice::from_ref(&operation))
            .expect("the document was read as a Pod, so its objects and lists are where we look for them");
        self.operations.push(operation);
    }
}

fn pointer(path: &str) -> PointerBuf {
    PointerBuf::parse(path).expect("paths are our own constants, numbers and escaped keys")
}
