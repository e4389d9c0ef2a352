//! Extracts the code that a review thread is about, from a diff hunk or from a file on the forge.

use std::{collections::HashMap, ops::RangeInclusive};

use super::client::RepositoryClient;
use crate::{
    remote::{ApiPermission, RestError},
    util::text,
};

/// Forges show this many lines for a thread on a single line.
const MIN_EXCERPT_LINES: u64 = 4;
const MAX_EXCERPT_LINES: u64 = 12;
const MAX_LINE_BYTES: usize = 200;
/// The limits of the files that one forge call reads.
const MAX_FILE_COUNT: usize = 20;
const MAX_FILE_BYTES: usize = 512 << 10;

/// Returns the last lines of `diff_hunk`, which ends at the last of the commented `lines`.
pub fn extract_from_hunk(diff_hunk: &str, lines: &RangeInclusive<u64>) -> Option<String> {
    let code_lines: Vec<_> = diff_hunk.lines().filter(|line| line.starts_with([' ', '+', '-'])).collect();
    format_excerpt(&code_lines, lines)
}

/// Returns the commented `lines` of `file_content`, in the form of a diff's context lines.
pub fn extract_from_file(file_content: &str, lines: &RangeInclusive<u64>) -> Option<String> {
    let line_count = usize::try_from(*lines.end()).ok()?;
    let code_lines: Vec<_> = file_content.lines().take(line_count).map(|line| format!(" {line}")).collect();

    if code_lines.len() == line_count { format_excerpt(&code_lines, lines) } else { None }
}

fn format_excerpt(code_lines: &[impl AsRef<str>], lines: &RangeInclusive<u64>) -> Option<String> {
    let commented_count = lines.end().saturating_sub(*lines.start()).saturating_add(1);
    let line_count = commented_count.clamp(MIN_EXCERPT_LINES, MAX_EXCERPT_LINES) as usize;

    let last_lines = &code_lines[code_lines.len().saturating_sub(line_count)..];
    let truncated_lines: Vec<_> =
        last_lines.iter().map(|line| text::truncate(line.as_ref().into(), MAX_LINE_BYTES)).collect();
    (!truncated_lines.is_empty()).then(|| truncated_lines.join("\n"))
}

/// Downloads a limited number of files, each at most once.
pub struct FileReader<'a> {
    client: &'a RepositoryClient,
    permission: ApiPermission,
    contents_by_route: HashMap<String, Option<String>>,
}

impl<'a> FileReader<'a> {
    pub fn new(client: &'a RepositoryClient, permission: ApiPermission) -> Self {
        Self { client, permission, contents_by_route: HashMap::new() }
    }

    /// Returns the file at `route`, which is empty if it does not exist. Returns `None` if the file exceeds a limit or
    /// cannot be read, because a thread is useful without its code.
    pub fn read_file(&mut self, route: &str) -> Option<&str> {
        if self.contents_by_route.len() < MAX_FILE_COUNT && !self.contents_by_route.contains_key(route) {
            let content = match self.download_file(route) {
                Err(error) if error.status_code() == Some(404) => Some(String::new()),
                result => result.ok(),
            };
            self.contents_by_route.insert(route.into(), content);
        }

        self.contents_by_route.get(route)?.as_deref()
    }

    fn download_file(&self, route: &str) -> Result<String, RestError> {
        let mut buffer = vec![0; MAX_FILE_BYTES];
        let mut unused_space = buffer.as_mut_slice();
        self.client.rest_client.download(&self.client.build_full_route(route), self.permission, &mut unused_space)?;

        let size_bytes = MAX_FILE_BYTES - unused_space.len();
        Ok(String::from_utf8_lossy(&buffer[..size_bytes]).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunk_excerpt_has_last_four_code_lines() {
        let hunk = "@@ -1,4 +1,4 @@\n a\n b\n c\n-d\n\\ No newline at end of file\n+e";
        assert_eq!(extract_from_hunk(hunk, &(4..=4)).unwrap(), " b\n c\n-d\n+e");
    }

    #[test]
    fn file_excerpt_covers_all_commented_lines() {
        assert_eq!(extract_from_file("1\n2\n3\n4\n5\n6\n7\n", &(2..=6)).unwrap(), " 2\n 3\n 4\n 5\n 6");
    }

    #[test]
    fn line_beyond_end_of_file_has_no_excerpt() {
        assert_eq!(extract_from_file("1\n", &(2..=2)), None);
    }
}
