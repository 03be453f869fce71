//! `explain`: for each domain of the subject, the Pod that is furthest behind.

pub mod ending;
pub mod facts;
mod size;
pub mod subject;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cliquet_api::names::annotation::INDEX;
use cliquet_api::reason::Reason;
use cliquet_api::words::counted;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::Serialize;

use self::facts::Facts;
use self::subject::Subject;
use self::walk::{STEPS, State, Step, walk};
use crate::cluster::has_ended;
use crate::output::{Output, Screen, Tone, print, span};
use crate::target::Target;

/// A controller that still fails has said so again by now.
const LONGEST_RETRY: SignedDuration = SignedDuration::from_mins(20);
const DOMAINS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Such as pod/worker-0, computedomain/nvlink-0 or job/train
    #[arg(value_name = "KIND/NAME")]
    subject: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    namespace: String,
    subject: String,
    /// Whether nothing is left to wait for.
    pub is_done: bool,
    /// Those that are furthest behind come first.
    groups: Vec<Group>,
    /// For an administrator: who was on the other side.
    preemptions: Vec<String>,
    /// What could not be read, and what shows in no step.
    gaps: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    domain: Option<String>,
    pods: usize,
    pods_with_channel: usize,
    /// The one whose steps these are.
    pod: Option<String>,
    steps: Vec<Step>,
    cure: Option<&'static str>,
}

pub async fn run(options: &Options, target: &Target) -> Result<ExitCode> {
    let (subject, client) = Subject::find(&options.subject, target).await?;
    let facts = Facts::read(&client, &subject).await?;
    ensure!(!facts.lacks(&subject), "there is no {} in namespace {}", subject, facts.namespace);
    let mut explanation = Explanation::of(&subject, &facts, Timestamp::now());
    explanation.preemptions = facts.preemptions(&client, &subject).await;
    print(&options.output.render(&explanation, |screen| explanation.text(screen)))?;
    Ok(ExitCode::from(u8::from(!explanation.is_done)))
}

fn progress(steps: &[Step]) -> (State, usize) {
    let worst = steps.iter().enumerate().map(|(position, step)| (step.state, position)).min();
    worst.unwrap_or((State::Done, 0))
}

impl Group {
    fn new(domain: Option<String>, walks: Vec<(Option<String>, Vec<Step>)>) -> Self {
        let has_channel =
            |steps: &[Step]| steps.iter().any(|it| it.name == "prepare" && it.state == State::Done);
        let pods = walks.iter().filter(|(pod, _)| pod.is_some()).count();
        let pods_with_channel = walks.iter().filter(|(_, steps)| has_channel(steps)).count();
        let (pod, steps) = walks
            .into_iter()
            .min_by_key(|(_, steps)| (progress(steps), has_channel(steps)))
            .unwrap_or_default();
        let cure = steps.last().and_then(Step::known_reason).map(Reason::cure);
        Self { domain, pods, pods_with_channel, pod, steps, cure }
    }
}

/// A controller's complaint that is newer than all its Pods.
fn refusal(subject: &Subject, facts: &Facts, now: Timestamp) -> Option<Step> {
    let newest = facts.pods.iter().filter_map(ResourceExt::creation_timestamp).max();
    let newest = newest.map(|time| time.max(Time(now - LONGEST_RETRY)));
    let is_it = |event: &&Event| {
        let [kind, name] = [&event.involved_object.kind, &event.involved_object.name]
            .map(|it| it.as_deref().unwrap_or_default());
        event.reason.as_deref() == Some("FailedCreate")
            && subject.may_own(kind, name)
            && event.last_timestamp > newest
    };
    let message =
        facts.events.iter().filter(is_it).max_by_key(|event| &event.last_timestamp)?.message.clone()?;
    let hooks = ["index", "place-namespace", "place-pod"];
    let is_ours =
        hooks.iter().any(|hook| message.contains(&format!("failed calling webhook \"{hook}.cliquet.dev\"")));
    Some(Step::blocked(if is_ours { Reason::WebhookDown } else { Reason::Refused }, message))
}

