//! Maps each CI system to the files at which it starts, and to the parser of its includes.

use serde_json::Value;

use super::{
    CiSystem, Include, actions,
    document::{has_yaml_extension, parse_documents, split_words},
    gitlab, other_systems,
    reference::parse_yaml_reference,
};
use crate::policy::{PathPattern, default_protected_paths::DEFAULT_PROTECTED_PATHS};

const ENTRY_POINTS: &[(CiSystem, &[&str])] = &[
    (
        CiSystem::Actions,
        &[
            ".github/workflows/**/*.y*ml",
            ".github/actions/**/action.y*ml",
            ".gitea/workflows/**/*.y*ml",
            ".forgejo/workflows/**/*.y*ml",
            ".depot/workflows/**/*.y*ml",
        ],
    ),
    (
        CiSystem::Azure,
        &[
            "azure-pipelines*.y*ml",
            ".azure-pipelines*.y*ml",
            ".azure-pipelines/**/*.y*ml",
            ".azuredevops/**/*.y*ml",
            ".pipelines/**/*.y*ml",
            ".vsts-ci.yml",
        ],
    ),
    (CiSystem::Bitbucket, &["bitbucket-pipelines.y*ml"]),
    (CiSystem::Bitrise, &["bitrise.y*ml"]),
    (CiSystem::Buildkite, &[".buildkite/**/*.y*ml", ".buildkite/**/*.sh", "buildkite.y*ml", "buildkite/pipeline.*"]),
    (CiSystem::CircleCi, &[".circleci/**/*.y*ml"]),
    (CiSystem::GitLab, &[".gitlab-ci.y*ml", ".gitlab/ci/**/*.y*ml"]),
    (CiSystem::Jenkins, &["Jenkinsfile*", "*.Jenkinsfile"]),
    (CiSystem::Semaphore, &[".semaphore/**/*.y*ml"]),
    (CiSystem::Tekton, &[".tekton/**/*.y*ml"]),
    (CiSystem::Travis, &[".travis.yml"]),
];

/// Returns the default protected paths, and the files among them that can include other files.
pub fn list_entry_points() -> Vec<Include> {
    let mut includes = Vec::new();
    for glob in DEFAULT_PROTECTED_PATHS {
        includes.push(Include { pattern: PathPattern::new(glob), system: None });
    }
    for (system, globs) in ENTRY_POINTS {
        includes.extend(globs.iter().map(|glob| Include { pattern: PathPattern::new(glob), system: Some(*system) }));
    }
    includes
}

impl CiSystem {
    /// Returns the includes in `content`, a file of this system in `directory`.
    pub fn list_includes(self, directory: &str, content: &str) -> Vec<Include> {
        let list_yaml_includes: fn(&str, &Value) -> Vec<Include> = match self {
            Self::Buildkite => return other_systems::list_buildkite_includes(content),
            Self::Jenkins => return other_systems::list_jenkins_includes(content),
            Self::Actions => actions::list_includes,
            Self::Azure => other_systems::list_azure_includes,
            Self::Bitbucket => |_, documents| other_systems::list_bitbucket_includes(documents),
            Self::Bitrise => |_, documents| other_systems::list_bitrise_includes(documents),
            Self::CircleCi => |_, documents| other_systems::list_circleci_includes(documents),
            Self::GitLab => |_, documents| gitlab::list_includes(documents),
            Self::Semaphore => other_systems::list_semaphore_includes,
            Self::Tekton => |_, documents| other_systems::list_tekton_includes(documents),
            Self::Travis => |_, documents| other_systems::list_travis_includes(documents),
        };

        match parse_documents(content) {
            Some(documents) => list_yaml_includes(directory, &documents),
            None => self.list_candidate_includes(directory, content),
        }
    }

    /// Treats each word that could be an include as one. The CI system's parser may accept a file that this one rejects.
    fn list_candidate_includes(self, directory: &str, content: &str) -> Vec<Include> {
        let mut includes = Vec::new();
        for word in split_words(content) {
            if self == Self::Actions {
                includes.extend(actions::parse_uses(word));
            } else if has_yaml_extension(word) {
                includes.extend(parse_yaml_reference(self, "", word));
                includes.extend(parse_yaml_reference(self, directory, word));
            }
        }
        includes
    }
}
