//! Gives the annotated Pod templates of rendered manifests their NVLink channel, with no cluster.
//!
//! This is `kubectl-cliquet inject` as a library. It makes the webhook's own changes by the webhook's own rules.
//! As with every user of `k8s-openapi`, a program that depends on it turns on one of that crate's version features.
//!
//! ```
//! let rendered = b"
//! apiVersion: v1
//! kind: Pod
//! metadata:
//!   name: worker
//!   annotations: {dra.nvcf.nvidia.io/required-nvlink-domain-index: 0}
//! spec:
//!   containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]
//! ";
//! let output = cliquet_inject::inject(cliquet_inject::read("worker.yaml", rendered)?, None)?;
//! let [domain, pod] = &output.objects[..] else { panic!() };
//! assert_eq!(domain["metadata"]["name"], "nvlink-0");
//! assert_eq!(pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"], "nvlink-0");
//! print!("{}", cliquet_inject::to_yaml(&output.objects));
//! # Ok::<(), cliquet_inject::Error>(())
//! ```

mod domains;
mod read;
mod workload;
mod yaml;

use serde_json::Value;

pub use self::domains::inject;
pub use self::read::{MAX_BYTES, MAX_DEPTH, read};
pub use self::yaml::emit::to_yaml;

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
    fn new(origin: &str, problem: impl ToString) -> Self {
        Self { origin: origin.to_owned(), problem: problem.to_string() }
    }
}
