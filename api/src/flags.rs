//! Values of command-line flags.

use std::time::Duration;

use jiff::SignedDuration;

use crate::names::is_label_key;

/// Reads a time.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok().filter(|time| time.as_hours() <= 24 * 365);
    parsed
        .and_then(|time| time.try_into().ok())
        .ok_or("it must be a time of up to a year, such as 90s, 10m or 2h")
}

/// Reads the key of a label.
pub fn label_key(text: &str) -> Result<String, &'static str> {
    is_label_key(text).then(|| text.to_owned()).ok_or("it must be the key of a node label")
}
