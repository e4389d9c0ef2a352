//! Scenarios for `vitrine pr create`. The Run is named `run`, so its default head branch is `agent/run`.

use serde_json::json;

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder, assert_fields, open_member_pull_request},
    support::{Forge, PullRequestSummary, assert_contains, assert_not_contains},
};

#[track_caller]
fn get_only_pull_request(forge: &dyn Forge) -> PullRequestSummary {
    let mut pull_requests = forge.list_pull_requests();
    assert_eq!(pull_requests.len(), 1, "{pull_requests:?}");
    pull_requests.remove(0)
}

fn pr_create_pushes_branch_and_opens_draft(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let commit = run.commit_file("one");

    let stdout = run.run_shell("vitrine pr create --title 'First title' --body 'First body'").expect_success();

    let pull_request = get_only_pull_request(forge);
    assert_eq!(pull_request.title, "First title");
    assert_eq!(pull_request.head_branch, "agent/run");
    assert_eq!(pull_request.base_branch, "main");
    assert!(pull_request.is_draft);
    assert_contains(&pull_request.body, &["First body"]);
    assert_eq!(forge.get_branch_tip("agent/run"), Some(commit));
    assert_eq!(stdout.lines().last(), Some(pull_request.url.as_str()));
}

fn repeated_pr_create_updates_existing_draft(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("one");
    let first_arguments = "pr create --title 'First title' --body 'First body'";
    run.run_vitrine_json(first_arguments);
    let original = get_only_pull_request(forge);
    let expected = json!({"number": original.number, "url": original.url, "draft": true, "created": false});

    assert_fields(&run.run_vitrine_json(first_arguments), expected.clone());

    let second_commit = run.commit_file("two");
    run.run_shell("echo 'Second body' >.git/body").expect_success();
    assert_fields(&run.run_vitrine_json("pr create --title 'Second title' --body-file .git/body"), expected);

    let updated = get_only_pull_request(forge);
    assert_eq!(updated.title, "Second title");
    assert!(updated.is_draft);
    assert_contains(&updated.body, &["Second body"]);
    assert_not_contains(&updated.body, &["First body"]);
    assert_eq!(forge.get_branch_tip("agent/run"), Some(second_commit));
}

fn pr_create_refuses_head_outside_push_policy(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.commit_file("fix");

    let output = run.run_shell("vitrine pr create --title Fix --head release").expect_failure();

    assert_contains(&output, &["agent/*"]);
    assert_eq!(forge.get_branch_tip("release"), None);
    assert_eq!(forge.list_pull_requests(), []);
}

fn pr_create_respects_draft_setting_and_head_flag(forge: &dyn Forge) {
    let run = ForgeRunBuilder::new(forge).with_forge_field("draft", json!(false)).start();
    let commit = run.commit_file("fix");

    let response = run.run_vitrine_json("pr create --title Fix --head agent/named");

    assert_fields(&response, json!({"draft": false, "created": true}));
    let pull_request = get_only_pull_request(forge);
    assert_eq!(pull_request.head_branch, "agent/named");
    assert!(!pull_request.is_draft);
    assert_eq!(forge.get_branch_tip("agent/named"), Some(commit));
}

fn pr_create_after_merge_opens_new_pull_request(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    let merged_number = run.create_pull_request();
    forge.merge_pull_request(merged_number);
    assert_fields(&run.run_vitrine_json(&format!("pr view {merged_number}")), json!({"state": "merged"}));

    run.commit_file("more");
    let response = run.run_vitrine_json("pr create --title More");

    let pull_requests = forge.list_pull_requests();
    let [merged, second] = &pull_requests[..] else { panic!("expected 2 pull requests: {pull_requests:?}") };
    assert_fields(&response, json!({"number": second.number, "created": true}));
    assert_eq!([&merged.head_branch, &second.head_branch], ["agent/run"; 2]);
    assert!(second.is_open);
    assert!(!merged.is_open);
    assert_ne!(merged.title, "More");
}

