//! What `plan` says.

use std::collections::HashMap;

use cliquet_api::reason::Reason;
use cliquet_api::words::{counted, listed};
use cliquet_planner::report::{Forecast, QuotaRefusal};
use serde::Serialize;

use crate::output::{Screen, Tone};

const UNSEEN: &str = "Note: Only an administrator can see whether there is room now, how many nodes its quota still comes to, and which nodes meet a Pod's selectors, volumes and claims. Once it is applied, kubectl cliquet explain says what it waits for.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Fits,
    /// Once Pods that are ending have gone.
    FitsSoon,
    /// The racks are large enough, and what is free in them cannot be seen.
    MayFit,
    Preempts,
    Waits,
    NeverFits,
    /// It has all its Pods already.
    Exists,
    /// The allocator does not choose its nodes, or not before another gate is lifted.
    NotOurs,
}

#[derive(Clone, Debug, Serialize)]
pub struct Placement {
    pub namespace: String,
    pub domain: String,
    pub workloads: Vec<String>,
    /// Those that do not exist yet.
    pub pods: usize,
    pub outcome: Outcome,
    #[serde(flatten)]
    pub forecast: Forecast,
    #[serde(skip)]
    pub refusal: Option<QuotaRefusal>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether no group would wait with no room in sight, if that is known.
    pub fits: Option<bool>,
    groups: Vec<Placement>,
    pub warnings: Vec<String>,
}

impl Placement {
    /// A hand-written domain may have several.
    pub fn by_segment(self, forecasts: Vec<Forecast>) -> Vec<Self> {
        if forecasts.is_empty() {
            return vec![self];
        }
        let is_whole = forecasts.len() == 1;
        let segments = forecasts.into_iter().map(|forecast| {
            let outcome = match forecast.reason {
                None => Outcome::Fits,
                Some(Reason::RoomComing) => Outcome::FitsSoon,
                Some(Reason::Preempting) => Outcome::Preempts,
                Some(Reason::TooLarge) => Outcome::NeverFits,
                Some(_) => Outcome::Waits,
            };
            Self {
                outcome,
                pods: if is_whole { self.pods } else { forecast.waiting },
                forecast,
                ..self.clone()
            }
        });
        segments.collect()
    }

    /// A quota decides before the allocator does, unless no quota would help.
    fn refused(self, QuotaRefusal { message, is_for_good }: QuotaRefusal) -> Self {
        if self.outcome == Outcome::NeverFits {
            return self;
        }
        let Forecast { gang, segment, segments, .. } = self.forecast;
        let (reason, message) = (Some(Reason::QuotaShort), Some(message));
        let outcome = if is_for_good { Outcome::NeverFits } else { Outcome::Waits };
        Self {
            outcome,
            forecast: Forecast { gang, segment, segments, reason, message, ..Forecast::default() },
            ..self
        }
    }
}

impl Report {
    pub fn of(placements: Vec<Placement>, warnings: Vec<String>) -> Self {
        let gang_of = |it: &Placement| Some((it.namespace.clone(), it.forecast.gang.clone()?));
        let of_gangs = HashMap::<_, _>::from_iter(
            placements.iter().filter_map(|it| gang_of(it).zip(it.refusal.clone())),
        );
        let groups = Vec::from_iter(placements.into_iter().map(|mut it| {
            match gang_of(&it).and_then(|gang| of_gangs.get(&gang).cloned()).or(it.refusal.take()) {
                Some(refusal) => it.refused(refusal),
                None => it,
            }
        }));
        let has = |outcome| groups.iter().any(|it| it.outcome == outcome);
        let fits = !has(Outcome::Waits) && !has(Outcome::NeverFits);
        Self { fits: (!fits || !has(Outcome::MayFit)).then_some(fits), groups, warnings }
    }

    pub fn text(&self, screen: Screen) -> String {
        if self.groups.is_empty() {
            return "No Pod of these manifests has both a GPU and the index or a ComputeDomain's claim.\n"
                .to_owned();
        }
        let paragraphs = self.groups.iter().map(
            |Placement { namespace, domain, workloads, pods, outcome, forecast, .. }| {
                let (tone, verdict) = match outcome {
                    Outcome::Fits => (Tone::Good, "fits now"),
                    Outcome::FitsSoon => (Tone::Pending, "fits soon"),
                    Outcome::MayFit => (Tone::Pending, "may fit"),
                    Outcome::Preempts => (Tone::Pending, "preempts"),
                    Outcome::Waits => (Tone::Bad, "waits"),
                    Outcome::NeverFits => (Tone::Bad, "never fits"),
                    Outcome::Exists => (Tone::Faint, "exists"),
                    Outcome::NotOurs => (Tone::Faint, "not ours"),
                };
                let place = forecast.clique.as_ref().map(|clique| {
                    format!(
                        "{} in clique {clique}: {}",
                        counted(forecast.nodes.len(), "node"),
                        screen.listed(&forecast.nodes)
                    )
                });
                let segment = forecast.gang.as_ref().map(|_| {
                    format!(
                        "segment {} of a gang of {}, which starts whole",
                        forecast.segment, forecast.segments
                    )
                });
                let lines = [
                    Some(format!(
                        "{namespace}/{domain}: {} of {}",
                        counted(*pods, "new Pod"),
                        listed(workloads)
                    )),
                    segment,
                    place,
                    (!forecast.victims.is_empty())
                        .then(|| format!("evicts {}", screen.listed(&forecast.victims))),
                    forecast.message.clone().filter(|_| forecast.victims.is_empty()),
                    (*outcome == Outcome::NotOurs)
                        .then(|| "a scheduler, a nodeName or another gate decides first".to_owned()),
                ];
                let lines: Vec<_> = lines.iter().flatten().map(|line| screen.wrap(12, line)).collect();
                format!("{}  {}", screen.paint(tone, &format!("{verdict:10}")), lines.join(&" ".repeat(12)))
            },
        );
        let is_unseen = self.groups.iter().any(|it| it.outcome == Outcome::MayFit);
        paragraphs.chain(is_unseen.then(|| format!("\n{}", screen.wrap(0, UNSEEN)))).collect()
    }
}
