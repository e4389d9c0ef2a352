//! A mirror's cache of Git LFS objects. An object is added only if its size and SHA-256 match its pointer.

use std::{
    fs::{self, File},
    io::{self, BufReader, Write},
    path::PathBuf,
    sync::Arc,
};

use crate::{
    error::{Failure, Reason},
    git::{GitService, LfsPointer, VerifyingWriter},
    mirror::store::TEMP_PREFIX,
    remote::{LfsClient, Remote, Spool, TaskContext},
    util::parallel::map_parallel,
};

const MAX_PARALLEL_DOWNLOADS: usize = 8;
const BUFFER_BYTES: usize = 256 << 10;
const SHORT_OID_LENGTH: usize = 12;

pub struct LfsCache {
    pub dir: PathBuf,
}

pub struct LfsDownloadError {
    /// `None` if the failure is not specific to one object.
    pub object: Option<LfsPointer>,
    pub failure: Failure,
}

impl From<Failure> for LfsDownloadError {
    fn from(failure: Failure) -> Self {
        Self { object: None, failure }
    }
}

/// Prefixes the message of `failure` with the abbreviated id of `object`.
pub fn add_object_context(object: &LfsPointer, failure: Failure) -> Failure {
    failure.context(format!("LFS object {}", &object.oid.as_str()[..SHORT_OID_LENGTH]))
}

/// Fails if `size_bytes` exceeds the `max_fetch_bytes` setting.
pub fn check_transfer_size(task: &TaskContext, size_bytes: u64) -> Result<(), Failure> {
    let max_bytes = task.remote_context.settings.max_fetch_bytes;
    if size_bytes > max_bytes {
        return Err(Reason::LimitExceeded.with_message(format!(
            "{size_bytes} bytes of LFS content are over the limit of {max_bytes} (limits.fetchBytes, --max-fetch-bytes)"
        )));
    }
    Ok(())
}

impl LfsCache {
    pub fn get_object_path(&self, object: &LfsPointer) -> PathBuf {
        self.dir.join(object.oid.as_str())
    }

    /// Returns true if the cache has a file of the right size for `object`. Does not verify the content.
    pub fn contains(&self, object: &LfsPointer) -> bool {
        fs::metadata(self.get_object_path(object)).is_ok_and(|metadata| metadata.len() == object.size)
    }

    /// Copies `object` to `output`. If the content does not match the pointer, deletes the file and returns false.
    pub fn copy_and_verify_object(&self, object: &LfsPointer, output: impl Write) -> io::Result<bool> {
        let path = self.get_object_path(object);
        let mut writer = VerifyingWriter::new(output);
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, File::open(&path)?), &mut writer)?;
        writer.flush()?;

        let is_valid = writer.matches_pointer(object);
        if !is_valid {
            fs::remove_file(path)?;
        }
        Ok(is_valid)
    }

    /// Adds `object`, whose bytes `write_content` supplies. `on_verified` receives the verified content, and the object
    /// is added only if `on_verified` succeeds.
    pub fn insert(
        &self,
        task: &TaskContext,
        object: &LfsPointer,
        write_content: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
        on_verified: impl FnOnce(&Spool) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        fs::create_dir_all(&self.dir)?;
        let mirror_dir = self.dir.parent().unwrap_or(&self.dir);
        let (file, temp_path) = tempfile::Builder::new().prefix(TEMP_PREFIX).tempfile_in(mirror_dir)?.into_parts();

        let mut writer = VerifyingWriter::new(Spool::from_file(file, task));
        write_content(&mut writer)?;
        if !writer.matches_pointer(object) {
            let message = "the received content does not match the pointer's size and digest";
            return Err(Reason::RemoteError.with_message(message));
        }

        on_verified(&writer.inner)?;
        Ok(temp_path.persist(self.get_object_path(object)).map_err(io::Error::from)?)
    }

    /// Downloads each of `objects` that the cache lacks.
    pub fn download_missing_objects(
        &self,
        task: &TaskContext,
        remote: &Arc<Remote>,
        objects: &[LfsPointer],
    ) -> Result<(), LfsDownloadError> {
        let missing_objects: Vec<_> = objects.iter().filter(|object| !self.contains(object)).cloned().collect();
        let total_bytes = missing_objects.iter().map(|object| object.size).fold(0, u64::saturating_add);
        check_transfer_size(task, total_bytes)?;

        for batch in missing_objects.chunks(LfsClient::MAX_BATCH_SIZE) {
            self.download_batch(task, remote, batch)?;
        }
        Ok(())
    }

    fn download_batch(
        &self,
        task: &TaskContext,
        remote: &Arc<Remote>,
        batch: &[LfsPointer],
    ) -> Result<(), LfsDownloadError> {
        // Each batch gets a new client, because the token that an SSH remote issues expires.
        let client = LfsClient::open(task, remote, GitService::Fetch)?;

        let mut batch_actions = Vec::new();
        for (result, object) in client.request_batch_actions(batch)?.into_iter().zip(batch) {
            batch_actions.push(result.map_err(|failure| LfsDownloadError { object: Some(object.clone()), failure })?);
        }

        let results = map_parallel(MAX_PARALLEL_DOWNLOADS, batch_actions, |actions| {
            let object = actions.object.clone();
            let result = self.insert(task, &object, |output| client.download(actions, output), |_| Ok(()));
            result.map_err(|failure| LfsDownloadError { object: Some(object), failure })
        });
        results.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SHA-256 of `abc`.
    const OID: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    fn build_pointer() -> LfsPointer {
        LfsPointer { oid: OID.to_owned().try_into().unwrap(), size: 3 }
    }

    fn create_cache(dir: &tempfile::TempDir, object_content: &str) -> LfsCache {
        fs::write(dir.path().join(OID), object_content).unwrap();
        LfsCache { dir: dir.path().into() }
    }

    #[test]
    fn valid_object_is_copied() {
        let dir = tempfile::tempdir().unwrap();
        let mut output = Vec::new();

        assert!(create_cache(&dir, "abc").copy_and_verify_object(&build_pointer(), &mut output).unwrap());
        assert_eq!(output, b"abc");
    }

    #[test]
    fn corrupt_object_is_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let cache = create_cache(&dir, "xyz");

        assert!(!cache.copy_and_verify_object(&build_pointer(), io::sink()).unwrap());
        assert!(!cache.contains(&build_pointer()));
    }

    #[test]
    fn truncated_object_counts_as_missing() {
        let dir = tempfile::tempdir().unwrap();
        assert!(!create_cache(&dir, "ab").contains(&build_pointer()));
    }
}
