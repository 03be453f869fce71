//! What goes in and what comes out.

use serde_json::Value;

/// One Kubernetes object.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// Where it came from, such as `worker.yaml:12`. Errors and warnings start with this.
    pub origin: String,
    /// The object.
    pub object: Value,
}

/// What [`inject`] makes.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    /// The objects in their order, with each ComputeDomain ahead of the first workload that names it.
    pub objects: Vec<Value>,
    /// What their author should know.
    pub warnings: Vec<String>,
}

/// Input that cannot be read or honoured.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct Error {
    /// The file, and the line where that is known.
    pub origin: String,
    /// What is wrong.
    pub problem: String,
}

impl Error {
    pub(crate) fn new(origin: &str, problem: impl ToString) -> Self {
        Self { origin: origin.to_owned(), problem: problem.to_string() }
    }
}
