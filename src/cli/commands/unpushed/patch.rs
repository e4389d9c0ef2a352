//! Reformats a patch from `git diff-tree`, without running git.

use std::fmt::Write;

use gix::bstr::ByteSlice;

use crate::cli::output::format_count;

const FILE_HEADER: &[u8] = b"diff --git ";
const BINARY_CONTENT_HEADER: &[u8] = b"GIT binary patch";
const BINARY_NOTICE: &[u8] = b"Binary files ";
const MAX_GRAPH_WIDTH: usize = 40;

/// Returns true if `patch` names a changed binary file without its content.
pub fn lacks_binary_content(patch: &[u8]) -> bool {
    patch.lines().any(|line| line.starts_with(BINARY_NOTICE))
}

/// Replaces the content of each binary file with a one-line notice.
pub fn strip_binary_content(patch: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    let mut paths = &[][..];
    let mut is_binary_content = false;
    for line in patch.lines_with_terminator() {
        if let Some(header_paths) = line.strip_prefix(FILE_HEADER) {
            paths = header_paths.trim_ascii_end();
            is_binary_content = false;
        } else if line.starts_with(BINARY_CONTENT_HEADER) {
            output.extend([BINARY_NOTICE, paths, b" differ\n"].concat());
            is_binary_content = true;
        }
        if !is_binary_content {
            output.extend_from_slice(line);
        }
    }
    output
}

#[derive(Default)]
struct FileStat {
    /// The file's path, with git's quoting.
    name: String,
    insertions: usize,
    deletions: usize,
    is_binary: bool,
}

fn parse_file_stats(patch: &[u8]) -> Vec<FileStat> {
    let mut files = Vec::<FileStat>::new();
    let mut is_in_hunk = false;
    for line in patch.lines() {
        if let Some(paths) = line.strip_prefix(FILE_HEADER) {
            // Unless the file is renamed, `paths` is `a/NAME b/NAME`, with both halves quoted or neither.
            let name = paths[..paths.len() / 2].replacen("a/", "", 1);
            files.push(FileStat { name: name.to_str_lossy().into(), ..FileStat::default() });
            is_in_hunk = false;
        }

        let Some(file) = files.last_mut() else { continue };
        if is_in_hunk {
            file.insertions += usize::from(line.starts_with(b"+"));
            file.deletions += usize::from(line.starts_with(b"-"));
        } else if let Some(name) = line.strip_prefix(b"rename from ") {
            file.name = name.to_str_lossy().into();
        } else if let Some(name) = line.strip_prefix(b"rename to ") {
            file.name = format!("{} => {}", file.name, name.to_str_lossy());
        } else {
            is_in_hunk = line.starts_with(b"@@ ");
            file.is_binary |= line.starts_with(BINARY_CONTENT_HEADER) || line.starts_with(BINARY_NOTICE);
        }
    }
    files
}

/// Formats `patch` in the layout of `git diff --stat`.
pub fn format_stat(patch: &[u8]) -> String {
    let files = parse_file_stats(patch);
    let Some(max_line_count) = files.iter().map(|file| file.insertions + file.deletions).max() else {
        return String::new();
    };
    let name_width = files.iter().map(|file| file.name.chars().count()).max().unwrap_or(0).min(80);
    let count_width = max_line_count.to_string().len();

    let mut output = String::new();
    for FileStat { name, insertions, deletions, is_binary } in &files {
        let graph = "+".repeat(scale_to_graph(*insertions, max_line_count))
            + &"-".repeat(scale_to_graph(*deletions, max_line_count));
        let change = if *is_binary { "Bin".into() } else { format!("{:count_width$} {graph}", insertions + deletions) };
        let _ = writeln!(output, " {name:name_width$} | {}", change.trim_end());
    }

    let insertions = format_count(files.iter().map(|file| file.insertions).sum(), "insertion");
    let deletions = format_count(files.iter().map(|file| file.deletions).sum(), "deletion");
    output + &format!(" {} changed, {insertions}(+), {deletions}(-)\n", format_count(files.len(), "file"))
}

/// Returns the number of graph characters for `line_count`, scaled down only if `max_line_count` would not fit.
fn scale_to_graph(line_count: usize, max_line_count: usize) -> usize {
    (line_count * MAX_GRAPH_WIDTH).div_ceil(max_line_count.max(MAX_GRAPH_WIDTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT_PATCH: &str = "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n-old\n+new\n+more\n";
    const BINARY_PATCH: &str = "diff --git a/a.png b/a.png\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n";

    #[test]
    fn strip_binary_content_keeps_following_text_patch() {
        let stripped = strip_binary_content(format!("{BINARY_PATCH}{TEXT_PATCH}").as_bytes());

        let expected = format!("diff --git a/a.png b/a.png\nBinary files a/a.png b/a.png differ\n{TEXT_PATCH}");
        assert_eq!(stripped.to_str_lossy(), expected);
    }

    #[test]
    fn only_stripped_patch_lacks_binary_content() {
        assert!(!lacks_binary_content(BINARY_PATCH.as_bytes()));
        assert!(lacks_binary_content(&strip_binary_content(BINARY_PATCH.as_bytes())));
    }

    #[test]
    fn stat_counts_only_lines_in_hunks() {
        let stat = format_stat(format!("{BINARY_PATCH}{TEXT_PATCH}").as_bytes());
        assert_eq!(stat, " a.png | Bin\n a.txt | 3 ++-\n 2 files changed, 2 insertions(+), 1 deletion(-)\n");
    }

    #[test]
    fn stat_names_both_paths_of_rename() {
        let files = parse_file_stats(b"diff --git a/old b/newer\nrename from old\nrename to newer\n");
        assert_eq!(files[0].name, "old => newer");
    }

    #[test]
    fn scale_to_graph_rounds_small_change_up() {
        assert_eq!([0, 1, 400].map(|line_count| scale_to_graph(line_count, 400)), [0, 1, MAX_GRAPH_WIDTH]);
    }
}
