//! `status`: reads the cluster for the allocator's own overview, once or again and again.

pub mod picture;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cliquet_allocator::run::watches::{Watches, snapshot};
use cliquet_planner::Settings;
use cliquet_planner::report::ailments::ailing_groups;
use cliquet_planner::report::overview::Overview;
use cliquet_planner::snapshot::Snapshot;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use self::picture::picture;
use crate::cluster::{Target, kinds_to_show, own, settings};
use crate::output::{Output, Screen, print, try_print};

const FRAME: Duration = Duration::from_millis(500);
const CLEAR: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Options {
    /// Go on showing it as it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    let settings = settings(&client, &own(&client).await.unwrap_or_default()).await?;
    let mut cluster = snapshot(&client, kinds_to_show(&settings), &settings).await?;
    let render = |overview: &Overview, is_live: bool| {
        options.output.render(overview, |screen| {
            let screen = Screen { rows: screen.rows.filter(|_| is_live), ..screen };
            picture(overview, target.only_namespace(), Timestamp::now(), screen)
        })
    };
    if !options.watch {
        print(&render(&overview(&cluster, &settings, target), false))?;
        return Ok(ExitCode::SUCCESS);
    }

    let (mut watches, mut shown) =
        (Watches::start(&client, kinds_to_show(&settings), settings.workloads), None);
    let is_redrawn = options.output.is_text() && Screen::detect().rows.is_some();
    loop {
        let overview = overview(&cluster, &settings, target);
        let frame = render(&overview, is_redrawn);
        // Into a pipe, only changes go, and not the passing of time.
        let content = if is_redrawn { json!(frame) } else { json!(overview) };
        if shown.replace(content.clone()) != Some(content) {
            let separator = if options.output.is_yaml() {
                "---\n"
            } else if is_redrawn {
                CLEAR
            } else {
                ""
            };
            if !try_print(&format!("{separator}{frame}{}", if is_redrawn { "" } else { "\n" }))? {
                return Ok(ExitCode::SUCCESS);
            }
        }
        let next = Instant::now() + FRAME;
        while Instant::now() < next && timeout_at(next, watches.next(&mut cluster)).await.is_ok() {}
    }
}

fn overview(cluster: &Snapshot, settings: &Settings, target: &Target) -> Overview {
    let mut overview = Overview::of(cluster, settings);
    let is_shown = |namespace: &str| target.only_namespace().is_none_or(|only| namespace == only);
    overview.queue.retain(|group| is_shown(&group.namespace));
    overview
        .ailing
        .extend(ailing_groups(cluster, settings).into_iter().filter(|group| is_shown(&group.namespace)));
    overview
}
