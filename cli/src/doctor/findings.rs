//! What all checks share.

use std::error::Error;

use cliquet_api::reason::Reason;
use cliquet_api::remedy::Remedy;

use crate::report::Finding;

/// An error is what the check needed and could not read.
pub type Findings<'a> = Result<Vec<Finding>, Box<dyn Error + 'a>>;

/// No check words a cure of its own, since a test must follow each.
pub trait Cure {
    fn text(self) -> String;
}

impl Cure for Reason {
    fn text(self) -> String {
        self.cure().to_owned()
    }
}

impl Cure for Remedy {
    fn text(self) -> String {
        self.cure().to_owned()
    }
}

/// With a command that helps to follow it.
impl Cure for (Remedy, String) {
    fn text(self) -> String {
        format!("{} Run: {}", self.0.cure(), self.1)
    }
}

pub fn fail(detail: impl Into<String>, cure: impl Cure) -> Finding {
    Finding::fail(detail, cure.text())
}

pub fn warn(detail: impl Into<String>, cure: impl Cure) -> Finding {
    Finding::warn(detail, cure.text())
}

pub fn unknown(what: &str, why: &str, cure: impl Cure) -> Finding {
    Finding { cure: Some(cure.text()), ..Finding::skipped(format!("{what} is unknown: {why}")) }
}

/// The first numbers of a version such as `v1.34.2-eks-1`.
pub fn numbers(version: &str) -> [u32; 3] {
    let mut parts = version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok());
    [(); 3].map(|()| parts.next().unwrap_or_default())
}
