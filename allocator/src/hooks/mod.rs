//! What the chart's hooks run, around an install, an upgrade or an uninstall.

mod clean_up;
mod crds;
mod gated;
mod guards;

use anyhow::Result;
use kube::Client;

/// One task, in place of allocating.
#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct Hook {
    /// Only check that no domain is in use and no Pod waits for one, and fail otherwise
    #[arg(long)]
    check_unused: bool,
    /// Only check that our IMEX serves no domain, and fail otherwise
    #[arg(long)]
    check_no_imex: bool,
    /// Only check that NVIDIA's ComputeDomain driver is off, and fail if it is not
    #[arg(long)]
    check_no_rival: bool,
    /// Only bring this CRD up to date, unless another driver owns it; may be repeated
    #[arg(long, value_name = "JSON")]
    apply_crd: Vec<String>,
    /// Only remove our finalizers, gates and taints, once no allocator runs
    #[arg(long)]
    clean_up: bool,
}

impl Hook {
    /// Runs the task, if one is asked for.
    pub async fn run(&self, client: Client) -> Option<Result<()>> {
        Some(match self {
            Self { check_unused: true, .. } => guards::check_unused(client).await,
            Self { check_no_imex: true, .. } => guards::check_no_imex(client).await,
            Self { check_no_rival: true, .. } => guards::check_no_rival(client).await,
            Self { clean_up: true, .. } => clean_up::clean_up(client).await,
            Self { apply_crd, .. } if !apply_crd.is_empty() => crds::apply(client, apply_crd).await,
            _ => return None,
        })
    }
}