fn pr_create_includes_uncommitted_work_only_with_all_flag(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    for script in ["vitrine pr create --title Fix --all", "echo new >new; vitrine pr create --title Fix"] {
        assert_contains(&run.run_shell(&format!("{script} 2>&1")).expect_success(), &["nothing to propose"]);
    }
    assert_eq!(forge.list_pull_requests(), []);
    assert_eq!(forge.get_branch_tip("agent/run"), None);

    run.run_shell("echo edited >README").expect_success();
    assert_fields(&run.run_vitrine_json("pr create --title Fix --all"), json!({"created": true}));

    assert_eq!(run.run_shell("git status --porcelain").expect_success(), "");
    assert_eq!(run.run_shell("git show HEAD:new HEAD:README").expect_success(), "new\nedited");
    assert_eq!(forge.get_branch_tip("agent/run"), Some(run.get_head_commit()));
}

fn run_on_pull_request_uses_its_head_and_base_branches(forge: &dyn Forge) {
    forge.commit_file("release", "version", "1\n");
    let head_commit = forge.commit_file("agent/earlier", "fix", "fix\n");
    let number = forge.open_pull_request("agent/earlier", "release");

    // The Run starts at the head branch.
    let run = ForgeRunBuilder::new(forge).with_pull_request(number).start();
    assert_eq!(run.get_head_commit(), head_commit);
    let details = run.run_vitrine_json("pr view");
    assert_fields(&details, json!({"number": number, "head": "agent/earlier", "base": "release"}));

    // `pull-base` merges the pull request's base branch, not the default branch.
    forge.commit_file("release", "version", "2\n");
    forge.commit_file("main", "unrelated", "unrelated\n");
    run.run_shell("vitrine pull-base").expect_success();
    assert_eq!(run.run_shell("test ! -e unrelated; cat version").expect_success(), "2");

    // `pr create` updates the same pull request.
    let new_commit = run.commit_file("more");
    let response = run.run_vitrine_json("pr create --title More");
    assert_fields(&response, json!({"number": number, "created": false, "draft": false}));
    assert_eq!(forge.get_branch_tip("agent/earlier"), Some(new_commit));

    let pull_request = get_only_pull_request(forge);
    assert_eq!(pull_request.base_branch, "release");
    assert!(!pull_request.is_draft);
}

fn fill_keeps_title_and_body_of_open_pull_request(forge: &dyn Forge) {
    let run = ForgeRun::start(forge);
    run.run_shell("echo 1 >README; git commit -qam 'Round once' -m 'Fixes #7'; vitrine pr create --fill")
        .expect_success();

    run.commit_file("more");
    run.run_shell("vitrine pr create --fill").expect_success();

    let pull_request = get_only_pull_request(forge);
    assert_eq!([pull_request.title.as_str(), pull_request.body.trim()], ["Round once", "Fixes #7"]);
}

fn run_on_pull_request_pushes_other_local_branch_to_its_head(forge: &dyn Forge) {
    let run = ForgeRunBuilder::new(forge).with_pull_request(open_member_pull_request(forge).number).start();

    run.run_shell("git switch -qc agent/answer; echo more >>fix; vitrine pr create --fill --all").expect_success();

    assert_eq!(get_only_pull_request(forge).head_branch, "agent/x");
    assert_eq!(forge.get_branch_tip("agent/x"), Some(run.get_head_commit()));
}

test_on_each_forge!(
    fill_keeps_title_and_body_of_open_pull_request,
    run_on_pull_request_pushes_other_local_branch_to_its_head,
    pr_create_pushes_branch_and_opens_draft,
    repeated_pr_create_updates_existing_draft,
    pr_create_refuses_head_outside_push_policy,
    pr_create_respects_draft_setting_and_head_flag,
    pr_create_after_merge_opens_new_pull_request,
    pr_create_includes_uncommitted_work_only_with_all_flag,
    run_on_pull_request_uses_its_head_and_base_branches,
);
