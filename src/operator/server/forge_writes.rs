//! Counts a Run's forge writes in its status. Each update is conditional on the version that was checked, so the limit
//! holds across concurrent requests and across replicas.

use kube::ResourceExt;

use super::auth::{self, AuthorizedPod};
use crate::{
    error::Failure,
    k8s::to_unavailable_failure,
    launch::{ForgeWriteCounter, check_forge_write_count},
    operator::{
        context::Operator,
        controllers::run::{RunEvent, apply_events},
    },
};

pub struct StatusWriteCounter<'a> {
    pub operator: &'a Operator,
    pub caller: &'a AuthorizedPod,
}

impl StatusWriteCounter<'_> {
    /// Records `event` if `check_count` accepts the current count. Retries on a conflict.
    async fn update_count(&self, event: RunEvent, check_count: fn(u32) -> Result<(), Failure>) -> Result<(), Failure> {
        loop {
            let run = auth::authorize_pod(self.operator, self.caller.identity.clone()).await?.run;
            let write_count = run.status.as_ref().and_then(|status| status.forge_writes).unwrap_or(0);
            check_count(write_count.unsigned_abs())?;

            match apply_events(self.operator, run, std::slice::from_ref(&event)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return result.map(drop).map_err(to_unavailable_failure),
            }
        }
    }
}

impl ForgeWriteCounter for StatusWriteCounter<'_> {
    async fn reserve_write(&self) -> Result<(), Failure> {
        self.update_count(RunEvent::ForgeWriteReserved, check_forge_write_count).await
    }

    async fn release_write(&self) {
        if let Err(failure) = self.update_count(RunEvent::ForgeWriteReleased, |_| Ok(())).await {
            let run = self.caller.run.name_any();
            tracing::warn!(run, cause = failure.message, "could not release a forge write reservation");
        }
    }
}
