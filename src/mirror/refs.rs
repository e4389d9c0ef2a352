//! The contents of a mirror's `HEAD` and `packed-refs` files, and lists of object ids in git's line format.

use std::collections::BTreeSet;

use gix::{ObjectId, bstr::ByteSlice};

use crate::remote::RefList;

pub const DEFAULT_HEAD: &[u8] = b"ref: refs/heads/main\n";

const OBJECT_ID_HEX_LENGTH: usize = 40;

/// A remote's refs, in git's file formats.
#[derive(Default, PartialEq)]
pub struct Refs {
    pub head: Vec<u8>,
    pub packed_refs: Vec<u8>,
}

impl Refs {
    pub fn from_ref_list(ref_list: &RefList) -> Self {
        let head = match (ref_list.get_default_branch(), ref_list.head) {
            (Some(branch), _) => [b"ref: refs/heads/", branch, b"\n"].concat(),
            (None, Some(id)) => format!("{id}\n").into(),
            (None, None) => DEFAULT_HEAD.into(),
        };
        let lines =
            ref_list.refs.iter().map(|(name, target)| [format!("{} ", target.id).as_bytes(), name, b"\n"].concat());
        Self { head, packed_refs: lines.flatten().collect() }
    }

    /// Returns the object that `HEAD` points to, or `None` if `HEAD` names a branch that does not exist.
    pub fn resolve_head(&self) -> Option<ObjectId> {
        // After `ref:`, `HEAD` has a space, the ref name and a newline, as a `packed-refs` line has after its id.
        let Some(line_suffix) = self.head.strip_prefix(b"ref:") else {
            return parse_object_ids(&self.head).pop();
        };

        let mut lines = self.packed_refs.lines_with_terminator();
        let line = lines.find(|line| line.get(OBJECT_ID_HEX_LENGTH..) == Some(line_suffix))?;
        parse_object_ids(line).pop()
    }

    /// Returns the targets of `HEAD` and all refs, sorted and without duplicates.
    pub fn list_object_ids(&self) -> Vec<ObjectId> {
        let ids = parse_object_ids(&self.packed_refs).into_iter().chain(parse_object_ids(&self.head));
        BTreeSet::from_iter(ids).into_iter().collect()
    }

    pub fn compute_checksum(&self) -> u32 {
        crc32fast::hash(&self.head).rotate_left(1) ^ crc32fast::hash(&self.packed_refs)
    }
}

/// Parses the object id at the start of each line of a file such as `packed-refs` or `shallow`. Skips other lines.
pub fn parse_object_ids(content: &[u8]) -> Vec<ObjectId> {
    content.lines().filter_map(|line| ObjectId::from_hex(line.get(..OBJECT_ID_HEX_LENGTH)?).ok()).collect()
}

/// Formats `ids` with one id on each line.
pub fn format_object_ids<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_id(byte: u8) -> ObjectId {
        ObjectId::from([byte; 20])
    }

    fn build_refs(head: &str) -> Refs {
        let packed_refs = format!("{} refs/heads/main-old\n{} refs/heads/main\n", build_id(2), build_id(1));
        Refs { head: head.into(), packed_refs: packed_refs.into() }
    }

    #[test]
    fn resolve_head_matches_whole_branch_name() {
        assert_eq!(build_refs("ref: refs/heads/main\n").resolve_head(), Some(build_id(1)));
    }

    #[test]
    fn resolve_head_returns_detached_commit() {
        assert_eq!(build_refs(&format!("{}\n", build_id(3))).resolve_head(), Some(build_id(3)));
    }

    #[test]
    fn resolve_head_returns_none_for_unborn_branch() {
        assert_eq!(build_refs("ref: refs/heads/other\n").resolve_head(), None);
    }

    #[test]
    fn list_object_ids_sorts_and_deduplicates() {
        assert_eq!(build_refs(&format!("{}\n", build_id(2))).list_object_ids(), [build_id(1), build_id(2)]);
    }

    #[test]
    fn empty_remote_gets_default_head() {
        assert_eq!(Refs::from_ref_list(&RefList::default()).head, DEFAULT_HEAD);
    }
}
