//! A parallel map over an iterator, on scoped threads.

use std::{num::NonZero, sync::LazyLock, thread};

use parking_lot::Mutex;

/// Returns the number of threads that write or remove one directory tree. More than four threads only contend for the
/// file system, and each thread needs a buffer.
pub fn get_writer_thread_count() -> usize {
    static CORE_COUNT: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

    CORE_COUNT.clamp(2, 4)
}

/// Runs `job` on each item, and returns the results in the order of `items`. Uses at most `max_threads` threads,
/// including the calling thread.
pub fn map_parallel<I, R>(max_threads: usize, items: I, job: impl Fn(I::Item) -> R + Sync) -> Vec<R>
where
    I: IntoIterator<IntoIter: Send>,
    R: Send,
{
    let items = items.into_iter().enumerate();
    let (_, max_item_count) = items.size_hint();
    let thread_count = max_item_count.map_or(max_threads, |item_count| item_count.min(max_threads));

    let queue = Mutex::new(items);
    let results = Mutex::new(Vec::new());
    // The closure releases the lock on return. In the loop's condition, the guard would live until the job has ended.
    let take_next_item = || queue.lock().next();
    let run_worker = || {
        while let Some((index, item)) = take_next_item() {
            let result = job(item);
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread_count {
            scope.spawn(run_worker);
        }
        run_worker();
    });

    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_parallel_returns_results_in_item_order() {
        let expected: Vec<u32> = (0..1000).map(|number| number * 2).collect();

        assert_eq!(map_parallel(4, 0..1000_u32, |number| number * 2), expected);
    }

    #[test]
    fn map_parallel_runs_single_item_on_calling_thread() {
        assert_eq!(map_parallel(4, [()], |()| thread::current().id()), [thread::current().id()]);
    }
}
