//! An inline comment of a review, in GitHub's format. Gitea has the same fields from version 29.

use serde::Deserialize;

use super::github_compat::CommentJson;
use crate::forge::{code_excerpt, model::ThreadPosition};

#[derive(Deserialize)]
pub struct InlineCommentJson {
    #[serde(flatten)]
    pub comment: CommentJson,
    pub path: Option<String>,
    /// `line` or `file`.
    subject_type: Option<String>,
    /// `LEFT` for the old side of the diff.
    pub side: Option<String>,
    /// `null` if a later commit has made the comment outdated.
    line: Option<u64>,
    start_line: Option<u64>,
    original_line: Option<u64>,
    original_start_line: Option<u64>,
    #[serde(default)]
    pub diff_hunk: String,
    in_reply_to_id: Option<u64>,
}

impl InlineCommentJson {
    pub fn to_position(&self) -> ThreadPosition {
        let is_about_file = self.subject_type.as_deref() == Some("file");
        let is_outdated = self.line.is_none() && !is_about_file;
        let start_line = if is_outdated { self.original_start_line } else { self.start_line };
        let end_line = if is_about_file { None } else { self.line.or(self.original_line) };
        let lines = end_line.map(|end_line| start_line.unwrap_or(end_line)..=end_line);

        ThreadPosition {
            id: self.in_reply_to_id.unwrap_or(self.comment.id).to_string(),
            path: self.path.clone(),
            code: lines.as_ref().and_then(|lines| code_excerpt::extract_from_hunk(&self.diff_hunk, lines)),
            lines,
            is_on_old_side: self.side.as_deref() == Some("LEFT"),
            is_outdated,
            ..ThreadPosition::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn parse_position(mut comment: Value) -> ThreadPosition {
        comment["id"] = json!(1);
        from_value::<InlineCommentJson>(comment).unwrap().to_position()
    }

    #[test]
    fn moved_thread_has_current_lines() {
        let position =
            parse_position(json!({"start_line": 12, "line": 14, "original_start_line": 2, "original_line": 4}));
        assert_eq!((position.lines, position.is_outdated), (Some(12..=14), false));
    }

    #[test]
    fn outdated_thread_has_original_lines() {
        let position = parse_position(json!({"line": null, "original_start_line": 2, "original_line": 4}));
        assert_eq!((position.lines, position.is_outdated), (Some(2..=4), true));
    }

    #[test]
    fn thread_on_file_has_no_lines() {
        let position = parse_position(json!({"subject_type": "file", "line": 1, "original_line": 1}));
        assert_eq!((position.lines, position.is_outdated), (None, false));
    }

    #[test]
    fn thread_on_removed_line_is_on_old_side() {
        assert!(parse_position(json!({"side": "LEFT", "line": 3})).is_on_old_side);
    }
}
