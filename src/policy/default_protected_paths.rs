//! The paths that a push policy without `protectedPaths` protects. docs/protected-paths.md lists them.

/// CI configuration is protected because it runs with the repository's secrets, and CODEOWNERS because it determines
/// the required reviewers.
///
/// No pattern starts with `**`, with which the check would read every directory that a commit changes.
pub const DEFAULT_PROTECTED_PATHS: &[&str] = &[
    // The CI of the forges.
    ".github/workflows/**",
    ".github/actions/**",
    ".gitea/workflows/**",
    ".gitea/actions/**",
    ".forgejo/workflows/**",
    ".forgejo/actions/**",
    ".gitlab-ci.y*ml",
    ".gitlab/ci/**",
    "bitbucket-pipelines.y*ml",
    ".bitbucket/**/*.y*ml",
    ".build.yml",
    ".builds/**",
    ".onedev-buildspec.yml",
    ".tangled/workflows/**",
    // Other CI systems.
    ".appveyor.yml",
    "appveyor.yml",
    ".azure-pipelines/**",
    ".azuredevops/**/*.y*ml",
    ".pipelines/**",
    ".azure-pipelines*.y*ml",
    "azure-pipelines*.y*ml",
    ".vsts-ci.yml",
    "bamboo-specs/**",
    "bitrise.y*ml",
    ".buildkite/**",
    "buildkite.y*ml",
    "buildkite.json",
    "buildkite/pipeline.*",
    "buildspec*.y*ml",
    ".circleci/**",
    ".cirrus.*",
    "cloudbuild*.y*ml",
    "cloudbuild*.json",
    ".codecatalyst/workflows/**",
    "codefresh.y*ml",
    "codemagic.y*ml",
    ".crow/**",
    ".crow.*",
    ".depot/workflows/**",
    ".depot/actions/**",
    ".drone.*",
    ".harness/**",
    "Jenkinsfile*",
    "*.Jenkinsfile",
    ".jenkins/**",
    ".lighthouse/**",
    ".prow/**",
    ".prow.yaml",
    "screwdriver.yaml",
    ".semaphore/**",
    ".taskcluster.yml",
    ".teamcity/**",
    ".tekton/**",
    ".travis.yml",
    ".woodpecker/**",
    ".woodpecker.*",
    ".zuul.d/**",
    ".zuul.yaml",
    "zuul.d/**",
    "zuul.yaml",
    // Required reviewers.
    "CODEOWNERS",
    ".bitbucket/CODEOWNERS",
    ".forgejo/CODEOWNERS",
    ".gitea/CODEOWNERS",
    ".github/CODEOWNERS",
    ".gitlab/CODEOWNERS",
    "docs/CODEOWNERS",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manual_lists_every_default_pattern() {
        let manual_path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/protected-paths.md");
        let manual = std::fs::read_to_string(manual_path).unwrap();

        for pattern in DEFAULT_PROTECTED_PATHS {
            assert!(manual.contains(&format!("`{pattern}`")), "{pattern}");
        }
    }
}
