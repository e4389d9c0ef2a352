//! Checks the state machine's invariants against a simulated cluster, with random faults, delays and operator crashes.

use std::collections::HashSet;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::harness::*;
use crate::{
    api::{INIT_CONTAINER, Phase, Run, SIDECAR_CONTAINER, UnpushedWork, WorkStatus},
    error::{FailureSubject, Reason},
    launch::LaunchResult,
    operator::controllers::run::{
        input::{DecisionInput, RunEvent},
        state_machine::{NextAction, decide},
        status_updates::check_pod_admission,
    },
};

struct ClusterModel {
    rng: StdRng,
    elapsed_seconds: i64,
    run: Run,
    template_init_containers: &'static [&'static str],
    injected_containers: InjectedContainers,
    job: Option<Value>,
    pods: Vec<Value>,
    uid_counter: usize,
    /// The pods in which a container of the template has run.
    started_pod_uids: HashSet<String>,
    /// The number of pods that have started the workload since the Run was last parked.
    attempt_start_count: usize,
    /// True if the workload has exited by itself since the Run was last parked.
    has_workload_exited: bool,
    step_history: Vec<&'static str>,
}

/// A step of the simulation, which is chosen with a probability proportional to `weight`.
struct ModelStep {
    description: &'static str,
    weight: u32,
    apply: fn(&mut ClusterModel),
}

const fn make_step(description: &'static str, weight: u32, apply: fn(&mut ClusterModel)) -> ModelStep {
    ModelStep { description, weight, apply }
}

const MODEL_STEPS: [ModelStep; 19] = [
    make_step("the operator reconciles", 40, ClusterModel::reconcile),
    make_step("the operator crashes after its status write", 4, |model| _ = model.write_status()),
    make_step("the Kubernetes controllers run", 20, ClusterModel::run_controllers),
    make_step("the kubelet runs", 50, ClusterModel::run_kubelet),
    make_step("one second passes", 8, |model| model.elapsed_seconds += 1),
    make_step("70 seconds pass", 1, |model| model.elapsed_seconds += 70),
    make_step("the workload exits", 2, ClusterModel::exit_workload),
    make_step("the user toggles spec.suspend", 1, ClusterModel::toggle_run_suspension),
    make_step("the user resumes a parked Run", 4, ClusterModel::resume_parked_run),
    make_step("the pod is deleted", 1, ClusterModel::delete_pods),
    make_step("the pod is force-deleted", 1, ClusterModel::force_delete_pods),
    make_step("the pod is evicted", 1, ClusterModel::evict_pods),
    make_step("the node reboots", 1, ClusterModel::reboot_node),
    make_step("the Job is deleted", 1, |model| model.job = None),
    make_step("the Job is deleted and its pod is orphaned", 1, ClusterModel::orphan_pods),
    make_step("a queue suspends or unsuspends the Job", 2, ClusterModel::toggle_job_suspension),
    make_step("a container cannot be created", 2, ClusterModel::fail_container_creation),
    make_step("a sidecar is killed", 1, ClusterModel::kill_sidecar),
    make_step("a credential expires", 1, ClusterModel::expire_credential),
];

fn is_terminal(pod: &Value) -> bool {
    ["Failed", "Succeeded"].contains(&pod["status"]["phase"].as_str().unwrap())
}

