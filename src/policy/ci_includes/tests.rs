use super::{CiSystem::*, *};

/// Returns the sorted patterns that `content` includes, as a file in the directory `ci`.
fn list_patterns(system: CiSystem, content: &str) -> Vec<String> {
    let includes = system.list_includes("ci", content);
    let mut patterns: Vec<_> = includes.iter().map(|include| include.pattern.as_str().to_owned()).collect();
    patterns.sort();
    patterns.dedup();
    patterns
}

#[test]
fn gitlab_local_include_is_found_in_every_form() {
    for content in [
        "include: a/b.yml",
        "include: '/a/b.yml'",
        "include: [a/b.yml]",
        "include: {local: /a/b.yml}",
        "include:\n- local: a/b.yml\n  rules: [{if: $X}]",
        ".files: &files [a/b.yml]\ninclude: [*files]",
        "child:\n  trigger:\n    include: a/b.yml",
        "child:\n  trigger:\n    include:\n    - local: a/b.yml",
        "spec:\n  inputs: {}\n---\ninclude: a/b.yml",
        "include: a/b.yml\njob:\n  script: [!reference [.setup, script]]\n  1: 2\n  1: 3",
        "include: {project: $CI_PROJECT_PATH, ref: $CI_COMMIT_SHA, file: [a/b.yml]}",
    ] {
        assert_eq!(list_patterns(GitLab, content), ["a/b.yml"], "{content}");
    }
}

#[test]
fn gitlab_include_from_outside_commit_is_ignored() {
    for item in [
        "https://example.com/a.yml",
        "{remote: 'https://example.com/a.yml'}",
        "{template: Jobs/Build.gitlab-ci.yml}",
        "{project: acme/ci, ref: main, file: a.yml}",
        "{component: example.com/acme/ci/build@1.0}",
        "{artifact: generated.yml, job: generate}",
        "../a.yml",
    ] {
        assert!(list_patterns(GitLab, &format!("include: [{item}]")).is_empty(), "{item}");
    }
}

#[test]
fn gitlab_component_of_own_commit_includes_its_templates() {
    let content = "include:\n- component: $CI_SERVER_FQDN/$CI_PROJECT_PATH/build@$CI_COMMIT_SHA";

    assert_eq!(list_patterns(GitLab, content), ["templates/build.yml", "templates/build/template.yml"]);
}

#[test]
fn gitlab_wildcards_are_converted_to_globs() {
    for (path, expected) in [
        ("a/*.yml", "a/*.yml"),
        ("a/**.yml", "a/**/*.yml"),
        ("a/**/*.yml", "a/**/*.yml"),
        ("**/ci.yml", "**/ci.yml"),
        ("a/*", "a/*.y*ml"),
        ("a/**", "a/**/*.y*ml"),
        ("a/[b]?.yml", r"a/\[b]\?.yml"),
    ] {
        assert_eq!(list_patterns(GitLab, &format!("include: '{path}'")), [expected]);
    }
}

#[test]
fn variable_in_path_matches_any_name() {
    for variable in ["$ENV", "${ENV}", "$[[ inputs.env ]]"] {
        assert_eq!(list_patterns(GitLab, &format!("include: a/{variable}.yml")), ["a/*.yml"]);
    }
}

#[test]
fn path_with_only_variables_is_ignored() {
    assert!(list_patterns(GitLab, "include: /$DIRECTORY/$FILE").is_empty());
}

#[test]
fn ci_config_path_is_included_only_if_local() {
    assert_eq!(parse_ci_config_path("ci/main.yml").unwrap().pattern.as_str(), "ci/main.yml");
    for setting in ["", "main.yml@acme/ci", "https://example.com/main.yml"] {
        assert_eq!(parse_ci_config_path(setting), None, "{setting}");
    }
}

#[test]
fn local_action_includes_its_directory_and_metadata() {
    for uses in ["./tools/build", "./tools/build/", "$/tools/build", "./tools/../tools/build", r".\tools\build"] {
        let content = format!("jobs:\n  a:\n    steps:\n    - uses: {uses}");

        assert_eq!(list_patterns(Actions, &content), ["tools/build", "tools/build/action.y*ml"], "{uses}");
    }
}

#[test]
fn action_at_root_includes_only_its_metadata() {
    assert_eq!(list_patterns(Actions, "steps: [{uses: ./}]"), ["action.y*ml"]);
}

#[test]
fn reusable_workflow_includes_its_file() {
    assert_eq!(list_patterns(Actions, "jobs: {a: {uses: ./shared/build.yml}}"), ["shared/build.yml"]);
}

#[test]
fn action_of_other_repository_is_ignored() {
    assert!(list_patterns(Actions, "steps: [{uses: actions/checkout@v5}, {uses: 'docker://alpine'}]").is_empty());
}

#[test]
fn action_below_checkout_path_is_resolved_in_repository() {
    let content = "steps: [{uses: actions/checkout@v5, with: {path: src}}, {uses: ./src/tools}]";

    assert!(list_patterns(Actions, content).contains(&"tools".into()));
}

#[test]
fn action_metadata_includes_its_entry_points() {
    let content = "runs: {using: node24, main: ../dist/index.js, post: cleanup.js}";

    assert_eq!(list_patterns(Actions, content), ["ci/cleanup.js", "dist/index.js"]);
}

#[test]
fn azure_template_is_relative_to_including_file() {
    let content = "steps: [{template: a.yml}, {template: ../b.yml}, {template: /c.yml@self}, {template: d.yml@other}]";

    assert_eq!(list_patterns(Azure, content), ["b.yml", "c.yml", "ci/a.yml"]);
}

#[test]
fn include_of_each_other_system_is_found() {
    for (system, content) in [
        (Bitbucket, "definitions: {imports: {local: a/b.yml, other: 'repo:main:c.yml'}}"),
        (Bitrise, "include: [{path: a/b.yml}, {path: c.yml, repository: other}]"),
        (Buildkite, "steps:\n- command: \"buildkite-agent pipeline upload a/b.yml\""),
        (CircleCi, "jobs: [{continuation/continue: {configuration_path: a/b.yml}}]"),
        (CircleCi, "mapping: |\n  src/.* build true a/b.yml\n  docs/.* docs true"),
        (Jenkins, "def steps = load 'a/b.yml'"),
        (Jenkins, "load(\"${env.WORKSPACE}/a/b.yml\")"),
        (Semaphore, "promotions: [{pipeline_file: ../a/b.yml}]"),
        (Tekton, "metadata: {annotations: {pipelinesascode.tekton.dev/task-1: '[git-clone, a/b.yml]'}}"),
        (Travis, "import: [{source: ./a/b.yml@main}, 'acme/other:c.yml']"),
    ] {
        assert_eq!(list_patterns(system, content), ["a/b.yml"], "{content}");
    }
}

#[test]
fn invalid_yaml_is_searched_for_paths() {
    assert!(list_patterns(GitLab, "include: [a/b.yml\n\tjob: {").contains(&"a/b.yml".into()));
    assert!(list_patterns(Actions, "steps: [{uses: ./tools\n\tjob: {").contains(&"tools".into()));
}

#[test]
fn file_with_excessive_alias_expansion_is_not_parsed() {
    let content = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1000));

    assert!(document::parse_documents(&content).is_none());
}
