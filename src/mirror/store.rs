//! A store is one bare git repository inside a mirror.
//!
//! Writers hold an `flock` and make each change by renaming a file. A process that is killed at any point therefore
//! leaves neither a stale lock nor a visible partial pack.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File, TryLockError},
    io::{self, BufRead},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use gix::{ObjectId, bstr::ByteSlice};
use serde::{Deserialize, Serialize};

use super::{
    index_pack::{self, PackKind},
    pack,
    pack_layers::PackLayers,
    refs::{DEFAULT_HEAD, Refs, format_object_ids, parse_object_ids},
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    remote::TaskContext,
    snapshot::ObjectDatabase,
    util::{
        backoff::Backoff,
        fs::{remove_all, replace_atomically},
    },
};

/// How long garbage collection keeps a new commit or stream that no Run has recorded in its status yet.
pub const GC_GRACE_PERIOD: Duration = Duration::from_secs(600);

/// The name prefix of temporary files and directories in a mirror's directory.
pub const TEMP_PREFIX: &str = "scratch-";

const MANIFEST_FILE_NAME: &str = "layers";
const RECENT_COMMITS_FILE_NAME: &str = "recent";
const MAX_RECENT_COMMITS: usize = 64;

/// The lock file that a writer holds for the whole of a change, which may include a download.
const WRITER_LOCK_EXTENSION: &str = "lock";
/// The lock file that readers share, and that a writer holds only while it publishes a snapshot.
const SNAPSHOT_LOCK_EXTENSION: &str = "swap";

const MIN_LOCK_RETRY_DELAY: Duration = Duration::from_millis(1);
const MAX_LOCK_RETRY_DELAY: Duration = Duration::from_millis(20);

pub struct Store {
    pub dir: PathBuf,
}

/// Holds the writer lock of a store, and has the methods that modify the store.
pub struct StoreGuard<'a> {
    store: &'a Store,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// The file names of the layers' packs, lowest first.
    layers: Vec<String>,
    #[serde(rename = "rest")]
    retained_loose_pack: Option<String>,
    /// The checksum of the refs that the layers were built for.
    #[serde(rename = "refs")]
    refs_checksum: u32,
}

/// A consistent view of a store's layers and refs.
pub struct StoreSnapshot {
    pub layers: PackLayers,
    /// The loose pack that the last repack wrote, with the retained commits that no layer contains.
    pub retained_loose_pack: Option<PathBuf>,
    /// `Some` only if the layers contain exactly the objects that are reachable from these refs.
    pub refs: Option<Refs>,
}

/// A commit that was recently requested by id or as the remote's `HEAD`. It may be unreachable from the refs.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(Commit, SystemTime)", into = "(Commit, SystemTime)")]
pub struct RecentCommit {
    pub commit: Commit,
    requested_at: SystemTime,
}

impl From<(Commit, SystemTime)> for RecentCommit {
    fn from((commit, requested_at): (Commit, SystemTime)) -> Self {
        Self { commit, requested_at }
    }
}

impl From<RecentCommit> for (Commit, SystemTime) {
    fn from(recent: RecentCommit) -> Self {
        (recent.commit, recent.requested_at)
    }
}

impl RecentCommit {
    fn is_within_grace_period(&self) -> bool {
        self.requested_at.elapsed().is_ok_and(|age| age < GC_GRACE_PERIOD)
    }
}

impl Store {
    /// Makes `dir` a bare repository, unless it already is one.
    pub fn init_bare_repository(dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir.join("objects/pack"))?;
        fs::create_dir_all(dir.join("refs"))?;

