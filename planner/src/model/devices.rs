//! The DRA devices of other drivers: what nodes offer, how classes and rules see them, and what claims ask for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cliquet_api::names::{DIRECT_CLASS, DRIVER, GPU_DRIVER, TEMPLATE_CLASS};
use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::api::resource::v1::{DeviceRequest as ApiRequest, ResourceSlice};
use serde::Deserialize;
use serde_json::{Value, json};

use super::device_selector::DeviceSelector;

/// For so many selectors, a slice remembers which of its devices they choose. A request and its class have up to 32 each.
const REMEMBERED: usize = 80;

#[derive(Debug)]
pub(crate) struct Slice {
    pub name: String,
    pub driver: String,
    pub pool: String,
    /// `None` if its devices are reached from several.
    pub node: Option<String>,
    pub devices: Vec<Device>,
    /// How many of them are whole GPUs.
    pub gpus: i64,
    chosen: Mutex<HashMap<Arc<str>, Box<[bool]>>>,
}

#[derive(Debug)]
pub(crate) struct Device {
    pub name: String,
    pub taints: Vec<Taint>,
    /// Whether many claims may have it at once.
    pub is_shareable: bool,
    /// As JSON, in a fifth of the memory.
    attributes: Box<str>,
}

#[derive(Debug)]
pub(crate) struct DeviceClass {
    pub selectors: Vec<DeviceSelector>,
    /// The resource that its devices stand in for, on a node that has none of that.
    pub extended_resource: Option<String>,
}

#[derive(Debug)]
pub(crate) struct TaintRule {
    pub taint: Taint,
    /// The driver, pool and name of its devices. `None` is any.
    names: [Option<String>; 3],
    pub class: Option<String>,
    pub selectors: Vec<DeviceSelector>,
}

/// One request of a claim.
#[derive(Debug, PartialEq)]
pub(crate) struct DeviceRequest {
    /// Never empty. A device that any of them takes will do.
    pub filters: Vec<DeviceFilter>,
    /// `None` is all that the node has.
    pub count: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct DeviceFilter {
    pub class: String,
    pub selectors: Vec<DeviceSelector>,
    pub tolerations: Vec<Toleration>,
}

/// A device's taints have the fields of a node's.
fn barring_taint(taint: &Value) -> Option<Taint> {
    Taint::deserialize(taint).ok().filter(|it| ["NoSchedule", "NoExecute"].contains(&it.effect.as_str()))
}

impl Slice {
    pub(super) fn read(slice: ResourceSlice) -> Option<Self> {
        let (spec, mut gpus) = (Some(slice.spec).filter(|spec| spec.driver != DRIVER)?, 0);
        let devices = Vec::from_iter(spec.devices.into_iter().flatten().map(|device| {
            let attributes = device.attributes.unwrap_or_default();
            let kind = attributes.get("type").and_then(|it| it.string.as_deref());
            gpus += i64::from(spec.driver == GPU_DRIVER && kind == Some("gpu"));
            Device {
                name: device.name,
                taints: device.taints.iter().flatten().filter_map(|it| barring_taint(&json!(it))).collect(),
                is_shareable: device.allow_multiple_allocations == Some(true),
                attributes: json!(attributes).to_string().into(),
            }
        }));
        let (name, chosen) = (slice.metadata.name?, Mutex::default());
        Some(Self {
            name,
            driver: spec.driver,
            pool: spec.pool.name,
            node: spec.node_name,
            devices,
            gpus,
            chosen,
        })
    }

    /// Whether all these may choose the device at a position.
    pub fn is_chosen(&self, position: usize, selectors: &[DeviceSelector]) -> bool {
        let mut chosen = self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        if chosen.len() > REMEMBERED {
            chosen.clear();
        }
        selectors.iter().all(|selector| {
            let may_choose = |it: &Device| {
                selector.may_choose(&self.driver, serde_json::from_str(&it.attributes).unwrap_or_default())
            };
            chosen
                .entry(selector.text.clone())
                .or_insert_with(|| self.devices.iter().map(may_choose).collect())[position]
        })
    }
}

impl DeviceClass {
    pub(super) fn read(spec: &Value) -> Self {
        let extended_resource = spec["extendedResourceName"].as_str().map(str::to_owned);
        Self { selectors: DeviceSelector::read_all(&spec["selectors"]), extended_resource }
    }
}

impl TaintRule {
    pub(super) fn read(spec: &Value) -> Option<Self> {
        let selector = spec.get("deviceSelector")?;
        let text = |field| selector[field].as_str().map(str::to_owned);
        Some(Self {
            taint: barring_taint(&spec["taint"])?,
            names: ["driver", "pool", "device"].map(text),
            class: text("deviceClassName"),
            selectors: DeviceSelector::read_all(&selector["selectors"]),
        })
    }

    pub fn names(&self, slice: &Slice, device: &Device) -> bool {
        let own = [&slice.driver, &slice.pool, &device.name];
        self.names.iter().zip(own).all(|(name, own)| name.as_ref().is_none_or(|name| name == own))
    }
}

impl DeviceRequest {
    /// `None` for a channel, and for access that only monitors.
    pub(super) fn read(request: &ApiRequest) -> Option<Self> {
        let is_channel = |it: &str| [DIRECT_CLASS, TEMPLATE_CLASS].contains(&it);
        let exact = request
            .exactly
            .iter()
            .filter(|it| it.admin_access != Some(true) && !is_channel(&it.device_class_name));
        let options = Vec::from_iter(
            exact.map(|it| json!(it)).chain(request.first_available.iter().flatten().map(|it| json!(it))),
        );
        let count =
            |it: &Value| (it["allocationMode"] != "All").then(|| it["count"].as_u64().unwrap_or(1) as usize);
        let filter = |it: &Value| DeviceFilter {
            class: it["deviceClassName"].as_str().unwrap_or_default().to_owned(),
            selectors: DeviceSelector::read_all(&it["selectors"]),
            tolerations: Vec::deserialize(&it["tolerations"]).unwrap_or_default(),
        };
        (!options.is_empty()).then(|| Self {
            filters: options.iter().map(filter).collect(),
            count: options.iter().filter_map(count).min(),
        })
    }
}
