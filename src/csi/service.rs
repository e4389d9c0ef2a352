//! The gRPC services that the kubelet calls: plugin registration, CSI Identity and CSI Node.

use std::{collections::HashMap, sync::Arc};

use serde::Deserialize;
use tonic::{Code, Request, Response, Status, service::Routes};

use self::{
    csi_v1::{
        GetPluginCapabilitiesRequest, GetPluginCapabilitiesResponse, GetPluginInfoRequest, GetPluginInfoResponse,
        NodeGetCapabilitiesRequest, NodeGetCapabilitiesResponse, NodeGetInfoRequest, NodeGetInfoResponse,
        NodePublishVolumeRequest, NodePublishVolumeResponse, NodeUnpublishVolumeRequest, NodeUnpublishVolumeResponse,
        ProbeRequest, ProbeResponse,
        identity_server::{Identity, IdentityServer},
        node_server::{Node, NodeServer},
    },
    plugin_registration::{
        InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
        registration_server::{Registration, RegistrationServer},
    },
};
use super::driver::{Driver, PublishRequest};
use crate::{
    api::{CSI_DRIVER, TOKEN_AUDIENCE},
    error::{Failure, Reason},
    util::{Name, text},
};

mod csi_v1 {
    tonic::include_proto!("csi.v1");
}

mod plugin_registration {
    tonic::include_proto!("pluginregistration");
}

/// The only key that a pod may set in `volumeAttributes`.
const REPO_ATTRIBUTE: &str = "repo";
/// The prefix of the keys that the kubelet adds to the volume context.
const KUBELET_ATTRIBUTE_PREFIX: &str = "csi.storage.k8s.io/";
/// The kubelet sets this key to a JSON object that maps each audience to a [`ServiceAccountToken`].
const TOKENS_ATTRIBUTE: &str = "csi.storage.k8s.io/serviceAccount.tokens";

type RpcResult<T> = Result<Response<T>, Status>;

#[derive(Deserialize)]
struct ServiceAccountToken {
    token: String,
}

#[derive(Clone)]
struct CsiService {
    driver: Arc<Driver>,
    node_name: String,
}

pub fn build_routes(driver: Arc<Driver>, node_name: String) -> Routes {
    let service = CsiService { driver, node_name };
    Routes::new(RegistrationServer::new(service.clone()))
        .add_service(IdentityServer::new(service.clone()))
        .add_service(NodeServer::new(service))
}

impl CsiService {
    /// Runs `operation` on a blocking thread. The operation continues if the kubelet's call times out, so the kubelet's
    /// retry finds it complete. The kubelet reports an error as an event on the pod.
    async fn run_blocking(
        &self,
        operation: impl FnOnce(&Driver) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), Status> {
        let driver = self.driver.clone();
        let task = tokio::task::spawn_blocking(move || operation(&driver));
        let result = task.await.map_err(|_| Status::internal("the driver has panicked; see its log"))?;

        result.map_err(|failure| {
            tracing::warn!(reason = %failure.reason, "{}", failure.message);
            to_grpc_status(&failure)
        })
    }
}

fn to_grpc_status(failure: &Failure) -> Status {
    // When the operator finds `ResourceExhausted` in the pod's events, it restarts the Run without the node cache.
    let code = if failure.reason == Reason::StorageFailed { Code::ResourceExhausted } else { Code::FailedPrecondition };
    Status::new(code, format!("{}: {}", failure.reason, failure.message))
}

