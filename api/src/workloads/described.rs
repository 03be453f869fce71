//! A kind that an operator describes in the chart's value `workloadKinds`.

use serde::Deserialize;
use serde_json::Value;

use super::controller::Controller;
use super::facts::{PodFacts, count, role, within};
use super::{Position, Role, WorkloadKind};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Described {
    group: String,
    version: String,
    kind: String,
    plural: String,
    roles: Vec<DescribedRole>,
    /// The field that says how many replicas there are.
    replicas: Option<Field>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    replaces_pods: bool,
    #[serde(default)]
    staged: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DescribedRole {
    #[serde(default)]
    name: String,
    template: Field,
    /// Without it, the role has one Pod in each replica.
    size: Option<Field>,
    #[serde(default)]
    first_ordinal: u32,
}

/// The keys under which its Pods say where they stand.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Labels {
    /// Without it, the workload is the Pod's controller.
    name: Option<String>,
    replica: Option<String>,
    role: Option<String>,
    ordinal: Option<String>,
}

/// Such as `spec.template`, kept as a JSON pointer.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Field(String);

impl From<String> for Field {
    fn from(path: String) -> Self {
        Self(format!("/{}", path.replace('.', "/")))
    }
}

impl Field {
    fn of<'a>(&self, object: &'a Value) -> &'a Value {
        object.pointer(&self.0).unwrap_or(&Value::Null)
    }
}

impl Described {
    /// It stays in memory for as long as the program runs.
    pub fn into_kind(self) -> Result<WorkloadKind, String> {
        let lacking = match &self.labels {
            _ if self.roles.is_empty() => Some("roles"),
            Labels { role: None, .. } if self.roles.len() > 1 => Some("labels.role to tell its roles apart"),
            Labels { replica: None, .. } if self.replicas.is_some() => {
                Some("labels.replica to tell its replicas apart")
            }
            _ => None,
        };
        if let Some(lacking) = lacking {
            return Err(format!("the kind {:?} of {:?} has no {lacking}", self.kind, self.group));
        }
        let it: &'static Self = Box::leak(Box::new(self));
        let pod_specs = it.roles.iter().map(|role| &*format!("{}/spec", role.template.0).leak());
        let mut pod_specs = Vec::from_iter(pod_specs);
        // Roles may share a template.
        pod_specs.sort_unstable();
        pod_specs.dedup();
        Ok(WorkloadKind::new(&it.group, &it.version, &it.kind, &it.plural, pod_specs.leak()).run_by(it))
    }
}

impl Controller for Described {
    fn position(&self, pod: &PodFacts) -> Option<Position> {
        let tag = |key: &Option<String>| pod.tag(key.as_ref()?);
        let name = match &self.labels.name {
            Some(key) => pod.tag(key)?,
            None => pod.owner(&self.group, &self.kind)?,
        };
        Some(Position {
            replica: tag(&self.labels.replica).unwrap_or_default().to_owned(),
            role: tag(&self.labels.role).unwrap_or(&self.roles[0].name).to_owned(),
            ordinal: tag(&self.labels.ordinal).and_then(|text| text.parse().ok()),
            ..within(name)
        })
    }

    fn roles(&self, object: &Value) -> Vec<Role> {
        let number = |field: &Option<Field>| field.as_ref().map_or(1, |it| count(it.of(object), 1));
        let roles = self.roles.iter().map(|it| Role {
            replicas: number(&self.replicas),
            ..role(&it.name, it.template.of(object), number(&it.size)).starting_at(it.first_ordinal)
        });
        roles.collect()
    }

    fn replica_name(&self, _: &Value, _: &Role, number: u32) -> String {
        self.labels.replica.as_ref().map(|_| number.to_string()).unwrap_or_default()
    }

    fn is_staged(&self, _: &Value) -> bool {
        self.staged
    }

    fn replaces_pods(&self) -> bool {
        self.replaces_pods
    }

    fn cure_for_no_numbers(&self) -> Option<&str> {
        Some("check its labels in the chart's value workloadKinds")
    }
}
