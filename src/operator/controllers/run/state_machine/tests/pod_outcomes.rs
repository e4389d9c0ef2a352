//! A table of pod states and the Run phases that they lead to.
//!
//! Each case is tested with and without a claim, on a first start and on a resumption, and with each kind of injected
//! container.

use serde_json::{Value, json};

use super::harness::*;
use crate::{
    api::{INIT_CONTAINER, Phase, Run, SIDECAR_CONTAINER, UnpushedWork},
    error::{FailureOrigin, Reason},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum RunVariant {
    WithoutClaim,
    WithClaim,
    /// A Run with a claim that was parked, and was resumed at second 0.
    Resumed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ExpectedOutcome {
    Starting,
    Running,
    Succeeded,
    /// A failure of the workload itself, which fails any Run.
    Failed(Reason),
    /// Parks a Run with a claim, and fails a Run without a claim.
    Lost(Reason, FailureOrigin),
    /// Parks a resumed Run, and refuses any other Run.
    Unstarted(Reason, FailureOrigin),
}

struct TestCase {
    description: &'static str,
    template_init_containers: &'static [&'static str],
    /// Receives a pod whose setup finished at second 5.
    mutate_pod: fn(&mut Value),
    elapsed_seconds: i64,
    expected_outcome: ExpectedOutcome,
}

impl ExpectedOutcome {
    fn get_phase(self, variant: RunVariant) -> Phase {
        match self {
            Self::Starting => Phase::Starting,
            Self::Running => Phase::Running,
            Self::Succeeded => Phase::Succeeded,
            Self::Failed(_) => Phase::Failed,
            Self::Lost(..) if variant == RunVariant::WithoutClaim => Phase::Failed,
            Self::Lost(..) => Phase::Suspended,
            Self::Unstarted(..) if variant == RunVariant::Resumed => Phase::Suspended,
            Self::Unstarted(..) => Phase::Refused,
        }
    }

    fn get_reason_and_origin(self) -> Option<(Reason, FailureOrigin)> {
        match self {
            Self::Starting | Self::Running | Self::Succeeded => None,
            Self::Failed(reason) => Some((reason, FailureOrigin::Workload)),
            Self::Lost(reason, origin) | Self::Unstarted(reason, origin) => Some((reason, origin)),
        }
    }
}

impl TestCase {
    fn with_init_containers(self, template_init_containers: &'static [&'static str]) -> Self {
        Self { template_init_containers, ..self }
    }
}

fn make_case(
    description: &'static str,
    elapsed_seconds: i64,
    expected_outcome: ExpectedOutcome,
    mutate_pod: fn(&mut Value),
) -> TestCase {
    TestCase { description, template_init_containers: &[], mutate_pod, elapsed_seconds, expected_outcome }
}

fn make_run_variant(variant: RunVariant, template_init_containers: &[&str]) -> Run {
    let volume = if variant == RunVariant::WithoutClaim { RunVolume::EmptyDir } else { RunVolume::Claim };
    let mut run = with_admitted_pod(make_run(volume, template_init_containers));

    if variant == RunVariant::Resumed {
        let status = run.status.as_mut().unwrap();
        status.start_time = Some(make_timestamp(-100));
        status.attempt.resume_time = Some(make_timestamp(0));
    }
    run
}

fn mark_setup_running(pod: &mut Value) {
    set_container_state(pod, INIT_CONTAINER, make_running_state(2));
}

fn evict_pod(pod: &mut Value, message: &str) {
    set_main_state(pod, make_running_state(6));
    fail_pod(pod, make_terminated_state(137, "Error", 9));
    pod["status"]["reason"] = json!("Evicted");
    pod["status"]["message"] = json!(message);
}

fn restart_container(pod: &mut Value, name: &str, last_state: Value, state: Value) {
    let container = iter_container_statuses(pod).find(|container| container["name"] == name).unwrap();
    container["restartCount"] = json!(1);
    container["lastState"] = last_state;
    container["state"] = state;
}

