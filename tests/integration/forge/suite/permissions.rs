//! Scenarios in which the token lacks one API permission. The error must name the permission in the forge's own terms.

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder, assert_missing_permission, open_member_pull_request},
    support::{CheckOutcome, Forge, ForgeKind, ForgePermission, ForgeUser::Member, assert_contains},
};

/// Returns the text by which an error on `forge` names `permission`.
fn get_permission_name(forge: &dyn Forge, permission: ForgePermission) -> &'static str {
    use ForgePermission::{Comment, OpenPullRequests, ReadChecks, ReadIssues};

    match (forge.kind(), permission) {
        (ForgeKind::GitHub, ReadIssues) => "issues: read",
        (ForgeKind::GitHub, ReadChecks) => "statuses: read",
        (ForgeKind::GitHub, OpenPullRequests | Comment) => "pull_requests: write",
        (ForgeKind::GitLab, _) => "api",
        (ForgeKind::Gitea, ReadIssues) => "read:issue",
        (ForgeKind::Gitea, ReadChecks) => ":repository",
        (ForgeKind::Gitea, OpenPullRequests) => "write:repository",
        (ForgeKind::Gitea, Comment) => "write:issue",
    }
}

#[track_caller]
fn assert_fetch_and_push_succeed(forge: &dyn Forge, run: &ForgeRun) {
    let commit = run.commit_file("pushed");
    run.run_shell("git fetch -q; git push -q origin HEAD:refs/heads/agent/pushed").expect_success();
    assert_eq!(forge.get_branch_tip("agent/pushed"), Some(commit));
}

fn pr_checks_reports_missing_permission_instead_of_empty_list(forge: &dyn Forge) {
    let permission = ForgePermission::ReadChecks;
    let pull_request = open_member_pull_request(forge);
    forge.set_commit_status(&pull_request.head_commit, "unit", CheckOutcome::Failed);
    let run = ForgeRunBuilder::new(forge).with_api_secret(forge.create_secret_without_permission(permission)).start();

    let text_output = run.run_shell(&format!("vitrine pr checks {}", pull_request.number));
    let json_output = run.run_shell(&format!("vitrine pr checks {} -o json", pull_request.number));

    assert_contains(&text_output.join_streams(), &["lacks"]);
    assert_missing_permission(json_output, get_permission_name(forge, permission));
}

fn issue_view_reports_missing_permission_and_push_succeeds(forge: &dyn Forge) {
    let permission = ForgePermission::ReadIssues;
    let number = forge.open_issue(Member, "It crashes", "On start.");
    let run = ForgeRunBuilder::new(forge).with_secret(forge.create_secret_without_permission(permission)).start();

    let output = run.run_shell(&format!("vitrine issue view {number}"));

    assert_missing_permission(output, get_permission_name(forge, permission));
    assert_fetch_and_push_succeed(forge, &run);
}

fn pr_create_reports_missing_permission_and_push_succeeds(forge: &dyn Forge) {
    let permission = ForgePermission::OpenPullRequests;
    // On Gitea, a token that cannot open a pull request cannot push either, so git uses a separate token.
    let run = ForgeRunBuilder::new(forge).with_api_secret(forge.create_secret_without_permission(permission)).start();
    run.commit_file("fix");

    let output = run.run_shell("vitrine pr create --title Fix");

    assert_missing_permission(output, get_permission_name(forge, permission));
    assert_eq!(forge.list_pull_requests(), []);
    assert_fetch_and_push_succeed(forge, &run);
}

fn pr_comment_reports_missing_permission_and_push_succeeds(forge: &dyn Forge) {
    let permission = ForgePermission::Comment;
    let number = open_member_pull_request(forge).number;
    let run = ForgeRunBuilder::new(forge).with_secret(forge.create_secret_without_permission(permission)).start();

    let output = run.run_shell(&format!("vitrine pr comment {number} --body Hello"));

    assert_missing_permission(output, get_permission_name(forge, permission));
    assert_fetch_and_push_succeed(forge, &run);
}

fn disabled_features_are_not_blamed_on_credential(forge: &dyn Forge) {
    let number = forge.open_issue(Member, "It crashes", "");
    forge.disable_issues_and_pull_requests();
    let run = ForgeRun::start(forge);
    run.commit_file("fix");

    for (command, cause) in [
        (format!("issue view {number}"), "issues disabled"),
        ("pr create --title Fix".into(), "pull requests disabled"),
    ] {
        let output = run.run_shell(&format!("vitrine {command}")).expect_failure();
        assert_contains(&output, &[cause, "(ForgeRefused, origin Config)"]);
    }
}

test_on_each_forge!(
    pr_checks_reports_missing_permission_instead_of_empty_list,
    issue_view_reports_missing_permission_and_push_succeeds,
    pr_create_reports_missing_permission_and_push_succeeds,
    pr_comment_reports_missing_permission_and_push_succeeds,
    disabled_features_are_not_blamed_on_credential,
);
