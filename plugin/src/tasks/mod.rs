//! What runs in the background.

pub mod heal;
pub mod inputs;
pub mod nvidia;
pub mod publish;
