//! Writes the header of, and parses, the version 2 git bundle that stores unpushed work.
//!
//! Its refs are [`StoredWork::MAIN_REF`], any number below [`StoredWork::OTHER_REFS_PREFIX`], and [`METADATA_REF`]. The
//! metadata commit holds the [`Manifest`], the content of LFS files, and the bundles of nested repositories. The
//! manifest is the first object in the pack, so it can be read without a repository. A bundle from version 0.2.0 has no
//! metadata.

use std::{collections::HashMap, fmt::Write, io};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    objs::Kind,
    odb::pack::data::{self, entry::Header},
    zlib::Inflate,
};

use super::{
    git::{
        delta::apply_delta,
        git_dir::parse_id,
        object::Object,
        object_store::{MAX_OBJECT_BYTES, ObjectStore, SHA1},
        spool::hash_object,
    },
    manifest::{ChangeCommit, ChangeKind, EncodedBytes, Manifest, StoredRef, StoredStash},
};
use crate::api::StoredWork;

pub const METADATA_REF: &str = "refs/vitrine/metadata";
/// The author and committer of generated commits.
pub const GENERATED_AUTHOR: &str = "Vitrine <vitrine@localhost>";

const BUNDLE_SIGNATURE: &str = "# v2 git bundle\n";
const PACK_HEADER_BYTES: u64 = 12;
const MAX_LABEL_CHARS: usize = 120;

pub struct Bundle<'a> {
    /// Commits that a repository must have before it can use the pack.
    pub prerequisites: Vec<ObjectId>,
    /// All refs except the metadata. The main ref is first.
    pub refs: Vec<BundleRef>,
    pub manifest: Option<Manifest>,
    pack: data::File<&'a [u8]>,
}

#[derive(Clone)]
pub struct BundleRef {
    /// The name's suffix after [`StoredWork::OTHER_REFS_PREFIX`]. `None` for the main ref.
    pub label: Option<String>,
    pub commit: ObjectId,
}

/// One decompressed entry of a pack.
struct PackEntry {
    header: Header,
    /// The object's content, or its delta instructions.
    data: Vec<u8>,
    next_offset: u64,
}

pub fn format_header(prerequisites: &[ObjectId], refs: &[BundleRef], metadata: ObjectId) -> String {
    let mut header = String::from(BUNDLE_SIGNATURE);
    for commit in prerequisites {
        let _ = writeln!(header, "-{commit} ");
    }
    for BundleRef { label, commit } in refs {
        let name = match label {
            Some(label) => format!("{}{label}", StoredWork::OTHER_REFS_PREFIX),
            None => StoredWork::MAIN_REF.into(),
        };
        let _ = writeln!(header, "{commit} {name}");
    }
    header + &format!("{metadata} {METADATA_REF}\n\n")
}

/// Truncates `label`, and replaces each character that is not safe in a ref name with `-`.
pub fn sanitize_label(label: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || character == '_';
    label.chars().take(MAX_LABEL_CHARS).map(|character| if is_safe(character) { character } else { '-' }).collect()
}

fn create_format_error(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("invalid bundle: {cause}"))
}

impl<'a> Bundle<'a> {
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let sections = bytes.strip_prefix(BUNDLE_SIGNATURE.as_bytes()).and_then(|rest| rest.split_once_str("\n\n"));
        let (header, pack) = sections.ok_or_else(|| create_format_error("no version 2 header"))?;
        let pack = data::File::from_data(pack, "bundle".into(), SHA1).map_err(create_format_error)?;

