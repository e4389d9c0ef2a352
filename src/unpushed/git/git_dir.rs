//! Reads the refs, reflogs, configuration and index of a git directory. A read error is recorded and is not fatal.

use std::{cell::RefCell, collections::BTreeMap, fs::File, io, path::Path};

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
};

use super::object_store::SHA1;
use crate::{
    snapshot::{bytes_to_path, join_path},
    unpushed::{
        nofollow::{Directory, FileTime},
        report::ScanReport,
    },
};

const MAX_FILE_BYTES: u64 = 32 << 20;
/// The length of the longest chain of symbolic refs that git follows.
const MAX_SYMBOLIC_REF_DEPTH: usize = 5;
pub const STASH_REF: &[u8] = b"refs/stash";

pub struct GitDir {
    pub directory: Directory,
    /// Relative to the clone.
    pub path: Vec<u8>,
    /// Every ref that is not symbolic.
    pub refs: BTreeMap<BString, ObjectId>,
    config: Vec<ConfigSection>,
    errors: RefCell<Vec<ReadError>>,
}

struct ReadError {
    /// Relative to the git directory.
    path: Vec<u8>,
    message: String,
}

struct ConfigSection {
    name: String,
    subsection: BString,
    /// Keys are in lower case.
    values: Vec<(String, BString)>,
}

pub struct ReflogEntry {
    pub old: ObjectId,
    pub new: ObjectId,
    pub message: BString,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// The full ref name. `None` if `HEAD` is detached.
    pub branch: Option<BString>,
    /// `None` if the branch has no commit.
    pub commit: Option<ObjectId>,
}

pub struct Index {
    pub file: gix::index::File,
    pub modification_time: FileTime,
}

impl GitDir {
    /// Opens the git directory at `path` below `root`. Fails if its refs or objects have an unsupported format.
    pub fn open(root: &Directory, path: &[u8]) -> io::Result<Self> {
        let mut git_dir = Self {
            directory: root.open_directory(path)?,
            path: path.to_vec(),
            refs: BTreeMap::new(),
            config: Vec::new(),
            errors: RefCell::default(),
        };
        git_dir.config = parse_config(&git_dir.read_file(b"config"));
        if git_dir.directory.has_entry(b"reftable") {
            return Err(io::Error::other("reftable is not supported"));
        }
        if git_dir.iter_config("extensions", b"", "objectformat").any(|format| format != b"sha1") {
            return Err(io::Error::other("only SHA-1 repositories are supported"));
        }
        if !git_dir.read_file(b"objects/info/alternates").trim().is_empty() {
            git_dir.record_error(b"objects/info/alternates", "alternate object stores are not read");
        }
        if let Err(error) = git_dir.directory.list_names(b"objects/pack") {
            git_dir.record_error(b"objects/pack", error);
        }

        // `git pack-refs` writes `packed-refs` and then deletes the loose refs, so this order misses none.
        let loose_refs = git_dir.read_loose_refs(b"");
        git_dir.refs = parse_packed_refs(&git_dir.read_file(b"packed-refs")).chain(loose_refs).collect();
        Ok(git_dir)
    }

    pub fn record_error(&self, path: &[u8], error: impl ToString) {
        self.errors.borrow_mut().push(ReadError { path: path.to_vec(), message: error.to_string() });
    }

    pub fn report_errors(&self, report: &mut ScanReport) {
        for ReadError { path, message } in self.errors.borrow().iter() {
            report.add_read_error(&join_path(&self.path, path), message);
        }
    }

    /// Returns the content of `path`, which is empty if the file is missing or unreadable.
    pub fn read_file(&self, path: &[u8]) -> Vec<u8> {
        self.directory.read_file(path, MAX_FILE_BYTES).unwrap_or_else(|error| {
            // `git pack-refs` and `git branch` can replace a ref's file with a directory.
            if error.kind() != io::ErrorKind::NotFound && self.directory.open_directory(path).is_err() {
                self.record_error(path, error);
            }
            Vec::new()
        })
    }

