use std::time::Duration;

use cliquet_api::flags::duration;

use super::checks;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Options {
    /// The racks to test, as status or kubectl get cliques names them; none is all
    #[arg(value_name = "RACK")]
    pub(super) racks: Vec<String>,
    /// Test at most this many nodes of a rack, in place of all that are free
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(2..))]
    pub(super) nodes: Option<u16>,
    /// Also run this image on each of those nodes, with all its GPUs
    #[arg(long, value_name = "IMAGE")]
    pub(super) image: Option<String>,
    /// That image's command, after --; it gets NODE_RANK, NNODES, MASTER_ADDR and HOSTS
    #[arg(last = true, value_name = "COMMAND", requires = "image")]
    pub(super) command: Vec<String>,
    /// How long each check may take
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub(super) timeout: Duration,
    /// How long that image may take, with its download
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = duration)]
    pub(super) command_timeout: Duration,
    #[command(flatten)]
    pub(super) output: Output,
}

impl Options {
    pub(super) fn longest_run(&self) -> Duration {
        let command = self.image.as_ref().map(|_| self.command_timeout).unwrap_or_default();
        self.timeout * checks::CHECKS.len() as u32 + command + Duration::from_secs(60)
    }
}
