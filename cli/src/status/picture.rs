//! The fabric as text: a row for each rack, and a cell for each node. The summary comes last, where the eye is.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::reason::Reason;
use cliquet_api::resources::Isolation;
use cliquet_api::words::counted;
use cliquet_planner::report::ailments::AilingGroup;
use cliquet_planner::report::overview::{CliqueView, NodeUse, NodeView, Overview, WaitingGroup};
use jiff::Timestamp;

use super::racks::{by_branch, has_problem};
use crate::output::{Screen, Tone, harmless, span};

/// A longer rack goes on in further lines.
const CELLS_PER_LINE: usize = 24;
/// More are summed up, unless they were chosen.
const RACKS_DRAWN: usize = 40;
const SICK_RACKS_DRAWN: usize = 10;
const GROUPS_SHOWN: usize = 10;
const FAULTS_SHOWN: usize = 5;
const LEGEND: &str = ". free  A domain  * several  # another's  + reserved  - other Pods  ! sick";

/// With `screen.rows`, it keeps to those by leaving out the racks that have least to tell.
pub fn picture(
    overview: &Overview,
    namespace: Option<&str>,
    is_filtered: bool,
    now: Timestamp,
    screen: Screen,
) -> String {
    let is_calm = overview.ailing.iter().all(|it| it.reason == Reason::Split);
    let news = faults(overview, screen)
        + &ailments(&overview.ailing, screen)
        + &queue(&overview.queue, is_calm, now, screen);
    if overview.cliques.is_empty() {
        let none = if is_filtered {
            "None of those racks has a problem."
        } else {
            "No node is in an NVLink clique. kubectl cliquet doctor says why."
        };
        return screen.wrap(0, none) + &news;
    }
    let names = rack_names(overview, screen.is_wide);
    let layout = Layout {
        name: names.values().map(String::len).max().unwrap_or_default().max(4),
        cells: overview
            .cliques
            .iter()
            .map(|it| it.nodes.len())
            .max()
            .unwrap_or_default()
            .clamp(5, CELLS_PER_LINE),
        namespace,
        screen,
    };
    let mut footer =
        summary(overview, &names, screen) + &super::holdings::table(&overview.namespaces, screen) + &news;
    let mut drawn = Vec::from_iter(&overview.cliques);
    if drawn.len() > RACKS_DRAWN && !is_filtered && !screen.is_wide {
        let domains = |it: &CliqueView| Vec::from_iter(it.nodes.iter().flat_map(|node| node.domains.clone()));
        match namespace {
            Some(own) => {
                drawn.retain(|it| domains(it).iter().any(|domain| domain.split('/').next() == Some(own)))
            }
            None => drawn = drawn.into_iter().filter(|it| has_problem(it)).take(SICK_RACKS_DRAWN).collect(),
        }
        footer = format!("{}\n{footer}", by_branch(overview, screen));
    }
    if drawn.is_empty() {
        return footer;
    }
    let mut rows: Vec<_> = drawn.iter().map(|it| (*it, layout.row(&names[&*it.id], it))).collect();
    let mut hidden = 0;
    let branches = BTreeSet::from_iter(drawn.iter().map(|it| &it.network)).len();
    let headings = if overview.network_levels.is_empty() { 0 } else { branches };
    if let Some(room) =
        screen.rows.map(|rows| rows.saturating_sub(footer.lines().count() + headings + 6).max(3))
    {
        let has = |clique: &CliqueView, state| clique.nodes.iter().any(|node| node.state == state);
        rows.sort_by_key(|(it, _)| {
            (!has(it, NodeUse::Sick), !has(it, NodeUse::Reserved), !has(it, NodeUse::Domain))
        });
        let mut lines = 0;
        rows.retain(|(_, row)| (lines += row.lines().count(), lines <= room).1);
        hidden = drawn.len() - rows.len();
    }
    let Layout { name, cells, .. } = layout;
    let mut text = format!("{:name$}  {:cells$}  FREE GPUS  DOMAINS\n", "RACK", "NODES");
    rows.sort_by_key(|(clique, _)| (&clique.network, &clique.id));
    for branch in rows.chunk_by(|(one, _), (other, _)| one.network == other.network) {
        text.extend(
            heading(&overview.network_levels, branch[0].0)
                .map(|line| screen.paint(Tone::Faint, &screen.wrap(0, &line))),
        );
        text.extend(branch.iter().map(|(_, row)| row.as_str()));
    }
    if hidden > 0 {
        text += &format!("and {} that --watch has no room for\n", counted(hidden, "more rack"));
    }
    format!("{text}{}\n\n{footer}", screen.paint(Tone::Faint, LEGEND))
}

