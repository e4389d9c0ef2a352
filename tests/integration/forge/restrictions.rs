//! What a Run may do on a forge: available commands, the write limit, pull requests from forks, and untrusted text.

use serde_json::json;

use super::fixture::{
    ForgeRun, ForgeRunBuilder, SLASH_COMMANDS_SCRIPT, assert_fields, open_member_pull_request, start_fake_forges,
};
use crate::support::{
    FakeForge, Forge, ForgeUser::Member, ForkPullRequest, LOOPBACK, SshKey, assert_contains, assert_not_contains,
};

#[test]
fn context_file_lists_read_and_write_commands() {
    let forge = FakeForge::start_github(LOOPBACK);

    let context = ForgeRun::start(&forge).read_context_file();

    assert_contains(&context, &["vitrine issue view", "vitrine pr create", "vitrine pr comment"]);
}

#[test]
fn context_file_of_read_only_run_lists_only_read_commands() {
    let forge = FakeForge::start_github(LOOPBACK);

    let context = ForgeRunBuilder::new(&forge).with_flag("--read-only").start().read_context_file();

    assert_contains(&context, &["vitrine issue view", "vitrine pr view"]);
    assert_not_contains(&context, &["pr create", "pr comment"]);
}

#[test]
fn repo_without_forge_has_no_forge_commands() {
    let forge = FakeForge::start_github(LOOPBACK);

    let run = ForgeRunBuilder::new(&forge).without_forge().start();

    assert_not_contains(&run.read_context_file(), &["vitrine issue", "vitrine pr"]);
    assert_contains(&run.run_shell("vitrine issue view 1").expect_failure(), &["NoForge", "has no spec.forge"]);
}

#[test]
fn issue_view_quotes_every_line_of_untrusted_text() {
    let forge = FakeForge::start_github(LOOPBACK);
    let number = forge.open_issue(Member, "MARKER", "MARKER\n\n# MARKER");
    forge.comment_on_issue(number, Member, "MARKER\r## MARKER\n```\nMARKER");

    let stdout = ForgeRun::start(&forge).run_shell(&format!("vitrine issue view {number}")).expect_success();

    let untrusted_lines: Vec<_> = stdout.lines().filter(|line| line.contains("MARKER")).collect();
    assert!(untrusted_lines.len() >= 5, "{stdout}");
    assert!(untrusted_lines.iter().all(|line| line.starts_with("> ")), "{stdout}");
}

#[test]
fn text_from_run_triggers_no_gitlab_quick_action() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let run = ForgeRun::start(&forge);
    run.commit_file("fix");

    // The first execution creates the merge request, and the second updates it.
    run.run_shell(SLASH_COMMANDS_SCRIPT).expect_success();
    run.run_shell(SLASH_COMMANDS_SCRIPT).expect_success();

    // A member's comment shows that the fake does execute quick actions.
    forge.comment_on_pull_request(forge.list_pull_requests()[0].number, Member, "Fine\n\r/label ~bug");
    assert_eq!(forge.list_quick_actions(), ["/label ~bug"]);
}

#[test]
fn write_limit_rejects_writes_and_allows_reads() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let run = ForgeRun::start(&forge);
    // The pull request is the first of the 50 allowed writes.
    let number = run.create_pull_request();
    run.run_shell("for index in $(seq 49); do vitrine pr comment --body $index; done").expect_success();

    let output = run.run_shell("vitrine pr comment --body more").expect_failure();

    assert_contains(&output, &["LimitExceeded", "50 writes"]);
    assert_eq!(forge.list_bot_comments(number).len(), 49);
    run.run_shell("vitrine pr view").expect_success();
}

#[test]
fn concurrent_comments_stop_at_write_limit() {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    let number = open_member_pull_request(&forge).number;
    let run = ForgeRunBuilder::new(&forge).with_pull_request(number).start();

    run.run_shell("for index in $(seq 80); do vitrine pr comment --body $index & done; wait").expect_success();

    assert_eq!(forge.list_bot_comments(number).len(), 50);
}

#[test]
fn ssh_key_passphrase_is_never_sent_as_api_token() {
    let forge = FakeForge::start_github(LOOPBACK);
    // With an `identity`, the Secret's `password` is the key's passphrase.
    let mut secret_data = forge.create_secret();
    secret_data["identity"] = json!(SshKey::generate("").private_key);
    let run = ForgeRunBuilder::new(&forge).with_api_secret(secret_data).start();

    let output = run.run_shell("vitrine issue view 1").expect_failure();

    assert_contains(&output, &["SSH key", "forge.secretRef"]);
    assert_eq!(forge.list_requests(), [""; 0]);
}

#[test]
fn run_on_fork_pull_request_can_view_and_comment() {
    for forge in start_fake_forges() {
        let ForkPullRequest { number, head_commit } = forge.open_fork_pull_request("agent/fork");

        let run = ForgeRunBuilder::new(&forge).with_pull_request(number).start();

        assert_eq!(run.get_head_commit(), head_commit);
        assert_fields(&run.run_vitrine_json("pr view"), json!({"fork": true, "title": null}));
        assert_fields(&run.run_vitrine_json("pr comment --body Thanks"), json!({"number": number, "created": true}));
    }
}

#[test]
fn run_on_fork_pull_request_cannot_push() {
    for forge in start_fake_forges() {
        let number = forge.open_fork_pull_request("agent/contribution").number;
        let run = ForgeRunBuilder::new(&forge).with_pull_request(number).start();
        run.commit_file("fix");

        for script in ["git push origin HEAD:refs/heads/agent/contribution", "vitrine pr create --title Fix"] {
            assert_contains(&run.run_shell(script).expect_failure(), &["fork"]);
        }

        assert_eq!(forge.get_branch_tip("agent/contribution"), None);
        assert_eq!(forge.get_branch_tip("agent/run"), None);
        assert_eq!(forge.list_pull_requests().len(), 1);
    }
}

#[test]
fn fork_branch_with_same_name_is_not_treated_as_run_branch() {
    for forge in start_fake_forges() {
        let fork_number = forge.open_fork_pull_request("agent/run").number;
        let run = ForgeRun::start(&forge);

        let output = run.run_shell(&format!("vitrine pr comment {fork_number} --body Hello")).expect_failure();
        assert_contains(&output, &["may comment only"]);

        assert_ne!(run.create_pull_request(), fork_number);
        let titles: Vec<_> = forge.list_pull_requests().into_iter().map(|pull_request| pull_request.title).collect();
        assert_eq!(titles, ["From a fork", "Fix"]);
    }
}