    pub fn list_files(&self, path: &[u8]) -> Vec<Vec<u8>> {
        self.directory.list_files(path).inspect_err(|error| self.record_error(path, error)).unwrap_or_default()
    }

    pub fn list_names(&self, path: &[u8]) -> Vec<Vec<u8>> {
        self.directory.list_names(path).inspect_err(|error| self.record_error(path, error)).unwrap_or_default()
    }

    /// Returns the loose refs in `admin_dir`, which is `worktrees/NAME` for a linked work tree, and empty for the main
    /// one.
    pub fn read_loose_refs(&self, admin_dir: &[u8]) -> Vec<(BString, ObjectId)> {
        let prefix_length = join_path(admin_dir, b"").len();
        let mut refs = Vec::new();
        for path in self.list_files(&join_path(admin_dir, b"refs")) {
            let name = &path[prefix_length..];
            if !is_valid_ref_name(name) {
                continue;
            }
            let content = self.read_file(&path);
            if let Some(id) = parse_id(&content) {
                refs.push((name.into(), id));
            } else if !content.starts_with(b"ref:") && self.directory.open_file(&path).is_ok() {
                // The file is corrupt, and was not deleted concurrently. Recover the ref's value from its reflog.
                self.record_error(&path, "invalid ref");
                refs.extend(self.read_reflog(admin_dir, name).last().map(|entry| (name.into(), entry.new)));
            }
        }
        refs
    }

    /// Returns `None` if the `HEAD` file in `admin_dir` is missing or invalid.
    pub fn read_head(&self, admin_dir: &[u8]) -> Option<Head> {
        let content = self.read_file(&join_path(admin_dir, b"HEAD"));
        let Some(mut branch) = parse_symbolic_ref(&content) else {
            return Some(Head { branch: None, commit: Some(parse_id(&content)?) });
        };
        for _ in 0..MAX_SYMBOLIC_REF_DEPTH {
            let Some(target) = parse_symbolic_ref(&self.read_file(&branch)) else { break };
            branch = target;
        }
        Some(Head { commit: self.refs.get(&branch).copied(), branch: Some(branch) })
    }

    /// Returns the reflog of the ref `name` in `admin_dir`, oldest entry first.
    pub fn read_reflog(&self, admin_dir: &[u8], name: &[u8]) -> Vec<ReflogEntry> {
        let path = join_path(&join_path(admin_dir, b"logs"), name);
        self.read_file(&path).lines().filter_map(parse_reflog_entry).collect()
    }

    /// Returns `None` if the index in `admin_dir` is missing or unreadable.
    pub fn read_index(&self, admin_dir: &[u8], scratch_dir: &Path) -> Option<Index> {
        let path = join_path(admin_dir, b"index");
        match self.directory.open_file(&path).and_then(|file| self.decode_index(file, admin_dir, scratch_dir)) {
            Ok(index) => Some(index),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                self.record_error(&path, error);
                None
            }
        }
    }

    fn decode_index(&self, file: File, admin_dir: &[u8], scratch_dir: &Path) -> io::Result<Index> {
        // gix opens the shared part of a split index by path, so that part is copied out of the clone first.
        let mut shared_names = self.list_names(admin_dir);
        shared_names.retain(|name| name.starts_with(b"sharedindex."));
        let mut copy_directory = None;
        if !shared_names.is_empty() {
            let directory = copy_directory.insert(tempfile::tempdir_in(scratch_dir)?);
            for name in shared_names {
                if let Ok(mut source) = self.directory.open_file(&join_path(admin_dir, &name)) {
                    io::copy(&mut source, &mut File::create(directory.path().join(bytes_to_path(&name)))?)?;
                }
            }
        }

        let stat = rustix::fs::fstat(&file)?;
        let path = copy_directory.as_ref().map_or(scratch_dir, |directory| directory.path()).join("index");
        let file = gix::index::File::from_file(file, path, SHA1, true, Default::default());
        Ok(Index {
            file: file.map_err(|_| io::Error::other("invalid index"))?,
            modification_time: FileTime::from_mtime(&stat),
        })
    }

    /// Iterates over the values of `section.subsection.key`. `section` and `key` are in lower case.
    pub fn iter_config<'a>(&'a self, section: &str, subsection: &[u8], key: &str) -> impl Iterator<Item = &'a [u8]> {
        let sections =
            self.config.iter().filter(move |header| header.name == section && header.subsection == subsection);
        let values = sections.flat_map(|section| &section.values).filter(move |(name, _)| name == key);
        values.map(|(_, value)| value.as_slice())
    }

    pub fn iter_subsections<'a>(&'a self, section: &str) -> impl Iterator<Item = &'a [u8]> {
        self.config.iter().filter(move |header| header.name == section).map(|section| section.subsection.as_slice())
    }
}

