//! Scans `work/`, packs the unpushed work and uploads it, as a checkpoint or as the pod's final report.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{restore::download_checkpoint, status_files};
use crate::{
    api::{ConditionStatus, MAX_BUNDLE_BYTES, SCRATCH_DIR, UnpushedWork},
    error::Failure,
    protocol::{CheckpointPurpose, Client, UploadRefusal, WorkUploadHeader},
    run_dir::{RunDir, RunDirWriter},
    unpushed::{PackLimits, ScanResult, Scanner, WorkBundle},
    util::fs::{remove_all, replace_via_unique_file},
};

/// The [`CheckpointRecord`] in the scratch directory. It tells a restarted sidecar which work is already uploaded.
const RECORD_FILE: &str = "checkpoint.json";
/// A copy of the last checkpoint's bundle in the scratch directory.
const BUNDLE_FILE: &str = "checkpoint.bundle";

const DEFAULT_LIMITS: PackLimits = PackLimits { total_bytes: MAX_BUNDLE_BYTES, untracked_bytes: MAX_BUNDLE_BYTES };

#[derive(Clone, Copy, PartialEq)]
pub enum UploadKind {
    /// A scheduled checkpoint, which the operator may defer.
    Periodic,
    /// A checkpoint of a terminating pod, which the operator does not defer.
    Urgent,
    /// The upload after the workload has exited, which is retried until the kubelet kills the sidecar.
    Final,
}

#[derive(Debug, PartialEq)]
pub enum UploadOutcome {
    Unchanged,
    Uploaded { bytes: usize },
    Deferred(Duration),
}

/// Identifies the work of the last checkpoint.
#[derive(Serialize, Deserialize)]
struct CheckpointRecord {
    fingerprint: String,
    commits_fingerprint: String,
}

/// The sequence numbers of the two uploads that follow the workload's end.
pub struct FinalSequenceNumbers {
    pub commits: i64,
    pub all_work: i64,
}

pub struct WorkUploader {
    operator: Client,
    run_dir: RunDir,
    /// True if the Run can be resumed, so an earlier pod may have uploaded a checkpoint.
    may_be_resumed: bool,
    next_sequence: AtomicI64,
    has_workload_ended: AtomicBool,
    /// Held while scanning and packing, because two concurrent scans would exceed the sidecar's memory limit.
    scan_lock: Mutex<()>,
    /// Held during a checkpoint, which reads and writes `RECORD_FILE` and `BUNDLE_FILE`.
    checkpoint_lock: Mutex<()>,
}

/// A scan's result, packed within `limits`.
pub struct PackedWork {
    scan: ScanResult,
    bundle: WorkBundle,
    limits: PackLimits,
    /// True if the operator lowered `limits` because of its storage budget.
    is_reduced: bool,
}

impl PackedWork {
    fn new(mut scan: ScanResult, limits: PackLimits) -> Self {
        let bundle = scan.pack(limits).unwrap_or_default();
        Self { scan, bundle, limits, is_reduced: false }
    }

    fn get_size_bytes(&self) -> usize {
        self.bundle.bundle.len() + self.bundle.patch.len()
    }

    /// Packs the scan again within the operator's limits. `total_bytes` includes the patch, which is dropped if
    /// necessary.
    fn repack_within_limits(self, total_bytes: usize, untracked_bytes: usize) -> Self {
        let limits = PackLimits { total_bytes: total_bytes.min(MAX_BUNDLE_BYTES), untracked_bytes };
        let mut reduced = Self { is_reduced: true, ..Self::new(self.scan, limits) };
        if reduced.get_size_bytes() > total_bytes {
            reduced.bundle.patch.clear();
        }
        reduced
    }

    fn build_header(&self, kind: UploadKind, sequence: i64) -> WorkUploadHeader {
        WorkUploadHeader {
            summary: self.build_summary(),
            bundle_bytes: self.bundle.bundle.len(),
            patch_bytes: self.bundle.patch.len(),
            base: self.bundle.base,
            is_checkpoint: kind != UploadKind::Final,
            sequence,
            is_deferrable: kind == UploadKind::Periodic,
            untracked_limit: Some(self.limits.untracked_bytes as u64),
        }
    }