/// Where in the network a rack is.
fn heading(levels: &[String], clique: &CliqueView) -> Option<String> {
    let steps = levels.iter().zip(&clique.network).map(|(key, value)| {
        format!("{} {}", key.rsplit('/').next().unwrap_or(key), value.as_deref().unwrap_or("unknown"))
    });
    (!levels.is_empty()).then(|| format!("{}:", Vec::from_iter(steps).join(" > ")))
}

/// The ends of each cluster uuid, if those tell all racks apart.
fn rack_names(overview: &Overview, is_wide: bool) -> BTreeMap<&str, String> {
    let ids = || overview.cliques.iter().map(|clique| clique.id.as_str());
    let is_enough =
        !is_wide && ids().filter_map(short_id).collect::<BTreeSet<_>>().len() == overview.cliques.len();
    ids()
        .map(|id| (id, harmless(&short_id(id).filter(|_| is_enough).unwrap_or_else(|| id.to_owned()))))
        .collect()
}

pub fn short_id(id: &str) -> Option<String> {
    let (uuid, number) = id.rsplit_once('.').filter(|(uuid, _)| uuid.len() == 36)?;
    Some(format!("{}..{}.{number}", uuid.get(..4)?, uuid.get(32..)?))
}

#[derive(Clone, Copy)]
struct Layout<'a> {
    name: usize,
    cells: usize,
    namespace: Option<&'a str>,
    screen: Screen,
}

impl Layout<'_> {
    fn row(&self, rack: &str, clique: &CliqueView) -> String {
        let Self { name, cells, screen, .. } = *self;
        let mut nodes: Vec<_> = clique.nodes.iter().collect();
        // So that node10 follows node9.
        nodes.sort_by_key(|node| (node.name.len(), &node.name));
        let is_shown =
            |domain: &&String| self.namespace.is_none_or(|it| domain.split('/').next() == Some(it));
        let mut domains = Vec::new();
        for domain in nodes.iter().flat_map(|node| &node.domains).filter(is_shown) {
            if !domains.contains(&domain) {
                domains.push(domain);
            }
        }
        let letter = |position: usize| ('A'..='Z').chain('a'..='z').nth(position).unwrap_or('*');
        let cell = |node: &&NodeView| {
            let (tone, mark) = match (node.state, &node.domains[..]) {
                (NodeUse::Free, _) => (Tone::Good, '.'),
                (NodeUse::Sick, _) => (Tone::Bad, '!'),
                (NodeUse::Reserved, _) => (Tone::Pending, '+'),
                (NodeUse::Busy, _) => (Tone::Faint, '-'),
                (NodeUse::Domain, [only]) => {
                    (Tone::Domain, domains.iter().position(|it| *it == only).map_or('#', letter))
                }
                (NodeUse::Domain, _) => (Tone::Domain, '*'),
            };
            screen.paint(tone, &mark.to_string())
        };
        let mut lines =
            nodes.chunks(CELLS_PER_LINE).map(|some| (some.len(), some.iter().map(cell).collect::<String>()));
        let (count, first) = lines.next().unwrap_or_default();
        let gpus = format!("{}/{}", clique.room().gpus, nodes.iter().map(|node| node.gpus).sum::<i64>());
        let keys =
            domains.iter().enumerate().map(|(position, it)| harmless(&format!("{} {it}", letter(position))));
        let keys = fitted(
            keys.collect(),
            if screen.is_wide { usize::MAX } else { screen.columns.saturating_sub(name + cells + 15) },
        );
        let mut row =
            format!("{rack:name$}  {first}{:1$}  {gpus:9}  {keys}", "", cells - count).trim_end().to_owned()
                + "\n";
        row.extend(lines.map(|(_, line)| format!("{:name$}  {line}\n", "")));
        for node in nodes.iter().filter(|_| screen.is_wide) {
            let notes: Vec<_> =
                node.domains.iter().filter(is_shown).chain(&node.problem).map(String::as_str).collect();
            let line = format!(
                "{} {:?} {}/{} {}",
                node.name,
                node.state,
                node.free_gpus,
                node.gpus,
                notes.join(", ")
            );
            row += &format!("  {}\n", harmless(line.trim_end()));
        }
        row
    }
}

/// As many as fit in that width, and how many more there are.
fn fitted(keys: Vec<String>, width: usize) -> String {
    let first = |count: usize| match keys.len() - count {
        0 => keys.join(", "),
        more => format!("{} +{more}", keys[..count].join(", ")),
    };
    let whole = (1..=keys.len()).rev().map(first).find(|text| text.chars().count() <= width);
    whole.unwrap_or_else(|| match keys.first() {
        None => String::new(),
        Some(key) => {
            let more = if keys.len() > 1 { format!(".. +{}", keys.len() - 1) } else { "..".to_owned() };
            key.chars().take(width.saturating_sub(more.len())).chain(more.chars()).collect()
        }
    })
}

