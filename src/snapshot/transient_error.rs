//! Recognizes transient I/O errors: resource exhaustion, or a fault of the local machine.
//!
//! Such an error is no evidence that a repository is corrupt, so it must not cause a mirror to be fetched again.

use std::{error::Error, io};

use rustix::io::Errno;

const TRANSIENT_ERRNOS: [Errno; 10] = [
    Errno::ACCESS,
    Errno::AGAIN,
    Errno::DQUOT,
    Errno::FBIG,
    Errno::IO,
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
    Errno::NOSPC,
    Errno::ROFS,
];

/// Fragments of the messages that glibc and git print for [`TRANSIENT_ERRNOS`].
const TRANSIENT_ERROR_MESSAGES: [&str; 10] = [
    "No space left",
    "Out of diskspace",
    "quota exceeded",
    "File too large",
    "Too many open files",
    "Cannot allocate memory",
    "Resource temporarily unavailable",
    "Input/output error",
    "Read-only file system",
    "Permission denied",
];

/// Returns true if `error`, or one of its causes, is an [`io::Error`] with a transient errno.
pub fn has_transient_cause(error: &(dyn Error + 'static)) -> bool {
    // `source()` skips the payload of an `io::Error`, and follows only one branch of a `gix::Error`.
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return has_transient_errno(error) || error.get_ref().is_some_and(|payload| has_transient_cause(payload));
    }
    if let Some(error) = error.downcast_ref::<gix::Error>() {
        return error.iter_errors().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(has_transient_errno);
    }
    error.source().is_some_and(has_transient_cause)
}

fn has_transient_errno(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| TRANSIENT_ERRNOS.contains(&errno))
}

/// Returns true if `message` describes a transient I/O error. This is for errors that exist only as text, such as git's
/// stderr. For an error value, use [`has_transient_cause`].
pub fn is_transient_error_message(message: &str) -> bool {
    TRANSIENT_ERROR_MESSAGES.iter().any(|fragment| message.contains(fragment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_disk_is_transient() {
        assert!(has_transient_cause(&io::Error::from(Errno::NOSPC)));
    }

    #[test]
    fn missing_file_is_not_transient() {
        assert!(!has_transient_cause(&io::Error::from(Errno::NOENT)));
    }

    #[test]
    fn errno_is_found_inside_wrapped_gix_error() {
        let gix_error = gix::Error::from_error(io::Error::from(Errno::MFILE));

        assert!(has_transient_cause(&io::Error::other(gix_error)));
    }

    #[test]
    fn has_transient_cause_ignores_message_text() {
        assert!(!has_transient_cause(&io::Error::other("invalid entry `No space left`")));
    }

    #[test]
    fn git_stderr_is_transient_for_full_disk_but_not_for_corrupt_pack() {
        assert!(is_transient_error_message("fatal: write error: No space left on device"));
        assert!(!is_transient_error_message("fatal: pack is corrupted (SHA1 mismatch)"));
    }
}
