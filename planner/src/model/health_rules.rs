//! The rules by which other tools' verdicts on a node are read.

use std::fmt;
use std::str::FromStr;

use cliquet_api::intent::excerpt;
use cliquet_api::names::is_label_key;
use k8s_openapi::api::core::v1 as core;
use strum::{Display, EnumString};

use super::{Meta, Node};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Source {
    Condition,
    Taint,
    Label,
}

/// As in `condition:GpuNvlinkWatch`, `taint:example.com/repair` and `label:example.com/state=broken`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HealthRule {
    source: Source,
    key: String,
    value: Option<String>,
}

/// Rules of which a node may match any. As text they are separated by commas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthRules(Vec<HealthRule>);

impl HealthRules {
    /// The first that a node matches, in words.
    pub fn matched_by(&self, node: &core::Node) -> Option<String> {
        self.first_match(&Node::read(Meta::default(), node.clone())).map(ToString::to_string)
    }

    pub(crate) fn first_match(&self, node: &Node) -> Option<&HealthRule> {
        self.0.iter().find(|rule| rule.matches(node))
    }
}

impl HealthRule {
    fn matches(&self, node: &Node) -> bool {
        let allows = |value: &str| self.value.as_deref().is_none_or(|wanted| wanted == value);
        match self.source {
            Source::Condition => node.true_conditions.contains(&self.key),
            Source::Taint => node
                .taints
                .iter()
                .any(|it| it.key == self.key && allows(it.value.as_deref().unwrap_or_default())),
            Source::Label => node.labels.get(&self.key).is_some_and(|value| allows(value)),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let (source, rest) = text.split_once(':')?;
        let (key, value) =
            rest.split_once('=').map_or((rest, None), |(key, value)| (key, Some(value.to_owned())));
        let rule = Self { source: source.parse().ok()?, key: key.to_owned(), value };
        (is_label_key(key) && (rule.source != Source::Condition || rule.value.is_none())).then_some(rule)
    }
}

impl FromStr for HealthRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rules = text.split(',').map(str::trim).filter(|rule| !rule.is_empty()).map(|rule| {
            HealthRule::read(rule).ok_or_else(|| {
                format!(
                    "{} is none of condition:TYPE, taint:KEY[=VALUE] and label:KEY[=VALUE]",
                    excerpt(rule)
                )
            })
        });
        rules.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for HealthRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.source, self.key)?;
        self.value.iter().try_for_each(|value| write!(out, "={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_that_is_not_understood_is_named() {
        assert_eq!("".parse(), Ok(HealthRules::default()));
        for bad in ["GpuMemWatch", "condition:Ready=False", "tain:a", "label:"] {
            assert!(format!("label:a=b,{bad}").parse::<HealthRules>().unwrap_err().contains(bad));
        }
    }
}