        let head_path = dir.join("HEAD");
        if !fs::read(&head_path).is_ok_and(|head| is_valid_head(&head)) {
            fs::write(head_path, DEFAULT_HEAD)?;
        }
        Ok(())
    }

    pub fn open_objects(&self) -> Result<ObjectDatabase, Failure> {
        ObjectDatabase::open(&self.dir)
    }

    pub fn has_commit(&self, commit: Commit) -> bool {
        self.open_objects().is_ok_and(|objects| objects.contains(commit.0))
    }

    fn get_pack_dir(&self) -> PathBuf {
        self.dir.join("objects/pack")
    }

    pub fn list_packs(&self) -> Vec<PathBuf> {
        pack::list_indexed_packs(&self.get_pack_dir()).unwrap_or_default()
    }

    /// Returns true if any pack fails its checksum. This reads every pack in full.
    pub fn is_corrupt(&self) -> bool {
        self.list_packs().iter().any(|pack| pack::is_corrupt(pack))
    }

    /// Returns the content of the file `name`, or no bytes if the file cannot be read.
    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.dir.join(name)).unwrap_or_default()
    }

    /// Returns true if the remote's branches and tags have been fetched into this store at least once.
    pub fn has_refs(&self) -> bool {
        self.dir.join("packed-refs").exists()
    }

    /// Returns the commits that were fetched without their parents.
    pub fn read_shallow_commits(&self) -> Vec<ObjectId> {
        parse_object_ids(&self.read_file("shallow"))
    }

    pub fn read_snapshot(&self) -> io::Result<StoreSnapshot> {
        self.with_snapshot(Ok)
    }

    /// Calls `read` while no pack of the snapshot can be deleted. `read` blocks writers, so it must return quickly.
    pub fn with_snapshot<T>(&self, read: impl FnOnce(StoreSnapshot) -> io::Result<T>) -> io::Result<T> {
        let snapshot_lock = self.open_lock_file(SNAPSHOT_LOCK_EXTENSION)?;
        snapshot_lock.lock_shared()?;

        let manifest: Manifest = serde_json::from_slice(&self.read_file(MANIFEST_FILE_NAME)).unwrap_or_default();
        let layers = PackLayers::open(manifest.layers.iter().map(|name| self.get_pack_dir().join(name)));
        let refs = Refs { head: self.read_file("HEAD"), packed_refs: self.read_file("packed-refs") };
        let matches_manifest = self.has_refs()
            && refs.compute_checksum() == manifest.refs_checksum
            && layers.list_packs().len() == manifest.layers.len();

        read(StoreSnapshot {
            layers,
            retained_loose_pack: manifest.retained_loose_pack.map(|name| self.get_pack_dir().join(name)),
            refs: matches_manifest.then_some(refs),
        })
    }

    /// Returns the start time of the last query in which the remote reported the refs that this store has.
    pub fn get_last_sync_time(&self) -> Option<SystemTime> {
        fs::metadata(self.dir.join("packed-refs")).and_then(|metadata| metadata.modified()).ok()
    }

    pub fn set_last_sync_time(&self, sync_time: SystemTime) {
        // If this fails, the next clone only makes one more query to the remote.
        let _ = File::open(self.dir.join("packed-refs")).and_then(|file| file.set_modified(sync_time));
    }

    /// Returns the recently requested commits, newest first.
    pub fn read_recent_commits(&self) -> Vec<RecentCommit> {
        serde_json::from_slice(&self.read_file(RECENT_COMMITS_FILE_NAME)).unwrap_or_default()
    }

    /// Returns the commits that garbage collection must keep: `pinned_commits`, the most recently requested commit, and
    /// all commits that were requested within [`GC_GRACE_PERIOD`].
    pub fn list_retained_commits(&self, pinned_commits: &HashSet<Commit>) -> HashSet<Commit> {
        let mut retained_commits = pinned_commits.clone();
        for (index, recent) in self.read_recent_commits().iter().enumerate() {
            if index == 0 || recent.is_within_grace_period() {
                retained_commits.insert(recent.commit);
            }
        }
        retained_commits
    }

    fn open_lock_file(&self, extension: &str) -> io::Result<File> {
        File::options().create(true).append(true).open(self.dir.with_extension(extension))
    }

    /// Acquires the writer lock. Returns `None` if another writer holds it.
    pub fn try_lock(&self) -> io::Result<Option<StoreGuard<'_>>> {
        let lock = self.open_lock_file(WRITER_LOCK_EXTENSION)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(StoreGuard { store: self, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Waits for the writer lock, until `task` is cancelled.
    pub fn lock(&self, task: &TaskContext) -> Result<StoreGuard<'_>, Failure> {
        let mut backoff = Backoff::new(MIN_LOCK_RETRY_DELAY, MAX_LOCK_RETRY_DELAY);
        loop {
            if let Some(guard) = self.try_lock()? {
                return Ok(guard);
            }

            task.check_cancelled()?;
            std::thread::sleep(backoff.next_delay());
        }
    }

    /// Creates a temporary directory next to the store, where garbage collection removes it if the process is killed.
    pub fn create_temp_dir(&self) -> io::Result<tempfile::TempDir> {
        tempfile::Builder::new().prefix(TEMP_PREFIX).tempdir_in(self.dir.parent().unwrap_or(&self.dir))
    }
}

