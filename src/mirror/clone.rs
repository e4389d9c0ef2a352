//! Builds the stream of a clone's `.git` directory. The stream contains the mirror's own packs and pack indexes, so no
//! object is packed or indexed again.

use std::{fs::File, io, path::Path};

use gix::{ObjectId, hashtable::HashSet};

use super::{
    clone_metadata::{FileList, build_directory_entry, build_metadata_files},
    pack,
    pack_layers::PackLayers,
    refs::Refs,
    repack,
    store::Store,
};
use crate::{
    error::{Failure, Reason},
    git::Tip,
    remote::TaskContext,
    snapshot::{self, EntryContent, Stream},
};

pub struct CloneStream {
    pub stream: Stream,
    /// The file stems of all packs that the clone needs, including those that `stream` omits.
    pub pack_names: Vec<String>,
}

/// The open files of a pack and its index.
struct PackFiles {
    name: String,
    files: FileList,
}

/// A consistent view of a store. The pack files are open, so they stay readable if garbage collection deletes them.
struct OpenedStore {
    refs: Refs,
    layers: PackLayers,
    packs: Vec<PackFiles>,
}

/// Builds a `.git` directory with every object that is reachable from `start` or from the remote's branches and tags.
/// The stream omits `cached_pack_names`, which the receiver already has.
pub fn build_clone_stream(
    task: &TaskContext,
    store: &Store,
    origin_url: &str,
    start: &Tip,
    cached_pack_names: &[String],
) -> Result<CloneStream, Failure> {
    let OpenedStore { refs, layers, mut packs } = open_store(store)?;

    if let Some(commit) = start.commit
        && !layers.contains(commit.0)
    {
        let temp_dir = repack::build_incremental_pack(task, store, &layers, &[commit.0])?;
        for pack in pack::install_packs(temp_dir.path(), temp_dir.path())? {
            packs.push(open_pack(&pack)?);
        }
    }

    let pack_names = packs.iter().map(|pack| pack.name.clone()).collect();
    let uncached_packs = packs.into_iter().filter(|pack| !cached_pack_names.contains(&pack.name));
    let mut files = build_metadata_files(refs, store.read_file("shallow"), origin_url, start);
    files.extend(uncached_packs.flat_map(|pack| pack.files));

    Ok(CloneStream { stream: snapshot::build_file_stream(files)?, pack_names })
}

/// Builds a stream of the store's packs, if they contain exactly the objects that are reachable from `wants`. Otherwise
/// the stream has only an empty `objects/pack` directory.
pub fn build_pack_stream(store: &Store, wants: &[ObjectId]) -> Result<Stream, Failure> {
    let wants = HashSet::from_iter(wants.iter().copied());
    let mut files = vec![build_directory_entry("objects"), build_directory_entry("objects/pack")];

    if let Ok(opened_store) = open_store(store)
        && opened_store.matches_wants(&wants)
        && store.read_shallow_commits().is_empty()
    {
        files.extend(opened_store.packs.into_iter().flat_map(|pack| pack.files));
    }
    Ok(snapshot::build_file_stream(files)?)
}

impl OpenedStore {
    /// Returns true if `wants` includes the target of every ref, and the layers contain all of `wants`.
    fn matches_wants(&self, wants: &HashSet) -> bool {
        let includes_all_refs = self.refs.list_object_ids().iter().all(|id| wants.contains(id));
        includes_all_refs && wants.iter().all(|id| self.layers.contains(*id))
    }
}

fn open_store(store: &Store) -> Result<OpenedStore, Failure> {
    let result = store.with_snapshot(|snapshot| {
        let pack_paths = snapshot.layers.list_packs();
        let packs = pack_paths.iter().map(|pack| open_pack(pack)).collect::<io::Result<Vec<_>>>()?;
        let refs = snapshot.refs.ok_or_else(|| io::Error::other("its refs are missing"))?;
        Ok(OpenedStore { refs, layers: snapshot.layers, packs })
    });
    result.map_err(classify_open_error)
}

fn classify_open_error(error: io::Error) -> Failure {
    if snapshot::has_transient_cause(&error) {
        return error.into();
    }
    Reason::MirrorDamaged.with_message(format!("the mirror could not be read: {error}"))
}

fn open_pack(pack: &Path) -> io::Result<PackFiles> {
    let name = pack.file_stem().unwrap_or_default().display().to_string();
    let checksums = pack::read_stored_checksums(pack)?;

    let mut files = FileList::new();
    for (extension, checksum) in [("pack", checksums.pack), ("idx", checksums.index)] {
        let file = File::open(pack.with_extension(extension))?;
        files.push((format!("objects/pack/{name}.{extension}"), EntryContent::File(file, checksum)));
    }
    Ok(PackFiles { name, files })
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn missing_pack_is_classified_as_mirror_damaged() {
        assert_eq!(classify_open_error(Errno::NOENT.into()).reason, Reason::MirrorDamaged);
    }

    #[test]
    fn full_disk_is_classified_as_storage_failed() {
        assert_eq!(classify_open_error(Errno::NOSPC.into()).reason, Reason::StorageFailed);
    }
}
