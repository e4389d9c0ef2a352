//! The values with which the operator responds. Each has the type that its request declares.

use serde::Serialize;

use super::requests::{self, ResponseTo};

/// The variant is not serialized, because the client knows the response type of its request.
#[derive(Serialize)]
#[serde(untagged)]
pub enum OperatorResponse {
    Begin(Box<ResponseTo<requests::BeginRun>>),
    Snapshot(ResponseTo<requests::DownloadSnapshot>),
    Refresh(ResponseTo<requests::DownloadImportUpdate>),
    Report(ResponseTo<requests::ReportImports>),
    Base(ResponseTo<requests::ResolveBase>),
    FindRepo(ResponseTo<requests::FindRepo>),
    Relay(ResponseTo<requests::OpenRelay>),
    Forge(ResponseTo<requests::CallForge>),
    Upload(ResponseTo<requests::UploadWork>),
    Checkpoint(ResponseTo<requests::DownloadCheckpoint>),
    Mount(ResponseTo<requests::MountRun>),
    History(ResponseTo<requests::DownloadHistory>),
    Imports(ResponseTo<requests::LaunchImports>),
    Tree(ResponseTo<requests::DownloadTree>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn response_without_data_is_serialized_as_null() {
        for response in [OperatorResponse::Report(()), OperatorResponse::Relay(()), OperatorResponse::Upload(None)] {
            assert_eq!(serde_json::to_string(&response).unwrap(), "null");
        }
    }
}
