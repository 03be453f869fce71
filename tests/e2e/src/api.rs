//! Objects by kind and name, as JSON.

use std::sync::Mutex;

use cliquet_api::workloads::templates::group_of;
use cliquet_service::process::lock;
use cliquet_simulation::build::Json;
use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::discovery::{Discovery, Scope};
use serde_json::{Value, json};

use crate::Lab;

static KINDS: Mutex<Vec<(ApiResource, Scope)>> = Mutex::new(Vec::new());

impl Lab {
    /// The API of a kind, in a namespace if the kind has them.
    pub fn api_in(&self, namespace: &str, kind: &str) -> Api<DynamicObject> {
        // Two groups have each of these kinds, and the other is meant only where it is named.
        let (name, group) = kind.split_once('/').unzip();
        let is_it = |it: &ApiResource| {
            it.kind == name.unwrap_or(kind)
                && group.map_or(!["events.k8s.io", "batch.volcano.sh"].contains(&&*it.group), |own| {
                    own == it.group
                })
        };
        let known = || lock(&KINDS).iter().find(|(it, _)| is_it(it)).cloned();
        let (resource, scope) = self.until(&format!("the API serves {kind}"), || {
            known().or_else(|| {
                let found = self.runtime.block_on(Discovery::new(self.client.clone()).run()).ok()?;
                let all = found.groups().flat_map(|group| group.resources_by_stability());
                *lock(&KINDS) = all.map(|(resource, abilities)| (resource, abilities.scope)).collect();
                known()
            })
        });
        match scope {
            Scope::Cluster => Api::all_with(self.client.clone(), &resource),
            Scope::Namespaced => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        self.api_in(&self.namespace, kind)
    }

    /// Creates an object, or gives the server's refusal.
    pub fn try_create(&self, object: &Value, dry_run: bool) -> Result<Value, String> {
        let kind = format!("{}/{}", object["kind"].text(), group_of(object["apiVersion"].text()));
        let (api, options) = (self.api(&kind), PostParams { dry_run, ..PostParams::default() });
        match self.runtime.block_on(api.create(&options, &serde_json::from_value(object.clone()).unwrap())) {
            Ok(created) => Ok(json!(created)),
            Err(kube::Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    }

    /// Creates an object. A cluster-wide one is deleted when the test ends.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let created = self.try_create(object, false).unwrap();
        if created["metadata"]["namespace"].is_null() {
            let (kind, name) = (object["kind"].text().to_owned(), created.name().to_owned());
            self.defer(move |lab| lab.delete(&kind, &name));
        }
        created
    }

    /// An object, if it exists.
    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.runtime.block_on(self.api(kind).get_opt(name)).unwrap().map(|object| json!(object))
    }

    /// All objects of a kind, by name.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.list_in(&self.namespace, kind)
    }

    /// The same in another namespace.
    pub fn list_in(&self, namespace: &str, kind: &str) -> Vec<Value> {
        let api = self.api_in(namespace, kind);
        self.until("the kind can be listed", || self.runtime.block_on(api.list(&ListParams::default())).ok())
            .iter()
            .map(|it| json!(it))
            .collect()
    }

    /// Applies a merge patch. One that holds a status goes to that subresource.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        let (api, options, is_status) =
            (self.api(kind), PatchParams::default(), patch.get("status").is_some());
        let patch = Patch::Merge(patch);
        let call = async {
            if is_status {
                api.patch_status(name, &options, &patch).await
            } else {
                api.patch(name, &options, &patch).await
            }
        };
        self.runtime.block_on(call).unwrap();
    }

    /// Patches a node, and applies the second patch when the test ends.
    pub fn patch_node(&self, name: &str, patch: Value, undo: Value) {
        self.patch("Node", name, patch);
        let name = name.to_owned();
        self.defer(move |lab| lab.patch("Node", &name, undo));
    }

    /// Deletes an object, if it exists.
    pub fn delete(&self, kind: &str, name: &str) {
        match self.runtime.block_on(self.api(kind).delete(name, &DeleteParams::background())) {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            result => drop(result.unwrap()),
        }
    }

    /// Deletes all objects of a kind.
    pub fn delete_all(&self, kind: &str) {
        self.runtime
            .block_on(self.api(kind).delete_collection(&DeleteParams::background(), &ListParams::default()))
            .unwrap();
    }
}
