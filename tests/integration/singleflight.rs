//! `SingleFlight`, which lets concurrent Runs share one request to a remote.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use vitrine::remote::SingleFlight;

#[tokio::test]
async fn caller_shares_only_request_that_starts_after_its_call() {
    let singleflight = SingleFlight::new(Duration::ZERO);
    let started_count = Arc::new(AtomicUsize::new(0));
    let semaphore = Arc::new(Semaphore::new(0));

    // Each request blocks until `semaphore` has a permit, and returns its own index.
    let send_request = || {
        let started_count = started_count.clone();
        let semaphore = semaphore.clone();
        singleflight.run("lib", async move {
            let request_index = started_count.fetch_add(1, SeqCst);
            drop(semaphore.acquire().await);
            Ok(request_index)
        })
    };
    let later_callers = async {
        while started_count.load(SeqCst) == 0 {
            tokio::task::yield_now().await;
        }
        let unblock_requests = async { semaphore.add_permits(1) };
        tokio::join!(send_request(), send_request(), send_request(), unblock_requests)
    };

    let (first_result, later_results) = tokio::join!(send_request(), later_callers);

    assert_eq!(first_result, Ok(0));
    assert_eq!(later_results, (Ok(1), Ok(1), Ok(1), ()));
}

#[tokio::test]
async fn request_is_cancelled_when_its_last_caller_is_dropped() {
    let singleflight = SingleFlight::<_, ()>::new(Duration::ZERO);
    let (sender, receiver) = oneshot::channel::<()>();
    let pending_request = singleflight.run("lib", async move {
        let _sender = sender;
        std::future::pending().await
    });

    assert!(timeout(Duration::from_millis(10), pending_request).await.is_err());

    let received = timeout(Duration::from_secs(120), receiver).await.expect("the request was not cancelled");
    assert!(received.is_err());
}
