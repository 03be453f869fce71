//! Issuing, rotating and hot-reloading the webhook's certificates, and issuing IMEX's.

pub mod files;
pub mod imex;
pub mod managed;
pub mod rotation;
mod serving;

pub use serving::{BadPair, ServingCertificate, bundle_expiry};
