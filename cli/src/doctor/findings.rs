//! What all checks share.

use cliquet_service::cluster::CallError;

use crate::report::Finding;

/// An error is what the check needed and could not read.
pub type Findings<'a> = Result<Vec<Finding>, &'a CallError>;

/// The first numbers of a version such as `v1.34.2-eks-1`.
pub fn numbers(version: &str) -> [u32; 3] {
    let mut parts = version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok());
    [(); 3].map(|()| parts.next().unwrap_or_default())
}