fn summary(overview: &Overview, names: &BTreeMap<&str, String>, screen: Screen) -> String {
    let sum = |of: fn(&NodeView) -> i64| overview.nodes().map(of).sum::<i64>();
    let stranded = match sum(|node| node.stranded_gpus) {
        0 => String::new(),
        count => format!(", and {count} stranded on nodes that a domain holds"),
    };
    let racks = counted(overview.cliques.len(), "rack");
    let free =
        format!("{} of {} GPUs are free in {racks}{stranded}.", sum(|it| it.free_gpus), sum(|it| it.gpus));
    let (whole, small) = (&overview.largest_group, &overview.most_gpus);
    let largest = match names.get(&*whole.clique).zip(names.get(&*small.clique)).filter(|_| small.gpus > 0) {
        None => "No group fits now.".to_owned(),
        Some((first, second)) => {
            let (nodes, gpus) = (counted(whole.nodes, "whole node"), counted(small.gpus, "GPU"));
            let place = if first == second { String::new() } else { format!(" in {first}") };
            format!("The largest group that fits now: {nodes}{place} or {gpus} in {second}.")
        }
    };
    let pending = overview.cliques.iter().filter_map(|it| Some((it.pending_isolation?, &names[&*it.id])));
    let isolation = match pending.unzip::<_, _, Vec<_>, Vec<_>>() {
        (wanted, racks) if !racks.is_empty() => {
            let names = screen.listed(racks);
            screen.wrap(0, &format!("Pending {} isolation, until they are empty: {names}.", wanted[0]))
        }
        _ if overview.cliques.iter().all(|it| it.isolation == Isolation::Channel) => {
            "Isolation is by channel, so domains share nodes.\n".to_owned()
        }
        _ => String::new(),
    };
    screen.wrap(0, &free) + &screen.wrap(0, &largest) + &isolation
}

/// Nodes with the same problem share a line.
fn faults(overview: &Overview, screen: Screen) -> String {
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for node in overview.nodes().chain(&overview.outside) {
        node.problem.iter().for_each(|problem| faults.entry(problem).or_default().push(&node.name));
    }
    let lines = faults.iter().map(|(problem, nodes)| {
        let names = screen.listed(nodes);
        format!("{} {}", screen.paint(Tone::Bad, "!"), screen.wrap(2, &format!("{names}: {problem}")))
    });
    section(lines, FAULTS_SHOWN, "problem", screen)
}

/// Each cure stands once, below the groups.
pub fn ailments(groups: &[AilingGroup], screen: Screen) -> String {
    if groups.is_empty() {
        return String::new();
    }
    let lines =
        groups.iter().map(|AilingGroup { namespace, domain, reason, message, wasted_gpus, .. }| {
            let title =
                screen.wrap(2, &format!("{namespace}/{domain}: {} wasted", counted(*wasted_gpus, "GPU")));
            format!(
                "{} {title}  {}",
                screen.paint(Tone::Bad, "!"),
                screen.wrap(2, &format!("{reason}: {message}"))
            )
        });
    let cures = BTreeSet::from_iter(groups.iter().map(|it| format!("For {}: {}", it.reason, it.cure)));
    format!(
        "\nNot whole: {}, wasting {}{}{}",
        counted(groups.len(), "group"),
        counted(groups.iter().map(|it| it.wasted_gpus).sum::<i64>(), "GPU"),
        section(lines, if screen.rows.is_some() { 3 } else { GROUPS_SHOWN }, "group", screen),
        cures.iter().map(|cure| screen.wrap(0, cure)).collect::<String>()
    )
}

/// `is_calm` says that no group waits outside it either.
pub fn queue(groups: &[WaitingGroup], is_calm: bool, now: Timestamp, screen: Screen) -> String {
    if groups.is_empty() {
        return if is_calm { "Nothing waits.\n".to_owned() } else { String::new() };
    }
    let lines = groups.iter().map(|group| {
        let (pods, age) = (counted(group.pods, "Pod"), span(now.duration_since(group.since).as_secs()));
        let priority =
            if group.priority == 0 { String::new() } else { format!(", priority {}", group.priority) };
        let why = match group.reason.as_str() {
            "" => "the allocator has not said why".to_owned(),
            reason => format!("{reason}: {}", group.message),
        };
        let title = match &group.workload {
            Some(workload) => format!(
                "{workload} in {}: {} with {pods}",
                group.namespace,
                counted(group.segments, "segment")
            ),
            None => format!("{}/{}: {pods}", group.namespace, group.domain),
        };
        let title = format!("{title} for {age}{priority}");
        format!("{} {}  {}", screen.paint(Tone::Pending, ">"), screen.wrap(2, &title), screen.wrap(2, &why))
    });
    let shown = if screen.rows.is_some() { 3 } else { GROUPS_SHOWN };
    format!("\nWaiting: {}{}", counted(groups.len(), "group"), section(lines, shown, "group", screen))
}

