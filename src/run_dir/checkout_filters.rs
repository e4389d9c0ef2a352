//! Runs git to produce the files of a new clone that a checkout would convert: for line endings,
//! `working-tree-encoding`, `ident` or a filter driver.
//!
//! The converted files go to a separate directory. The clone is only read, because another user may own it.

use std::{
    collections::HashSet,
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::clone_failure::build_clone_failure;
use crate::{
    error::Failure,
    git::command::{GitError, build_isolated_command, capture_stdout, clear_git_repository_env},
    util::fs::remove_all,
};

/// Matches the git configuration keys that affect a checkout.
const CONFIG_KEY_PATTERN: &str = r"^core\.(autocrlf|eol|attributesfile)$|^filter\.";
/// The settings with which git may write CRLF line endings in any file.
const CRLF_SETTINGS: [&str; 4] = ["core.autocrlf true", "core.autocrlf yes", "core.autocrlf on", "core.eol crlf"];

/// The converted files of a clone.
#[derive(Default, Serialize, Deserialize)]
pub struct FilteredFiles {
    /// The directory that holds the converted content.
    #[serde(rename = "dir")]
    pub directory: PathBuf,
    /// Relative paths. Each is a regular file both in `directory` and in the clone.
    pub paths: Vec<Vec<u8>>,
}

/// The parts of the user's git configuration that affect a checkout.
#[derive(Debug, Default, PartialEq)]
struct UserSettings {
    converts_line_endings: bool,
    /// True if a filter driver other than `lfs` is configured.
    has_filter_driver: bool,
    has_global_attributes: bool,
}

impl UserSettings {
    /// Parses the output of `git config --get-regexp`, which has one `KEY VALUE` pair on each line.
    fn parse(config_output: &[u8]) -> Self {
        let mut settings = Self::default();
        for line in String::from_utf8_lossy(config_output).to_lowercase().lines() {
            settings.converts_line_endings |= CRLF_SETTINGS.iter().any(|setting| line.starts_with(setting));
            settings.has_filter_driver |= line.starts_with("filter.") && !line.starts_with("filter.lfs.");
            settings.has_global_attributes |= line.starts_with("core.attributesfile");
        }
        settings
    }

    fn may_convert_files(&self) -> bool {
        self.converts_line_endings || self.has_filter_driver || self.has_global_attributes
    }
}

/// The paths whose attributes affect a checkout.
#[derive(Default)]
struct AttributeMatches<'a> {
    converted_paths: HashSet<&'a [u8]>,
    lfs_paths: HashSet<&'a [u8]>,
}

impl<'a> AttributeMatches<'a> {
    /// Parses the output of `git check-attr -z`, which is a sequence of `PATH NUL ATTRIBUTE NUL VALUE NUL`.
    fn parse(check_attr_output: &'a [u8], settings: &UserSettings) -> Self {
        let fields: Vec<&[u8]> = check_attr_output.split_str("\0").collect();
        let (records, _) = fields.as_chunks();

        let mut matches = Self::default();
        for &[path, attribute, value] in records {
            match (attribute, value) {
                (_, b"unspecified" | b"unset") | (b"eol", b"lf") => {}
                (b"filter", b"lfs") => _ = matches.lfs_paths.insert(path),
                (b"filter", _) if !settings.has_filter_driver => {}
                _ => _ = matches.converted_paths.insert(path),
            }
        }
        matches
    }
}

pub struct CheckoutFilter<'a> {
    pub work_dir: &'a Path,
    /// Receives the converted files. Any previous content is deleted.
    pub output_dir: PathBuf,
    /// True if this process runs as the workload's user on that user's machine, so that user's git configuration
    /// applies.
    pub uses_user_git_config: bool,
    /// True if a `.gitattributes` file in the clone may request a conversion.
    pub has_conversion_attributes: bool,
    /// True if the clone has the content of its Git LFS files, which a conversion must not replace with pointers.
    pub has_lfs_content: bool,
}

