//! Title prefixes such as `WIP:`, with which GitLab and Gitea mark a pull request as a draft.

/// The prefixes that a forge recognizes, in any case. Vitrine writes the first prefix.
pub struct DraftPrefixes(pub &'static [&'static str]);

impl DraftPrefixes {
    /// Returns true if `title` marks its pull request as a draft.
    pub fn is_draft_title(&self, title: &str) -> bool {
        self.strip_prefix(title).is_some()
    }

    /// Adds a prefix to `title` or removes one, so that the title agrees with `is_draft`.
    pub fn format_title(&self, title: &str, is_draft: bool) -> String {
        match self.strip_prefix(title) {
            None if is_draft => format!("{} {title}", self.0[0]),
            Some(remainder) if !is_draft => remainder.trim_start().into(),
            _ => title.into(),
        }
    }

    fn strip_prefix<'a>(&self, title: &'a str) -> Option<&'a str> {
        self.0.iter().find_map(|prefix| {
            let (start, remainder) = title.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(remainder)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFIXES: DraftPrefixes = DraftPrefixes(&["WIP:", "[WIP]"]);

    #[test]
    fn draft_title_gets_first_prefix() {
        assert_eq!(PREFIXES.format_title("Fix", true), "WIP: Fix");
    }

    #[test]
    fn draft_title_keeps_existing_prefix() {
        assert_eq!(PREFIXES.format_title("[wip] Fix", true), "[wip] Fix");
    }

    #[test]
    fn non_draft_title_loses_prefix() {
        assert_eq!(PREFIXES.format_title("[wip] Fix", false), "Fix");
    }

    #[test]
    fn title_with_multibyte_character_at_prefix_length_is_not_draft() {
        assert!(!PREFIXES.is_draft_title("WIP\u{e9}"));
    }
}
