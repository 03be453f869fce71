//! Whose plugin and daemons run on the GPU nodes.

use strum::{Display, EnumString};

/// The chart's value `nodes.driver`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Driver {
    /// Cliquet's own.
    #[default]
    Cliquet,
    /// NVIDIA's, beside which Cliquet only places.
    Nvidia,
}
