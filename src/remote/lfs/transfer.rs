//! Downloads and uploads Git LFS objects, through the LFS API or in the directory of a local repository.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::TryStreamExt;
use reqwest::{Body, Method, RequestBuilder, Response, header};
use serde_json::json;

use super::{
    batch_api::{Actions, LfsApi},
    link::ActionLink,
};
use crate::{
    error::{Failure, Reason},
    git::{GitService, LfsPointer, RemoteUrl},
    remote::{repo::Remote, spool::Spool, task::TaskContext},
    util::fs::replace_via_unique_file,
};

pub struct LfsClient {
    task: TaskContext,
    remote: Arc<Remote>,
    backend: LfsBackend,
}

enum LfsBackend {
    Api(Box<LfsApi>),
    /// The `lfs/objects` directory of a local repository.
    Directory(PathBuf),
}

/// An object, and the links that the server returned for transferring it.
#[derive(Clone)]
pub struct LfsObjectActions {
    pub object: LfsPointer,
    actions: Actions,
}

#[derive(Clone, Copy)]
enum TransferDirection {
    Download,
    Upload,
}

impl TransferDirection {
    fn get_method(self) -> Method {
        match self {
            Self::Download => Method::GET,
            Self::Upload => Method::PUT,
        }
    }

    fn get_link(self, actions: &Actions) -> Option<&ActionLink> {
        match self {
            Self::Download => actions.download.as_ref(),
            Self::Upload => actions.upload.as_ref(),
        }
    }
}

impl LfsClient {
    /// The maximum number of objects in one batch request.
    pub const MAX_BATCH_SIZE: usize = 100;

    pub fn open(task: &TaskContext, remote: &Arc<Remote>, service: GitService) -> Result<Self, Failure> {
        let backend = match &remote.url {
            RemoteUrl::Http { url, .. } => LfsBackend::Api(LfsApi::from_http_url(task, remote, url, service).into()),
            RemoteUrl::Ssh(url) => LfsBackend::Api(LfsApi::discover_over_ssh(task, remote, url, service)?.into()),
            RemoteUrl::Local(path) => {
                task.remote_context.settings.check_local_path_allowed()?;
                LfsBackend::Directory(find_objects_directory(path))
            }
        };

        Ok(Self { task: task.clone(), remote: remote.clone(), backend })
    }

    /// Returns the actions or the error for each of `objects`, of which there may be at most `MAX_BATCH_SIZE`.
    pub fn request_batch_actions(
        &self,
        objects: &[LfsPointer],
    ) -> Result<Vec<Result<LfsObjectActions, Failure>>, Failure> {
        let results = match &self.backend {
            LfsBackend::Api(api) => self.task.block_on(api.request_batch(objects))??,
            LfsBackend::Directory(_) => vec![Ok(Actions::default()); objects.len()],
        };

        let object_actions = objects
            .iter()
            .zip(results)
            .map(|(object, result)| result.map(|actions| LfsObjectActions { object: object.clone(), actions }));
        Ok(object_actions.collect())
    }

    pub fn request_object_actions(&self, object: &LfsPointer) -> Result<LfsObjectActions, Failure> {
        let mut results = self.request_batch_actions(std::slice::from_ref(object))?;
        results.pop().ok_or_else(build_missing_object_error)?
    }

    /// Writes the object to `output`, never more bytes than its pointer specifies. The caller must verify the SHA-256.
    pub fn download(&self, object_actions: LfsObjectActions, output: &mut dyn Write) -> Result<(), Failure> {
        match &self.backend {
            LfsBackend::Api(api) => self.download_from_api(api, object_actions, output),
            LfsBackend::Directory(directory) => {
                let object = &object_actions.object;
                let file = File::open(get_object_path(directory, object)).map_err(|_| build_missing_object_error())?;
                io::copy(&mut file.take(object.size), output)?;
                Ok(())
            }
        }
    }

    /// Returns true if the server lacks the object. `object_actions` must come from a client that was opened for a
    /// push.
    pub fn needs_upload(&self, object_actions: &LfsObjectActions) -> bool {
        match &self.backend {
            LfsBackend::Api(_) => object_actions.actions.upload.is_some(),
            LfsBackend::Directory(directory) => !get_object_path(directory, &object_actions.object).exists(),
        }
    }

    pub fn upload(&self, object_actions: LfsObjectActions, content: &Spool) -> Result<(), Failure> {
        match &self.backend {
            LfsBackend::Api(api) => self.upload_to_api(api, object_actions, content),
            LfsBackend::Directory(directory) => {
                write_object_file(&get_object_path(directory, &object_actions.object), content)?;
                Ok(())
            }
        }
    }

