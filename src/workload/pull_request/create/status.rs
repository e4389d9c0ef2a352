//! Reads `git status`, with the same result for any git configuration.

use gix::{ObjectId, bstr::ByteSlice};

use crate::{
    error::Failure,
    workload::pull_request::work_tree::{WorkTree, split_fields},
};

#[derive(Debug, Default, PartialEq)]
pub struct Status {
    /// True if a file or a submodule differs from `HEAD`, or a file is untracked and not ignored.
    pub has_changes: bool,
    pub unmerged_paths: Vec<Vec<u8>>,
    /// The submodules in the index that differ from `HEAD` or from their checkout.
    pub submodules: Vec<SubmoduleStatus>,
}

#[derive(Debug, PartialEq)]
pub struct SubmoduleStatus {
    pub path: Vec<u8>,
    pub indexed_commit: ObjectId,
    /// True if the submodule's `HEAD` is not `indexed_commit`.
    pub has_other_commit: bool,
    pub has_modified_files: bool,
    pub has_untracked_files: bool,
}

impl Status {
    pub fn read(work_tree: &WorkTree) -> Result<Self, Failure> {
        // Unlike a flag, the setting also applies to the status of each submodule.
        let stdout = work_tree.run_git(&[
            "--no-optional-locks",
            "-c",
            "status.showUntrackedFiles=normal",
            "status",
            "--porcelain=v2",
            "-z",
            "--no-renames",
            "--ignore-submodules=none",
        ])?;
        Ok(Self::parse(&stdout))
    }

    /// The format is "Porcelain Format Version 2" in git-status(1).
    fn parse(stdout: &[u8]) -> Self {
        let mut status = Self::default();
        for record in split_fields(stdout).filter(|record| !record.starts_with(b"#")) {
            status.has_changes = true;
            match record {
                [b'1', ..] => status.submodules.extend(parse_submodule_record(record)),
                [b'u', ..] => status.unmerged_paths.extend(record.splitn_str(11, " ").last().map(Vec::from)),
                _ => {}
            }
        }
        status
    }
}

/// Returns `None` unless the path of `record` is a submodule both in the index and in the work tree.
fn parse_submodule_record(record: &[u8]) -> Option<SubmoduleStatus> {
    let fields: Vec<&[u8]> = record.splitn_str(9, " ").collect();
    let [_, _, &[b'S', commit_flag, modified_flag, untracked_flag], _, b"160000", b"160000", _, indexed_id, path] =
        fields[..]
    else {
        return None;
    };

    Some(SubmoduleStatus {
        path: path.into(),
        indexed_commit: ObjectId::from_hex(indexed_id).ok()?,
        has_other_commit: commit_flag == b'C',
        has_modified_files: modified_flag == b'M',
        has_untracked_files: untracked_flag == b'U',
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: ObjectId = ObjectId::Sha1([1; 20]);

    #[test]
    fn header_is_not_a_change() {
        assert_eq!(Status::parse(b"# stash 1\0"), Status::default());
    }

    #[test]
    fn unmerged_path_may_contain_spaces() {
        let record = format!("u UU N... 100644 100644 100644 100644 {ID} {ID} {ID} a b\0");
        assert_eq!(Status::parse(record.as_bytes()).unmerged_paths, [b"a b"]);
    }

    #[test]
    fn submodule_flags_are_parsed() {
        let record = format!("1 .M SC.U 160000 160000 160000 {ID} {ID} a b\0");

        let expected = SubmoduleStatus {
            path: b"a b".into(),
            indexed_commit: ID,
            has_other_commit: true,
            has_modified_files: false,
            has_untracked_files: true,
        };
        assert_eq!(Status::parse(record.as_bytes()).submodules, [expected]);
    }
}
