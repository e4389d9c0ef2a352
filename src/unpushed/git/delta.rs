//! Git's delta encoding: instructions that copy ranges of a base object or insert literal bytes.

/// The shortest match that is found.
const BLOCK_BYTES: usize = 16;
const MAX_INSERT_BYTES: usize = 0x7f;
const MAX_COPY_BYTES: usize = 0xffff;
const COPY_FLAG: u8 = 0x80;

/// Returns a delta from `base` to `target`, or `None` if it would exceed `max_bytes`. `base` must be under 4 GiB.
pub fn encode_delta(base: &[u8], target: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut delta = Vec::new();
    write_size(&mut delta, base.len());
    write_size(&mut delta, target.len());

    let index = BlockIndex::new(base);
    let mut literal_start = 0;
    let mut position = 0;
    while let Some(block) = target[position..].first_chunk() {
        let Some(offset) = index.find_block(block) else {
            position += 1;
            if delta.len() + position - literal_start > max_bytes.saturating_add(BLOCK_BYTES) {
                return None;
            }
            continue;
        };
        let preceding = base[..offset].iter().rev().zip(target[literal_start..position].iter().rev());
        let backward_length = preceding.take_while(|(left, right)| left == right).count();
        let forward_length = count_common_prefix(&base[offset..], &target[position..]);

        write_insert(&mut delta, &target[literal_start..position - backward_length]);
        write_copy(&mut delta, offset - backward_length, backward_length + forward_length);
        position += forward_length;
        literal_start = position;
    }
    write_insert(&mut delta, &target[literal_start..]);
    (delta.len() <= max_bytes).then_some(delta)
}

/// Returns `None` if `delta` is malformed, is for another base, or has a result that exceeds `max_bytes`.
pub fn apply_delta(base: &[u8], mut delta: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let base_size = read_size(&mut delta)?;
    let target_size = read_size(&mut delta)?;
    if base_size != base.len() || target_size > max_bytes {
        return None;
    }

    let mut target = Vec::with_capacity(target_size);
    while let Some(&instruction) = delta.split_off_first() {
        let bytes = if instruction & COPY_FLAG == 0 {
            delta.split_off(..usize::from(instruction))?
        } else {
            // Bits 0 to 3 say which bytes of the offset follow, and bits 4 to 6 which bytes of the length.
            let mut operands = [0; 8];
            for index in (0..7).filter(|index| instruction & (1 << index) != 0) {
                operands[index] = *delta.split_off_first()?;
            }
            let operands = u64::from_le_bytes(operands);
            let length = match operands >> 32 {
                0 => 0x10000,
                length => length as usize,
            };
            let offset = operands as u32 as usize;
            base.get(offset..)?.get(..length)?
        };
        if target.len() + bytes.len() > target_size {
            return None;
        }
        target.extend_from_slice(bytes);
    }
    (target.len() == target_size).then_some(target)
}

/// A hash table of the aligned blocks of a base object. Of colliding blocks, the first is stored.
struct BlockIndex<'a> {
    blocks: &'a [[u8; BLOCK_BYTES]],
    slots: Vec<u32>,
}

impl<'a> BlockIndex<'a> {
    fn new(base: &'a [u8]) -> Self {
        let (blocks, _) = base.as_chunks();
        let mut index = Self { blocks, slots: vec![u32::MAX; (blocks.len() + 1).next_power_of_two()] };
        for (block_number, block) in blocks.iter().enumerate().rev() {
            let slot = index.get_slot(block);
            index.slots[slot] = block_number as u32;
        }
        index
    }

    fn get_slot(&self, block: &[u8; BLOCK_BYTES]) -> usize {
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let value = u128::from_le_bytes(*block);
        let hash = (value as u64).wrapping_mul(MULTIPLIER).rotate_left(32) ^ (value >> 64) as u64;
        ((hash ^ (hash >> 32)).wrapping_mul(MULTIPLIER) >> 32) as usize & (self.slots.len() - 1)
    }

    /// Returns the offset of `block` in the base.
    fn find_block(&self, block: &[u8; BLOCK_BYTES]) -> Option<usize> {
        let block_number = self.slots[self.get_slot(block)] as usize;
        (self.blocks.get(block_number)? == block).then(|| block_number * BLOCK_BYTES)
    }
}

/// Returns the length of the common prefix of `base` and `target`. Whole chunks are compared first, which is faster.
fn count_common_prefix(base: &[u8], target: &[u8]) -> usize {
    const CHUNK_BYTES: usize = 256;
    let chunks = base.as_chunks::<CHUNK_BYTES>().0.iter().zip(target.as_chunks::<CHUNK_BYTES>().0);
    let start = chunks.take_while(|(left, right)| left == right).count() * CHUNK_BYTES;
    start + base[start..].iter().zip(&target[start..]).take_while(|(left, right)| left == right).count()
}

/// Writes `size` as a varint: seven bits in each byte, least significant first.
fn write_size(delta: &mut Vec<u8>, mut size: usize) {
    while size >= 0x80 {
        delta.push(size as u8 | 0x80);
        size >>= 7;
    }
    delta.push(size as u8);
}

fn read_size(delta: &mut &[u8]) -> Option<usize> {
    let mut size = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *delta.split_off_first()?;
        size |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(size);
        }
    }
    None
}

fn write_insert(delta: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.chunks(MAX_INSERT_BYTES) {
        delta.push(chunk.len() as u8);
        delta.extend_from_slice(chunk);
    }
}

fn write_copy(delta: &mut Vec<u8>, offset: usize, length: usize) {
    for start in (0..length).step_by(MAX_COPY_BYTES) {
        let operands = (offset + start) as u64 | ((length - start).min(MAX_COPY_BYTES) as u64) << 32;
        let instruction_index = delta.len();
        delta.push(COPY_FLAG);
        for (index, byte) in operands.to_le_bytes().into_iter().enumerate().filter(|(_, byte)| *byte != 0) {
            delta[instruction_index] |= 1 << index;
            delta.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn delta_of_random_edits_reproduces_target() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let size = [0, 15, 300, 140_000][seed as usize % 4];
            let base: Vec<u8> = (0..size).map(|_| rng.random()).collect();
            let mut target = base.clone();
            for _ in 0..rng.random_range(0..4) {
                let start = rng.random_range(0..=target.len());
                let end = target.len().min(start + rng.random_range(0..100));
                target.splice(start..end, vec![7; rng.random_range(0..200)]);
            }

            let delta = encode_delta(&base, &target, 1500).unwrap();
            assert_eq!(apply_delta(&base, &delta, usize::MAX), Some(target), "seed {seed}");
        }
    }

    #[test]
    fn apply_delta_rejects_copy_beyond_base() {
        assert_eq!(apply_delta(b"abc", &[3, 4, COPY_FLAG | 0x10, 4], 100), None);
    }
}
