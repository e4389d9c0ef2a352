//! The failure for an error in the last steps of a clone: writing its index, or running its checkout filters.

use crate::{
    error::{Failure, Reason},
    util::text,
};

pub fn build_clone_failure(cause: impl std::fmt::Display) -> Failure {
    let cause = text::to_single_line(&cause.to_string());
    Reason::SetupFailed.with_message(format!("could not complete the clone in work/: {cause}"))
}
