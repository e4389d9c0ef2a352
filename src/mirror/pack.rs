//! Installs, verifies and removes pack files. Each `.pack` file has an `.idx` file, and a `.crc` file with the
//! checksums that detect corruption.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    snapshot,
    util::{fs::remove_all, hash::encode_hex},
};

/// A pack ends with the SHA-1 of its content.
const TRAILER_BYTES: usize = 20;

/// The CRC-32 checksums of a pack and of its index.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u32; 2]", into = "[u32; 2]")]
pub struct PackChecksums {
    pub pack: u32,
    pub index: u32,
}

impl From<[u32; 2]> for PackChecksums {
    fn from([pack, index]: [u32; 2]) -> Self {
        Self { pack, index }
    }
}

impl From<PackChecksums> for [u32; 2] {
    fn from(checksums: PackChecksums) -> Self {
        [checksums.pack, checksums.index]
    }
}

/// Returns the path of each pack in `dir` that has an index.
pub fn list_indexed_packs(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut packs = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "idx") {
            packs.push(path.with_extension("pack"));
        }
    }
    Ok(packs)
}

/// Moves each indexed pack from `source_dir` to `pack_dir`, stores its checksums, and returns the new paths.
pub fn install_packs(source_dir: &Path, pack_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut installed_packs = Vec::new();
    for pack in list_indexed_packs(source_dir)? {
        let destination = pack_dir.join(format!("pack-{}.pack", encode_hex(&read_trailer(&pack)?)));
        fs::write(pack.with_extension("crc"), serde_json::to_vec(&compute_checksums(&pack)?)?)?;

        // Readers find a pack by its index, so the index is moved last.
        for extension in ["crc", "pack", "idx"] {
            fs::rename(pack.with_extension(extension), destination.with_extension(extension))?;
        }
        installed_packs.push(destination);
    }
    Ok(installed_packs)
}

fn read_trailer(pack: &Path) -> io::Result<[u8; TRAILER_BYTES]> {
    let mut file = File::open(pack)?;
    let mut trailer = [0; TRAILER_BYTES];
    file.seek(io::SeekFrom::End(-(TRAILER_BYTES as i64)))?;
    file.read_exact(&mut trailer)?;
    Ok(trailer)
}

fn compute_checksums(pack: &Path) -> io::Result<PackChecksums> {
    Ok(PackChecksums {
        pack: compute_file_checksum(&pack.with_extension("pack"))?,
        index: compute_file_checksum(&pack.with_extension("idx"))?,
    })
}

fn compute_file_checksum(path: &Path) -> io::Result<u32> {
    snapshot::compute_checksum(&mut File::open(path)?)
}

/// Reads the checksums that [`install_packs`] stored for `pack`.
pub fn read_stored_checksums(pack: &Path) -> io::Result<PackChecksums> {
    Ok(serde_json::from_slice(&fs::read(pack.with_extension("crc"))?)?)
}

/// Returns true if `pack` does not match its stored checksums or is unreadable, except after a transient I/O error.
pub fn is_corrupt(pack: &Path) -> bool {
    match (compute_checksums(pack), read_stored_checksums(pack)) {
        (Ok(actual), Ok(expected)) => actual != expected,
        (Err(error), _) | (_, Err(error)) => !snapshot::has_transient_cause(&error),
    }
}

/// Returns the total size in bytes of `packs` and their indexes. A missing file counts as 0.
pub fn sum_file_sizes<P: AsRef<Path>>(packs: impl IntoIterator<Item = P>) -> u64 {
    packs
        .into_iter()
        .flat_map(|pack| ["pack", "idx"].map(|extension| pack.as_ref().with_extension(extension)))
        .filter_map(|path| fs::metadata(path).ok())
        .map(|metadata| metadata.len())
        .sum()
}

pub fn remove_packs(packs: &[PathBuf]) -> io::Result<()> {
    // All indexes are removed first, so that no pack stays visible after a pack that it depends on is deleted.
    for extension in ["idx", "pack", "crc", "tips"] {
        for pack in packs {
            remove_all(&pack.with_extension(extension))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Installs a 32-byte pack, in which every byte is `0xab`, into `dir`.
    fn install_test_pack(dir: &Path) -> PathBuf {
        fs::write(dir.join("new.pack"), [0xab; 32]).unwrap();
        fs::write(dir.join("new.idx"), "index").unwrap();
        install_packs(dir, dir).unwrap().remove(0)
    }

    #[test]
    fn installed_pack_is_named_after_trailer() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(install_test_pack(dir.path()), dir.path().join(format!("pack-{}.pack", "ab".repeat(20))));
    }

    #[test]
    fn unmodified_pack_is_not_corrupt() {
        let dir = tempfile::tempdir().unwrap();
        assert!(!is_corrupt(&install_test_pack(dir.path())));
    }

    #[test]
    fn pack_with_modified_index_is_corrupt() {
        let dir = tempfile::tempdir().unwrap();
        let pack = install_test_pack(dir.path());
        fs::write(pack.with_extension("idx"), "other").unwrap();

        assert!(is_corrupt(&pack));
    }

    #[test]
    fn pack_without_index_is_not_listed() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("partial.pack"), "").unwrap();

        assert!(list_indexed_packs(dir.path()).unwrap().is_empty());
    }

    #[test]
    fn checksums_are_stored_as_json_array() {
        assert_eq!(serde_json::to_string(&PackChecksums { pack: 1, index: 2 }).unwrap(), "[1,2]");
    }
}