impl StoreGuard<'_> {
    /// Replaces the file `name` atomically.
    fn write_file(&self, name: &str, content: &[u8]) -> io::Result<()> {
        Store::init_bare_repository(&self.store.dir)?;

        let directory = &self.store.dir;
        replace_atomically(&directory.join(name), &directory.join("next"), |temporary_path| {
            fs::write(temporary_path, content)
        })
    }

    fn write_file_if_changed(&self, name: &str, content: &[u8]) -> io::Result<()> {
        if fs::read(self.store.dir.join(name)).is_ok_and(|current_content| current_content == content) {
            return Ok(());
        }
        self.write_file(name, content)
    }

    fn write_recent_commits(&self, recent_commits: &[RecentCommit]) -> io::Result<()> {
        self.write_file(RECENT_COMMITS_FILE_NAME, &serde_json::to_vec(recent_commits)?)
    }

    fn write_shallow_commits(&self, ids: BTreeSet<ObjectId>) -> io::Result<()> {
        self.write_file("shallow", format_object_ids(&ids).as_bytes())
    }

    /// Moves the single pack in `source_dir` into the store. The pack is loose until a snapshot lists it as a layer.
    pub fn install_pack(&self, source_dir: &Path) -> Result<PathBuf, Failure> {
        Store::init_bare_repository(&self.store.dir)?;

        let mut installed_packs = pack::install_packs(source_dir, &self.store.get_pack_dir())?;
        installed_packs.pop().ok_or_else(|| {
            Reason::StorageFailed.with_message("a newly written pack is missing from its temporary directory")
        })
    }

    /// Indexes and installs the pack from `incoming`. `shallow_commits` are the commits whose parents the pack omits.
    pub fn receive_pack(
        &self,
        task: &TaskContext,
        incoming: &mut dyn BufRead,
        shallow_commits: Vec<ObjectId>,
        kind: PackKind,
    ) -> Result<PathBuf, Failure> {
        Store::init_bare_repository(&self.store.dir)?;
        if !shallow_commits.is_empty() {
            self.write_shallow_commits(self.store.read_shallow_commits().into_iter().chain(shallow_commits).collect())?;
        }

        let temp_dir = self.store.create_temp_dir()?;
        index_pack::receive_and_index_pack(task, &self.store.dir, temp_dir.path(), incoming, kind)?;
        self.install_pack(temp_dir.path())
    }

    /// Makes `snapshot` visible to readers, and then deletes `obsolete_packs`.
    pub fn publish_snapshot(&self, snapshot: &StoreSnapshot, obsolete_packs: &[PathBuf]) -> io::Result<()> {
        let manifest = Manifest {
            layers: snapshot.layers.list_packs().iter().map(|pack| get_file_name(pack)).collect(),
            retained_loose_pack: snapshot.retained_loose_pack.as_deref().map(get_file_name),
            refs_checksum: snapshot.refs.as_ref().map_or(0, Refs::compute_checksum),
        };

        let snapshot_lock = self.store.open_lock_file(SNAPSHOT_LOCK_EXTENSION)?;
        snapshot_lock.lock()?;

        self.write_file(MANIFEST_FILE_NAME, &serde_json::to_vec(&manifest)?)?;
        if let Some(refs) = &snapshot.refs {
            self.write_file_if_changed("HEAD", &refs.head)?;
            self.write_file_if_changed("packed-refs", &refs.packed_refs)?;
        }
        pack::remove_packs(obsolete_packs)
    }

    /// Moves each of `commits` to the front of the list of recent commits.
    pub fn record_recent_commits(&self, commits: impl IntoIterator<Item = Commit>) -> io::Result<()> {
        let mut recent_commits = self.store.read_recent_commits();
        for commit in commits {
            recent_commits.retain(|recent| recent.commit != commit);
            recent_commits.insert(0, RecentCommit { commit, requested_at: SystemTime::now() });
            recent_commits.truncate(MAX_RECENT_COMMITS);
        }
        self.write_recent_commits(&recent_commits)
    }

    /// Removes commits that the store no longer contains from the lists of recent and shallow commits.
    pub fn prune_missing_commits(&self) -> Result<(), Failure> {
        let objects = self.store.open_objects()?;
        let mut recent_commits = self.store.read_recent_commits();
        let shallow_commits = self.store.read_shallow_commits();

        recent_commits.retain(|recent| objects.contains(recent.commit.0));
        self.write_recent_commits(&recent_commits)?;

        if !shallow_commits.is_empty() {
            self.write_shallow_commits(shallow_commits.into_iter().filter(|id| objects.contains(*id)).collect())?;
        }
        Ok(())
    }

    /// Deletes the store's directory.
    pub fn clear(&self) -> io::Result<()> {
        // The directory is renamed first, so that no reader sees a partly deleted store.
        let trash_dir = self.store.dir.with_extension("trash");
        remove_all(&trash_dir)?;

        match fs::rename(&self.store.dir, &trash_dir) {
            Ok(()) => remove_all(&trash_dir),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn is_valid_head(content: &[u8]) -> bool {
    content.starts_with(b"ref: refs/") || ObjectId::from_hex(content.trim()).is_ok()
}

fn get_file_name(pack: &Path) -> String {
    pack.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_commit(byte: u8) -> Commit {
        Commit(ObjectId::from([byte; 20]))
    }

    fn build_store(parent_dir: &tempfile::TempDir) -> Store {
        Store { dir: parent_dir.path().join("history") }
    }

    fn publish_empty_refs(store: &Store) {
        let refs = Some(Refs { head: DEFAULT_HEAD.into(), packed_refs: Vec::new() });
        let snapshot = StoreSnapshot { layers: PackLayers::default(), retained_loose_pack: None, refs };
        store.try_lock().unwrap().unwrap().publish_snapshot(&snapshot, &[]).unwrap();
    }

    #[test]
    fn try_lock_returns_none_while_lock_is_held() {
        let dir = tempfile::tempdir().unwrap();
        let store = build_store(&dir);
        let _guard = store.try_lock().unwrap().unwrap();

        assert!(store.try_lock().unwrap().is_none());
    }

    #[test]
    fn snapshot_has_published_refs() {
        let dir = tempfile::tempdir().unwrap();
        let store = build_store(&dir);
        publish_empty_refs(&store);

        assert_eq!(store.read_snapshot().unwrap().refs.unwrap().head, DEFAULT_HEAD);
    }

    #[test]
    fn snapshot_has_no_refs_after_checksum_mismatch() {
        let dir = tempfile::tempdir().unwrap();
        let store = build_store(&dir);
        publish_empty_refs(&store);
        fs::write(store.dir.join("packed-refs"), "modified").unwrap();

        assert!(store.read_snapshot().unwrap().refs.is_none());
    }

    #[test]
    fn record_recent_commits_moves_repeated_commit_to_front() {
        let dir = tempfile::tempdir().unwrap();
        let store = build_store(&dir);
        store.try_lock().unwrap().unwrap().record_recent_commits([1, 2, 1].map(build_commit)).unwrap();

        let commits: Vec<_> = store.read_recent_commits().iter().map(|recent| recent.commit).collect();
        assert_eq!(commits, [1, 2].map(build_commit));
    }

    #[test]
    fn only_newest_and_pinned_commits_are_retained_after_grace_period() {
        let dir = tempfile::tempdir().unwrap();
        let store = build_store(&dir);
        let expired_commits =
            [1, 2].map(|byte| RecentCommit { commit: build_commit(byte), requested_at: SystemTime::UNIX_EPOCH });
        store.try_lock().unwrap().unwrap().write_recent_commits(&expired_commits).unwrap();

        let retained_commits = store.list_retained_commits(&HashSet::from([build_commit(3)]));
        assert_eq!(retained_commits, HashSet::from([1, 3].map(build_commit)));
    }

    #[test]
    fn manifest_keeps_stored_field_names() {
        assert_eq!(json!(Manifest::default()), json!({"layers": [], "rest": null, "refs": 0}));
    }

    #[test]
    fn recent_commit_is_stored_as_json_array() {
        let recent = RecentCommit { commit: build_commit(1), requested_at: SystemTime::UNIX_EPOCH };
        assert_eq!(json!(recent), json!(["01".repeat(20), {"secs_since_epoch": 0, "nanos_since_epoch": 0}]));
    }
}