        let mut bundle = Self { prerequisites: Vec::new(), refs: Vec::new(), manifest: None, pack };
        for line in header.lines() {
            let id = parse_id(line.strip_prefix(b"-").unwrap_or(line));
            let id = id.ok_or_else(|| create_format_error("a header line has no object id"))?;
            let name = line.get(41..).unwrap_or_default().to_str_lossy();
            if line.starts_with(b"-") {
                bundle.prerequisites.push(id);
            } else if name == METADATA_REF {
                let json = bundle.read_entry(PACK_HEADER_BYTES, MAX_OBJECT_BYTES)?.data;
                bundle.manifest = Some(serde_json::from_slice(&json).map_err(create_format_error)?);
            } else if name == StoredWork::MAIN_REF {
                bundle.refs.insert(0, BundleRef { label: None, commit: id });
            } else if let Some(label) =
                name.strip_prefix(StoredWork::OTHER_REFS_PREFIX).filter(|label| !label.is_empty())
            {
                bundle.refs.push(BundleRef { label: Some(sanitize_label(label)), commit: id });
            }
        }
        Ok(bundle)
    }

    /// Reads the pack entry at `offset`. Fails if its decompressed size exceeds `max_bytes`.
    fn read_entry(&self, offset: u64, max_bytes: u64) -> io::Result<PackEntry> {
        let entry = self.pack.entry(offset).map_err(create_format_error)?;
        if entry.decompressed_size > max_bytes {
            return Err(create_format_error(format!("an object exceeds {max_bytes} bytes")));
        }

        let mut data = Vec::new();
        let compressed_size =
            self.pack.decompress_entry_into(&entry, &mut Inflate::default(), &mut data).map_err(create_format_error)?;
        Ok(PackEntry { header: entry.header, data, next_offset: entry.data_offset + compressed_size as u64 })
    }

    /// Returns the content of the blob `id`, which must not be stored as a delta.
    pub(super) fn read_non_delta_blob(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let mut offset = PACK_HEADER_BYTES;
        for _ in 0..self.pack.num_objects() {
            let PackEntry { header, data, next_offset } = self.read_entry(offset, MAX_OBJECT_BYTES)?;
            if header == Header::Blob && hash_object(Kind::Blob, &data)? == id {
                return Ok(data);
            }
            offset = next_offset;
        }
        Err(create_format_error(format!("blob {id} is missing")))
    }

    /// Passes each object to `write_object`, which returns its id and makes it readable through `store`.
    pub(super) fn unpack_objects(
        &self,
        store: &ObjectStore,
        mut write_object: impl FnMut(Kind, &[u8]) -> io::Result<ObjectId>,
    ) -> io::Result<()> {
        let mut ids_by_offset = HashMap::new();
        let mut offset = PACK_HEADER_BYTES;
        for _ in 0..self.pack.num_objects() {
            let PackEntry { header, data, next_offset } = self.read_entry(offset, store.max_object_bytes())?;
            let base = match header {
                Header::RefDelta { base_id } => Some(base_id),
                Header::OfsDelta { base_distance } => ids_by_offset.get(&offset.wrapping_sub(base_distance)).copied(),
                _ => None,
            };
            let id = match (header.as_kind(), base) {
                (Some(kind), _) => write_object(kind, &data)?,
                (None, Some(base)) => {
                    let Object { kind, data: base_data } = store.read_object(base)?;
                    let object = apply_delta(&base_data, &data, store.max_object_bytes() as usize);
                    write_object(kind, &object.ok_or_else(|| create_format_error("a delta is malformed"))?)?
                }
                (None, None) => return Err(create_format_error("a delta has no base")),
            };
            ids_by_offset.insert(offset, id);
            offset = next_offset;
        }
        Ok(())
    }

    /// Returns the manifest, or infers a manifest from the refs' labels. `store` must have the bundle's objects.
    pub(super) fn into_manifest(self, store: &ObjectStore) -> Manifest {
        self.manifest.unwrap_or_else(|| infer_manifest(&self.refs, store))
    }
}

/// The result has no `branch`, because a bundle without metadata does not record it.
fn infer_manifest(refs: &[BundleRef], store: &ObjectStore) -> Manifest {
    let mut manifest = Manifest::default();
    for BundleRef { label, commit } in refs {
        let Ok(Object { data, .. }) = store.read_object(*commit) else { continue };
        let parents = store.read_commit(*commit).map(|commit| commit.parents).unwrap_or_default();
        let message = data.split_once_str("\n\n").map_or(&[][..], |(_, message)| message);
        let is_named_like_stash = match label {
            Some(label) => label.starts_with("stash-"),
            None => message.starts_with(b"WIP on ") || message.starts_with(b"On "),
        };

        if is_work_tree_commit(&data) {
            let head = parents.first().map(|parent| (*parent).into());
            if label.is_none() {
                manifest.head = head;
            }
            manifest.changes.push(ChangeCommit {
                kind: ChangeKind::WorkTree,
                commit: (*commit).into(),
                label: label.clone().unwrap_or("HEAD".into()),
                has_ref: true,
                is_current: label.is_none(),
                head,
            });
        } else if parents.len() > 1 && is_named_like_stash {
            let message = message.lines().next().unwrap_or_default().to_str_lossy().into();
            manifest.stashes.push(StoredStash { commit: (*commit).into(), message });
        } else if let Some(label) = label {
            let name = match label.strip_prefix("tags-") {
                Some(tag) => format!("refs/tags/{tag}"),
                None => format!("refs/heads/{label}"),
            };
            manifest.refs.push(StoredRef { name: EncodedBytes(name.into()), target: (*commit).into(), upstream: None });
        } else {
            manifest.head = Some((*commit).into());
        }
    }
    manifest
}

/// Returns true if the commit object `data` was generated for the uncommitted files of a work tree.
fn is_work_tree_commit(data: &[u8]) -> bool {
    data.contains_str(format!("\ncommitter {GENERATED_AUTHOR} "))
        && data.ends_with(format!("\n\n{}\n", ChangeKind::WorkTree.as_commit_subject()).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitize_label_replaces_characters_that_are_special_in_ref_names() {
        assert_eq!(sanitize_label("../fix_1 ~é"), "---fix_1---");
    }

    #[test]
    fn header_lists_prerequisites_then_refs_then_metadata() {
        let [base, main, other, metadata] = [1, 2, 3, 4].map(|byte| ObjectId::Sha1([byte; 20]));
        let refs = [BundleRef { label: None, commit: main }, BundleRef { label: Some("fix".into()), commit: other }];

        let expected = format!(
            "# v2 git bundle\n-{base} \n{main} refs/vitrine/work\n{other} refs/vitrine/other/fix\n\
             {metadata} refs/vitrine/metadata\n\n"
        );
        assert_eq!(format_header(&[base], &refs, metadata), expected);
    }

    #[test]
    fn parse_rejects_other_bundle_version() {
        assert_eq!(Bundle::parse(b"# v3 git bundle\n\n").err().unwrap().kind(), io::ErrorKind::InvalidData);
    }
}
