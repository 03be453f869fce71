//! Pods that nothing ties: as few segments of even size as racks could hold, with no replica cut that fits in one.

use std::collections::{BTreeMap, BTreeSet};

use super::replicas::Replica;
use crate::gang::Size;
use crate::model::Pod;

/// The most Pods of a segment.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Rack(usize),
    /// Segments are filled to this, and not evened out.
    Stated(usize),
}

/// Room in a segment for Pods of a replica that have not been released.
struct Slot {
    replica: usize,
    /// Which cut of the replica it is for.
    piece: usize,
    segment: usize,
    count: usize,
}

/// The Pods that each segment has or will have, by its number.
type Loads = BTreeMap<usize, usize>;

impl Limit {
    pub fn pods(self) -> usize {
        let (Self::Rack(pods) | Self::Stated(pods)) = self;
        pods.max(1)
    }

    fn piece_of(self, replica: &Replica) -> usize {
        match self {
            Self::Rack(_) => replica.size.div_ceil(replica.size.div_ceil(self.pods()).max(1)).max(1),
            Self::Stated(_) => self.pods(),
        }
    }
}

/// A Pod that was released stays in its segment.
pub(super) fn deal<'a>(
    replicas: &[Replica<'a>],
    whole: &Size,
    limit: Limit,
) -> BTreeMap<usize, (Vec<&'a Pod>, Size)> {
    let mut loads = Loads::new();
    for (pod, _) in replicas.iter().flat_map(|it| &it.pods) {
        segment_of(pod)
            .into_iter()
            .for_each(|it| *loads.entry(it).or_default() += usize::from(pod.is_live()));
    }
    let (mut slots, mut pieces) = (Vec::new(), Vec::new());
    for (at, replica) in replicas.iter().enumerate() {
        let (beside_siblings, apart) = cut(at, replica, limit, &mut loads);
        slots.extend(beside_siblings);
        pieces.extend(apart);
    }
    let loads = pack_evenly(&mut pieces, &loads, limit);
    slots.append(&mut pieces);
    slots.sort_by_key(|it| (it.replica, it.piece));

    let mut members = BTreeMap::from_iter(loads.keys().map(|number| (*number, Vec::new())));
    for (at, replica) in replicas.iter().enumerate() {
        let own = slots.partition_point(|it| it.replica < at)..slots.partition_point(|it| it.replica <= at);
        for (pod, number) in &replica.pods {
            let piece = number.map(|it| it / limit.piece_of(replica));
            let taken = segment_of(pod).or_else(|| take(&mut slots[own.clone()], piece, pod.is_live()));
            let emptiest = || loads.iter().min_by_key(|(_, load)| **load).map_or(0, |(number, _)| *number);
            members.entry(taken.unwrap_or_else(emptiest)).or_default().push(*pod);
        }
    }
    with_sizes(members, &loads, whole)
}

fn segment_of(pod: &Pod) -> Option<usize> {
    let stored = || pod.annotated.as_ref()?.segment_name.as_ref()?.parse().ok();
    (!pod.awaits_release()).then(|| stored().unwrap_or(0))
}

/// What a replica lacks: in the segments of its released Pods, and in pieces that have no segment yet.
fn cut(at: usize, replica: &Replica, limit: Limit, loads: &mut Loads) -> (Vec<Slot>, Vec<Slot>) {
    let share = limit.piece_of(replica);
    let (mut homes, mut begun) = (BTreeMap::new(), BTreeSet::new());
    for (pod, number) in &replica.pods {
        let Some(segment) = segment_of(pod) else { continue };
        let next = homes.len();
        let (piece, live) = homes.entry(segment).or_insert((number.map_or(next, |it| it / share), 0));
        *live += usize::from(pod.is_live());
        begun.insert(number.map_or(*piece, |it| it / share));
    }
    let mut left = replica.size.saturating_sub(homes.values().map(|(_, live)| live).sum());
    let mut slot = |piece, segment, most: usize| {
        let count = most.min(left);
        left -= count;
        Slot { replica: at, piece, segment, count }
    };
    let pieces = replica.size.div_ceil(share);
    let size_of = |piece: usize| replica.size.saturating_sub(piece * share).min(share);
    let absent = (0..pieces).filter(|piece| !begun.contains(piece));
    let mut apart = Vec::from_iter(absent.map(|piece| slot(piece, 0, size_of(piece))));
    let beside_siblings = Vec::from_iter(homes.into_iter().map(|(segment, (piece, live))| {
        let load = loads.entry(segment).or_default();
        let found = slot(piece, segment, share.saturating_sub(live).min(limit.pods().saturating_sub(*load)));
        *load += found.count;
        found
    }));
    // What those have no room for, as after the replica has grown.
    apart.extend((0..pieces).map(|_| slot(pieces, 0, share)));
    apart.retain(|it| it.count > 0);
    (beside_siblings, apart)
}

fn pack_evenly(pieces: &mut [Slot], loads: &Loads, limit: Limit) -> Loads {
    let fullest = pack(pieces, loads, limit.pods());
    if matches!(limit, Limit::Stated(_)) || fullest.len() <= 1 {
        return fullest;
    }
    let least = fullest.values().sum::<usize>().div_ceil(fullest.len()).min(limit.pods());
    let mut tries = (least..=limit.pods()).map(|share| pack(pieces, loads, share));
    tries.find(|it| it.len() <= fullest.len()).unwrap_or(fullest)
}

/// Puts each piece in the first segment that has room for it, or that is new.
fn pack(pieces: &mut [Slot], loads: &Loads, share: usize) -> Loads {
    let (mut loads, mut last) = (loads.clone(), (0, 0));
    for piece in pieces {
        let from = if piece.count >= last.0 { last.1 } else { 0 };
        let has_room = |number: &usize| loads.get(number).is_none_or(|load| load + piece.count <= share);
        piece.segment = (from..usize::MAX).find(has_room).unwrap_or(from);
        *loads.entry(piece.segment).or_default() += piece.count;
        last = (piece.count, piece.segment);
    }
    loads
}

/// The segment for a gated Pod. One of a surge joins its siblings too.
fn take(slots: &mut [Slot], piece: Option<usize>, is_live: bool) -> Option<usize> {
    let slot = slots.iter_mut().min_by_key(|it| (it.count == 0, Some(it.piece) != piece))?;
    slot.count = slot.count.saturating_sub(usize::from(is_live));
    Some(slot.segment)
}

fn with_sizes<'a>(
    members: BTreeMap<usize, Vec<&'a Pod>>,
    loads: &Loads,
    whole: &Size,
) -> BTreeMap<usize, (Vec<&'a Pod>, Size)> {
    let (mut missing, mut promised) = (Vec::from_iter(whole.missing.iter().cloned().rev()), whole.promised);
    let sized = members.into_iter().map(|(number, pods)| {
        let (load, live) =
            (loads.get(&number).copied().unwrap_or(0), pods.iter().filter(|pod| pod.is_live()).count());
        let mut size = Size { missing: Vec::new(), expected: live, promised: 0, ..*whole };
        while size.expected < load
            && let Some((likely, left)) = missing.pop()
        {
            let taken = left.min(load - size.expected);
            missing.extend((taken < left).then(|| (likely.clone(), left - taken)));
            size.missing.push((likely, taken));
            size.expected += taken;
        }
        size.promised = size.missing_count().min(promised);
        promised -= size.promised;
        // A surge is not waited for.
        size.expected = size.expected.min(load).min(whole.expected);
        (number, (pods, size))
    });
    sized.collect()
}