    fn build_summary(&self) -> UnpushedWork {
        let mut summary = self.scan.summary.clone().into_sanitized();
        if self.is_reduced
            && let Some(first_omission) = summary.left_out.first_mut()
        {
            first_omission.insert_str(0, "(the storage budget for kept work is nearly exhausted) ");
        }
        summary
    }
}

impl WorkUploader {
    pub fn new(writer: &RunDirWriter<Client>) -> Self {
        // Sequence numbers start at the current time, so they keep increasing after a restart of the sidecar.
        let start_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            operator: writer.backend.clone(),
            run_dir: writer.run_dir.clone(),
            may_be_resumed: writer.is_durable,
            next_sequence: AtomicI64::new(start_time.as_millis() as i64),
            has_workload_ended: AtomicBool::new(false),
            scan_lock: Mutex::default(),
            checkpoint_lock: Mutex::default(),
        }
    }

    /// Removes the temporary files of a scan that a killed sidecar did not finish.
    pub fn clean_scratch_directory() -> io::Result<()> {
        for entry in fs::read_dir(SCRATCH_DIR)? {
            let entry = entry?;
            if entry.file_name() != RECORD_FILE && entry.file_name() != BUNDLE_FILE {
                remove_all(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Uploads the work if it differs from the last checkpoint.
    pub fn take_checkpoint(&self, kind: UploadKind) -> Result<UploadOutcome, Failure> {
        let _checkpoint_guard = self.checkpoint_lock.lock();

        // The number is taken before the check, so that no checkpoint gets a higher number than the final upload.
        let sequence = self.next_sequence.fetch_add(1, SeqCst);
        if self.has_workload_ended.load(SeqCst) {
            return Ok(UploadOutcome::Unchanged);
        }

        let packed_work = {
            let _scan_guard = self.scan_lock.lock();
            let scan = self.with_scanner(|scanner| scanner.scan())?;
            if !self.has_changed_since_checkpoint(&scan) {
                return Ok(UploadOutcome::Unchanged);
            }
            self.pack_scan(scan)?
        };
        self.upload(packed_work, kind, sequence)
    }

    fn has_changed_since_checkpoint(&self, scan: &ScanResult) -> bool {
        match (scan.summary.get_condition_status(), read_record()) {
            // A running workload can make the clone temporarily unreadable. The last checkpoint is retained.
            (ConditionStatus::Unknown, _) => false,
            (_, Some(record)) => record.fingerprint != scan.fingerprint(),
            (ConditionStatus::True, None) => true,
            (ConditionStatus::False, None) => self.may_be_resumed,
        }
    }

    /// Disables further checkpoints, and allocates the sequence numbers of the remaining uploads.
    pub fn begin_final_upload(&self) -> FinalSequenceNumbers {
        self.has_workload_ended.store(true, SeqCst);
        let commits = self.next_sequence.fetch_add(2, SeqCst);
        FinalSequenceNumbers { commits, all_work: commits + 1 }
    }

    /// Uploads a checkpoint of the commits, unless the last checkpoint has them. Does not scan the working tree.
    pub fn upload_commits(&self, sequence: i64) -> Result<UploadOutcome, Failure> {
        let _checkpoint_guard = self.checkpoint_lock.lock();
        let previous_bundle = fs::read(get_scratch_path(BUNDLE_FILE)).ok().filter(|bundle| !bundle.is_empty());
        let scan = self.with_scanner(|scanner| scanner.scan_commits(previous_bundle.as_deref()))?;

        let has_commits = scan.summary.commits > 0 || scan.summary.stashes > 0;
        let is_uploaded = read_record().is_some_and(|record| record.commits_fingerprint == scan.commits_fingerprint());
        if !has_commits || is_uploaded {
            return Ok(UploadOutcome::Unchanged);
        }
        self.upload(self.pack_scan(scan)?, UploadKind::Urgent, sequence)
    }

    /// Scans and packs the work after the workload has exited.
    pub fn pack_final_work(&self) -> Result<PackedWork, Failure> {
        let _scan_guard = self.scan_lock.lock();
        let scan = self.with_scanner(|scanner| scanner.scan())?;

        // If the operator is unavailable during the upload, it later reads this summary from the pod's status.
        status_files::write_termination_message(&scan.summary.clone().into_sanitized());
        self.pack_scan(scan)
    }

    /// If the clone is corrupt, the result embeds the previous checkpoint, because the upload replaces that checkpoint.
    fn pack_scan(&self, scan: ScanResult) -> Result<PackedWork, Failure> {
        let mut packed_work = PackedWork::new(scan, DEFAULT_LIMITS);
        if packed_work.scan.is_damaged()
            && let Some(previous_bundle) = self.read_previous_bundle()?
        {
            packed_work.scan.embed_previous_checkpoint(&previous_bundle);
            packed_work = PackedWork::new(packed_work.scan, DEFAULT_LIMITS);
        }
        Ok(packed_work)
    }

    fn read_previous_bundle(&self) -> Result<Option<Vec<u8>>, Failure> {
        match fs::read(get_scratch_path(BUNDLE_FILE)) {
            Ok(bundle) if bundle.is_empty() => Ok(None),
            Ok(bundle) => Ok(Some(bundle)),
            // A power loss can corrupt the clone on a persistent volume. Only the operator has the earlier pod's
            // checkpoint.
            Err(_) if self.may_be_resumed => download_checkpoint(&self.operator, CheckpointPurpose::Embed),
            Err(_) => Ok(None),
        }
    }

    /// Uploads `packed_work`, and repacks it whenever the operator responds with lower limits.
    pub fn upload(
        &self,
        mut packed_work: PackedWork,
        kind: UploadKind,
        sequence: i64,
    ) -> Result<UploadOutcome, Failure> {
        let retry_timeout = if kind == UploadKind::Final { Duration::MAX } else { Duration::ZERO };
        loop {
            let header = packed_work.build_header(kind, sequence);
            let WorkBundle { bundle, patch, .. } = &packed_work.bundle;

            match self.operator.upload(&header, &[bundle, patch], retry_timeout)? {
                None => break,
                Some(UploadRefusal::Defer { seconds }) => {
                    return Ok(UploadOutcome::Deferred(Duration::from_secs(seconds)));
                }
                Some(UploadRefusal::Reduce { total_bytes, untracked_bytes }) => {
                    packed_work = packed_work.repack_within_limits(total_bytes as usize, untracked_bytes as usize);
                }
            }
        }

        if kind != UploadKind::Final {
            write_record(&packed_work)?;
        }
        Ok(UploadOutcome::Uploaded { bytes: packed_work.get_size_bytes() })
    }

    fn with_scanner(&self, scan: impl FnOnce(Scanner) -> ScanResult) -> Result<ScanResult, Failure> {
        let start_commit = self.run_dir.read_state()?.and_then(|state| state.work.commit);
        Ok(scan(Scanner {
            work_dir: &self.run_dir.get_work_dir(),
            start_commit,
            scratch_dir: Path::new(SCRATCH_DIR),
            exclude_patterns: &[],
        }))
    }
}

fn get_scratch_path(name: &str) -> PathBuf {
    Path::new(SCRATCH_DIR).join(name)
}

fn read_record() -> Option<CheckpointRecord> {
    let json = fs::read(get_scratch_path(RECORD_FILE)).ok()?;
    serde_json::from_slice(&json).ok()
}

fn write_record(packed_work: &PackedWork) -> io::Result<()> {
    let record = CheckpointRecord {
        fingerprint: packed_work.scan.fingerprint(),
        commits_fingerprint: packed_work.scan.commits_fingerprint(),
    };

    // If tracked work could not be packed at all, the operator may retain the previous bundle, so the local copy stays
    // too.
    let is_previous_bundle_retained = packed_work.bundle.bundle.is_empty() && packed_work.scan.summary.tracked_left_out;
    if !is_previous_bundle_retained {
        // The write is atomic, because the final scan may read the file concurrently.
        replace_via_unique_file(&get_scratch_path(BUNDLE_FILE), 0o600, |file| {
            file.write_all(&packed_work.bundle.bundle)
        })?;
    }

    fs::write(get_scratch_path(RECORD_FILE), serde_json::to_vec(&record)?)
}
