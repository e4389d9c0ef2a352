//! Lists the paths that differ between two trees, and writes single entries to an index.

use std::io::Write;

use gix::{ObjectId, bstr::ByteSlice};

use crate::{
    error::Failure,
    workload::pull_request::work_tree::{WorkTree, split_fields},
};

const GITLINK_MODE: u32 = 0o160000;
const FILE_TYPE_MASK: u32 = 0o170000;
const REGULAR_FILE_TYPE: u32 = 0o100000;

/// The version of a path in a tree or an index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub mode: u32,
    pub id: ObjectId,
}

impl Entry {
    /// The entry of a path that does not exist.
    #[cfg(test)]
    pub const ABSENT: Self = Self { mode: 0, id: ObjectId::null(gix::hash::Kind::Sha1) };

    pub fn from_gitlink(id: ObjectId) -> Self {
        Self { mode: GITLINK_MODE, id }
    }

    pub fn is_gitlink(self) -> bool {
        self.mode == GITLINK_MODE
    }

    pub fn is_regular_file(self) -> bool {
        self.mode & FILE_TYPE_MASK == REGULAR_FILE_TYPE
    }

    fn parse(mode: &[u8], id: &[u8]) -> Option<Self> {
        Some(Self { mode: u32::from_str_radix(mode.to_str().ok()?, 8).ok()?, id: ObjectId::from_hex(id).ok()? })
    }
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub path: Vec<u8>,
    pub old: Entry,
    pub new: Entry,
}

impl Change {
    pub fn adds_gitlink(&self) -> bool {
        self.new.is_gitlink() && !self.old.is_gitlink()
    }
}

pub struct IndexUpdate {
    pub path: Vec<u8>,
    pub entry: Entry,
}

/// `old_id` and `new_id` are commits or trees.
pub fn list_changes(work_tree: &WorkTree, old_id: &str, new_id: &str) -> Result<Vec<Change>, Failure> {
    let arguments =
        ["diff-tree", "-r", "--raw", "-z", "--no-renames", "--ignore-submodules=none", old_id, new_id, "--"];
    Ok(parse_raw_diff(&work_tree.run_git(&arguments)?))
}

/// Each change is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS NUL PATH NUL`.
fn parse_raw_diff(stdout: &[u8]) -> Vec<Change> {
    let fields: Vec<&[u8]> = split_fields(stdout).collect();
    let (records, _) = fields.as_chunks();

    let changes = records.iter().filter_map(|&[header, path]| {
        let words: Vec<&[u8]> = header.strip_prefix(b":")?.fields().collect();
        let [old_mode, new_mode, old_id, new_id, _] = words[..] else { return None };
        Some(Change { path: path.into(), old: Entry::parse(old_mode, old_id)?, new: Entry::parse(new_mode, new_id)? })
    });
    changes.collect()
}

pub fn update_index(work_tree: &WorkTree, updates: &[IndexUpdate]) -> Result<(), Failure> {
    let mut input = Vec::new();
    for IndexUpdate { path, entry } in updates {
        write!(input, "{:o} {}\t", entry.mode, entry.id)?;
        input.extend(path);
        input.push(0);
    }
    work_tree.run_git_with_input(&["update-index", "-z", "--index-info"], &input)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_path_has_absent_old_entry() {
        let id = ObjectId::Sha1([1; 20]);
        let stdout = format!(":000000 160000 {} {id} A\0a b\0", Entry::ABSENT.id);

        let expected = Change { path: b"a b".into(), old: Entry::ABSENT, new: Entry::from_gitlink(id) };
        assert_eq!(parse_raw_diff(stdout.as_bytes()), [expected]);
    }
}
