//! Fetches refs and objects from a remote into a store.

use std::{io, iter, path::PathBuf};

use gix::{ObjectId, hashtable::HashSet};
use prometheus_client::metrics::counter::Counter;

use super::{
    index_pack::PackKind,
    pack_layers::PackLayers,
    refs::Refs,
    repack,
    store::{Store, StoreGuard, StoreSnapshot},
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    remote::{Connection, FetchRequest, RefList, TaskContext},
};

/// With more `have` lines, the remote's acknowledgments could fill the pipe before the request is fully written.
const MAX_HAVES: usize = 512;
/// How many recently requested commits are sent as `have` lines.
const MAX_RECENT_HAVES: usize = 8;
/// How many first-parent ancestors of the most recent commit are sent as `have` lines.
const MAX_ANCESTOR_HAVES: usize = 64;
/// How many ids of one fetch are added to the store's list of recent commits.
const MAX_RECORDED_IDS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct FetchCounters {
    pub unchanged_count: Counter,
    pub fetched_count: Counter,
    pub failed_count: Counter,
    pub received_bytes: Counter,
}

pub enum FetchOutcome {
    /// The store was already up to date.
    Unchanged,
    Fetched,
}

pub struct Fetcher<'a> {
    pub task: &'a TaskContext,
    pub store: &'a Store,
    pub connection: &'a mut Connection,
    pub counters: &'a FetchCounters,
    /// If true, commits are fetched without their parents.
    pub is_shallow: bool,
}

impl Fetcher<'_> {
    /// Updates the store's refs to `ref_list`, and its layers to exactly the objects that are reachable from those
    /// refs.
    pub fn fetch_refs(&mut self, ref_list: &RefList) -> Result<FetchOutcome, Failure> {
        let task = self.task;
        let store = self.store;
        let refs = Refs::from_ref_list(ref_list);

        // This check does not take the writer lock, so an unchanged remote never waits for another download.
        if is_up_to_date(&store.read_snapshot()?, &refs, ref_list.head) {
            return Ok(FetchOutcome::Unchanged);
        }

        let guard = store.lock(task)?;
        Store::init_bare_repository(&store.dir)?;
        let StoreSnapshot { mut layers, retained_loose_pack, refs: previous_refs } = store.read_snapshot()?;
        let previous_roots = match previous_refs {
            Some(previous_refs) => previous_refs.list_object_ids(),
            None => layers.read_tips().concat(),
        };
        let roots = refs.list_object_ids();

        let have_candidates = order_moved_roots_first(&previous_roots, &roots);
        layers.add_missing_layers(ref_list.head, &roots, |lower_layers, tips| {
            self.fetch_layer(&guard, lower_layers, tips, &have_candidates)
        })?;

        if let Some(stale_index) = repack::find_first_stale_layer(task, store, &layers, &previous_roots, &roots)? {
            layers.truncate(stale_index);
            layers.add_missing_layers(ref_list.head, &roots, |lower_layers, tips| {
                match repack::build_incremental_pack(task, store, lower_layers, tips) {
                    Ok(temp_dir) => guard.install_pack(temp_dir.path()),
                    // Indexing a downloaded pack needs much less memory than building the pack locally.
                    Err(failure) if failure.reason == Reason::LimitExceeded => {
                        self.fetch_layer(&guard, lower_layers, tips, &have_candidates)
                    }
                    Err(failure) => Err(failure),
                }
            })?;
        }

        guard.publish_snapshot(&StoreSnapshot { layers, retained_loose_pack, refs: Some(refs) }, &[])?;
        guard.record_recent_commits(ref_list.head.map(Commit))?;
        Ok(FetchOutcome::Fetched)
    }

    /// Fetches each of `ids` that the store lacks. The pack is loose, except that the first pack of a shallow store
    /// becomes its only layer.
    pub fn fetch_objects(&mut self, ids: &[ObjectId]) -> Result<FetchOutcome, Failure> {
        let store = self.store;

        // This check does not take the writer lock, so a repeated request never waits for another download.
        if let Some(latest) = store.read_recent_commits().first()
            && ids == [latest.commit.0]
            && store.has_commit(latest.commit)
        {
            return Ok(FetchOutcome::Unchanged);
        }

        let guard = store.lock(self.task)?;
        Store::init_bare_repository(&store.dir)?;
        let objects = store.open_objects()?;
        let is_first_pack = store.list_packs().is_empty();

        let wants: Vec<_> = ids.iter().copied().filter(|id| !objects.contains(*id)).collect();
        if !wants.is_empty() {
            let roots = store.read_snapshot()?.refs.unwrap_or_default().list_object_ids();
            let haves = self.select_haves(&roots, |id| objects.contains(id))?;
            let pack = self.fetch_pack(&guard, &wants, haves)?;

            if is_first_pack && self.is_shallow {
                let mut layers = PackLayers::default();
                layers.push(pack, &wants)?;
                guard.publish_snapshot(&StoreSnapshot { layers, retained_loose_pack: None, refs: None }, &[])?;
            }
        }

        guard.record_recent_commits(ids.iter().take(MAX_RECORDED_IDS).copied().map(Commit))?;
        Ok(if wants.is_empty() { FetchOutcome::Unchanged } else { FetchOutcome::Fetched })
    }

    /// Fails unless the remote still serves `ids`. They are also sent as `have` lines, so the remote's pack is empty.
    pub fn verify_objects_on_remote(&mut self, ids: Vec<ObjectId>) -> Result<(), Failure> {
        let request = FetchRequest { wants: ids.clone(), haves: ids, ..FetchRequest::default() };
        self.connection.fetch(request, |incoming, _| {
            io::copy(incoming, &mut io::sink())?;
            Ok(())
        })
    }

    /// Downloads a pack of the objects that are reachable from `tips` and not in `lower_layers`.
    fn fetch_layer(
        &mut self,
        guard: &StoreGuard,
        lower_layers: &PackLayers,
        tips: &[ObjectId],
        have_candidates: &[ObjectId],
    ) -> Result<PathBuf, Failure> {
        let candidates = [have_candidates, &lower_layers.read_tips().concat()].concat();
        let haves = self.select_haves(&candidates, |id| lower_layers.contains(id))?;
        self.fetch_pack(guard, tips, haves)
    }

    /// Selects the ids for `have` lines that satisfy `is_usable`: recent commits first, and then `candidates`.
    fn select_haves(
        &self,
        candidates: &[ObjectId],
        is_usable: impl Fn(ObjectId) -> bool,
    ) -> Result<Vec<ObjectId>, Failure> {
        let objects = self.store.open_objects()?;
        let recent_commits = self.store.read_recent_commits();
        let recent_ids: Vec<_> = recent_commits.iter().map(|recent| recent.commit.0).take(MAX_RECENT_HAVES).collect();

        // After a force-push the remote may have none of the recent commits, but it usually has their ancestors.
        let ancestors = iter::successors(recent_ids.first().copied(), |id| objects.read_parents(*id)?.first().copied());
        let ordered_ids =
            recent_ids.iter().copied().chain(ancestors.take(MAX_ANCESTOR_HAVES)).chain(candidates.iter().copied());

        let mut seen_ids = HashSet::default();
        Ok(ordered_ids.filter(|id| seen_ids.insert(*id) && is_usable(*id)).take(MAX_HAVES).collect())
    }

    /// Downloads and installs one pack, and fails unless the store then contains all of `wants`.
    fn fetch_pack(&mut self, guard: &StoreGuard, wants: &[ObjectId], haves: Vec<ObjectId>) -> Result<PathBuf, Failure> {
        let old_objects = self.store.open_objects()?;
        let mut shallow_commits = self.store.read_shallow_commits();
        shallow_commits.retain(|id| old_objects.contains(*id));

        let kind = if haves.is_empty() { PackKind::SelfContained } else { PackKind::MaybeThin };
        let request = FetchRequest { wants: wants.to_vec(), haves, shallow_commits, is_shallow: self.is_shallow };
        let result = self.connection.fetch(request, |incoming, new_shallow_commits| {
            guard.receive_pack(self.task, incoming, new_shallow_commits, kind)
        });
        self.counters.received_bytes.inc_by(self.connection.error_classifier.monitor.received_bytes());
        let pack = result?;

        let new_objects = self.store.open_objects()?;
        if let Some(id) = wants.iter().find(|id| !new_objects.contains(**id)) {
            return Err(Reason::RemoteError.with_message(format!("the remote's pack lacks {id}")));
        }
        Ok(pack)
    }
}

