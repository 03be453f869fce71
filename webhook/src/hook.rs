//! The webhooks that one server answers.

/// Which of them was called.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    /// The one for Pods with the index.
    Mutate,
    /// The one for other Pods, in namespaces that prefer one clique.
    Prefer,
    /// The one that looks for mistakes, and changes nothing.
    Check,
    /// The one for Pods with claims and no index that have asked to be placed.
    Place,
}
