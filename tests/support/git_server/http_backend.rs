//! Runs `git http-backend` as a CGI program.

use std::path::Path;

use axum::body::Bytes;
use axum::http::{request::Parts, response::Builder};
use gix::bstr::ByteSlice;

use crate::support::{
    command::{decode_output, run_with_stdin},
    git_command::build_git_command,
    github_app::WorkflowPermission,
};

const HEADER_TERMINATOR: &str = "\r\n\r\n";

pub struct CgiResponse {
    /// A response builder with the status and the headers set.
    pub builder: Builder,
    pub body: Bytes,
}

impl CgiResponse {
    fn parse(output: Bytes) -> Self {
        let headers_length = output.find(HEADER_TERMINATOR).expect("git http-backend wrote no CGI headers");

        let mut builder = Builder::new();
        for line in decode_output(&output[..headers_length]).lines() {
            builder = match line.split_once(": ").unwrap() {
                // The value is a three-digit status code, followed by a reason phrase.
                ("Status", status) => builder.status(&status[..3]),
                (name, value) => builder.header(name, value),
            };
        }
        Self { builder, body: output.slice(headers_length + HEADER_TERMINATOR.len()..) }
    }
}

/// Handles one request for a repository in `root_directory`. `git_protocol` is the value for `GIT_PROTOCOL`.
pub async fn run_http_backend(
    root_directory: &Path,
    parts: &Parts,
    body: Bytes,
    git_protocol: &str,
    workflow_permission: WorkflowPermission,
) -> CgiResponse {
    let mut command = build_git_command(root_directory);
    command.arg("http-backend");
    command.env("GIT_PROJECT_ROOT", root_directory);
    command.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_PROTOCOL", git_protocol),
        ("MAY_CHANGE_WORKFLOWS", workflow_permission.as_env_value()),
        ("REMOTE_USER", "test"),
        ("REQUEST_METHOD", parts.method.as_str()),
        ("PATH_INFO", parts.uri.path()),
        ("QUERY_STRING", parts.uri.query().unwrap_or_default()),
        ("CONTENT_LENGTH", &body.len().to_string()),
        ("CONTENT_TYPE", &get_header(parts, "content-type").unwrap_or_default()),
        ("HTTP_CONTENT_ENCODING", &get_header(parts, "content-encoding").unwrap_or_default()),
    ]);

    let output = tokio::task::spawn_blocking(move || run_with_stdin(&mut command, &body)).await.unwrap();
    CgiResponse::parse(output.stdout.into())
}

/// Returns the value of the request header `name`, with invalid UTF-8 replaced.
pub fn get_header(parts: &Parts, name: &str) -> Option<String> {
    parts.headers.get(name).map(|value| decode_output(value.as_bytes()))
}