    fn download_from_api(
        &self,
        api: &LfsApi,
        mut object_actions: LfsObjectActions,
        output: &mut dyn Write,
    ) -> Result<(), Failure> {
        let task = &self.task;
        let downloads = task.remote_context.quotas.downloads.get_or_create(&self.remote.host);
        let _download_permit = task.block_on(downloads.acquire(&task.tenant, 1))?;

        let monitor = &api.http_client.monitor;
        monitor.start_content_transfer();

        let mut remaining_bytes = object_actions.object.size;
        let mut response =
            self.send_with_link_renewal(api, &mut object_actions, TransferDirection::Download, |builder| builder)?;

        while let Some(chunk) = task.block_on(api.http_client.read_chunk(&mut response))?? {
            remaining_bytes = remaining_bytes.checked_sub(chunk.len() as u64).ok_or_else(|| {
                Reason::RemoteError.with_message("the LFS server sent more bytes than the pointer's size")
            })?;

            // Recording zero bytes checks the fetch timeout. The pointer's size replaces the size limit of a fetch.
            monitor.record_received_bytes(0)?;
            output.write_all(&chunk)?;
        }

        Ok(())
    }

    fn upload_to_api(
        &self,
        api: &LfsApi,
        mut object_actions: LfsObjectActions,
        content: &Spool,
    ) -> Result<(), Failure> {
        let monitor = &api.http_client.monitor;
        monitor.start_content_transfer();
        monitor.disable_idle_timeout();

        let add_body = |builder: RequestBuilder| {
            // This closure cannot fail, so an error from `open_stream` becomes the first item of the body.
            let chunks = futures::stream::iter([content.open_stream()]).try_flatten();
            builder.header(header::CONTENT_LENGTH, content.bytes_written()).body(Body::wrap_stream(chunks))
        };
        self.send_with_link_renewal(api, &mut object_actions, TransferDirection::Upload, add_body)?;

        if let Some(verify_link) = &object_actions.actions.verify {
            let response = self.task.block_on(api.post_json(verify_link, &json!(object_actions.object)))??;
            self.check_response(api, response)?;
        }

        Ok(())
    }

    /// Sends the download or upload request. If the link may have expired, replaces `object_actions` with new links
    /// from the server, and retries once.
    fn send_with_link_renewal(
        &self,
        api: &LfsApi,
        object_actions: &mut LfsObjectActions,
        direction: TransferDirection,
        finish_request: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let send_request = |object_actions: &LfsObjectActions| {
            let link = direction.get_link(&object_actions.actions).ok_or_else(build_missing_object_error)?;
            self.task.block_on(api.send_to_link(direction.get_method(), link, &finish_request)).flatten()
        };

        let mut result = send_request(object_actions);
        if may_have_expired(&result) {
            *object_actions = self.request_object_actions(&object_actions.object)?;
            drop(result);
            result = send_request(object_actions);
        }

        self.check_response(api, result?)
    }

    fn check_response(&self, api: &LfsApi, response: Response) -> Result<Response, Failure> {
        if response.status().is_success() {
            return Ok(response);
        }

        Err(self.task.block_on(api.classify_response(response))?)
    }
}

/// Object stores respond to an expired link with different statuses, and some close the connection during an upload.
fn may_have_expired(result: &Result<Response, Failure>) -> bool {
    match result {
        Ok(response) => matches!(response.status().as_u16(), 400 | 401 | 403 | 404 | 410),
        Err(failure) => failure.reason == Reason::RemoteError,
    }
}

fn build_missing_object_error() -> Failure {
    Reason::LfsObjectMissing.with_message("the LFS server does not have the object")
}

/// Returns the `lfs/objects` directory of the bare or non-bare repository at `repository_path`.
fn find_objects_directory(repository_path: &Path) -> PathBuf {
    let dot_git_path = repository_path.join(".git");
    let git_dir = if dot_git_path.is_dir() { &dot_git_path } else { repository_path };

    git_dir.join("lfs/objects")
}

fn get_object_path(objects_directory: &Path, object: &LfsPointer) -> PathBuf {
    let oid = object.oid.as_str();
    objects_directory.join(&oid[..2]).join(&oid[2..4]).join(oid)
}

/// Writes `content` to `path` atomically.
fn write_object_file(path: &Path, content: &Spool) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    replace_via_unique_file(path, 0o666, |file| io::copy(&mut content.clone_rewound_file()?, file).map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::{create_repo, create_task};

    fn open_local_client(repository_path: &Path) -> LfsClient {
        let remote = Remote::new(&create_repo("team", repository_path.to_str().unwrap()), None).unwrap();
        LfsClient::open(&create_task(), &Arc::new(remote), GitService::Push).unwrap()
    }

    fn create_pointer(size: u64) -> LfsPointer {
        LfsPointer { oid: "abcd".repeat(16).try_into().unwrap(), size }
    }

    #[tokio::test]
    async fn local_upload_writes_object_in_git_lfs_layout() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join(".git")).unwrap();
        let client = open_local_client(directory.path());
        let mut content = Spool::new(&client.task).unwrap();
        content.write_all(b"content").unwrap();

        client.upload(client.request_object_actions(&create_pointer(7)).unwrap(), &content).unwrap();

        let object_path = directory.path().join(".git/lfs/objects/ab/cd").join("abcd".repeat(16));
        assert_eq!(fs::read_to_string(object_path).unwrap(), "content");
    }

    #[tokio::test]
    async fn local_download_of_missing_object_fails() {
        let directory = tempfile::tempdir().unwrap();
        let client = open_local_client(directory.path());
        let object_actions = client.request_object_actions(&create_pointer(7)).unwrap();

        assert_eq!(client.download(object_actions, &mut io::sink()).unwrap_err().reason, Reason::LfsObjectMissing);
    }
}
