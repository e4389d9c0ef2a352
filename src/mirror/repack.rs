//! Repacks a store, to remove objects that the remote has dropped and to limit the number of packs. Only the upper
//! layers are rewritten, so the cost does not depend on the size of the lower layers.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use gix::ObjectId;
use tempfile::TempDir;

use super::{
    git::MemoryLimitedGit,
    pack,
    pack_layers::PackLayers,
    refs::format_object_ids,
    store::{Store, StoreGuard, StoreSnapshot},
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    remote::{TaskContext, create_memory_file},
    snapshot::ObjectDatabase,
};

/// A store with more packs is repacked.
const MAX_PACKS: usize = 12;
/// A store with an older loose pack is repacked, which deletes the unreferenced objects of that pack from disk.
const MAX_LOOSE_PACK_AGE: Duration = Duration::from_secs(24 * 3600);
/// Loose packs up to this total size never cause a repack by their size.
const MAX_NEGLIGIBLE_LOOSE_BYTES: u64 = 16 << 20;

const MAX_LOCK_ATTEMPTS: u32 = 100;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Returns a temporary directory with one pack of the objects that are reachable from `tips` and not in `lower_layers`.
pub fn build_incremental_pack(
    task: &TaskContext,
    store: &Store,
    lower_layers: &PackLayers,
    tips: &[ObjectId],
) -> Result<TempDir, Failure> {
    let excluded_tips = lower_layers.read_tips().concat();

    MemoryLimitedGit::run_with_default_limit(task, |git| {
        let temp_dir = store.create_temp_dir()?;
        let mut command = git.build_command(&store.dir);
        command.args(["pack-objects", "--quiet", "--revs", "--delta-base-offset"]);
        for pack in lower_layers.list_packs() {
            command.arg("--keep-pack").arg(pack.file_name().unwrap_or_default());
        }
        command.arg(temp_dir.path().join("new")).stdin(write_revision_list(tips, &excluded_tips)?);

        git.run(&mut command, &mut io::sink(), build_corruption_failure)?;
        Ok(temp_dir)
    })
}

/// Returns the index of the lowest layer with an object that is unreachable from `roots`, which must be sorted.
/// `previous_roots` are the ref targets before the fetch.
pub fn find_first_stale_layer(
    task: &TaskContext,
    store: &Store,
    layers: &PackLayers,
    previous_roots: &[ObjectId],
    roots: &[ObjectId],
) -> Result<Option<usize>, Failure> {
    if !has_unreachable_tip(task, store, previous_roots, roots)? {
        return Ok(None);
    }

    for (index, tips) in layers.read_tips().iter().enumerate() {
        if tips.is_empty() || has_unreachable_tip(task, store, tips, roots)? {
            return Ok(Some(index));
        }
    }
    Ok(Some(0))
}

/// Returns true if any of `tips` is unreachable from `roots`, which must be sorted.
fn has_unreachable_tip(
    task: &TaskContext,
    store: &Store,
    tips: &[ObjectId],
    roots: &[ObjectId],
) -> Result<bool, Failure> {
    let non_root_tips: Vec<_> = tips.iter().copied().filter(|id| roots.binary_search(id).is_err()).collect();
    if non_root_tips.is_empty() {
        return Ok(false);
    }

    MemoryLimitedGit::run_with_default_limit(task, |git| {
        let mut command = git.build_command(&store.dir);
        command.args(["rev-list", "--objects", "--filter=tree:0", "--max-count=1", "--stdin"]);
        command.stdin(write_revision_list(&non_root_tips, roots)?);

        let mut stdout = Vec::new();
        git.run(&mut command, &mut stdout, build_corruption_failure)?;
        Ok(!stdout.is_empty())
    })
}

