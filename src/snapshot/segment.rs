//! Walks the diff of two trees and splits its entries into segments. Each segment is cached as one file of frames.
//!
//! Segment boundaries depend only on the entries (content-defined chunking), so consecutive commits share all but a few
//! segments.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
};

use aws_lc_rs::digest;
use gix::ObjectId;

use super::{
    format::{self, CHUNK_BYTES, Entry, EntryType, FrameHeader, StreamTotals},
    limits::{TreeStatsCache, build_invalid_symlink_failure},
    object_store::{ObjectDatabase, Tree, TreeEntry},
    paths::join_path,
};
use crate::{error::Failure, util::hash::encode_hex};

/// Added to each entry's size to give its weight. Creating a file costs about as much as writing one page.
const ENTRY_OVERHEAD_BYTES: u64 = 4096;
/// A segment ends once its weight exceeds this value, even if no entry was a boundary.
const MAX_SEGMENT_WEIGHT: u64 = 2 * CHUNK_BYTES as u64;
/// The length to which the SHA-256 of a segment is truncated.
const SEGMENT_KEY_BYTES: usize = 20;

/// Maps the path of a Git LFS pointer to the file that holds its content.
/// A given pointer blob must always map to the same content, because a segment's key covers only the blob id.
pub type LfsReplacements = HashMap<Vec<u8>, LfsReplacement>;

pub struct LfsReplacement {
    pub content_path: PathBuf,
    pub size: u64,
}

/// The root trees of a diff.
#[derive(Clone, Copy)]
pub struct TreePair {
    pub old: ObjectId,
    pub new: ObjectId,
}

struct SegmentEntry {
    path: Vec<u8>,
    kind: EntryType,
    id: ObjectId,
    size: u64,
    /// The file to send instead of the blob `id`.
    lfs_replacement: Option<PathBuf>,
}

impl SegmentEntry {
    fn without_content(path: Vec<u8>, kind: EntryType, id: ObjectId) -> Self {
        Self { path, kind, id, size: 0, lfs_replacement: None }
    }

    fn as_entry(&self) -> Entry<'_> {
        Entry { path: &self.path, kind: self.kind, size: self.size }
    }

    fn has_content(&self) -> bool {
        matches!(self.kind, EntryType::File | EntryType::Executable | EntryType::Symlink)
    }

    fn is_large(&self) -> bool {
        self.size > CHUNK_BYTES as u64
    }

    fn compute_weight(&self) -> u64 {
        self.size + ENTRY_OVERHEAD_BYTES
    }

    /// Returns true if a segment ends after this entry. The probability is `weight / CHUNK_BYTES`, so a large file is
    /// always a boundary.
    fn is_boundary(&self) -> bool {
        let path_hash = u64::from(crc32fast::hash(&self.path));
        path_hash % (CHUNK_BYTES as u64) < self.compute_weight()
    }
}

/// Either one large file, or consecutive small entries that are encoded as one frame.
#[derive(Default)]
pub struct Segment {
    entries: Vec<SegmentEntry>,
}

impl Segment {
    /// Returns the segment's cache key: a hash of everything that determines its frames.
    pub fn compute_key(&self) -> String {
        let mut hasher = digest::Context::new(&digest::SHA256);
        for entry in &self.entries {
            hasher.update(&entry.path);
            hasher.update(&[0, entry.kind as u8, entry.lfs_replacement.is_some().into()]);
            if entry.has_content() {
                hasher.update(entry.id.as_bytes());
            }
        }
        encode_hex(&hasher.finish().as_ref()[..SEGMENT_KEY_BYTES])
    }

    pub fn write_frames(&self, objects: &ObjectDatabase, output: &mut impl Write) -> Result<(), Failure> {
        match self.entries.as_slice() {
            [entry] if entry.is_large() => write_large_file(entry, objects, output),
            entries => write_batch(entries, objects, output),
        }
    }
}

