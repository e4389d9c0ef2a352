//! Generates the CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSON, JSONSchemaProps,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{GitHost, Repo, RepoImport, Run, RunTemplate};

pub fn build_crds() -> [CustomResourceDefinition; 5] {
    [Repo::crd(), RepoImport::crd(), Run::crd(), RunTemplate::crd(), GitHost::crd()].map(with_default_status)
}

/// Makes `observedGeneration: -1` the default status, because Flux treats an object without a status as healthy.
fn with_default_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for status_schema in crd.spec.versions.iter_mut().filter_map(find_status_schema) {
        status_schema.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
}

fn find_status_schema(version: &mut CustomResourceDefinitionVersion) -> Option<&mut JSONSchemaProps> {
    let root_schema = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
    root_schema.properties.as_mut()?.get_mut("status")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn get_root_schema(crd: &CustomResourceDefinition) -> Value {
        json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take()
    }

    /// Lists the path of each property in `schema`, at any depth, that has no description.
    fn list_undescribed_properties(schema: &Value, path: &str) -> Vec<String> {
        let mut undescribed_paths = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let property_path = format!("{path}.{name}");
            if property["description"].as_str().is_none_or(str::is_empty) {
                undescribed_paths.push(property_path.clone());
            }
            undescribed_paths.extend(list_undescribed_properties(property, &property_path));
        }

        for keyword in ["items", "additionalProperties"] {
            if let Some(element_schema) = schema.get(keyword) {
                undescribed_paths.extend(list_undescribed_properties(element_schema, &format!("{path}[]")));
            }
        }
        undescribed_paths
    }

    #[test]
    fn every_property_has_description() {
        for crd in build_crds() {
            let schema = get_root_schema(&crd);
            assert!(schema["properties"]["spec"]["properties"].is_object());

            assert_eq!(list_undescribed_properties(&schema, &crd.spec.names.kind), Vec::<String>::new());
        }
    }

    #[test]
    fn default_status_has_no_observed_generation() {
        for crd in build_crds() {
            assert_eq!(get_root_schema(&crd)["properties"]["status"]["default"], json!({"observedGeneration": -1}));
        }
    }
}