fn is_deleted(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn get_uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

fn get_owner_uid(pod: &Value) -> Option<String> {
    pod["metadata"]["ownerReferences"][0]["uid"].as_str().map(String::from)
}

fn is_pod_of_job(pod: &Value, job: Option<&Value>) -> bool {
    job.is_some_and(|job| get_owner_uid(pod) == Some(get_uid(job)))
}

fn get_main_statuses(pod: &Value) -> &[Value] {
    pod["status"]["containerStatuses"].as_array().unwrap()
}

fn has_state(container: &Value, state: &str) -> bool {
    container["state"][state].is_object()
}

fn has_name_in(container: &Value, names: &[&str]) -> bool {
    names.contains(&container["name"].as_str().unwrap())
}

fn is_failed_init_container(container: &Value) -> bool {
    has_name_in(container, &["prepare", INIT_CONTAINER])
        && container["state"]["terminated"]["exitCode"].as_i64() > Some(0)
}

/// Returns true for a container that the kubelet must start, or for a running init container that must finish.
fn is_pending_container(container: &Value) -> bool {
    let is_init_container = has_name_in(container, &["mesh-init", INIT_CONTAINER, "prepare"]);
    has_state(container, "waiting") || (is_init_container && has_state(container, "running"))
}

impl ClusterModel {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let template_init_containers: &[&str] =
            [&[][..], &["prepare"], &["helper", "prepare"]].choose(&mut rng).unwrap();
        let volume = if rng.random_ratio(3, 4) { RunVolume::Claim } else { RunVolume::EmptyDir };
        let injected_containers = *InjectedContainers::ALL.choose(&mut rng).unwrap();

        Self {
            rng,
            elapsed_seconds: 0,
            run: make_run(volume, template_init_containers),
            template_init_containers,
            injected_containers,
            job: None,
            pods: Vec::new(),
            uid_counter: 0,
            started_pod_uids: HashSet::new(),
            attempt_start_count: 0,
            has_workload_exited: false,
            step_history: Vec::new(),
        }
    }

    fn apply_event(&mut self, event: RunEvent) {
        let decision = decide(&self.run, DecisionInput::Event(&event), make_timestamp(self.elapsed_seconds));
        self.run.status = Some(decision.status);
    }

    /// Applies `event` and returns true if `pod` is admitted, as the operator's server does for a pod's request.
    fn apply_pod_request(&mut self, pod: &Value, event: RunEvent) -> bool {
        let is_admitted = check_pod_admission(&self.run, get_owner_uid(pod).as_deref(), &get_uid(pod)).is_ok();
        if is_admitted {
            self.apply_event(event);
        }
        is_admitted
    }

    fn generate_uid(&mut self, kind: &str) -> String {
        self.uid_counter += 1;
        format!("{kind}-{}", self.uid_counter)
    }

    /// Runs the state machine and stores the status. Returns the action without executing it.
    fn write_status(&mut self) -> NextAction {
        let observed = make_observed_state(self.job.as_ref(), &self.pods);
        let action = reconcile(&mut self.run, &observed, self.elapsed_seconds);

        if self.run.get_phase() == Phase::Suspended {
            self.attempt_start_count = 0;
            self.has_workload_exited = false;
        }
        action
    }

    fn reconcile(&mut self) {
        match self.write_status() {
            NextAction::Wait(_) | NextAction::DeleteRun => {}
            NextAction::Launch { .. } => {
                let work = WorkStatus { path: "/work".into(), repo_uid: "app".into(), ..WorkStatus::default() };
                self.apply_event(RunEvent::Launched(LaunchResult { work, imports: Vec::new(), disk_bytes: 0 }));
            }
            NextAction::CreateJob => {
                let uid = self.generate_uid("job");
                self.job = Some(make_job(&uid));
                // In one case out of four, the operator crashes before it records the Job.
                if self.rng.random_ratio(3, 4) {
                    self.apply_event(RunEvent::JobCreated { uid: Some(uid) });
                }
            }
            NextAction::DeleteJob => self.job = None,
            NextAction::StopPod(name) => {
                let pod = self.pods.iter_mut().find(|pod| pod["metadata"]["name"] == *name).unwrap();
                pod["spec"]["activeDeadlineSeconds"] = json!(1);
            }
            NextAction::Suspend => self.run.spec.suspend = true,
        }
    }

    /// Simulates the garbage collector and the Job controller.
    fn run_controllers(&mut self) {
        self.delete_unneeded_pods();
        self.count_finished_pod();
        self.pods.retain(|pod| !(is_deleted(pod) && is_terminal(pod)));
        self.create_missing_pod();
    }

    fn is_job_suspended(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job["spec"]["suspend"] == true)
    }

    /// Deletes the pods of a deleted or suspended Job. A label marks them, so that the Job does not count them.
    fn delete_unneeded_pods(&mut self) {
        let is_job_suspended = self.is_job_suspended();
        for pod in self.pods.iter_mut().filter(|pod| !is_deleted(pod)) {
            let belongs_to_job = is_pod_of_job(pod, self.job.as_ref());
            let is_owner_deleted = pod["metadata"]["ownerReferences"].is_array() && !belongs_to_job;

            if is_owner_deleted || (is_job_suspended && belongs_to_job && !is_terminal(pod)) {
                mark_deleted(pod, self.elapsed_seconds);
                pod["metadata"]["labels"] = json!({"uncounted": ""});
            }
        }
    }

    fn count_finished_pod(&mut self) {
        let finished_pod = self.pods.iter().find(|pod| {
            is_pod_of_job(pod, self.job.as_ref()) && is_terminal(pod) && pod["metadata"]["labels"].is_null()
        });

        if let Some(pod) = finished_pod
            && let Some(job) = &mut self.job
        {
            let counter_field = if pod["status"]["phase"] == "Failed" { "failed" } else { "succeeded" };
            job["status"][counter_field] = json!(1);
        }
    }

    /// Creates a pod whenever the real Job controller could: the Job is active, and has no pod and no counted result.
    fn create_missing_pod(&mut self) {
        let Some(job) = &self.job else { return };
        let has_pod = self.pods.iter().any(|pod| is_pod_of_job(pod, Some(job)));
        if has_pod || !job["status"].is_null() || self.is_job_suspended() {
            return;
        }

        let job_uid = get_uid(job);
        let uid = self.generate_uid("pod");
        let pod =
            make_pod(&uid, &job_uid, self.template_init_containers, self.injected_containers, self.elapsed_seconds);
        self.pods.push(pod);
    }

    fn run_kubelet(&mut self) {
        let Some(index) = self.pods.iter().position(|pod| !is_terminal(pod)) else { return };
        let mut pod = self.pods[index].clone();

        let has_deadline = pod["spec"]["activeDeadlineSeconds"] == 1;
        let has_failed_init = iter_container_statuses(&mut pod).any(|container| is_failed_init_container(container));
        let has_finished = get_main_statuses(&pod).iter().all(|container| has_state(container, "terminated"));

        if has_deadline && !has_finished {
            self.stop_pod(&mut pod);
            pod["status"]["phase"] = json!("Failed");
            pod["status"]["reason"] = json!("DeadlineExceeded");
        } else if is_deleted(&pod) || has_finished || has_failed_init {
            self.stop_pod(&mut pod);
        } else {
            self.advance_next_container(&mut pod);
        }
        self.pods[index] = pod;
    }

    /// Starts the first waiting container of `pod`, or finishes the running init container that precedes it.
    fn advance_next_container(&mut self, pod: &mut Value) {
        let pending_container = iter_container_statuses(pod).find(|container| is_pending_container(container));
        let Some(container) = pending_container.cloned() else { return };
        let name = container["name"].as_str().unwrap();
        if container["state"]["waiting"]["reason"] == "CreateContainerConfigError" && self.rng.random_ratio(9, 10) {
            return;
        }

        let state = if has_state(&container, "waiting") {
            make_running_state(self.elapsed_seconds)
        } else if name == INIT_CONTAINER {
            // A fixture pod's name is its UID.
            let event =
                RunEvent::PodAdmitted { job_uid: get_owner_uid(pod), pod_uid: get_uid(pod), pod_name: get_uid(pod) };
            let exit_code = if self.apply_pod_request(pod, event) { 0 } else { 1 };
            make_terminated_state(exit_code, "", self.elapsed_seconds)
        } else {
            make_terminated_state(0, "Completed", self.elapsed_seconds)
        };
        set_container_state(pod, name, state);

        let is_template_container = name == "main" || self.template_init_containers.contains(&name);
        if is_template_container && self.started_pod_uids.insert(get_uid(pod)) {
            self.attempt_start_count += 1;
        }
    }

    /// Terminates the containers of `pod` with a random exit code. The sidecar sends its final report half of the time.
    fn stop_pod(&mut self, pod: &mut Value) {
        let exit_code = *[0, 143].choose(&mut self.rng).unwrap();
        if self.rng.random() {
            self.apply_pod_request(pod, make_final_work_event(UnpushedWork::default()));
        }

        self.elapsed_seconds += 1;
        terminate_running_containers(pod, &make_terminated_state(exit_code, "", self.elapsed_seconds));

        let has_succeeded =
            get_main_statuses(pod).iter().all(|container| container["state"]["terminated"]["exitCode"] == 0);
        pod["status"]["phase"] = json!(if has_succeeded { "Succeeded" } else { "Failed" });
    }

    fn iter_live_pods(&mut self) -> impl Iterator<Item = &mut Value> {
        self.pods.iter_mut().filter(|pod| !is_terminal(pod))
    }

    /// Iterates over the containers of the non-terminal pods that are in `state`.
    fn iter_containers_in_state(&mut self, state: &'static str) -> impl Iterator<Item = &mut Value> {
        self.iter_live_pods().flat_map(iter_container_statuses).filter(move |container| has_state(container, state))
    }

    fn exit_workload(&mut self) {
        let exit_code = *[0, 1].choose(&mut self.rng).unwrap();
        let state = make_terminated_state(exit_code, "", self.elapsed_seconds);

        let main_container = self.iter_containers_in_state("running").find(|container| container["name"] == "main");
        if let Some(main_container) = main_container {
            main_container["state"] = state;
            self.has_workload_exited = true;
        }
    }

    fn toggle_run_suspension(&mut self) {
        if self.run.spec.get_volume_claim().is_some() {
            self.run.spec.suspend = !self.run.spec.suspend;
        }
    }

    fn resume_parked_run(&mut self) {
        if self.run.get_phase() == Phase::Suspended {
            self.run.spec.suspend = false;
        }
    }

    fn delete_pods(&mut self) {
        for pod in self.pods.iter_mut().filter(|pod| !is_deleted(pod)) {
            mark_deleted(pod, self.elapsed_seconds);
        }
    }

    /// Removes the pods before the Job controller has counted them, so that the controller creates another pod.
    fn force_delete_pods(&mut self) {
        self.pods.clear();
    }

    fn evict_pods(&mut self) {
        let condition = make_disruption_target("EvictionByEvictionAPI", self.elapsed_seconds);
        for pod in self.iter_live_pods() {
            pod["status"]["conditions"] = json!([condition]);
        }
        self.delete_pods();
    }

    fn reboot_node(&mut self) {
        let unknown_states = [
            make_terminated_state(255, "Unknown", self.elapsed_seconds),
            make_terminated_state(137, "ContainerStatusUnknown", self.elapsed_seconds),
        ];
        let state = unknown_states.choose(&mut self.rng).unwrap();

        for pod in self.iter_live_pods() {
            fail_pod(pod, state.clone());
        }
    }

    fn orphan_pods(&mut self) {
        if self.job.take().is_none() {
            return;
        }
        for pod in &mut self.pods {
            pod["metadata"]["ownerReferences"] = Value::Null;
        }
    }

    fn toggle_job_suspension(&mut self) {
        let is_suspended = self.is_job_suspended();
        if let Some(job) = &mut self.job {
            job["spec"] = json!({"suspend": !is_suspended, "template": {}});
        }
    }

    fn fail_container_creation(&mut self) {
        if let Some(container) = self.iter_containers_in_state("waiting").last() {
            container["state"] = make_waiting_state("CreateContainerConfigError");
        }
    }

    fn kill_sidecar(&mut self) {
        let name = *[SIDECAR_CONTAINER, "helper", "mesh"].choose(&mut self.rng).unwrap();
        let last_state = make_terminated_state(137, "OOMKilled", self.elapsed_seconds);

        for sidecar in self.iter_containers_in_state("running").filter(|container| container["name"] == name) {
            sidecar["restartCount"] = json!(1);
            sidecar["lastState"] = last_state.clone();
            sidecar["state"] = make_waiting_state("ErrImagePull");
        }
    }

    fn expire_credential(&mut self) {
        let Some(pod) = self.pods.first().cloned() else { return };
        let failure = Some(Reason::CredentialRejected.with_message("HTTP 401"));
        self.apply_pod_request(&pod, RunEvent::RemoteOperationFinished { subject: FailureSubject::Push, failure });
    }

    fn assert_invariants(&mut self, seed: u64) {
        let trace = format!("seed {seed}: {:?}", self.step_history);
        assert!(self.attempt_start_count <= 1, "the workload started twice; {trace}");

        let running_containers = self.iter_containers_in_state("running");
        let workload_count =
            running_containers.filter(|container| has_name_in(container, &["main", "prepare"])).count();
        assert!(workload_count <= 1, "two workloads are using the volume; {trace}");

        let has_claim = self.run.spec.get_volume_claim().is_some();
        if has_claim && !self.started_pod_uids.is_empty() && self.run.get_phase().is_finished() {
            let status = &self.run.status;
            assert!(self.has_workload_exited, "a fault finished a started Run that has a claim: {status:?}; {trace}");
        }
    }
}

#[test]
fn random_faults_never_end_run_with_claim_or_start_workload_twice() {
    let mut reached_phases = HashSet::new();
    let mut max_start_count = 0;

    for seed in 0..400 {
        let mut model = ClusterModel::new(seed);
        for _ in 0..300 {
            let step = MODEL_STEPS.choose_weighted(&mut model.rng, |step| step.weight).unwrap();
            model.step_history.push(step.description);
            (step.apply)(&mut model);

            reached_phases.insert(model.run.get_phase());
            if model.attempt_start_count > 1 || model.run.get_phase().is_finished() || model.pods.len() > 1 {
                model.assert_invariants(seed);
            }
        }
        max_start_count = max_start_count.max(model.started_pod_uids.len());
    }

    // The invariants are meaningful only if the simulation reaches most phases, and resumes some Runs repeatedly.
    assert!(reached_phases.len() >= 7, "{reached_phases:?}");
    assert!(max_start_count >= 3, "{max_start_count} starts");
}