fn write_large_file(entry: &SegmentEntry, objects: &ObjectDatabase, output: &mut impl Write) -> Result<(), Failure> {
    format::write_compressed_frame(output, &FrameHeader::Large(entry.as_entry()), &[])?;

    match &entry.lfs_replacement {
        Some(path) => Ok(write_chunks(&mut File::open(path)?, output)?),
        None => objects.stream_blob(entry.id, entry.size, |content| write_chunks(content, output)),
    }
}

fn write_chunks(content: &mut dyn Read, output: &mut impl Write) -> io::Result<()> {
    let mut chunk = Vec::new();
    while format::read_next_chunk(content, &mut chunk)? {
        format::write_compressed_frame(output, &FrameHeader::Chunk, &chunk)?;
    }
    Ok(())
}

fn write_batch(entries: &[SegmentEntry], objects: &ObjectDatabase, output: &mut impl Write) -> Result<(), Failure> {
    let mut body = Vec::with_capacity(entries.iter().map(|entry| entry.size as usize).sum());
    let mut blob_buffer = Vec::new();
    for entry in entries.iter().filter(|entry| entry.size > 0) {
        if let Some(path) = &entry.lfs_replacement {
            File::open(path)?.read_to_end(&mut body)?;
            continue;
        }

        let content = objects.read_blob(entry.id, &mut blob_buffer)?;
        if entry.kind == EntryType::Symlink && content.contains(&0) {
            return Err(build_invalid_symlink_failure(&entry.path));
        }
        body.extend_from_slice(content);
    }

    let header = FrameHeader::Batch(entries.iter().map(SegmentEntry::as_entry).collect());
    Ok(format::write_compressed_frame(output, &header, &body)?)
}

/// Passes each segment of the diff from `trees.old` to `trees.new` to `on_segment`, in stream order.
/// `trees.new` must have passed [`TreeStatsCache::compute_tree_stats`], because nothing else bounds the walk.
pub fn split_diff_into_segments(
    objects: &ObjectDatabase,
    stats_cache: &mut TreeStatsCache,
    lfs_replacements: &LfsReplacements,
    trees: TreePair,
    on_segment: &mut dyn FnMut(Segment) -> Result<(), Failure>,
) -> Result<StreamTotals, Failure> {
    let segmenter = Segmenter::new(on_segment);
    let mut walker = DiffWalker { objects, stats_cache, lfs_replacements, segmenter };
    walker.diff_trees(&[], objects.read_tree(trees.old)?, objects.read_tree(trees.new)?)?;

    walker.segmenter.flush_segment()?;
    Ok(walker.segmenter.totals)
}

/// Finds the entries that differ between two trees, in depth-first order.
struct DiffWalker<'a> {
    objects: &'a ObjectDatabase,
    stats_cache: &'a mut TreeStatsCache,
    lfs_replacements: &'a LfsReplacements,
    segmenter: Segmenter<'a>,
}

impl DiffWalker<'_> {
    fn diff_trees(&mut self, directory: &[u8], mut old_tree: Tree, new_tree: Tree) -> Result<(), Failure> {
        for (name, TreeEntry { kind, id }) in new_tree {
            let old_entry = old_tree.remove(&name);
            if old_entry == Some(TreeEntry { kind, id }) {
                continue;
            }

            let path = join_path(directory, &name);
            if matches!(kind, EntryType::Directory | EntryType::Submodule) {
                let old_subtree = self.read_subtree(old_entry)?;
                let new_subtree = self.read_subtree(Some(TreeEntry { kind, id }))?;
                self.segmenter.push_entry(SegmentEntry::without_content(path.clone(), kind, id))?;
                self.diff_trees(&path, old_subtree, new_subtree)?;
            } else {
                let entry = self.build_blob_entry(path, kind, id)?;
                self.segmenter.push_entry(entry)?;
            }
        }

        for (name, TreeEntry { id, .. }) in old_tree {
            let path = join_path(directory, &name);
            self.segmenter.push_entry(SegmentEntry::without_content(path, EntryType::Removed, id))?;
        }
        Ok(())
    }

    /// Returns the empty tree unless `entry` is a directory.
    fn read_subtree(&self, entry: Option<TreeEntry>) -> Result<Tree, Failure> {
        match entry {
            Some(TreeEntry { kind: EntryType::Directory, id }) => self.objects.read_tree(id),
            _ => Ok(Tree::new()),
        }
    }

    fn build_blob_entry(&mut self, path: Vec<u8>, kind: EntryType, id: ObjectId) -> Result<SegmentEntry, Failure> {
        if let Some(LfsReplacement { content_path, size }) = self.lfs_replacements.get(&path) {
            return Ok(SegmentEntry { path, kind, id, size: *size, lfs_replacement: Some(content_path.clone()) });
        }

        let size = self.stats_cache.get_blob_size(self.objects, id)?;
        Ok(SegmentEntry { path, kind, id, size, lfs_replacement: None })
    }
}

