//! The API server: versions, conflicts, finalizers and admission.

use cliquet_admission::Policy;
use cliquet_admission::hand_written::hold;
use cliquet_admission::mutate::mutate;
use cliquet_api::names::{DRIVER, annotation};
use cliquet_api::resources::CliqueSpec;
use cliquet_api::skim::{OfPod, Skimmed};
use cliquet_planner::model::{Key, Kind, Object};
use cliquet_planner::writes::{Action, Write};
use serde::Deserialize;
use serde_json::{Value, json};

use super::claims::claim_names;
use super::{Cluster, key};
use crate::build::{Json, has_labels};

/// As the webhook and the watches read it, so that a field which they skip fails the tests that need it.
fn skim_pod(pod: &Value) -> Value {
    Skimmed::<OfPod>::deserialize(pod).expect("it is JSON").0
}

impl Cluster {
    /// An object.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, key(kind, name)))
    }

    /// All objects of a kind.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.objects
            .range((kind, Key::default())..)
            .take_while(move |((other, _), _)| *other == kind)
            .map(|(_, it)| it)
    }

    /// A clique's ledger, with any reservations as its domains.
    pub fn ledger(&self, clique: &str) -> CliqueSpec {
        let stored = self.get(Kind::Clique, clique).and_then(|it| CliqueSpec::deserialize(&it["spec"]).ok());
        let mut ledger = stored.unwrap_or_default();
        let reservations = ledger.reservations.take().filter(|_| self.has_nvidias_driver());
        ledger.domains.extend(reservations.into_iter().flatten().map(Into::into));
        ledger
    }

    /// How many writes there have been.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Creates an object. A Pod goes through the webhook.
    pub fn create(&mut self, mut object: Value) {
        let workloads = self.settings.workloads;
        let sized = workloads.kind_of(&object).filter(|kind| kind.is_sized()).map(Kind::Workload);
        let kind = sized
            .or((object["spec"]["driver"] == DRIVER && self.has_nvidias_driver())
                .then_some(Kind::ChannelSlice))
            .or_else(|| Kind::all(workloads).find(|kind| object["kind"] == kind.resource().kind))
            .expect("the allocator reads this kind");
        assert!(self.get(kind, object.name()).is_none(), "{} exists", object.name());
        let (key, uid) = (key(kind, object.name()), format!("00000000-0000-4000-8000-{:012x}", self.version));
        if kind == Kind::Pod {
            let skimmed = skim_pod(&object);
            let pod = Deserialize::deserialize(&skimmed).expect("it is a Pod");
            let owner =
                workloads.owner_to_read(&pod).and_then(|(kind, name)| self.get(Kind::Workload(kind), &name));
            let policy = Policy { workloads, driver: self.settings.driver, ..Policy::default() };
            let annotations = &object["metadata"]["annotations"];
            let has_opted_in = self.places_claims || annotations[annotation::PLACEMENT] == "allocator";
            let mutation = match has_opted_in && annotations[annotation::INDEX].is_null() {
                true => hold(&pod, skimmed, &policy),
                false => mutate(&pod, skimmed, owner, &uid, &policy),
            };
            let mutation = mutation.expect("it is admitted");
            json_patch::patch(&mut object, &mutation.patch).expect("the patch applies");
        }
        let created = jiff::Timestamp::from_second(self.now.as_second()).expect("it is in range").to_string();
        self.put(
            kind,
            object.with(
                json!({"metadata": {"namespace": key.namespace, "uid": uid, "creationTimestamp": created}}),
            ),
        );
    }

    /// Applies a merge patch to an object, if it exists.
    pub fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        if let Some(old) = self.get(kind, name) {
            self.put(kind, old.clone().with(patch));
        }
    }

    /// Replaces an object, but for its metadata.
    pub fn replace(&mut self, kind: Kind, mut object: Value) {
        object["metadata"] = self.get(kind, object.name()).expect("it exists")["metadata"].clone();
        self.put(kind, object);
    }

    /// Deletes an object, if it exists. One with a finalizer, and a bound Pod, only starts to go.
    pub fn delete(&mut self, kind: Kind, name: &str) {
        self.patch(kind, name, json!({"metadata": {"deletionTimestamp": self.now.to_string()}}));
    }

    /// Removes an object at once.
    pub fn remove(&mut self, kind: Kind, name: &str) {
        let Some(mut object) = self.objects.remove(&(kind, key(kind, name))) else { return };
        self.record(kind, &mut object, true);
        self.todo.extend(claim_names(&object).map(|claim| (Kind::ResourceClaim, key(kind, claim))));
    }

    fn put(&mut self, kind: Kind, mut object: Value) {
        let id = (kind, key(kind, object.name()));
        let is_held = !object["metadata"]["finalizers"].items().is_empty()
            || (kind == Kind::Pod && object["spec"]["nodeName"].is_string());
        if object["metadata"]["deletionTimestamp"].is_string() && !is_held {
            self.remove(kind, object.name());
        } else if self.objects.get(&id) != Some(&object) {
            self.record(kind, &mut object, false);
            self.objects.insert(id, object);
        }
    }

    fn record(&mut self, kind: Kind, object: &mut Value, is_deleted: bool) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let skimmed = (kind == Kind::Pod).then(|| skim_pod(object));
        let read = Object::read(kind, skimmed.as_ref().unwrap_or(object), self.settings.workloads)
            .expect("the allocator can read it");
        self.history.entry(kind).or_default().1.push(if is_deleted { read.deleted() } else { read });
        let is_followed =
            self.makes_claims && matches!(kind, Kind::ComputeDomain | Kind::ResourceClaimTemplate);
        if is_followed || matches!(kind, Kind::Pod | Kind::Clique | Kind::ResourceClaim) {
            self.todo.insert((kind, key(kind, object.name())));
        }
    }

    /// Whether a disruption budget forbids the eviction of a Pod.
    pub fn is_protected(&self, pod: &Value) -> bool {
        let mut spent =
            self.all(Kind::PodDisruptionBudget).filter(|it| it["status"]["disruptionsAllowed"].count() == 0);
        pod["status"]["phase"] == "Running"
            && spent.any(|it| has_labels(pod, &it["spec"]["selector"]["matchLabels"]))
    }

    /// Makes one of the planner's writes, and says whether it changed anything.
    pub fn execute(&mut self, write: &Write) -> bool {
        let (kind, name, before) = (write.kind, write.key.name.as_str(), self.version);
        let stored = self.get(kind, name).cloned();
        let version = stored.as_ref().map(|object| object["metadata"]["resourceVersion"].clone());
        let edited = match (&write.action, stored) {
            (Action::Create(object), None) => {
                self.create(object.clone());
                None
            }
            (Action::Merge(patch) | Action::MergeStatus(patch), Some(object)) => {
                Some(object.with(patch.clone()))
            }
            (Action::Edit(patch), Some(mut object)) => {
                json_patch::patch(&mut object, patch).ok().map(|()| object)
            }
            (Action::EvictUnchanged(_), Some(object)) if self.is_protected(&object) => None,
            (Action::Delete(seen) | Action::EvictUnchanged(seen), Some(object))
                if object["metadata"]["resourceVersion"] == seen.to_string().as_str() =>
            {
                self.delete(kind, name);
                None
            }
            (Action::Evict(uid), Some(object))
                if object["metadata"]["uid"] == *uid && !self.is_protected(&object) =>
            {
                self.delete(kind, name);
                None
            }
            _ => None,
        };
        if let Some(object) =
            edited.filter(|object| Some(&object["metadata"]["resourceVersion"]) == version.as_ref())
        {
            self.put(kind, object);
        }
        self.version != before
    }
}
