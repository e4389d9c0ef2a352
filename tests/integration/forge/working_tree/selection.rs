//! Pull requests that would be empty, or copies of another pull request.

use super::fixture::{CREATE_ALL, Fixture};
use crate::{forge::fixture::ForgeRunBuilder, support::Forge};

/// Starts a Run on a member's pull request from `head_branch`, which adds the file `fix`.
fn start_on_pull_request(head_branch: &str) -> Fixture {
    Fixture::start_with(|forge| {
        forge.commit_file(head_branch, "fix", "fix\n");
        ForgeRunBuilder::new(forge).with_pull_request(forge.open_pull_request(head_branch, "main"))
    })
}

#[test]
fn reverted_change_is_not_proposed() {
    Fixture::from_script("commit_file new; rm new").assert_nothing_to_propose(CREATE_ALL);
}

#[test]
fn change_that_base_has_received_since_last_fetch_is_not_proposed() {
    let fixture = Fixture::from_script("commit_file new");
    fixture.forge.commit_file("main", "unrelated", "unrelated\n");
    fixture.forge.commit_file("main", "new", "new\n");

    fixture.assert_nothing_to_propose(CREATE_ALL);
}

#[test]
fn revert_of_whole_change_updates_open_pull_request() {
    let fixture = Fixture::from_script(&format!("touch new; {CREATE_ALL}; rm new"));
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), [""; 0]);
}

#[test]
fn checkout_of_other_remote_branch_is_not_proposed() {
    let fixture = Fixture::start();
    fixture.forge.commit_file("feature", "fix", "fix\n");
    fixture.run_script("git fetch -q; git switch -q feature");

    fixture.assert_nothing_to_propose(CREATE_ALL);
}

#[test]
fn unchanged_pull_request_with_unpushable_head_is_not_proposed() {
    start_on_pull_request("feature").assert_nothing_to_propose(CREATE_ALL);
}

#[test]
fn change_to_pull_request_with_unpushable_head_is_refused() {
    let fixture = start_on_pull_request("feature");
    fixture.run_script("touch new");

    fixture.assert_refused(CREATE_ALL, &["cannot push to pull request", "`--ref feature`"]);
}

#[test]
fn head_flag_cannot_copy_pull_request() {
    start_on_pull_request("agent/x").assert_refused(&format!("{CREATE_ALL} --head agent/run"), &["would be a copy"]);
}

#[test]
fn independent_branch_keeps_its_own_pull_request() {
    let fixture = start_on_pull_request("agent/x");
    fixture.run_script(&format!("git switch -q --detach origin/main; touch one; {CREATE_ALL} --head agent/other"));

    fixture.run_script(&format!("touch two; {CREATE_ALL}"));

    assert_eq!(fixture.forge.list_pull_requests().len(), 2);
    assert_eq!(fixture.forge.get_branch_tip("agent/other"), Some(fixture.run.get_head_commit()));
}

#[test]
fn unchanged_run_does_not_push_to_head_that_has_moved() {
    let fixture = start_on_pull_request("agent/x");
    let new_tip = fixture.forge.commit_file("agent/x", "later", "later\n");

    assert_eq!(fixture.run_script(CREATE_ALL), fixture.get_only_pull_request().url);
    assert_eq!(fixture.forge.get_branch_tip("agent/x"), Some(new_tip));
}