impl CheckoutFilter<'_> {
    pub fn convert_files(&self) -> Result<FilteredFiles, Failure> {
        let settings = if self.uses_user_git_config { self.read_user_settings() } else { UserSettings::default() };
        if !self.has_conversion_attributes && !settings.may_convert_files() {
            return Ok(FilteredFiles::default());
        }
        remove_all(&self.output_dir)?;
        fs::create_dir_all(&self.output_dir)?;

        let ls_files_output = self.run_git(&["ls-files", "--stage", "-z"], &[])?;
        let mut paths = parse_regular_file_paths(&ls_files_output);

        let arguments = ["check-attr", "--cached", "--stdin", "-z", "eol", "ident", "working-tree-encoding", "filter"];
        let check_attr_output = self.run_git(&arguments, &paths.join(&0))?;
        let matches = AttributeMatches::parse(&check_attr_output, &settings);
        paths.retain(|path| {
            let is_converted = settings.converts_line_endings || matches.converted_paths.contains(path);
            let is_lfs_content = self.has_lfs_content && matches.lfs_paths.contains(path);
            is_converted && !is_lfs_content
        });

        let prefix_flag = format!("--prefix={}/", self.output_dir.display());
        self.run_git(&["checkout-index", &prefix_flag, "--stdin", "-z"], &paths.join(&0))?;
        Ok(FilteredFiles { directory: self.output_dir.clone(), paths: paths.into_iter().map(Into::into).collect() })
    }

    fn read_user_settings(&self) -> UserSettings {
        let output = self.build_git_command().args(["config", "--get-regexp", CONFIG_KEY_PATTERN]).output();
        let mut settings = output.map_or_default(|output| UserSettings::parse(&output.stdout));
        settings.has_global_attributes |= has_default_attributes_file();
        settings
    }

    fn build_git_command(&self) -> Command {
        let git_dir = self.work_dir.join(".git");
        let mut git = if self.uses_user_git_config { Command::new("git") } else { build_isolated_command(&git_dir) };

        clear_git_repository_env(&mut git);
        git.env("GIT_DIR", git_dir).env("GIT_LFS_SKIP_SMUDGE", "1").current_dir(self.work_dir);
        git
    }

    /// Runs git with `input` on stdin, and returns its stdout.
    fn run_git(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut stdin = tempfile::tempfile_in(&self.output_dir)?;
        stdin.write_all(input)?;
        stdin.rewind()?;

        capture_stdout(self.build_git_command().args(arguments).stdin(stdin)).map_err(|error| match error {
            GitError::Spawn(error) => error.into(),
            GitError::Exit { message, .. } => build_clone_failure(message),
        })
    }
}

/// Returns true if the file exists that git reads when `core.attributesFile` is not set.
fn has_default_attributes_file() -> bool {
    let config_dir = match std::env::var_os("XDG_CONFIG_HOME") {
        Some(directory) => Some(PathBuf::from(directory)),
        None => std::env::home_dir().map(|home| home.join(".config")),
    };
    config_dir.is_some_and(|directory| directory.join("git/attributes").exists())
}

/// Parses the output of `git ls-files --stage -z`, which is a sequence of `MODE ID STAGE TAB PATH NUL`.
/// The mode of a regular file is 100644 or 100755.
fn parse_regular_file_paths(ls_files_output: &[u8]) -> Vec<&[u8]> {
    let records = ls_files_output.split_str("\0").filter(|record| record.starts_with(b"100"));
    records.filter_map(|record| record.split_once_str("\t")).map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_converted(attribute: &str, value: &str, settings: &UserSettings) -> bool {
        let output = format!("file\0{attribute}\0{value}\0");
        !AttributeMatches::parse(output.as_bytes(), settings).converted_paths.is_empty()
    }

    #[test]
    fn lfs_filter_and_autocrlf_input_convert_nothing() {
        let settings = UserSettings::parse(b"filter.lfs.smudge git-lfs smudge\ncore.autocrlf input\n");

        assert_eq!(settings, UserSettings::default());
    }

    #[test]
    fn autocrlf_value_is_case_insensitive() {
        assert!(UserSettings::parse(b"core.autocrlf True\n").converts_line_endings);
    }

    #[test]
    fn eol_attribute_converts_only_for_crlf() {
        assert!(is_converted("eol", "crlf", &UserSettings::default()));
        assert!(!is_converted("eol", "lf", &UserSettings::default()));
        assert!(!is_converted("eol", "unspecified", &UserSettings::default()));
    }

    #[test]
    fn filter_attribute_converts_only_if_driver_is_configured() {
        assert!(is_converted("filter", "crypt", &UserSettings::parse(b"filter.crypt.smudge decrypt\n")));
        assert!(!is_converted("filter", "crypt", &UserSettings::default()));
    }

    #[test]
    fn parse_regular_file_paths_skips_symlinks_and_submodules() {
        let output = ["100755 id 0\ta\tb", "120000 id 0\tlink", "160000 id 0\tsubmodule", ""].join("\0");

        assert_eq!(parse_regular_file_paths(output.as_bytes()), [b"a\tb"]);
    }
}
