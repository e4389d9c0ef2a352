//! The pairs of importer and target that `import add` and `import remove` take, and their default RepoImport names.

use std::collections::HashSet;

use crate::{api::RepoImport, util::Name};

const MAX_NAME_LENGTH: usize = 253;
/// The length of a dash and eight hex digits.
const CHECKSUM_SUFFIX_LENGTH: usize = 9;

#[derive(clap::Args)]
pub struct ImportPairArgs {
    /// Name of the importing Repo, whose Runs read the targets
    repo: Name,
    /// Names of the imported Repos
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<Name>,
}

pub struct ImportPair {
    pub repo: Name,
    pub target: Name,
}

impl ImportPairArgs {
    /// Returns one pair for each distinct target, in the order given.
    pub fn to_pairs(&self) -> Vec<ImportPair> {
        let mut seen_targets = HashSet::new();
        let distinct_targets = self.targets.iter().filter(|target| seen_targets.insert(*target));
        distinct_targets.map(|target| ImportPair { repo: self.repo.clone(), target: target.clone() }).collect()
    }
}

impl ImportPair {
    /// Returns `REPO-TARGET`, with a checksum if that name is ambiguous or too long. Without the checksum, `a-b`
    /// importing `c` and `a` importing `b-c` would share a name, and one manifest would overwrite the other.
    pub fn derive_name(&self) -> String {
        let Self { repo, target } = self;
        let mut name = format!("{repo}-{target}");
        if !repo.contains('-') && name.len() <= MAX_NAME_LENGTH {
            return name;
        }

        name.truncate(MAX_NAME_LENGTH - CHECKSUM_SUFFIX_LENGTH);
        let checksum = crc32fast::hash(format!("{repo}/{target}").as_bytes());
        format!("{}-{checksum:08x}", name.trim_end_matches(['-', '.']))
    }

    pub fn is_declared_by(&self, grant: &RepoImport) -> bool {
        grant.spec.repo_ref.name == self.repo && grant.spec.target_ref.name == self.target
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::test_args::parse_args;

    fn parse_pairs(command_line: &str) -> Vec<ImportPair> {
        parse_args::<ImportPairArgs>(command_line).unwrap().to_pairs()
    }

    #[test]
    fn to_pairs_drops_repeated_target() {
        let names: Vec<_> = parse_pairs("app proto lib proto").iter().map(ImportPair::derive_name).collect();
        assert_eq!(names, ["app-proto", "app-lib"]);
    }

    #[test]
    fn derive_name_adds_checksum_if_importer_has_dash() {
        assert_eq!(parse_pairs("a b-c")[0].derive_name(), "a-b-c");
        assert!(parse_pairs("a-b c")[0].derive_name().starts_with("a-b-c-"));
    }

    #[test]
    fn derive_name_truncates_to_maximum_length() {
        let pairs = parse_pairs(&format!("{} lib", "x".repeat(250)));
        assert_eq!(pairs[0].derive_name().len(), MAX_NAME_LENGTH);
    }
}
