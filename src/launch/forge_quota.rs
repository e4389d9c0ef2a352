//! Limits the number of a Run's writes to its forge. Each write is counted before it is sent, so concurrent calls
//! cannot exceed the limit.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::error::{Failure, Reason};

/// GitHub allows one account 500 writes an hour, and many Runs share an account.
const MAX_FORGE_WRITES: u32 = 50;

/// Counts one Run's writes.
pub trait ForgeWriteCounter: Sync {
    /// Atomically checks the count with [`check_forge_write_count`] and increments it.
    fn reserve_write(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Decrements the count after a call that wrote nothing.
    fn release_write(&self) -> impl Future<Output = ()> + Send;
}

/// Fails if a Run that has made `write_count` writes may not make another write.
pub fn check_forge_write_count(write_count: u32) -> Result<(), Failure> {
    if write_count >= MAX_FORGE_WRITES {
        let message = format!("this Run has reached its limit of {MAX_FORGE_WRITES} writes to the forge");
        return Err(Reason::LimitExceeded.with_message(message));
    }
    Ok(())
}

/// Awaits `write` under a reservation, which is released unless the forge has or may have performed the write.
pub(super) async fn write_with_reservation<T>(
    counter: &impl ForgeWriteCounter,
    write: impl Future<Output = Result<T, Failure>>,
    has_written: impl FnOnce(&T) -> bool,
) -> Result<T, Failure> {
    counter.reserve_write().await?;
    let result = write.await;

    let may_have_written = match &result {
        Ok(response) => has_written(response),
        Err(failure) => matches!(failure.reason, Reason::RemoteError | Reason::RemoteTimeout),
    };
    if !may_have_written {
        counter.release_write().await;
    }
    result
}

/// An in-memory counter for the host runner, where a single process serves the Run.
impl ForgeWriteCounter for AtomicU32 {
    async fn reserve_write(&self) -> Result<(), Failure> {
        let mut count = self.load(Relaxed);
        loop {
            check_forge_write_count(count)?;
            match self.compare_exchange(count, count + 1, Relaxed, Relaxed) {
                Ok(_) => return Ok(()),
                Err(current_count) => count = current_count,
            }
        }
    }

    async fn release_write(&self) {
        self.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    async fn count_writes_after(result: Result<bool, Failure>) -> u32 {
        let counter = AtomicU32::new(0);
        let _ = write_with_reservation(&counter, async { result }, |created| *created).await;
        counter.into_inner()
    }

    #[tokio::test]
    async fn concurrent_writes_stop_at_limit() {
        let counter = AtomicU32::new(0);
        let write = async || {
            tokio::task::yield_now().await;
            Ok(())
        };
        let results = join_all((0..80).map(|_| write_with_reservation(&counter, write(), |()| true))).await;

        assert_eq!(results.iter().flatten().count(), 50);
    }

    #[tokio::test]
    async fn duplicate_write_is_not_counted() {
        assert_eq!(count_writes_after(Ok(false)).await, 0);
    }

    #[tokio::test]
    async fn rejected_write_is_not_counted() {
        assert_eq!(count_writes_after(Err(Reason::ForgeRefused.with_message("403"))).await, 0);
    }

    #[tokio::test]
    async fn write_with_unknown_outcome_is_counted() {
        assert_eq!(count_writes_after(Err(Reason::RemoteTimeout.with_message("no response"))).await, 1);
    }
}
