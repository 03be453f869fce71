//! Issuing, rotating and hot-reloading the webhook's certificates.

pub mod files;
pub mod managed;
pub mod rotation;
mod serving;

pub use serving::{BadPair, ServingCertificate};
