//! One file for each project whose controllers Cliquet knows.

pub mod argo;
pub mod grove;
pub mod job_set;
pub mod kubeflow;
pub mod kubernetes;
pub mod leader_worker_set;
pub mod ray;
pub mod role_based_group;
pub mod slinky;
pub mod volcano;