fn is_up_to_date(snapshot: &StoreSnapshot, remote_refs: &Refs, remote_head: Option<ObjectId>) -> bool {
    snapshot.refs.as_ref() == Some(remote_refs) && remote_head.is_none_or(|id| snapshot.layers.contains(id))
}

/// Returns `previous_roots`, starting with the ids that are not in the sorted `roots`. The old target of a ref that has
/// moved is the most useful `have` line.
fn order_moved_roots_first(previous_roots: &[ObjectId], roots: &[ObjectId]) -> Vec<ObjectId> {
    let (unmoved_roots, moved_roots): (Vec<ObjectId>, Vec<ObjectId>) =
        previous_roots.iter().partition(|id| roots.binary_search(id).is_ok());
    [moved_roots, unmoved_roots].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_id(byte: u8) -> ObjectId {
        ObjectId::from([byte; 20])
    }

    fn build_empty_snapshot() -> StoreSnapshot {
        StoreSnapshot { layers: PackLayers::default(), retained_loose_pack: None, refs: Some(Refs::default()) }
    }

    #[test]
    fn moved_roots_come_before_unmoved_roots() {
        let ordered_roots = order_moved_roots_first(&[1, 2, 3].map(build_id), &[1, 3, 4].map(build_id));
        assert_eq!(ordered_roots, [2, 1, 3].map(build_id));
    }

    #[test]
    fn store_with_same_refs_is_up_to_date() {
        assert!(is_up_to_date(&build_empty_snapshot(), &Refs::default(), None));
    }

    #[test]
    fn store_without_head_commit_is_not_up_to_date() {
        assert!(!is_up_to_date(&build_empty_snapshot(), &Refs::default(), Some(build_id(1))));
    }
}