impl Explanation {
    pub fn of(subject: &Subject, facts: &Facts, now: Timestamp) -> Self {
        // A workload's launcher, its finished Pods and those on their way out hold up nothing.
        let rank = |pod: &Pod| {
            let is_meant = facts.domain_name(pod).is_some() || pod.annotations().contains_key(INDEX);
            let steps = walk(facts, pod, now);
            let is_launcher = steps[0].known_reason() == Some(Reason::NoGpu);
            ((has_ended(pod), !is_meant || is_launcher, pod.metadata.deletion_timestamp.is_some()), steps)
        };
        let ranked: Vec<_> = facts.pods.iter().map(|pod| (pod, rank(pod))).collect();
        let best = ranked.iter().map(|(_, (rank, _))| *rank).min();
        let mut by_domain = BTreeMap::<_, Vec<_>>::new();
        for (pod, (_, steps)) in ranked.into_iter().filter(|(_, (rank, _))| Some(*rank) == best) {
            by_domain.entry(facts.domain_name(pod)).or_default().push((Some(pod.name_any()), steps));
        }
        let none =
            || by_domain.is_empty().then(|| Step::blocked(Reason::NoPods, format!("{subject} has no Pods")));
        let missing =
            refusal(subject, facts, now).or_else(none).map(|step| Group::new(None, vec![(None, vec![step])]));
        let mut groups: Vec<_> =
            by_domain.into_iter().map(|(domain, walks)| Group::new(domain, walks)).chain(missing).collect();
        groups.sort_by_key(|group| progress(&group.steps));
        // An unknown step is one that no one can see, such as the peers of the host's IMEX.
        let is_settled = progress(&groups[0].steps).0 >= State::Unknown;
        let (made, expected) =
            (groups.iter().map(|group| group.pods).sum::<usize>(), size::expected(subject, facts));
        if is_settled && made < expected {
            let step = Step::blocked(
                Reason::TooFewPods,
                format!("{subject} has {made} of its {}", counted(expected, "Pod")),
            );
            groups.insert(0, Group::new(None, vec![(None, vec![step])]));
        }
        let is_done = facts.knows_domains && !facts.misses_owners && is_settled && made >= expected;
        let own = groups.iter().filter_map(|group| facts.domain(group.domain.as_ref()?));
        let deleted = own.filter(|it| it.metadata.deletion_timestamp.is_some()).map(|it| {
            format!("the ComputeDomain {} is being deleted, and stays until its last Pod has ended; apply it again after that if a manifest has it", it.name_any())
        });
        let gaps = facts.gaps.iter().cloned().chain(deleted).collect();
        Self {
            namespace: facts.namespace.clone(),
            subject: subject.to_string(),
            is_done,
            groups,
            preemptions: Vec::new(),
            gaps,
        }
    }

    /// For one that is done.
    pub fn verdict(&self) -> &'static str {
        match progress(&self.groups[0].steps).0 {
            State::Done => "is connected",
            _ => "is ready, though whether its peers are connected is not known",
        }
    }

    /// One line, which changes only when something has happened.
    pub fn headline(&self) -> String {
        let (ready, all) =
            self.groups.iter().fold((0, 0), |(ready, all), it| (ready + it.pods_with_channel, all + it.pods));
        let (steps, pods) = (&self.groups[0].steps, counted(all, "Pod"));
        let step = &steps[progress(steps).1];
        match self.is_done {
            true => format!("{ready} of {pods} have their channel"),
            false => format!("{ready} of {pods} have their channel; at {}: {}", step.name, step.detail),
        }
    }

    pub fn text(&self, screen: Screen) -> String {
        let shown = if screen.is_wide { usize::MAX } else { DOMAINS_SHOWN };
        let mut text = screen.wrap(0, &format!("{} in namespace {}", self.subject, self.namespace));
        text.extend(self.groups.iter().take(shown).map(|group| group.text(screen)));
        if let Some(more @ 1..) = self.groups.len().checked_sub(shown) {
            text +=
                &format!("\nand {}, none further behind; -o wide shows all\n", counted(more, "more domain"));
        }
        text.extend(self.preemptions.iter().map(|news| format!("\nPreemption: {}", screen.wrap(12, news))));
        text.extend(self.gaps.iter().map(|gap| format!("\nNote: {}", screen.wrap(6, gap))));
        text
    }
}

impl Group {
    fn text(&self, screen: Screen) -> String {
        let mut text = "\n".to_owned();
        if let Some(pod) = self.pod.as_ref().filter(|_| self.pods > 1) {
            let (domain, Self { pods, pods_with_channel, .. }) =
                (self.domain.as_deref().unwrap_or("No domain"), self);
            text += &screen.wrap(
                0,
                &format!(
                    "{domain}: {pods_with_channel} of {pods} Pods have their channel. The furthest behind is {pod}:"
                ),
            );
        }
        for step in &self.steps {
            let (tone, word) = match step.state {
                State::Done => (Tone::Good, "done   "),
                State::UnderWay => (Tone::Pending, "waiting"),
                State::Blocked => (Tone::Bad, "BLOCKED"),
                State::Unknown => (Tone::Faint, "unknown"),
            };
            let (time, reason) = (
                step.seconds.map(span).unwrap_or_default(),
                step.reason.as_ref().map(|it| format!("{it}: ")),
            );
            let detail = screen.wrap(26, &(reason.unwrap_or_default() + &step.detail));
            text += &format!("  {} {:9} {time:>4}  {detail}", screen.paint(tone, word), step.name);
        }
        if self.steps.len() < STEPS.len() {
            let rest = format!("  not reached: {}", STEPS[self.steps.len()..].join(", "));
            text += &(screen.paint(Tone::Faint, &rest) + "\n");
        }
        text + &self.cure.map(|cure| format!("\nWhat to do: {}", screen.wrap(12, cure))).unwrap_or_default()
    }
}