fn section(
    mut lines: impl ExactSizeIterator<Item = String>,
    shown: usize,
    noun: &str,
    screen: Screen,
) -> String {
    let text: String = lines.by_ref().take(if screen.is_wide { usize::MAX } else { shown }).collect();
    match lines.len() {
        _ if text.is_empty() => text,
        0 => format!("\n{text}"),
        more => format!("\n{text}and {}; -o wide shows all\n", counted(more, &format!("more {noun}"))),
    }
}

#[cfg(test)]
mod tests {
    use cliquet_planner::report::overview::Room;

    use super::*;

    fn fabric(racks: usize) -> Overview {
        let node = |rack: usize, number: usize| {
            let mut node =
                NodeView { name: format!("rack{rack}-node{number}"), gpus: 4, ..NodeView::default() };
            match number {
                1..=10 => {
                    (node.state, node.domains) = (
                        NodeUse::Domain,
                        vec![format!("team-{}/nvlink-a-long-workload-name-{rack}", number / 4)],
                    )
                }
                11 if rack == racks => {
                    (node.state, node.problem) = (NodeUse::Sick, Some("cordoned\x1b[2J".to_owned()))
                }
                _ => node.free_gpus = 4,
            }
            node
        };
        let clique = |rack| CliqueView {
            id: format!("00000000-0000-0000-0000-{rack:012x}.1"),
            nodes: (1..=18).map(|number| node(rack, number)).collect(),
            ..CliqueView::default()
        };
        let cliques: Vec<_> = (1..=racks).map(clique).collect();
        let group = |_| WaitingGroup {
            reason: "NoRoom".into(),
            message: "needs 18 nodes ".repeat(9),
            ..WaitingGroup::default()
        };
        let largest_group: Room = cliques[0].room();
        Overview { cliques, largest_group, queue: (0..40).map(group).collect(), ..Overview::default() }
    }

    fn draw(overview: &Overview, namespace: Option<&str>, screen: Screen) -> String {
        picture(overview, namespace, true, Timestamp::UNIX_EPOCH, screen)
    }

    #[test]
    fn a_large_fleet_is_summed_up_by_its_network_and_only_its_sick_racks_are_drawn() {
        let mut overview = Overview {
            network_levels: vec!["spine".into(), "leaf".into()],
            queue: Vec::new(),
            ..fabric(280)
        };
        for (at, clique) in overview.cliques.iter_mut().enumerate() {
            clique.network = vec![Some(format!("s{}", at / 28)), Some(format!("l{}", at / 4))];
        }
        let text = picture(&overview, None, false, Timestamp::UNIX_EPOCH, Screen::PLAIN);
        assert!(text.lines().count() < 30 && text.contains("\n0000..0118.1 "), "{text}");
        assert!(text.contains("\ns9      28     0      223/504     892/2016     1\n"), "{text}");
    }

    #[test]
    fn of_280_chosen_racks_each_has_one_row_and_no_line_is_over_80_columns() {
        let text = draw(&fabric(280), None, Screen::PLAIN);
        assert_eq!(text.lines().filter(|line| line.starts_with("0000..")).count(), 280);
        assert!(
            text.contains(
                "\n0000..0118.1  AAABBBBCCC!.......  28/72      A team-0/nvlink-a-long-workloa.. +2\n"
            ),
            "{text}"
        );
        assert!(
            text.lines().all(|line| line.len() <= 80) && text.lines().count() < 340 && !text.contains('\x1b'),
            "{text}"
        );
    }

    #[test]
    fn a_live_picture_fits_the_terminal_and_keeps_the_sick_rack() {
        let text = draw(&fabric(280), None, Screen { rows: Some(40), ..Screen::PLAIN });
        assert!(
            text.lines().count() < 40 && text.contains("0000..0118.1") && text.contains("more racks"),
            "{text}"
        );
    }

    #[test]
    fn a_namespace_hides_the_names_of_the_others() {
        let text = draw(&fabric(1), Some("team-1"), Screen::PLAIN);
        assert!(text.contains("###AAAA###!") && !text.contains("team-0"), "{text}");
    }

    #[test]
    fn racks_whose_short_names_clash_get_their_ids() {
        let mut overview = fabric(2);
        overview.cliques[1].id = "00000000-0000-ffff-0000-000000000001.1".to_owned();
        assert!(draw(&overview, None, Screen::PLAIN).contains(&overview.cliques[1].id));
    }
}
