//! What the cluster as a whole says of devices: their classes, their taints, and those that are on no one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{DeviceClass, DeviceFilter, DeviceRequest, Kind, Slice, TaintRule, tolerates};

#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    pub(super) classes: BTreeMap<String, Arc<DeviceClass>>,
    pub(super) rules: BTreeMap<(Kind, String), Arc<TaintRule>>,
    pub(super) roaming: BTreeMap<String, Arc<Slice>>,
}

/// Each device of some slices, by its position in its own.
pub(crate) fn devices_in<'s>(
    slices: impl IntoIterator<Item = &'s Arc<Slice>>,
) -> impl Iterator<Item = (&'s Slice, usize)> {
    slices.into_iter().flat_map(|slice| (0..slice.devices.len()).map(move |position| (&**slice, position)))
}

impl Catalogue {
    pub fn missing_class<'r>(&self, request: &'r DeviceRequest) -> Option<&'r str> {
        request.filters.iter().map(|it| it.class.as_str()).find(|class| !self.classes.contains_key(*class))
    }

    /// Whether a device that is on no one node could serve it. It then says nothing about the Pod's node.
    pub fn may_roam(&self, request: &DeviceRequest) -> bool {
        devices_in(self.roaming.values()).any(|device| self.serves(device, request, true))
    }

    pub fn serves(&self, device: (&Slice, usize), request: &DeviceRequest, ignores_taints: bool) -> bool {
        request.filters.iter().any(|filter| self.passes(device, filter, ignores_taints))
    }

    fn passes(
        &self,
        (slice, position): (&Slice, usize),
        filter: &DeviceFilter,
        ignores_taints: bool,
    ) -> bool {
        let is_of = |class: &String| {
            self.classes.get(class).is_some_and(|it| slice.is_chosen(position, &it.selectors))
        };
        let device = &slice.devices[position];
        let rules = self.rules.values().filter(|rule| {
            rule.names(slice, device)
                && rule.class.iter().all(is_of)
                && slice.is_chosen(position, &rule.selectors)
        });
        let mut taints = device.taints.iter().chain(rules.map(|rule| &rule.taint));
        is_of(&filter.class)
            && slice.is_chosen(position, &filter.selectors)
            && (ignores_taints || taints.all(|taint| tolerates(&filter.tolerations, taint)))
    }

    /// How much of each extended resource a node's devices could stand in for.
    pub(super) fn extended_resources<'c>(
        &'c self,
        slices: &'c [Arc<Slice>],
    ) -> impl Iterator<Item = (&'c str, i64)> {
        self.classes.iter().filter(|_| !slices.is_empty()).filter_map(move |(name, class)| {
            let resource = class.extended_resource.as_deref()?;
            let filter = DeviceFilter { class: name.clone(), selectors: Vec::new(), tolerations: Vec::new() };
            Some((
                resource,
                devices_in(slices).filter(|device| self.passes(*device, &filter, false)).count() as i64,
            ))
        })
    }
}
