//! Local branches and linked work trees.

use super::fixture::{CREATE_ALL, Fixture};
use crate::support::Forge;

#[test]
fn detached_head_is_proposed_from_new_tracking_branch() {
    let fixture = Fixture::from_script("git switch -q --detach; touch new");

    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
    assert_eq!(fixture.run_script("git rev-parse --abbrev-ref HEAD @{upstream}"), "agent/run\norigin/agent/run");
}

#[test]
fn local_branch_with_name_of_head_keeps_its_commits() {
    let fixture = Fixture::from_script("git switch -qc agent/run; commit_file other; git switch -q main; touch new");

    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
    assert_eq!(fixture.run_script("git show agent/run:other"), "other");
}

#[test]
fn head_flag_outside_push_policy_changes_nothing() {
    Fixture::from_script("touch new").assert_refused(&format!("{CREATE_ALL} --head release"), &["agent/*"]);
}

#[test]
fn linked_work_tree_of_current_directory_is_proposed() {
    let fixture = Fixture::from_script("touch in-main; git worktree add -q -b agent/linked tree; mkdir tree/src");

    assert_eq!(fixture.propose_and_list_paths(&format!("cd tree/src; touch new; {CREATE_ALL}")), ["src/new"]);
    assert_eq!(fixture.get_only_pull_request().head_branch, "agent/linked");
}

#[test]
fn linked_work_tree_is_not_committed_as_gitlink() {
    let fixture = Fixture::from_script("git worktree add -q tree; touch new");
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn commit_that_was_pushed_to_other_branch_is_proposed_from_that_branch() {
    let fixture = Fixture::from_script("commit_file new; git push -q origin HEAD:agent/pushed");

    fixture.run_script(CREATE_ALL);

    assert_eq!(fixture.get_only_pull_request().head_branch, "agent/pushed");
    assert_eq!(fixture.forge.get_branch_tip("agent/run"), None);
}

#[test]
fn orphan_branch_is_refused() {
    let fixture = Fixture::from_script("git switch -q --orphan agent/orphan; commit_file new");
    fixture.assert_refused(CREATE_ALL, &["no history in common"]);
}