/// Returns a file for git's stdin that selects the objects reachable from `included_tips` but not from `excluded_tips`.
fn write_revision_list(included_tips: &[ObjectId], excluded_tips: &[ObjectId]) -> io::Result<File> {
    let mut revisions = format_object_ids(included_tips);
    revisions.extend(excluded_tips.iter().map(|id| format!("^{id}\n")));

    let mut file = create_memory_file()?;
    file.write_all(revisions.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

fn build_corruption_failure(stderr: String) -> Failure {
    Reason::MirrorDamaged.with_message(format!("the mirror could not be read: {stderr}"))
}

/// Returns true if `store` has too many packs, or if its loose packs are too large or too old.
pub fn needs_repack(store: &Store, snapshot: &StoreSnapshot) -> bool {
    let packs = store.list_packs();
    let layer_packs = snapshot.layers.list_packs();
    let loose_packs: Vec<_> = packs
        .iter()
        .filter(|pack| !layer_packs.contains(pack) && snapshot.retained_loose_pack.as_ref() != Some(pack))
        .collect();

    let loose_bytes = pack::sum_file_sizes(&loose_packs);
    let max_loose_bytes = (pack::sum_file_sizes(&layer_packs) / 2).max(MAX_NEGLIGIBLE_LOOSE_BYTES);
    packs.len() > MAX_PACKS || loose_bytes > max_loose_bytes || loose_packs.iter().any(|pack| is_expired(pack))
}

fn is_expired(loose_pack: &Path) -> bool {
    let Ok(modified_at) = fs::metadata(loose_pack).and_then(|metadata| metadata.modified()) else { return false };
    modified_at.elapsed().is_ok_and(|age| age > MAX_LOOSE_PACK_AGE)
}

/// Returns the number of lower layers that a repack leaves unchanged.
fn count_retained_layers(store: &Store, snapshot: &StoreSnapshot) -> usize {
    let layer_sizes: Vec<u64> = snapshot.layers.list_packs().iter().map(|pack| pack::sum_file_sizes([pack])).collect();
    if snapshot.refs.is_some() {
        return count_geometric_layers(&layer_sizes).min(MAX_PACKS / 2);
    }

    // The tips store has one layer, and its later commits are loose. The layer stays if it is over 2/3 of the store.
    match layer_sizes.first() {
        Some(layer_size) if 3 * layer_size > 2 * pack::sum_file_sizes(store.list_packs()) => 1,
        _ => 0,
    }
}

/// Counts the consecutive layers, from the lowest, that are each more than twice the size of all layers above them.
/// With this geometric progression, an object is repacked only a few times however many fetches follow.
fn count_geometric_layers(layer_sizes: &[u64]) -> usize {
    (0..layer_sizes.len())
        .take_while(|&index| layer_sizes[index] > 2 * layer_sizes[index + 1..].iter().sum::<u64>())
        .count()
}

/// Merges the upper layers, and replaces the loose packs with one pack of the retained commits.
///
/// The store is not locked while git writes packs. The result is discarded if the store has meanwhile changed in any
/// way other than by new layers.
pub fn repack_store(task: &TaskContext, store: &Store, pinned_commits: &HashSet<Commit>) -> Result<(), Failure> {
    let Some(guard) = store.try_lock()? else { return Ok(()) };
    let snapshot = store.read_snapshot()?;
    let old_packs = store.list_packs();
    drop(guard);

    // The layers do not match the refs. The next fetch repairs them.
    if snapshot.refs.is_none() && store.has_refs() {
        return Ok(());
    }

    let old_layer_packs = snapshot.layers.list_packs();
    let objects = store.open_objects()?;
    let repacker = Repacker { task, store, pinned_commits, objects, old_packs, old_layer_packs };

    let mut output = repacker.merge_upper_layers(&snapshot)?;
    repacker.add_retained_loose_pack(&mut output)?;
    repacker.publish_output(output)
}

struct Repacker<'a> {
    task: &'a TaskContext,
    store: &'a Store,
    pinned_commits: &'a HashSet<Commit>,
    objects: ObjectDatabase,
    /// All packs of the store at the start of the repack.
    old_packs: Vec<PathBuf>,
    /// The packs among `old_packs` that were layers.
    old_layer_packs: Vec<PathBuf>,
}

struct RepackOutput {
    layers: PackLayers,
    retained_loose_pack: Option<PathBuf>,
    /// The packs that this repack installed.
    new_packs: Vec<PathBuf>,
}

impl Repacker<'_> {
    /// Rebuilds the upper layers. If git runs out of memory, tries again with one more layer left unchanged.
    fn merge_upper_layers(&self, snapshot: &StoreSnapshot) -> Result<RepackOutput, Failure> {
        let mut retained_layer_count = count_retained_layers(self.store, snapshot);
        loop {
            let can_retain_more = retained_layer_count < self.old_layer_packs.len();
            match self.rebuild_layers(snapshot, retained_layer_count) {
                Err(failure) if failure.reason == Reason::LimitExceeded && can_retain_more => retained_layer_count += 1,
                result => return result,
            }
        }
    }

    fn rebuild_layers(&self, snapshot: &StoreSnapshot, retained_layer_count: usize) -> Result<RepackOutput, Failure> {
        let mut layers = PackLayers::open(self.old_layer_packs[..retained_layer_count].iter().cloned());
        let head = snapshot.refs.as_ref().and_then(|refs| refs.resolve_head());
        let roots = match &snapshot.refs {
            Some(refs) => refs.list_object_ids(),
            None if retained_layer_count == 0 => self.list_retained_ids(),
            None => Vec::new(),
        };

        // Each new layer is installed immediately as a loose pack, so that the next layer can exclude its objects.
        let mut new_packs = Vec::new();
        layers.add_missing_layers(head, &roots, |lower_layers, tips| {
            let pack = self.build_and_install_pack(lower_layers, tips)?;
            new_packs.push(pack.clone());
            Ok(pack)
        })?;
        Ok(RepackOutput { layers, retained_loose_pack: None, new_packs })
    }

    /// Packs the retained commits that `output.layers` do not contain.
    fn add_retained_loose_pack(&self, output: &mut RepackOutput) -> Result<(), Failure> {
        let mut loose_ids = self.list_retained_ids();
        loose_ids.retain(|id| !output.layers.contains(*id));

        if !loose_ids.is_empty() {
            let pack = self.build_and_install_pack(&output.layers, &loose_ids)?;
            output.new_packs.push(pack.clone());
            output.retained_loose_pack = Some(pack);
        }
        Ok(())
    }

    /// Publishes `output` and deletes all other packs, unless a concurrent change conflicts with `output`.
    fn publish_output(&self, output: RepackOutput) -> Result<(), Failure> {
        let RepackOutput { layers, retained_loose_pack, new_packs } = output;
        let guard = lock_with_timeout(self.store)?;
        let current_snapshot = self.store.read_snapshot()?;

        // Layers that a concurrent fetch added go on top of the new layers.
        let current_layer_packs = current_snapshot.layers.list_packs();
        let Some(fetched_layer_packs) = current_layer_packs.strip_prefix(&self.old_layer_packs[..]) else {
            return Ok(());
        };
        let layers = PackLayers::open(layers.list_packs().into_iter().chain(fetched_layer_packs.iter().cloned()));

        let mut final_packs = layers.list_packs();
        final_packs.extend(retained_loose_pack.clone());
        let final_objects = PackLayers::open(final_packs.iter().cloned());

        let known_packs = [&self.old_packs, &new_packs, &final_packs];
        let has_unknown_pack =
            self.store.list_packs().iter().any(|pack| !known_packs.iter().any(|packs| packs.contains(pack)));
        if has_unknown_pack || self.list_retained_ids().into_iter().any(|id| !final_objects.contains(id)) {
            return Ok(());
        }

        let mut obsolete_packs = self.store.list_packs();
        obsolete_packs.retain(|pack| !final_packs.contains(pack));
        let snapshot = StoreSnapshot { layers, retained_loose_pack, refs: current_snapshot.refs };
        guard.publish_snapshot(&snapshot, &obsolete_packs)?;
        guard.prune_missing_commits()
    }

    /// Returns the commits that must be kept and that the store has. Each call reads the list of recent commits again.
    fn list_retained_ids(&self) -> Vec<ObjectId> {
        let retained_commits = self.store.list_retained_commits(self.pinned_commits);
        retained_commits.iter().map(|commit| commit.0).filter(|id| self.objects.contains(*id)).collect()
    }

    fn build_and_install_pack(&self, lower_layers: &PackLayers, tips: &[ObjectId]) -> Result<PathBuf, Failure> {
        let temp_dir = build_incremental_pack(self.task, self.store, lower_layers, tips)?;
        lock_with_timeout(self.store)?.install_pack(temp_dir.path())
    }
}