#[tonic::async_trait]
impl Node for CsiService {
    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> RpcResult<NodeGetInfoResponse> {
        Ok(Response::new(NodeGetInfoResponse { node_id: self.node_name.clone() }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> RpcResult<NodeGetCapabilitiesResponse> {
        Ok(Response::new(NodeGetCapabilitiesResponse {}))
    }

    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> RpcResult<NodePublishVolumeResponse> {
        let request = parse_publish_request(request.into_inner()).map_err(Status::invalid_argument)?;

        self.run_blocking(move |driver| driver.publish_volume(&request)).await?;
        Ok(Response::new(NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> RpcResult<NodeUnpublishVolumeResponse> {
        let NodeUnpublishVolumeRequest { volume_id, target_path } = request.into_inner();
        let volume_id = parse_name("volume_id", &volume_id).map_err(Status::invalid_argument)?;

        self.run_blocking(move |driver| Ok(driver.unpublish_volume(&volume_id, target_path.as_ref())?)).await?;
        Ok(Response::new(NodeUnpublishVolumeResponse {}))
    }
}

fn parse_publish_request(request: NodePublishVolumeRequest) -> Result<PublishRequest, String> {
    let NodePublishVolumeRequest { volume_id, target_path, volume_context } = request;

    if let Some(key) = volume_context.keys().find(|key| !is_known_attribute(key)) {
        return Err(format!("volumeAttributes has the unknown key `{}`, and takes only repo", text::escape(key)));
    }
    let volume_id = parse_name("volume_id", &volume_id)?;
    let token = extract_token(&volume_context)
        .ok_or("the kubelet sent no service account token for the pod; check the CSIDriver's tokenRequests")?;
    let repo = volume_context.get(REPO_ATTRIBUTE).map(|repo| parse_name("volumeAttributes.repo", repo)).transpose()?;

    Ok(PublishRequest { volume_id, target_path: target_path.into(), token, repo })
}

fn is_known_attribute(key: &str) -> bool {
    key == REPO_ATTRIBUTE || key.starts_with(KUBELET_ATTRIBUTE_PREFIX)
}

/// Returns the pod's token for Vitrine's audience.
fn extract_token(volume_context: &HashMap<String, String>) -> Option<String> {
    let tokens_json = volume_context.get(TOKENS_ATTRIBUTE)?;
    let mut tokens_by_audience: HashMap<String, ServiceAccountToken> = serde_json::from_str(tokens_json).ok()?;
    Some(tokens_by_audience.remove(TOKEN_AUDIENCE)?.token)
}

fn parse_name(field_name: &str, value: &str) -> Result<Name, String> {
    value.parse().map_err(|error| format!("{field_name}: {error}"))
}

#[tonic::async_trait]
impl Identity for CsiService {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> RpcResult<GetPluginInfoResponse> {
        let vendor_version = env!("CARGO_PKG_VERSION").into();
        Ok(Response::new(GetPluginInfoResponse { name: CSI_DRIVER.into(), vendor_version }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> RpcResult<GetPluginCapabilitiesResponse> {
        Ok(Response::new(GetPluginCapabilitiesResponse {}))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> RpcResult<ProbeResponse> {
        Ok(Response::new(ProbeResponse {}))
    }
}

#[tonic::async_trait]
impl Registration for CsiService {
    async fn get_info(&self, _: Request<InfoRequest>) -> RpcResult<PluginInfo> {
        let supported_versions = vec!["1.0.0".into()];
        Ok(Response::new(PluginInfo { r#type: "CSIPlugin".into(), name: CSI_DRIVER.into(), supported_versions }))
    }

    /// Only logs the status, because the kubelet retries a failed registration.
    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> RpcResult<RegistrationStatusResponse> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        if plugin_registered {
            tracing::info!("registered with the kubelet");
        } else {
            tracing::warn!(error, "the kubelet rejected the driver's registration");
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Parses a request that has a token for `audience`, and `key` set to `value`.
    fn parse_request(audience: &str, key: &str, value: &str) -> Result<PublishRequest, String> {
        let tokens_json = json!({audience: {"token": "secret"}}).to_string();
        parse_publish_request(NodePublishVolumeRequest {
            volume_id: "csi-1".into(),
            target_path: "/target".into(),
            volume_context: [(TOKENS_ATTRIBUTE.into(), tokens_json), (key.into(), value.into())].into(),
        })
    }

    #[test]
    fn parse_publish_request_extracts_token_and_repo() {
        let request = parse_request(TOKEN_AUDIENCE, "repo", "app").unwrap();

        assert_eq!(request.token, "secret");
        assert_eq!(request.repo.as_deref(), Some("app"));
    }

    #[test]
    fn parse_publish_request_accepts_kubelet_attribute() {
        assert!(parse_request(TOKEN_AUDIENCE, "csi.storage.k8s.io/pod.name", "pod").is_ok());
    }

    #[test]
    fn parse_publish_request_rejects_unknown_attribute() {
        let error = parse_request(TOKEN_AUDIENCE, "branch", "main").err().unwrap();
        assert!(error.contains("`branch`"), "{error}");
    }

    #[test]
    fn parse_publish_request_rejects_invalid_repo_name() {
        let error = parse_request(TOKEN_AUDIENCE, "repo", "../app").err().unwrap();
        assert!(error.starts_with("volumeAttributes.repo: "), "{error}");
    }

    #[test]
    fn parse_publish_request_rejects_token_for_other_audience() {
        let error = parse_request("other", "repo", "app").err().unwrap();
        assert!(error.contains("tokenRequests"), "{error}");
    }

    #[test]
    fn only_storage_failure_maps_to_resource_exhausted() {
        assert_eq!(to_grpc_status(&Reason::StorageFailed.with_message("")).code(), Code::ResourceExhausted);
        assert_eq!(to_grpc_status(&Reason::AccessDenied.with_message("")).code(), Code::FailedPrecondition);
    }
}