/// Groups consecutive entries into segments.
struct Segmenter<'a> {
    on_segment: &'a mut dyn FnMut(Segment) -> Result<(), Failure>,
    current_segment: Segment,
    current_weight: u64,
    totals: StreamTotals,
}

impl<'a> Segmenter<'a> {
    fn new(on_segment: &'a mut dyn FnMut(Segment) -> Result<(), Failure>) -> Self {
        Self { on_segment, current_segment: Segment::default(), current_weight: 0, totals: StreamTotals::default() }
    }

    fn push_entry(&mut self, entry: SegmentEntry) -> Result<(), Failure> {
        let is_boundary = entry.is_boundary();
        if entry.is_large() {
            self.flush_segment()?;
        }

        self.totals.add_entry(entry.size);
        self.current_weight += entry.compute_weight();
        self.current_segment.entries.push(entry);

        if is_boundary || self.current_weight > MAX_SEGMENT_WEIGHT {
            self.flush_segment()?;
        }
        Ok(())
    }

    fn flush_segment(&mut self) -> Result<(), Failure> {
        self.current_weight = 0;
        if self.current_segment.entries.is_empty() {
            return Ok(());
        }
        (self.on_segment)(std::mem::take(&mut self.current_segment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_entry(path: &str, kind: EntryType, id_byte: u8) -> SegmentEntry {
        SegmentEntry::without_content(path.into(), kind, ObjectId::Sha1([id_byte; 20]))
    }

    fn build_file_entry(path: &str, size: usize) -> SegmentEntry {
        SegmentEntry { size: size as u64, ..build_entry(path, EntryType::File, 1) }
    }

    fn compute_key_of(entry: SegmentEntry) -> String {
        Segment { entries: vec![entry] }.compute_key()
    }

    #[test]
    fn key_depends_on_blob_id() {
        let first_key = compute_key_of(build_entry("a", EntryType::File, 1));

        assert_ne!(first_key, compute_key_of(build_entry("a", EntryType::File, 2)));
    }

    #[test]
    fn key_ignores_tree_id_of_directory() {
        let first_key = compute_key_of(build_entry("a", EntryType::Directory, 1));

        assert_eq!(first_key, compute_key_of(build_entry("a", EntryType::Directory, 2)));
    }

    #[test]
    fn key_distinguishes_lfs_content_from_pointer() {
        let replaced = SegmentEntry { lfs_replacement: Some("content".into()), ..build_file_entry("a", 1) };

        assert_ne!(compute_key_of(replaced), compute_key_of(build_file_entry("a", 1)));
    }

    #[test]
    fn segmenter_puts_large_file_in_separate_segment() {
        let mut entry_counts = Vec::new();
        let mut on_segment = |segment: Segment| {
            entry_counts.push(segment.entries.len());
            Ok(())
        };
        let mut segmenter = Segmenter::new(&mut on_segment);

        for (path, size) in [("a", 1), ("b", CHUNK_BYTES + 1), ("c", 1)] {
            segmenter.push_entry(build_file_entry(path, size)).unwrap();
        }
        segmenter.flush_segment().unwrap();

        assert_eq!(entry_counts, [1, 1, 1]);
    }
}
