//! A Pod's labels, and the selectors that pick Pods by them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;

/// No label can hold it.
const END: &str = "\0";

/// Keys and values in turn, in one piece. As a map, even three labels take 750 bytes for each Pod of the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Labels(Box<str>);

impl Labels {
    pub fn read(labels: Option<&BTreeMap<String, String>>) -> Self {
        let parts = labels.into_iter().flatten().flat_map(|(key, value)| [key, END, value, END]);
        Self(Vec::from_iter(parts).concat().into())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(|| parts.next().zip(parts.next())).find(|(own, _)| *own == key).map(|it| it.1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selector(Vec<Expression>);

impl Selector {
    pub fn read(selector: LabelSelector) -> Option<Self> {
        Some(Self(kube::core::Selector::try_from(selector).ok()?.into_iter().collect()))
    }

    /// As kubectl takes it.
    pub fn text(&self) -> String {
        Vec::from_iter(self.0.iter().map(Expression::to_string)).join(",")
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|expression| match expression {
            Expression::In(key, values) => labels.get(key).is_some_and(|value| values.contains(value)),
            Expression::NotIn(key, values) => labels.get(key).is_none_or(|value| !values.contains(value)),
            Expression::Equal(key, value) => labels.get(key) == Some(value),
            Expression::NotEqual(key, value) => labels.get(key) != Some(value),
            Expression::Exists(key) => labels.get(key).is_some(),
            Expression::DoesNotExist(key) => labels.get(key).is_none(),
        })
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn selectors_pick_what_they_would_from_a_map() {
        let words = || ["", "a", "b"].map(str::to_owned);
        let expressions = words().into_iter().flat_map(|value| {
            let (key, values) = (|| "b".to_owned(), || [value.clone()].into());
            [
                Expression::In(key(), values()),
                Expression::NotIn(key(), values()),
                Expression::Equal(key(), value.clone()),
                Expression::NotEqual(key(), value.clone()),
                Expression::Exists(key()),
                Expression::DoesNotExist(key()),
            ]
        });
        let choices = || words().map(Some).into_iter().chain([None]);
        for expression in expressions {
            for (a, b) in choices().flat_map(|a| choices().map(move |b| (a.clone(), b))) {
                let present =
                    [("a", a), ("b", b)].into_iter().filter_map(|(key, it)| Some((key.into(), it?)));
                let map = BTreeMap::from_iter(present);
                let found = Selector(vec![expression.clone()]).matches(&Labels::read(Some(&map)));
                assert_eq!(found, expression.matches(&map), "{expression} on {map:?}");
            }
        }
    }
}
