//! Raises the open-file limit of a server process. containerd 2 and CRI-O start containers with a soft limit of 1,024,
//! which a burst of Runs exhausts for every namespace.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cli::output::print_note;

/// Linux's default for `fs.nr_open`. Child processes inherit the limit, and some loop over every possible descriptor.
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Raises the soft limit to the hard limit, which needs no privilege. A failure is reported and is not fatal.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let Some(soft_limit) = get_raised_soft_limit(&limit) else { return };

    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(soft_limit), ..limit }) {
        print_note(format_args!("could not raise RLIMIT_NOFILE to {soft_limit}: {error}"));
    }
}

/// Returns `None` if the soft limit is already at least the hard limit or `MAX_OPEN_FILES`.
fn get_raised_soft_limit(limit: &Rlimit) -> Option<u64> {
    let target = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    (limit.current? < target).then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soft_limit_rises_to_hard_limit() {
        assert_eq!(get_raised_soft_limit(&Rlimit { current: Some(1024), maximum: Some(524_288) }), Some(524_288));
    }

    #[test]
    fn soft_limit_is_capped_below_large_hard_limit() {
        for maximum in [Some(1 << 30), None] {
            assert_eq!(get_raised_soft_limit(&Rlimit { current: Some(1024), maximum }), Some(MAX_OPEN_FILES));
        }
    }

    #[test]
    fn soft_limit_is_never_lowered() {
        assert_eq!(get_raised_soft_limit(&Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) }), None);
    }
}
