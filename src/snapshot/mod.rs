//! Encodes a git tree, or the diff of two trees, as a stream, and unpacks a stream into a directory.
//!
//! - [`SnapshotCache::prepare_stream`] checks a tree against the [`SnapshotLimits`] and caches its stream.
//! - [`unpack()`] writes a stream into an empty directory.
//! - [`SnapshotUpdate`] applies a stream to a snapshot that is in use.
//!
//! This module does not call the Kubernetes API.

mod cache;
mod cache_policy;
mod chained_reader;
mod changes;
mod file_stream;
mod format;
mod limits;
mod object_store;
mod omitted_paths;
mod paths;
mod segment;
mod transient_error;
mod tree_writer;
mod unpack;
mod update;
mod write_mode;

pub use cache::{SnapshotCache, SnapshotKey};
pub use cache_policy::CachePolicy;
pub use changes::{Change, ChangeKind, ChangeSummary};
pub use file_stream::{EntryContent, build_file_stream, compute_checksum};
pub use format::{EntryType, Stream, WithStream};
pub use limits::{SnapshotLimits, TreeStats};
pub use object_store::{MAX_IN_MEMORY_OBJECT_BYTES, ObjectDatabase, Tree, TreeEntry};
pub use omitted_paths::OmittedPaths;
pub use paths::{
    NAME_VALIDATION_OPTIONS, bytes_to_path, is_reachable_without_symlinks, is_safe_name, join_path, split_path,
};
pub use segment::{LfsReplacement, LfsReplacements};
pub use transient_error::{has_transient_cause, is_transient_error_message};
pub use tree_writer::UnpackResult;
pub use unpack::{unpack, unpack_with_mtime};
pub use update::{SnapshotUpdate, StageResult, StreamKind};
pub use write_mode::WriteMode;
