//! Downloads the log of a CI check into a git-ignored directory, without terminal escape sequences or invisible
//! characters.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{BufRead, BufWriter, Read, Write},
    path::PathBuf,
};

use serde::Serialize;

use super::client::ForgeClient;
use crate::{
    error::{Failure, Reason},
    protocol::{PullRequestSelector, requests::DownloadCheckLog},
    util::{markdown, text},
    workload::sidecar_client::{Response, send_forge_request, to_sidecar_failure},
};

/// The directory in `work/` where logs are saved.
const LOGS_DIR: &str = ".vitrine/logs";
const MAX_FILE_STEM_CHARS: usize = 100;
const BUFFER_BYTES: usize = 128 << 10;

/// A longer line is processed in several pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;

const MAX_TAIL_LINES: usize = 60;
const MAX_TAIL_LINE_BYTES: usize = 300;

#[derive(Serialize)]
pub struct CheckLog {
    pub path: PathBuf,
    /// The size of the log as the forge sent it.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// The last lines of the log, for printing.
    #[serde(rename = "end")]
    pub tail: String,
}

impl ForgeClient {
    pub fn download_check_log(&self, selector: PullRequestSelector, check_name: &str) -> Result<CheckLog, Failure> {
        let request = DownloadCheckLog { pull_request: selector, check_name: check_name.into() };
        let Response { message: size_bytes, body } = send_forge_request(&self.run_dir, request)?.receive_response()?;

        let logs_dir = self.run_dir.get_work_dir().join(LOGS_DIR);
        fs::create_dir_all(&logs_dir)?;
        let path = logs_dir.join(build_log_file_name(check_name));

        let file = BufWriter::with_capacity(BUFFER_BYTES, File::create(&path)?);
        let tail = copy_sanitized_log(body, size_bytes, file)?;
        Ok(CheckLog { path, size_bytes, tail })
    }
}

fn build_log_file_name(check_name: &str) -> String {
    let file_stem: String = check_name
        .chars()
        .map(|character| if character.is_ascii_alphanumeric() { character } else { '-' })
        .take(MAX_FILE_STEM_CHARS)
        .collect();
    format!("{file_stem}.log")
}

/// Copies a log of `size_bytes` from `input` to `output`, and returns its last [`MAX_TAIL_LINES`] lines.
fn copy_sanitized_log(input: impl BufRead, size_bytes: u64, mut output: impl Write) -> Result<String, Failure> {
    let mut content = input.take(size_bytes);
    let mut tail_lines = VecDeque::new();
    let mut raw_line = Vec::new();

    while content.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut raw_line).map_err(to_sidecar_failure)? > 0 {
        let line = sanitize_line(&raw_line);
        raw_line.clear();
        output.write_all(line.as_bytes())?;

        if tail_lines.len() == MAX_TAIL_LINES {
            tail_lines.pop_front();
        }
        tail_lines.push_back(line);
    }

    output.flush()?;
    if content.limit() > 0 {
        return Err(Reason::TransferFailed.with_message("the download of the log was interrupted; try again"));
    }

    let tail_lines: Vec<_> =
        tail_lines.iter().map(|line| text::truncate(line.trim_end().into(), MAX_TAIL_LINE_BYTES)).collect();
    Ok(tail_lines.join("\n"))
}

fn sanitize_line(raw_line: &[u8]) -> String {
    markdown::strip_invisible_chars(&String::from_utf8_lossy(raw_line))
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn log_file_name_has_no_path_separators() {
        assert_eq!(build_log_file_name("../ci test"), "---ci-test.log");
    }

    #[test]
    fn sanitize_line_removes_color_codes() {
        assert_eq!(sanitize_line(b"\x1b[31merror\x1b[0m\n"), "error\n");
    }

    #[test]
    fn tail_has_only_last_lines() {
        let log = format!("first\n{}", "line\n".repeat(MAX_TAIL_LINES));
        let tail = copy_sanitized_log(log.as_bytes(), log.len() as u64, io::sink()).unwrap();

        assert_eq!(tail, ["line"; MAX_TAIL_LINES].join("\n"));
    }

    #[test]
    fn truncated_log_fails() {
        let failure = copy_sanitized_log(&b"short\n"[..], 100, io::sink()).unwrap_err();
        assert_eq!(failure.reason, Reason::TransferFailed);
    }
}
