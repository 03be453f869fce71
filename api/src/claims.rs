//! The shape of channel claims, and how to read one back.

use k8s_openapi::api::resource::v1::{AllocationResult, DeviceRequestAllocationResult, ResourceClaimSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::names::{CHANNEL_REQUEST, DIRECT_CLASS, DIRECT_DEVICE, DRIVER, TEMPLATE_CLASS};
use crate::resources::AllocationMode;

const CONFIG_VERSION: &str = "resource.nvidia.com/v1beta1";
const CONFIG_KIND: &str = "ComputeDomainChannelConfig";
const DAEMON_CONFIG_KIND: &str = "ComputeDomainDaemonConfig";
const CONFIG_FIELDS: [&str; 4] = ["apiVersion", "kind", "domainID", "allocationMode"];

/// Why a claim for every channel is not served under channel isolation.
pub const ALL_IS_REFUSED: &str = "allocationMode All is refused under channel isolation, because it would hand over the channels of every other domain";

fn opaque_config(domain_uid: &str, mode: AllocationMode) -> Value {
    let parameters = json!({"apiVersion": CONFIG_VERSION, "kind": CONFIG_KIND, "domainID": domain_uid, "allocationMode": mode});
    json!({"driver": DRIVER, "parameters": parameters})
}

/// The `spec` of a claim for a channel of one domain.
pub fn claim_spec(class: &str, domain_uid: &str, mode: AllocationMode) -> Value {
    let exactly = json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": 1});
    json!({"devices": {
        "requests": [{"name": CHANNEL_REQUEST, "exactly": exactly}],
        "config": [{"requests": [CHANNEL_REQUEST], "opaque": opaque_config(domain_uid, mode)}],
    }})
}

/// The `spec` of a direct claim. It has the templates' class, so that one ResourceQuota counts both kinds.
pub fn direct_claim_spec(domain_uid: &str) -> Value {
    let mut spec = claim_spec(TEMPLATE_CLASS, domain_uid, AllocationMode::Single);
    // No device has this attribute. So no scheduler allocates the claim, even if someone takes its Pod's gate off.
    spec["devices"]["constraints"] = json!([{"matchAttribute": "cliquet.dev/allocatedByCliquet"}]);
    spec
}

/// The `status.allocation` that the allocator gives a direct claim.
pub fn direct_allocation(domain_uid: &str, node: &str) -> Value {
    let opaque = opaque_config(domain_uid, AllocationMode::Single);
    json!({
        "devices": {
            "results": [{"request": CHANNEL_REQUEST, "driver": DRIVER, "pool": node, "device": DIRECT_DEVICE}],
            "config": [{"source": "FromClaim", "requests": [CHANNEL_REQUEST], "opaque": opaque}],
        },
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [node_pin(node)]}]},
    })
}

/// The `matchFields` requirement that only this node meets.
pub fn node_pin(node: &str) -> Value {
    json!({"key": "metadata.name", "operator": "In", "values": [node]})
}

/// A channel that was allocated to a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    /// The uid of the ComputeDomain.
    pub domain_uid: String,
    /// Whether the claim asks for every channel.
    pub mode: AllocationMode,
    /// The claim's request, without any subrequest.
    pub request: String,
    /// The node, which is the device's pool.
    pub node: String,
    /// The device.
    pub device: String,
}

/// Why an allocation is not one channel of one domain.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum BadClaim {
    #[error("it holds {0} devices of {DRIVER}, and a channel claim holds exactly one")]
    DeviceCount(usize),
    #[error("it has no {CONFIG_KIND} to name its ComputeDomain")]
    NoConfig,
    #[error("its opaque parameters are not a {CONFIG_KIND} of {CONFIG_VERSION}: {0}")]
    Parameters(String),
    // NVIDIA's words, which its users search Events for.
    #[error("strict decoding error: unknown field {0:?} in its {CONFIG_KIND}")]
    UnknownField(String),
    #[error("its domainID {0:?} is not the uid of a ComputeDomain")]
    DomainId(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    api_version: String,
    kind: String,
    #[serde(rename = "domainID")]
    domain_id: String,
    allocation_mode: Option<String>,
}

/// Reads a claim's channel by NVIDIA's rules: the claim's config beats its class's, and the last wins.
pub fn allocated_channel(allocation: &AllocationResult) -> Result<Channel, BadClaim> {
    let devices = allocation.devices.as_ref().ok_or(BadClaim::DeviceCount(0))?;
    let ours: Vec<_> = devices.results.iter().flatten().filter(|result| result.driver == DRIVER).collect();
    let [DeviceRequestAllocationResult { request, pool, device, .. }] = ours[..] else {
        return Err(BadClaim::DeviceCount(ours.len()));
    };
    let parent = request.split('/').next().unwrap_or(request);
    let mut winner = None;
    for config in devices.config.iter().flatten() {
        let Some(opaque) = config.opaque.as_ref().filter(|opaque| opaque.driver == DRIVER) else { continue };
        let (parameters, names) = (&opaque.parameters.0, config.requests.as_deref().unwrap_or_default());
        let is_named = names.iter().any(|name| name == request || name == parent);
        // A config that names no request is for every device of its own type.
        if !is_named && parameters["kind"] == DAEMON_CONFIG_KIND {
            continue;
        }
        let (from_claim, read) = (config.source == "FromClaim", read_parameters(parameters)?);
        if (is_named || names.is_empty()) && winner.as_ref().is_none_or(|(earlier, _)| from_claim >= *earlier)
        {
            winner = Some((from_claim, read));
        }
    }
    let (_, (domain_uid, mode)) = winner.ok_or(BadClaim::NoConfig)?;
    Ok(Channel { domain_uid, mode, request: parent.to_owned(), node: pool.clone(), device: device.clone() })
}