fn parse_config(content: &[u8]) -> Vec<ConfigSection> {
    let metadata = gix::config::file::Metadata::default();
    let Ok(config) = gix::config::File::from_bytes_no_includes(content, metadata, Default::default()) else {
        return Vec::new();
    };
    let mut sections = Vec::new();
    for section in config.sections() {
        let mut values = Vec::new();
        for key in section.value_names() {
            let key = key.to_string().to_lowercase();
            values.extend(section.values(&key).into_iter().map(|value| (key.clone(), value.as_bytes().into())));
        }
        sections.push(ConfigSection {
            name: section.header().name().to_str_lossy().to_lowercase(),
            subsection: section.header().subsection_name().unwrap_or_default().into(),
            values,
        });
    }
    sections
}

/// Parses a line of the form `OLD_ID NEW_ID IDENTITY TIME TAB MESSAGE`.
fn parse_reflog_entry(line: &[u8]) -> Option<ReflogEntry> {
    let message = line.split_once_str("\t").map_or(&[][..], |(_, message)| message);
    Some(ReflogEntry { old: parse_id(line)?, new: parse_id(line.get(41..)?)?, message: message.into() })
}

fn parse_symbolic_ref(content: &[u8]) -> Option<BString> {
    let name = content.strip_prefix(b"ref:")?.trim();
    if !is_valid_ref_name(name) {
        return None;
    }
    Some(name.into())
}

pub fn is_valid_ref_name(name: &[u8]) -> bool {
    name.starts_with(b"refs/") && gix::validate::reference::name(name.as_bstr()).is_ok()
}

/// Parses the object id at the start of `line`.
pub fn parse_id(line: &[u8]) -> Option<ObjectId> {
    ObjectId::from_hex(line.get(..40)?).ok()
}

/// Parses lines of the form `ID NAME`, and skips all others.
pub fn parse_packed_refs(content: &[u8]) -> impl Iterator<Item = (BString, ObjectId)> {
    let refs = content.lines().filter_map(|line| Some((BString::from(line.get(41..)?), parse_id(line)?)));
    refs.filter(|(name, _)| is_valid_ref_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_ID: ObjectId = ObjectId::Sha1([1; 20]);
    const SECOND_ID: ObjectId = ObjectId::Sha1([2; 20]);

    #[test]
    fn parse_packed_refs_skips_comments_peeled_ids_and_invalid_names() {
        let content =
            format!("# pack-refs with: peeled\n{FIRST_ID} refs/tags/v1\n^{SECOND_ID}\n{SECOND_ID} refs/../x\n");

        let refs: Vec<_> = parse_packed_refs(content.as_bytes()).collect();

        assert_eq!(refs, [(BString::from("refs/tags/v1"), FIRST_ID)]);
    }

    #[test]
    fn parse_symbolic_ref_rejects_target_outside_refs() {
        assert_eq!(parse_symbolic_ref(b"ref: refs/heads/main\n"), Some("refs/heads/main".into()));
        assert_eq!(parse_symbolic_ref(b"ref: ../config\n"), None);
    }

    #[test]
    fn parse_reflog_entry_reads_ids_and_message() {
        let line = format!("{FIRST_ID} {SECOND_ID} A <a@example.com> 1 +0000\tcommit: fix");

        let entry = parse_reflog_entry(line.as_bytes()).unwrap();

        assert_eq!([entry.old, entry.new], [FIRST_ID, SECOND_ID]);
        assert_eq!(entry.message, "commit: fix");
    }
}
