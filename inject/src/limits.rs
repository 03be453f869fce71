/// The largest input. Aliases may add as much again.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting.
pub const MAX_DEPTH: usize = 120;
