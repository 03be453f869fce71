use cliquet_api::reason::Reason;

/// Why a Pod waits, or a condition does not hold. Decisions read only the reason.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WaitReason {
    pub reason: Reason,
    pub message: String,
}

impl WaitReason {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
