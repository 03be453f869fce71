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
mod limits;
mod read;
mod types;
mod workload;
mod yaml;

pub use self::domains::{inject, inject_without_domains};
pub use self::limits::{MAX_BYTES, MAX_DEPTH};
pub use self::read::{read, read_unchanged};
pub use self::types::{Error, Manifest, Output};
pub use self::yaml::emit::to_yaml;
