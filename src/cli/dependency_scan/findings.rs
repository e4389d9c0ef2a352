//! What a parser extracts from one manifest.

use serde::de::DeserializeOwned;

use super::git_url::normalize_git_url;

#[derive(Debug, PartialEq)]
pub enum Dependency {
    /// A git URL without credential, revision or fragment. The URL of a submodule may be relative.
    Url(String),
    GoModule(String),
}

#[derive(Debug, Default)]
pub struct Findings {
    pub dependencies: Vec<Dependency>,
    /// Requirements files, relative to the manifest's directory.
    pub included_paths: Vec<String>,
    /// Each describes a part of the manifest in which a dependency may have been missed.
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn add_git_url(&mut self, url: &str) {
        // A variable in the credential or in the fragment is harmless, and normalization removes it.
        let url = normalize_git_url(url);
        if ["$", "{", "%s", "%("].iter().any(|marker| url.contains(marker)) {
            self.warnings.push("skipped a git URL whose host or path contains a variable".into());
        } else {
            self.dependencies.push(Dependency::Url(url));
        }
    }

    pub fn add_included_path(&mut self, path: &str) {
        if path.contains("://") || path.contains("${") {
            self.warnings.push("skipped a requirements file that is named by a URL or a variable".into());
        } else {
            self.included_paths.push(path.into());
        }
    }

    /// Returns the URLs and Go modules. Panics if there is a warning.
    #[cfg(test)]
    #[track_caller]
    pub fn expect_dependencies(self) -> Vec<String> {
        assert!(self.warnings.is_empty(), "{self:?}");
        self.dependencies.into_iter().map(|(Dependency::Url(text) | Dependency::GoModule(text))| text).collect()
    }
}

/// Has no parser's message, because that may quote a line that contains a token.
#[derive(Debug, thiserror::Error)]
#[error("cannot be parsed as {syntax}{}", line.map_or_default(|line| format!(" (line {line})")))]
pub struct SyntaxError {
    pub syntax: &'static str,
    pub line: Option<usize>,
}

/// Parses the TOML in `text`. `syntax` describes the expected content, for the error.
pub fn parse_toml<T: DeserializeOwned>(text: &str, syntax: &'static str) -> Result<T, SyntaxError> {
    toml::from_str(text).map_err(|error| {
        let preceding_text = error.span().and_then(|span| text.get(..span.start));
        SyntaxError { syntax, line: preceding_text.map(|text| text.matches('\n').count() + 1) }
    })
}
