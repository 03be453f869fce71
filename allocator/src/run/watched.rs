//! An object from a list or a watch, which is parsed only when it is first looked at.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::marker::PhantomData;

use cliquet_api::skim::{Outline, Skimmed};
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tracing::warn;

/// As `DynamicObject`, which would build every field of every Pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Box<RawValue>", bound = "")]
pub(super) struct Watched<O> {
    text: Box<RawValue>,
    /// Of the metadata only the resourceVersion, from which a watch resumes.
    parsed: OnceCell<Box<(Value, ObjectMeta)>>,
    outline: PhantomData<O>,
}

impl<O> From<Box<RawValue>> for Watched<O> {
    fn from(text: Box<RawValue>) -> Self {
        Self { text, parsed: OnceCell::new(), outline: PhantomData }
    }
}

impl<O: Outline> Watched<O> {
    /// It is null if the object is nested too deeply.
    pub fn skimmed(&self) -> &Value {
        &self.parsed().0
    }

    fn parsed(&self) -> &(Value, ObjectMeta) {
        self.parsed.get_or_init(|| {
            let skimmed = serde_json::from_str::<Skimmed<O>>(self.text.get());
            let object = skimmed
                .inspect_err(|error| warn!(%error, "cannot parse an object"))
                .map_or(Value::Null, |it| it.0);
            let resource_version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            Box::new((object, ObjectMeta { resource_version, ..ObjectMeta::default() }))
        })
    }
}

impl<O: Outline> Resource for Watched<O> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.parsed().1
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.parsed();
        &mut self.parsed.get_mut().expect("it was just parsed").1
    }
}
