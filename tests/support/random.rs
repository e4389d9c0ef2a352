//! Reproducible pseudorandom test data.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Returns `length` incompressible bytes. The same `seed` always produces the same bytes.
pub fn generate_random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
