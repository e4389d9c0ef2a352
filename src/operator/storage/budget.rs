//! The storage budget: how many bytes of kept work and logs a Run may store.
//!
//! Build output is usually untracked, so large untracked content may use only the first half of each budget. The
//! second half stays available for commits and tracked files.

/// Untracked content up to this size is treated as source, since new source files are untracked too.
pub const SMALL_UNTRACKED_BYTES: u64 = 256 << 10;

/// The number of bytes that each namespace may store even when the total budget is exhausted.
const MIN_NAMESPACE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct StorageBudget {
    pub namespace_bytes: u64,
    pub total_bytes: u64,
}

/// The number of bytes that are already stored, excluding the bytes that the current upload replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StorageUsage {
    pub namespace_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContentClass {
    /// Commits, tracked files, and at most [`SMALL_UNTRACKED_BYTES`] of other content.
    Source,
    /// A log, or work that may have more than [`SMALL_UNTRACKED_BYTES`] of untracked content.
    Output,
}

impl StorageBudget {
    pub fn get_available_bytes(self, usage: StorageUsage, class: ContentClass) -> u64 {
        match class {
            ContentClass::Output => {
                let namespace_free_bytes = (self.namespace_bytes / 2).saturating_sub(usage.namespace_bytes);
                let total_free_bytes = (self.total_bytes / 2).saturating_sub(usage.total_bytes);
                namespace_free_bytes.min(total_free_bytes)
            }
            ContentClass::Source => {
                let namespace_free_bytes = self.namespace_bytes.saturating_sub(usage.namespace_bytes);
                let total_free_bytes = self.total_bytes.saturating_sub(usage.total_bytes);
                let guaranteed_free_bytes = MIN_NAMESPACE_BYTES.saturating_sub(usage.namespace_bytes);
                namespace_free_bytes.min(total_free_bytes.max(guaranteed_free_bytes))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const BUDGET: StorageBudget = StorageBudget { namespace_bytes: 64 * MIB, total_bytes: 512 * MIB };

    fn get_available_mib(namespace_mib: u64, total_mib: u64, class: ContentClass) -> u64 {
        let usage = StorageUsage { namespace_bytes: namespace_mib * MIB, total_bytes: total_mib * MIB };
        BUDGET.get_available_bytes(usage, class) / MIB
    }

    #[test]
    fn output_is_limited_to_half_of_each_budget() {
        assert_eq!(get_available_mib(30, 30, ContentClass::Output), 2);
        assert_eq!(get_available_mib(40, 40, ContentClass::Output), 0);
        assert_eq!(get_available_mib(0, 255, ContentClass::Output), 1);
    }

    #[test]
    fn source_may_use_all_of_each_budget() {
        assert_eq!(get_available_mib(40, 40, ContentClass::Source), 24);
        assert_eq!(get_available_mib(64, 64, ContentClass::Source), 0);
        assert_eq!(get_available_mib(10, 509, ContentClass::Source), 3);
    }

    #[test]
    fn namespace_gets_minimum_when_total_budget_is_exhausted() {
        assert_eq!(get_available_mib(0, 600, ContentClass::Source), 1);
        assert_eq!(get_available_mib(1, 600, ContentClass::Source), 0);
    }
}