fn list_cases() -> Vec<TestCase> {
    use ExpectedOutcome::*;
    use FailureOrigin::{Config, Infra, Workload};
    use Reason::*;
    vec![
        make_case("the setup is in progress", 10, Starting, mark_setup_running),
        make_case("the setup exceeds the start timeout", 70, Unstarted(StartTimeout, Infra), mark_setup_running),
        make_case("the main container is being created", 10, Starting, |pod| {
            set_main_state(pod, make_waiting_state("ContainerCreating"))
        }),
        make_case("an image pull fails within the start timeout", 10, Starting, |pod| {
            set_main_state(pod, make_waiting_state("ErrImagePull"))
        }),
        make_case("an image pull fails until the start timeout", 70, Unstarted(ImagePullFailed, Config), |pod| {
            set_main_state(pod, make_waiting_state("ImagePullBackOff"))
        }),
        make_case("the workload's command does not exist", 10, Unstarted(ContainerConfigError, Config), |pod| {
            set_main_state(pod, make_terminated_state(128, "StartError", 6))
        }),
        make_case("the workload is running", 5000, Running, |pod| set_main_state(pod, make_running_state(6))),
        make_case("the workload exits with 0", 10, Succeeded, |pod| {
            set_main_state(pod, make_terminated_state(0, "Completed", 9))
        }),
        make_case("the workload exits with 3", 10, Failed(WorkloadFailed), |pod| {
            set_main_state(pod, make_terminated_state(3, "Error", 9))
        }),
        make_case("the workload exits with 255 by itself", 10, Failed(WorkloadFailed), |pod| {
            set_main_state(pod, make_terminated_state(255, "Error", 9))
        }),
        make_case("the workload runs out of memory", 10, Failed(OOMKilled), |pod| {
            set_main_state(pod, make_terminated_state(137, "OOMKilled", 9))
        }),
        make_case("the pod exceeds its deadline", 30, Failed(DeadlineExceeded), |pod| {
            set_main_state(pod, make_running_state(6));
            exceed_deadline(pod);
        }),
        make_case("the workload exited before the deadline", 30, Succeeded, |pod| {
            set_main_state(pod, make_terminated_state(0, "Completed", 9));
            exceed_deadline(pod);
        }),
        make_case("the deadline expires during the setup", 30, Unstarted(DeadlineExceeded, Workload), |pod| {
            mark_setup_running(pod);
            exceed_deadline(pod);
        }),
        make_case("the node restarts", 10, Lost(PodLost, Infra), |pod| {
            set_main_state(pod, make_running_state(6));
            fail_pod(pod, make_terminated_state(255, "Unknown", 9));
        }),
        make_case("the node restarts during the setup", 10, Lost(PodLost, Infra), |pod| {
            mark_setup_running(pod);
            fail_pod(pod, make_terminated_state(255, "Unknown", 9));
        }),
        make_case("the kubelet cannot find the container", 10, Lost(PodLost, Infra), |pod| {
            set_main_state(pod, make_terminated_state(137, "ContainerStatusUnknown", 9))
        }),
        make_case("the kubelet reports a lost container as waiting", 10, Lost(PodLost, Infra), |pod| {
            restart_container(
                pod,
                "main",
                make_terminated_state(137, "ContainerStatusUnknown", 9),
                make_waiting_state("ContainerCreating"),
            )
        }),
        make_case("the pod fails with no reason after a node deletion", 10, Lost(PodLost, Infra), |pod| {
            set_main_state(pod, make_running_state(6));
            pod["status"]["phase"] = json!("Failed");
        }),
        make_case("the pod is evicted by disk pressure", 10, Lost(Evicted, Infra), |pod| {
            evict_pod(pod, "The node was low on resource: ephemeral-storage.")
        }),
        make_case("the run directory exceeds its size limit", 10, Lost(Evicted, Workload), |pod| {
            evict_pod(pod, "Usage of EmptyDir volume \"vitrine-run\" exceeds the limit \"1Mi\". ")
        }),
        make_case("the workload exits with 0 on SIGTERM", 10, Lost(PodDeleted, Infra), |pod| {
            set_main_state(pod, make_terminated_state(0, "Completed", 9));
            mark_deleted(pod, 8);
        }),
        make_case("the workload exited before the pod's deletion", 10, Succeeded, |pod| {
            set_main_state(pod, make_terminated_state(0, "Completed", 7));
            mark_deleted(pod, 8);
        }),
        make_case("the kubelet timestamps an eviction after the exit", 12, Lost(Evicted, Infra), |pod| {
            set_main_state(pod, make_running_state(6));
            fail_pod(pod, make_terminated_state(0, "Completed", 9));
            pod["status"]["conditions"] = json!([make_disruption_target("TerminationByKubelet", 11)]);
        }),
        make_case("the kubelet has reported only the exit codes of an eviction", 12, Running, |pod| {
            set_main_state(pod, make_running_state(6));
            fail_pod(pod, make_terminated_state(143, "Error", 9));
            pod["status"]["phase"] = json!("Running");
        }),
        make_case("the pod is deleted and its node's clock is 60 s behind", 10, Lost(PodDeleted, Infra), |pod| {
            pod["status"]["startTime"] = json!(make_timestamp(-60));
            set_main_state(pod, make_terminated_state(0, "Completed", 9 - 60));
            mark_deleted(pod, 8);
        }),
        make_case("the kubelet has overwritten deletionTimestamp", 12, Lost(PodDeleted, Infra), |pod| {
            set_main_state(pod, make_terminated_state(0, "Completed", 9));
            pod["metadata"]["deletionTimestamp"] = json!(make_timestamp(11));
            pod["metadata"]["deletionGracePeriodSeconds"] = json!(0);
        }),
        make_case("the deleted pod is within the termination timeout", 60, Running, |pod| {
            set_main_state(pod, make_running_state(6));
            mark_deleted(pod, 8);
        }),
        make_case("the node never confirms the pod's deletion", 68, Lost(PodLost, Infra), |pod| {
            set_main_state(pod, make_running_state(6));
            mark_deleted(pod, 8);
        }),
        make_case("the template's init container takes an hour", 3600, Running, |pod| {
            set_container_state(pod, "prepare", make_running_state(6))
        })
        .with_init_containers(&["prepare"]),
        make_case("the template's init container fails", 10, Failed(WorkloadFailed), |pod| {
            set_container_state(pod, "prepare", make_terminated_state(3, "Error", 9))
        })
        .with_init_containers(&["prepare"]),
        make_case("a Secret is missing just after a slow init container", 3610, Running, |pod| {
            set_container_state(pod, "prepare", make_terminated_state(0, "Completed", 3600));
            set_main_state(pod, make_waiting_state("CreateContainerConfigError"));
        })
        .with_init_containers(&["prepare"]),
        make_case("a Secret is missing until the start timeout", 3700, Lost(ContainerConfigError, Config), |pod| {
            set_container_state(pod, "prepare", make_terminated_state(0, "Completed", 3600));
            set_main_state(pod, make_waiting_state("CreateContainerConfigError"));
        })
        .with_init_containers(&["prepare"]),
        make_case("the template's sidecar restarts and fails an image pull", 3600, Running, |pod| {
            set_main_state(pod, make_running_state(6));
            restart_container(
                pod,
                "helper",
                make_terminated_state(1, "Error", 3500),
                make_waiting_state("ErrImagePull"),
            );
        })
        .with_init_containers(&["helper"]),
        make_case("Vitrine's sidecar restarts and fails an image pull", 3600, Running, |pod| {
            set_main_state(pod, make_running_state(6));
            restart_container(
                pod,
                SIDECAR_CONTAINER,
                make_terminated_state(137, "OOMKilled", 3500),
                make_waiting_state("ErrImagePull"),
            );
        }),
        make_case("Vitrine's sidecar is killed once during the setup", 10, Starting, |pod| {
            mark_setup_running(pod);
            restart_container(pod, SIDECAR_CONTAINER, make_terminated_state(137, "Error", 3), make_running_state(4));
        }),
        make_case("Vitrine's sidecar runs out of memory during the setup", 10, Unstarted(OOMKilled, Infra), |pod| {
            mark_setup_running(pod);
            restart_container(
                pod,
                SIDECAR_CONTAINER,
                make_terminated_state(137, "OOMKilled", 3),
                make_running_state(4),
            );
        }),
        make_case("Vitrine's image is for another architecture", 10, Unstarted(SetupFailed, Infra), |pod| {
            set_container_state(pod, INIT_CONTAINER, make_waiting_state("PodInitializing"));
            let mut crash_state = make_terminated_state(255, "Error", 3);
            crash_state["terminated"]["message"] = json!("exec /usr/local/bin/vitrine: exec format error\n");
            restart_container(pod, SIDECAR_CONTAINER, crash_state, make_waiting_state("CrashLoopBackOff"));
        }),
        make_case("Vitrine's init container reports its failure", 10, Unstarted(UnsupportedRuntime, Config), |pod| {
            let failure = UnsupportedRuntime.with_message("subPath mounts do not work");
            let mut state = make_terminated_state(1, "Error", 3);
            state["terminated"]["message"] = json!(serde_json::to_string(&failure).unwrap());
            set_container_state(pod, INIT_CONTAINER, state);
        }),
    ]
}