/// Waits only briefly for the writer lock, so that a slow download does not delay garbage collection of other mirrors.
fn lock_with_timeout(store: &Store) -> Result<StoreGuard<'_>, Failure> {
    for _ in 0..MAX_LOCK_ATTEMPTS {
        if let Some(guard) = store.try_lock()? {
            return Ok(guard);
        }
        std::thread::sleep(LOCK_RETRY_DELAY);
    }
    Err(Reason::OperatorUnavailable.with_message("timed out waiting for a fetch to release the store's lock"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_repack_with_loose_packs(pack_count: usize) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let store = Store { dir: dir.path().join("tips") };
        Store::init_bare_repository(&store.dir).unwrap();
        for index in 0..pack_count {
            fs::write(store.dir.join(format!("objects/pack/pack-{index}.idx")), "").unwrap();
        }
        needs_repack(&store, &store.read_snapshot().unwrap())
    }

    #[test]
    fn store_needs_repack_only_above_pack_limit() {
        assert!(!needs_repack_with_loose_packs(MAX_PACKS));
        assert!(needs_repack_with_loose_packs(MAX_PACKS + 1));
    }

    #[test]
    fn geometric_layers_are_all_retained() {
        assert_eq!(count_geometric_layers(&[100, 10, 1]), 3);
    }

    #[test]
    fn layers_of_similar_size_are_merged() {
        assert_eq!(count_geometric_layers(&[100, 10, 5]), 1);
    }

    #[test]
    fn small_lowest_layer_causes_full_merge() {
        assert_eq!(count_geometric_layers(&[1, 100, 10]), 0);
    }

    #[test]
    fn revision_list_negates_excluded_tips() {
        let included = ObjectId::from([1; 20]);
        let excluded = ObjectId::from([2; 20]);
        let file = write_revision_list(&[included], &[excluded]).unwrap();

        assert_eq!(io::read_to_string(file).unwrap(), format!("{included}\n^{excluded}\n"));
    }
}
