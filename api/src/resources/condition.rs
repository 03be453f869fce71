use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What `kubectl wait --for=condition` reads. It has no time, so it changes only with what it is derived from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlainCondition {
    /// Its name.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    /// Why it is false.
    pub message: String,
}

impl PlainCondition {
    /// One that holds unless there is a problem.
    pub fn unless(kind: &str, problem: Option<String>) -> Self {
        let status = if problem.is_none() { "True" } else { "False" };
        Self { kind: kind.to_owned(), status: status.to_owned(), message: problem.unwrap_or_default() }
    }
}
