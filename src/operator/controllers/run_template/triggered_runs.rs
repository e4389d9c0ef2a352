//! Builds and creates the Runs that a RunTemplate's status has named for a change.

use kube::{ResourceExt, runtime::events::EventType};

use super::{
    controller_state::ControllerState,
    observed_state::{ObservedRun, ObservedState},
    schedule::select_runs_to_create,
};
use crate::{
    api::{CREATED_BY_ANNOTATION, Run, RunTemplate, TRIGGER_LABEL, TriggeredRun},
    error::{Failure, Reason},
    k8s,
    operator::{
        client,
        context::Operator,
        controllers::pod_template::{iter_containers_mut, prepend_env_vars},
    },
    util::{Name, text},
};

/// Creates the named Runs that `maxConcurrent` allows, and records them or the first failure in `observed`.
pub async fn create_pending_runs(
    operator: &Operator,
    state: &ControllerState,
    template: &RunTemplate,
    observed: &mut ObservedState,
) -> Result<(), kube::Error> {
    let Some(target) = template.spec.get_watched_repo() else { return Ok(()) };
    let pending_runs = select_runs_to_create(template, observed);
    if pending_runs.is_empty() {
        return Ok(());
    }
    let username = state.get_operator_username(&operator.client).await?;

    // With a stale status, a Run that has finished and been deleted would be created again.
    let Some(full_template) = client::get_full(&operator.client, template).await? else { return Ok(()) };
    if full_template.object.resource_version() != template.resource_version() {
        return Ok(());
    }

    // The Runs are created sequentially to bound memory, because each holds a copy of the pod template.
    for (importer, triggered_run) in pending_runs {
        match create_run(operator, &full_template.object, target, importer, triggered_run, username).await {
            Ok(()) => {
                state.get_progress(template).lock().created_runs.insert(triggered_run.name.clone());
                observed.runs.insert(triggered_run.name.clone(), ObservedRun::default());
            }
            Err(failure) => {
                observed.creation_failure.get_or_insert(failure);
            }
        }
    }
    Ok(())
}

/// Creates the Run of `importer`. Succeeds if a Run with that name already exists.
async fn create_run(
    operator: &Operator,
    template: &RunTemplate,
    target: &Name,
    importer: &Name,
    triggered_run: &TriggeredRun,
    username: Option<&str>,
) -> Result<(), Failure> {
    let mut run = build_run(template, target, importer, triggered_run)?;
    let annotations = run.annotations_mut();
    if let Some(username) = username {
        annotations.insert(CREATED_BY_ANNOTATION.into(), username.into());
    }

    match client::create_object(&operator.get_namespaced_api::<Run>(template), &run).await {
        Ok(_) => {
            let note = format!("Run {} of {importer}, for {target} at {}", triggered_run.name, triggered_run.to);
            operator.publish_event(template, EventType::Normal, "Triggered", &note);
            Ok(())
        }
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        Err(kube::Error::Api(status)) if status.code < 500 => Err(Reason::RunRejected.with_message(format!(
            "the cluster rejected the Run of {importer}: {}",
            text::to_single_line(&status.message)
        ))),
        Err(error) => Err(k8s::to_unavailable_failure(error)),
    }
}

/// Builds the Run of `importer` for the change of `target` that `triggered_run` describes.
fn build_run(
    template: &RunTemplate,
    target: &Name,
    importer: &Name,
    triggered_run: &TriggeredRun,
) -> Result<Run, Failure> {
    let mut run = template.build_run(importer)?;
    run.metadata.name = Some(triggered_run.name.clone());
    run.labels_mut().insert(TRIGGER_LABEL.into(), "change".into());

    // If the RepoImport is deleted before the launch, the Run must block, and not succeed without testing the change.
    if !run.spec.expect_imports.contains(target) {
        run.spec.expect_imports.push(target.clone());
    }

    let variables = [
        ("VITRINE_CHANGED_IMPORT", target.to_string()),
        ("VITRINE_CHANGED_FROM", triggered_run.from.map_or_default(String::from)),
        ("VITRINE_CHANGED_TO", triggered_run.to.to_string()),
    ];
    for container in iter_containers_mut(&mut run.spec.template) {
        prepend_env_vars(container, &variables);
    }
    Ok(run)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Builds the Run of `app` for the first commit of `lib`, from a template whose `spec.run` is `run_spec`.
    fn build_test_run(run_spec: Value) -> Run {
        let template = from_value(json!({"metadata": {"name": "tests"}, "spec": {"run": run_spec}})).unwrap();
        let triggered_run = from_value(json!({"name": "tests-app-1", "to": "1".repeat(40)})).unwrap();
        build_run(&template, &"lib".parse().unwrap(), &"app".parse().unwrap(), &triggered_run).unwrap()
    }

    #[test]
    fn build_run_prepends_change_variables_to_container_env() {
        let container = json!({"name": "main", "env": [{"name": "RANGE", "value": "$(VITRINE_CHANGED_TO)"}]});
        let run = build_test_run(json!({"template": {"spec": {"containers": [container]}}}));

        let expected = json!([
            {"name": "VITRINE_CHANGED_IMPORT", "value": "lib"},
            {"name": "VITRINE_CHANGED_FROM", "value": ""},
            {"name": "VITRINE_CHANGED_TO", "value": "1".repeat(40)},
            {"name": "RANGE", "value": "$(VITRINE_CHANGED_TO)"},
        ]);
        assert_eq!(run.spec.template["spec"]["containers"][0]["env"], expected);
    }

    #[test]
    fn build_run_lists_target_in_expect_imports_once() {
        for expect_imports in [json!([]), json!(["lib"])] {
            let run = build_test_run(json!({"template": {}, "expectImports": expect_imports}));
            assert_eq!(json!(run.spec.expect_imports), json!(["lib"]));
        }
    }

    #[test]
    fn build_run_labels_run_with_triggering_template() {
        assert_eq!(build_test_run(json!({"template": {}})).get_triggering_template(), Some("tests"));
    }
}
