//! `status`: reads the cluster for the allocator's own overview, once or again and again.

mod customer;
mod holdings;
pub mod picture;
pub mod racks;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_allocator::run::watches::{Scope, Watches, snapshot};
use cliquet_api::driver::Driver;
use cliquet_api::resources::RackShape;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_planner::report::ailments::ailing_groups;
use cliquet_planner::report::overview::Overview;
use cliquet_planner::snapshot::Snapshot;
use cliquet_service::cluster::{CallError, call};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use self::customer::OwnPart;
use self::picture::picture;
use self::racks::Filter;
use crate::cluster::{
    KINDS_OF_CUSTOMER, flags_of, fleet, is_forbidden, kinds_of_groups, own, settings, settings_in,
};
use crate::output::{Output, Screen, print, try_print};
use crate::target::Target;

const FRAME: Duration = Duration::from_millis(500);
const CLEAR: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Options {
    /// Go on showing it as it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    output: Output,
}

/// What one user can see, and wants to.
struct View<'a> {
    options: &'a Options,
    settings: Settings,
    namespace: Option<&'a str>,
    /// Present for a customer, who knows no more of the racks.
    shapes: Option<Vec<RackShape>>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let deployments = own(&client).await.ok();
    let settings = settings(&client, deployments.as_deref().unwrap_or_default()).await?;
    // What nodes have reported outlasts an uninstall.
    ensure!(
        settings.driver == Driver::Nvidia
            || deployments.is_none_or(|all| !flags_of(&all, "allocator").is_empty()),
        "Cliquet is not installed, so no group would be placed; install its chart, or choose another cluster with --context"
    );
    let whole = View { options, settings, namespace: target.only_namespace(), shapes: None };
    match whole.show(&client).await {
        Err(error) if is_forbidden(&error) && !target.all_namespaces && options.filter.is_empty() => {
            let fleet = fleet(&client).await?.unwrap_or_default();
            let (settings, namespace) = (settings_in(fleet.flags)?, Some(client.default_namespace()));
            View { options, settings, namespace, shapes: Some(fleet.racks) }.show(&client).await?;
        }
        outcome => outcome?,
    }
    Ok(ExitCode::SUCCESS)
}

impl View<'_> {
    async fn show(&self, client: &Client) -> Result<()> {
        let (scope, kinds) = match self.shapes {
            Some(_) => (Scope::Namespace, KINDS_OF_CUSTOMER.to_vec()),
            None => (Scope::Cluster, kinds_of_groups(&self.settings).chain([Kind::ResourceQuota]).collect()),
        };
        if !self.options.watch {
            return print(&self.frame(&snapshot(client, scope, kinds, &self.settings).await?, false)?.0);
        }
        try_join_all(kinds.iter().map(|kind| require_watch(client, scope, *kind))).await?;
        let (mut cluster, mut unread) = (Snapshot::new(&self.settings), BTreeSet::from_iter(kinds.clone()));
        let (mut watches, mut shown) = (Watches::start(client, scope, kinds, self.settings.workloads), None);
        while !unread.is_empty() {
            unread.remove(&watches.next(&mut cluster).await.context("the watches have ended")?);
        }
        let is_redrawn = self.options.output.is_text() && Screen::detect().rows.is_some();
        let (before, after) = match is_redrawn {
            true => (CLEAR, ""),
            false => (if self.options.output.is_yaml() { "---\n" } else { "" }, "\n"),
        };
        loop {
            let (frame, facts) = self.frame(&cluster, is_redrawn)?;
            // Into a pipe, only changes go, and not the passing of time.
            let content = if is_redrawn { json!(frame) } else { facts };
            if shown.replace(content.clone()) != Some(content)
                && !try_print(&format!("{before}{frame}{after}"))?
            {
                return Ok(());
            }
            let next = Instant::now() + FRAME;
            while Instant::now() < next && timeout_at(next, watches.next(&mut cluster)).await.is_ok() {}
        }
    }

    /// The text, and the facts in it.
    fn frame(&self, cluster: &Snapshot, is_live: bool) -> Result<(String, Value)> {
        let (output, now) = (&self.options.output, Timestamp::now());
        let mut overview = Overview::of(cluster, &self.settings).with_holdings(cluster, now);
        let fitted = |screen: Screen| Screen { rows: screen.rows.filter(|_| is_live), ..screen };
        if let Some((shapes, namespace)) = self.shapes.as_ref().zip(self.namespace) {
            let own = OwnPart::of(overview, namespace, shapes);
            return Ok((output.render(&own, |screen| own.text(now, fitted(screen))), json!(own)));
        }
        let is_shown = |namespace: &str| self.namespace.is_none_or(|only| namespace == only);
        overview.queue.retain(|group| is_shown(&group.namespace));
        overview.namespaces.retain(|namespace, _| is_shown(namespace));
        overview
            .ailing
            .extend(ailing_groups(cluster, &self.settings).into_iter().filter(|it| is_shown(&it.namespace)));
        self.options.filter.apply(&mut overview)?;
        let is_filtered = !self.options.filter.is_empty();
        let text = |screen| picture(&overview, self.namespace, is_filtered, now, fitted(screen));
        Ok((output.render(&overview, text), json!(overview)))
    }
}

/// A watch that is refused would only try again and again.
async fn require_watch(client: &Client, scope: Scope, kind: Kind) -> Result<()> {
    let (resource, mut review) = (kind.resource(), SelfSubjectAccessReview::default());
    review.spec.resource_attributes = Some(ResourceAttributes {
        namespace: (scope == Scope::Namespace).then(|| client.default_namespace().to_owned()),
        group: Some(resource.group),
        resource: Some(resource.plural.clone()),
        verb: Some("watch".to_owned()),
        ..ResourceAttributes::default()
    });
    let answer = call(Api::all(client.clone()).create(&Default::default(), &review)).await?;
    let refusal = CallError::Refused { code: 403, message: format!("you may not watch {}", resource.plural) };
    ensure!(answer.status.is_some_and(|it| it.allowed), refusal);
    Ok(())
}
