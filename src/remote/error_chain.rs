//! Walks the sources of an error, including errors that are wrapped in an `io::Error`.

use std::{error::Error, io};

use crate::error::Failure;

/// Iterates over `error` and its sources, outermost first. Stops at a [`Failure`].
pub fn iter_error_chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| get_source(error))
}

/// Returns the message of the innermost source of `error`.
pub fn format_root_cause(error: &(dyn Error + 'static)) -> String {
    iter_error_chain(error).last().unwrap_or(error).to_string()
}

fn get_source<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    // A failure's message already describes its source, and may have been sanitized.
    if error.is::<Failure>() {
        return None;
    }

    // `io::Error::source` skips the wrapped error, and returns that error's source.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped_error) => Some(wrapped_error),
        None => error.source(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    #[test]
    fn iter_error_chain_yields_error_wrapped_in_io_errors() {
        let error = io::Error::other(io::Error::other(Reason::TlsFailed.with_message("expired")));
        let failure = iter_error_chain(&error).find_map(|source| source.downcast_ref::<Failure>());

        assert_eq!(failure.unwrap().reason, Reason::TlsFailed);
    }
}
