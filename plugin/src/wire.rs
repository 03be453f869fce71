//! Kubelet's gRPC protocols, as tests/generated.rs makes them from `proto/`.
#![allow(missing_docs, reason = "generated")]

pub mod dra {
    include!("../generated/k8s.io.kubelet.pkg.apis.dra.v1.rs");
}

pub mod registration {
    include!("../generated/pluginregistration.rs");
}

/// The health service, in the version that Kubernetes 1.34 to 1.36 have.
pub mod v1alpha1 {
    include!("../generated/v1alpha1.rs");
}

/// Its successor.
pub mod v1 {
    include!("../generated/v1.rs");
}
