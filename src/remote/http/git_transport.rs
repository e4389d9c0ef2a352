//! Implements gix's blocking `Http` trait with the asynchronous requests of [`GitHttpClient`].

use std::{
    io::{self, BufRead, Cursor, Read, Write},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use gix_transport::client::blocking_io::http::{GetResponse, Http, PostBodyDataKind, PostResponse};
use parking_lot::Mutex;
use reqwest::{
    Body, Response,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};

use super::git::GitHttpClient;
use crate::{
    error::Failure,
    remote::{spool::Spool, task::TaskContext},
};

/// A request body above this size is moved from memory to a spool file.
const MAX_IN_MEMORY_BODY_BYTES: usize = 256 << 10;
/// The maximum time to wait for the end of a response body that gix has finished reading.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

impl Http for GitHttpClient {
    type Headers = Cursor<String>;
    type ResponseBody = ResponseReader;
    type PostBody = RequestBody;

    fn get(
        &mut self,
        url: &str,
        base_url: &str,
        header_lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> gix::Result<GetResponse<Self::Headers, ResponseReader>> {
        let monitor = self.http_client.monitor.clone();
        let headers = parse_header_lines(header_lines);

        let result = monitor.task.block_on(self.discover_refs(&url[base_url.len()..], &headers)).flatten();
        let response = result.map_err(|failure| gix::Error::from_error(monitor.record_failure(failure)))?;

        let reader = ResponseReader {
            git_client: self.clone(),
            pending_post: None,
            response: Some(response),
            chunk: Bytes::new(),
        };
        Ok(GetResponse { headers: build_expected_headers(self, "advertisement"), body: reader })
    }

    fn post(
        &mut self,
        url: &str,
        base_url: &str,
        header_lines: impl IntoIterator<Item = impl AsRef<str>>,
        _: PostBodyDataKind,
    ) -> gix::Result<PostResponse<Self::Headers, ResponseReader, RequestBody>> {
        let post_body = RequestBody { buffer: Arc::default(), task: self.http_client.monitor.task.clone() };
        let pending_post = PendingPost {
            url_suffix: url[base_url.len()..].into(),
            headers: parse_header_lines(header_lines),
            body: post_body.clone(),
        };

        let reader = ResponseReader {
            git_client: self.clone(),
            pending_post: Some(pending_post),
            response: None,
            chunk: Bytes::new(),
        };
        Ok(PostResponse { post_body, headers: build_expected_headers(self, "result"), body: reader })
    }

    fn configure(&mut self, _: &dyn std::any::Any) -> gix::Result {
        Ok(())
    }
}

/// Returns the response headers that gix expects. gix reads them before a POST request has been sent, so the real
/// headers are not available. [`GitHttpClient`] checks the real content type.
fn build_expected_headers(git_client: &GitHttpClient, content_type_suffix: &str) -> Cursor<String> {
    let program_name = git_client.service.get_program_name();
    Cursor::new(format!("Content-Type: application/x-{program_name}-{content_type_suffix}\n"))
}

/// Parses gix's `Name: value` lines. Omits gix's `User-Agent`, so that the client's own applies.
fn parse_header_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> HeaderMap {
    let mut headers: HeaderMap = lines.into_iter().filter_map(|line| parse_header_line(line.as_ref())).collect();
    headers.remove(header::USER_AGENT);
    headers
}

fn parse_header_line(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(": ")?;
    Some((name.parse().ok()?, value.parse().ok()?))
}

/// Buffers the body of a POST request, because some proxies require a `Content-Length`.
#[derive(Clone)]
pub struct RequestBody {
    buffer: Arc<Mutex<BodyBuffer>>,
    task: TaskContext,
}

/// The body is in `bytes` until it exceeds `MAX_IN_MEMORY_BODY_BYTES`, and then entirely in `spool`.
#[derive(Default)]
struct BodyBuffer {
    bytes: Vec<u8>,
    spool: Option<Spool>,
}

impl Write for RequestBody {
    fn write(&mut self, new_bytes: &[u8]) -> io::Result<usize> {
        let BodyBuffer { bytes, spool } = &mut *self.buffer.lock();
        if spool.is_none() && bytes.len() + new_bytes.len() > MAX_IN_MEMORY_BODY_BYTES {
            let spool = spool.insert(Spool::new(&self.task)?);
            spool.write_all(&std::mem::take(bytes))?;
        }

        match spool {
            Some(spool) => spool.write(new_bytes),
            None => bytes.write(new_bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A POST request whose body gix is still writing.
struct PendingPost {
    url_suffix: String,
    headers: HeaderMap,
    body: RequestBody,
}

impl PendingPost {
    async fn send(self, git_client: &GitHttpClient) -> Result<Response, Failure> {
        let Self { url_suffix, mut headers, body } = self;

        // `spool` keeps its disk space reserved until the response arrives.
        let BodyBuffer { bytes, spool } = std::mem::take(&mut *body.buffer.lock());
        let content_length = spool.as_ref().map_or(bytes.len() as u64, Spool::bytes_written);
        let bytes = Bytes::from(bytes);
        let build_body = || match &spool {
            Some(spool) => spool.open_stream().map(Body::wrap_stream),
            None => Ok(Body::from(bytes.clone())),
        };

        headers.insert(header::CONTENT_LENGTH, content_length.into());
        git_client.send_post(&url_suffix, &headers, build_body).await
    }
}

/// Reads a response body. For a POST request, the first read sends the request.
pub struct ResponseReader {
    git_client: GitHttpClient,
    pending_post: Option<PendingPost>,
    /// `None` before the request is sent, and after the end of the body.
    response: Option<Response>,
    /// The unread bytes of the current chunk.
    chunk: Bytes,
}

impl ResponseReader {
    /// Fills `chunk`, which stays empty at the end of the body.
    async fn read_next_chunk(&mut self) -> Result<(), Failure> {
        if let Some(pending_post) = self.pending_post.take() {
            self.response = Some(pending_post.send(&self.git_client).await?);
        }

        while self.chunk.is_empty()
            && let Some(response) = &mut self.response
        {
            match self.git_client.http_client.read_chunk(response).await? {
                Some(chunk) => self.chunk = chunk,
                None => self.response = None,
            }
        }

        Ok(())
    }
}

impl BufRead for ResponseReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() {
            let monitor = self.git_client.http_client.monitor.clone();
            let result = monitor.task.block_on(self.read_next_chunk()).flatten();
            result.map_err(|failure| monitor.record_failure(failure))?;
            monitor.record_received_bytes(self.chunk.len())?;
        }

        Ok(&self.chunk)
    }

    fn consume(&mut self, length: usize) {
        self.chunk.advance(length);
    }
}

impl Read for ResponseReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl Drop for ResponseReader {
    /// gix stops reading at git's last packet, before the end of the HTTP body. The connection is reused only if the
    /// body is read to its end.
    fn drop(&mut self) {
        if let Some(mut response) = self.response.take() {
            let runtime = &self.git_client.http_client.monitor.task.remote_context.runtime;
            runtime.spawn(async move { tokio::time::timeout(DRAIN_TIMEOUT, response.chunk()).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_task;

    #[test]
    fn parse_header_lines_omits_user_agent() {
        let headers = parse_header_lines(["User-Agent: git/oxide", "Git-Protocol: version=2"]);

        assert_eq!(headers.len(), 1);
        assert_eq!(headers["git-protocol"], "version=2");
    }

    #[tokio::test]
    async fn request_body_moves_to_spool_above_memory_limit() {
        let mut body = RequestBody { buffer: Arc::default(), task: create_task() };
        body.write_all(&vec![0; MAX_IN_MEMORY_BODY_BYTES]).unwrap();
        assert!(body.buffer.lock().spool.is_none());

        body.write_all(&[0]).unwrap();
        let spooled_bytes = body.buffer.lock().spool.as_ref().map(Spool::bytes_written);
        assert_eq!(spooled_bytes, Some(MAX_IN_MEMORY_BODY_BYTES as u64 + 1));
    }
}
