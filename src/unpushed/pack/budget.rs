//! Tracks the space that remains in a bundle. All repositories in the bundle share one budget.

use std::cell::Cell;

use crate::unpushed::report::OmissionCause;

/// After this much input has been compressed and then did not fit, an object is tried only if it fits uncompressed.
const MAX_WASTED_BYTES: usize = 32 << 20;

pub struct SizeBudget {
    remaining_bytes: Cell<usize>,
    wasted_bytes: Cell<usize>,
}

impl SizeBudget {
    pub fn new(total_bytes: usize) -> Self {
        Self { remaining_bytes: total_bytes.into(), wasted_bytes: 0.into() }
    }

    pub fn remaining_bytes(&self) -> usize {
        self.remaining_bytes.get()
    }

    pub fn reserve_bytes(&self, size: usize) -> Result<(), OmissionCause> {
        let remaining_bytes = self.remaining_bytes().checked_sub(size).ok_or(OmissionCause::SizeLimit)?;
        self.remaining_bytes.set(remaining_bytes);
        Ok(())
    }

    pub fn release_bytes(&self, size: usize) {
        self.remaining_bytes.set(self.remaining_bytes().saturating_add(size));
    }

    /// Calls `action` with at most `max_bytes` of the budget available.
    pub fn with_limit<T>(&self, max_bytes: usize, action: impl FnOnce() -> T) -> T {
        let withheld_bytes = self.remaining_bytes().saturating_sub(max_bytes);
        self.remaining_bytes.set(self.remaining_bytes() - withheld_bytes);
        let result = action();
        self.release_bytes(withheld_bytes);
        result
    }

    pub fn record_wasted_bytes(&self, input_bytes: usize) {
        self.wasted_bytes.set(self.wasted_bytes.get() + input_bytes);
    }

    /// Returns false if an object of `size` bytes should be rejected without compressing it.
    pub fn may_fit(&self, size: u64) -> bool {
        self.wasted_bytes.get() < MAX_WASTED_BYTES || size <= self.remaining_bytes() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservation_over_budget_fails_and_reserves_nothing() {
        let budget = SizeBudget::new(10);

        assert_eq!(budget.reserve_bytes(11), Err(OmissionCause::SizeLimit));
        assert_eq!(budget.remaining_bytes(), 10);
    }

    #[test]
    fn with_limit_restores_withheld_bytes_and_keeps_reservations() {
        let budget = SizeBudget::new(10);

        budget.with_limit(4, || {
            assert_eq!(budget.remaining_bytes(), 4);
            budget.reserve_bytes(3).unwrap();
        });

        assert_eq!(budget.remaining_bytes(), 7);
    }

    #[test]
    fn oversized_object_may_fit_only_until_waste_limit() {
        let budget = SizeBudget::new(10);
        assert!(budget.may_fit(11));

        budget.record_wasted_bytes(MAX_WASTED_BYTES);

        assert!(!budget.may_fit(11));
    }
}
