//! Bare git mirrors of Repos. A mirror supplies the objects for snapshots, clones, fetches and push checks. It is only
//! a cache: the current position of a ref always comes from the remote.

pub mod clone;
mod clone_metadata;
mod directory;
mod fetch;
mod gc;
mod git;
pub mod index_pack;
pub mod lfs;
mod manager;
mod pack;
mod pack_layers;
mod refs;
mod repack;
mod repository;
mod revision;
mod settings;
mod snapshots;
mod store;

pub use clone::CloneStream;
pub use fetch::FetchCounters;
pub use gc::{CacheUsage, GcRoots};
pub use git::MemoryLimitedGit;
pub use manager::{LastRefQuery, MirrorManager, StartPoint};
pub use pack_layers::PackLayers;
pub use repository::{FetchScope, Mirror};
pub use settings::Settings;
pub use store::Store;