fn assert_expected_outcome(case: &TestCase, variant: RunVariant, injected: InjectedContainers) {
    let mut pod = make_initialized_pod(case.template_init_containers, injected);
    (case.mutate_pod)(&mut pod);

    let mut run = make_run_variant(variant, case.template_init_containers);
    if pod["status"]["phase"] == "Failed" {
        run = apply_event(run, make_final_work_event(UnpushedWork::default()));
    }

    let status = reconcile_until_stable(run, pod, case.elapsed_seconds);
    let context = format!("{}; {variant:?}, {injected:?}", case.description);
    assert_eq!(status.phase, case.expected_outcome.get_phase(variant), "{context}");

    // A Run that has not stopped can have a transient failure.
    if status.phase.has_stopped() {
        let reason_and_origin = status.failure.map(|failure| (failure.reason, failure.origin));
        assert_eq!(reason_and_origin, case.expected_outcome.get_reason_and_origin(), "{context}");
    }
}

#[test]
fn pod_state_determines_outcome_regardless_of_injected_containers() {
    for case in list_cases() {
        for variant in [RunVariant::WithoutClaim, RunVariant::WithClaim, RunVariant::Resumed] {
            for injected in InjectedContainers::ALL {
                assert_expected_outcome(&case, variant, injected);
            }
        }
    }
}