/// The domain uid and mode in a config's opaque parameters.
pub fn read_parameters(parameters: &Value) -> Result<(String, AllocationMode), BadClaim> {
    let Parameters { api_version, kind, domain_id, allocation_mode } =
        Parameters::deserialize(parameters).map_err(|error| BadClaim::Parameters(error.to_string()))?;
    if api_version != CONFIG_VERSION || kind != CONFIG_KIND {
        return Err(BadClaim::Parameters(format!("found {kind:?} of {api_version:?}")));
    }
    let mut fields = parameters.as_object().into_iter().flat_map(|all| all.keys());
    if let Some(unknown) = fields.find(|field| !CONFIG_FIELDS.contains(&field.as_str())) {
        return Err(BadClaim::UnknownField(unknown.clone()));
    }
    if !is_uid(&domain_id) {
        return Err(BadClaim::DomainId(domain_id));
    }
    let all = allocation_mode.as_deref() == Some("All");
    Ok((domain_id, if all { AllocationMode::All } else { AllocationMode::Single }))
}

/// Whether a claim asks for an IMEX channel.
pub fn asks_for_channel(spec: &ResourceClaimSpec) -> bool {
    let requests = spec.devices.iter().flat_map(|devices| &devices.requests).flatten();
    let mut classes = requests.flat_map(|request| {
        let choices = request.first_available.iter().flatten().map(|it| &it.device_class_name);
        request.exactly.iter().map(|it| &it.device_class_name).chain(choices)
    });
    classes.any(|class| class == TEMPLATE_CLASS || class == DIRECT_CLASS)
}

/// The uid of the domain that a claim's own config names.
pub fn configured_domain(spec: &ResourceClaimSpec) -> Option<String> {
    let configs = spec.devices.as_ref()?.config.iter().flatten().filter_map(|config| config.opaque.as_ref());
    let ours = configs.rev().find(|opaque| opaque.driver == DRIVER)?;
    read_parameters(&ours.parameters.0).ok().map(|(uid, _)| uid)
}

/// Whether text has the form of a Kubernetes uid, and so is safe in a path or a host name.
pub fn is_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "11111111-0000-4000-8000-000000000000";
    const SECOND: &str = "22222222-0000-4000-8000-000000000000";

    fn read(edit: impl FnOnce(&mut Value)) -> Result<Channel, BadClaim> {
        let mut allocation = direct_allocation(FIRST, "node");
        edit(&mut allocation["devices"]);
        allocated_channel(&serde_json::from_value(allocation).unwrap())
    }

    fn domain_with(source: &str, requests: &[&str]) -> String {
        let opaque = opaque_config(SECOND, AllocationMode::All);
        let config = json!({"source": source, "requests": requests, "opaque": opaque});
        read(|devices| devices["config"].as_array_mut().unwrap().push(config)).unwrap().domain_uid
    }

    #[test]
    fn the_last_config_from_the_claim_that_covers_the_request_wins() {
        assert_eq!(domain_with("FromClaim", &[]), SECOND);
        assert_eq!(domain_with("FromClass", &[]), FIRST);
        assert_eq!(domain_with("FromClaim", &["gpu"]), FIRST);
    }

    #[test]
    fn a_config_that_loses_is_still_decoded_and_one_for_daemons_may_not_name_the_request() {
        let with = |requests: &[&str], field: &str, value: &str| {
            let mut opaque = opaque_config(SECOND, AllocationMode::All);
            opaque["parameters"][field] = json!(value);
            let config = json!({"source": "FromClass", "requests": requests, "opaque": opaque});
            read(|devices| devices["config"].as_array_mut().unwrap().insert(0, config))
        };
        assert_eq!(with(&[], "extra", ""), Err(BadClaim::UnknownField("extra".to_owned())));
        assert_eq!(with(&[], "kind", DAEMON_CONFIG_KIND).unwrap().domain_uid, FIRST);
        assert!(matches!(with(&["channel"], "kind", DAEMON_CONFIG_KIND), Err(BadClaim::Parameters(_))));
    }

    #[test]
    fn a_subrequest_is_reported_by_its_parents_name() {
        let channel = read(|devices| devices["results"][0]["request"] = json!("channel/first")).unwrap();
        assert_eq!((channel.request.as_str(), channel.node.as_str()), ("channel", "node"));
    }

    #[test]
    fn bad_parameters_are_named() {
        for (field, value) in [("domainID", "../../etc"), ("surprise", "surprise"), ("kind", "GpuConfig")] {
            let error = read(|devices| devices["config"][0]["opaque"]["parameters"][field] = json!(value));
            assert!(error.unwrap_err().to_string().contains(value), "{field}");
        }
    }
}
