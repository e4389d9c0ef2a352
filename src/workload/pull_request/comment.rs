//! Posts comments. Each attempt is recorded until its outcome is known, so that the next comment with the same text
//! is recognized as a retry.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::client::ForgeClient;
use crate::{
    error::{Failure, Reason},
    protocol::{CommentAttempt, CommentResponse, PullRequestSelector, requests::CreateComment},
    util::{
        fs::remove_all,
        hash::{compute_fingerprint, encode_hex},
    },
};

/// A git-ignored directory in `work/`.
const ATTEMPTS_DIR: &str = ".vitrine/comments";
/// After this time, the same text is a new comment and not a retry.
const RETRY_WINDOW: Duration = Duration::from_mins(10);

impl ForgeClient {
    /// Posts `body` in the thread `reply_to`, or else as a top-level comment.
    pub fn create_comment(
        &self,
        pull_request: PullRequestSelector,
        body: String,
        reply_to: Option<String>,
    ) -> Result<CommentResponse, Failure> {
        let target = format!("{pull_request:?} {reply_to:?}");
        let record = AttemptRecord::open_or_create(&self.run_dir.get_work_dir(), &target, &body)?;
        let attempt = CommentAttempt {
            idempotency_key: record.idempotency_key.clone(),
            unconfirmed_age_seconds: record.unconfirmed_age.map(|age| age.as_secs()),
            last_pushed_commit: self.list_pushes().first().map(|push| push.commit),
        };
        let result = self.send_request(CreateComment { pull_request, body, reply_to, attempt });

        // If the record is not updated, the next attempt is only treated as a retry.
        let _ = record.close(result.as_ref().err());
        result
    }
}

/// A file whose content is the idempotency key, and whose modification time is that of the latest attempt.
struct AttemptRecord {
    path: PathBuf,
    idempotency_key: String,
    /// The age of the earlier attempt, if this attempt is a retry.
    unconfirmed_age: Option<Duration>,
}

impl AttemptRecord {
    /// Opens the record of a recent unconfirmed attempt to post `body` at `target`, or else creates a record.
    fn open_or_create(work_dir: &Path, target: &str, body: &str) -> io::Result<Self> {
        let directory = work_dir.join(ATTEMPTS_DIR);
        fs::create_dir_all(&directory)?;
        let path = directory.join(encode_hex(&compute_fingerprint([target, body].map(str::as_bytes))));

        let modified_at = fs::metadata(&path).and_then(|metadata| metadata.modified()).ok();
        let unconfirmed_age =
            modified_at.map(|time| time.elapsed().unwrap_or_default()).filter(|age| *age < RETRY_WINDOW);
        let idempotency_key = match unconfirmed_age {
            Some(_) => fs::read_to_string(&path)?,
            None => encode_hex(&rand::random::<[u8; 16]>()),
        };

        fs::write(&path, &idempotency_key)?;
        Ok(Self { path, idempotency_key, unconfirmed_age })
    }

    /// Deletes the record, unless the comment may have been posted although the request ended with `failure`.
    fn close(self, failure: Option<&Failure>) -> io::Result<()> {
        use Reason::{OperatorUnavailable, RemoteError, RemoteTimeout, TransferFailed};

        let is_retry = self.unconfirmed_age.is_some();
        match failure.map(|failure| failure.reason) {
            Some(RemoteError | RemoteTimeout | OperatorUnavailable | TransferFailed) => {
                File::open(&self.path)?.set_modified(SystemTime::now())
            }
            Some(_) if is_retry => Ok(()),
            _ => remove_all(&self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns true if the attempt that follows attempts with `outcomes` is a retry of the first.
    fn is_retry_after(outcomes: &[Option<Reason>]) -> bool {
        let work_dir = tempfile::tempdir().unwrap();
        let open_record = || AttemptRecord::open_or_create(work_dir.path(), "7", "Done").unwrap();

        let mut keys = Vec::new();
        for outcome in outcomes {
            let record = open_record();
            keys.push(record.idempotency_key.clone());
            record.close(outcome.map(|reason| reason.with_message("failed")).as_ref()).unwrap();
        }
        open_record().idempotency_key == keys[0]
    }

    #[test]
    fn attempt_after_known_outcome_is_new_comment() {
        assert!(!is_retry_after(&[None]));
        assert!(!is_retry_after(&[Some(Reason::ForgeRefused)]));
        assert!(!is_retry_after(&[Some(Reason::RemoteTimeout), None]));
    }

    #[test]
    fn attempt_after_retry_window_is_new_comment() {
        let work_dir = tempfile::tempdir().unwrap();
        let first = AttemptRecord::open_or_create(work_dir.path(), "7", "Done").unwrap();
        File::open(&first.path).unwrap().set_modified(SystemTime::now() - RETRY_WINDOW).unwrap();

        let second = AttemptRecord::open_or_create(work_dir.path(), "7", "Done").unwrap();

        assert_ne!(second.idempotency_key, first.idempotency_key);
    }

    #[test]
    fn attempt_after_unknown_outcome_is_retry() {
        assert!(is_retry_after(&[Some(Reason::RemoteTimeout)]));
        assert!(is_retry_after(&[Some(Reason::RemoteTimeout), Some(Reason::RateLimited)]));
    }
}
