//! Seeded streams of jobs, for the benchmarks.

use fastrand::Rng;

/// A group's Pods, and the GPUs of each.
pub type Shape = (usize, usize);

/// Groups of whole nodes that each fit in a rack, with their run times in seconds.
pub fn whole_nodes(count: usize) -> Vec<(Shape, u64)> {
    let shares = [(1, 20), (2, 20), (4, 20), (6, 8), (8, 14), (12, 6), (16, 7), (18, 5)];
    draw(count, &shares.map(|(nodes, share)| ((nodes, 4), share)))
}

/// Each shape has its share of a hundred groups. Run times are log-uniform from 10 minutes to 24 hours.
pub fn draw(count: usize, shares: &[(Shape, usize)]) -> Vec<(Shape, u64)> {
    let mut rng = Rng::with_seed(1);
    let shapes = Vec::from_iter(shares.iter().flat_map(|(shape, share)| std::iter::repeat_n(*shape, *share)));
    (0..count).map(|_| (shapes[rng.usize(..shapes.len())], (600.0 * 144f64.powf(rng.f64())) as u64)).collect()
}
