//! Submodules and nested repositories.

use super::fixture::{CREATE_ALL, Fixture};
use crate::{forge::fixture::ForgeRunBuilder, support::Forge};

/// The submodule `lib` is at the commit with the tag `v1`. Its remote's `main` also has the later commit `v2`.
const ADD_SUBMODULE_SCRIPT: &str = "git init -q -b main .vitrine/lib
    (cd .vitrine/lib; commit_file file 1; git tag v1; commit_file file 2; git tag v2)
    git -c protocol.file.allow=always submodule -q add $PWD/.vitrine/lib lib
    git -C lib checkout -q v1; git commit -qam 'Add lib'; git push -q";

/// Moves the base branch to `v2` without touching the submodule's checkout, as a merge does.
const BUMP_BASE_SCRIPT: &str =
    "git update-index --cacheinfo 160000,$(git -C lib rev-parse v2),lib; git commit -qm Bump; git push -q";

/// The base is `agent/base`, so that the Run itself can push to it.
fn build_run_on_base(forge: &dyn Forge) -> ForgeRunBuilder {
    ForgeRunBuilder::new(forge).with_flag("--ref=agent/base").with_flag("--base=agent/base")
}

/// Adds the submodule to the base, and then runs `script`.
fn start_with_submodule(script: &str) -> Fixture {
    let fixture = Fixture::start_with(|forge| {
        forge.commit_file("agent/base", "base", "base\n");
        build_run_on_base(forge)
    });
    fixture.run_script(&format!("{ADD_SUBMODULE_SCRIPT}\n{script}"));
    fixture
}

#[test]
fn stale_checkout_does_not_revert_gitlink() {
    let fixture = start_with_submodule(&format!("{BUMP_BASE_SCRIPT}; touch new"));
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn stale_checkout_alone_is_not_proposed() {
    start_with_submodule(BUMP_BASE_SCRIPT).assert_nothing_to_propose(CREATE_ALL);
}

#[test]
fn stale_checkout_that_workload_committed_is_refused() {
    let first = start_with_submodule("");
    let run = build_run_on_base(&first.forge).start();
    first.run_script(BUMP_BASE_SCRIPT);
    let old_gitlink = first.run_script("git -C lib rev-parse v1");
    let fixture = Fixture { run, forge: first.forge };

    fixture.run_script(&format!(
        "vitrine pull-base; git update-index --cacheinfo 160000,{old_gitlink},lib; git commit -qm Work"
    ));

    fixture.assert_refused(CREATE_ALL, &["would revert the base branch's update of submodule `lib`"]);
}

#[test]
fn checkout_of_other_commit_is_proposed_despite_ignore_settings() {
    let script = "git -C lib checkout -q v2; git config diff.ignoreSubmodules all; git config submodule.lib.ignore all";
    assert_eq!(start_with_submodule(script).propose_and_list_paths(CREATE_ALL), ["lib"]);
}

#[test]
fn commit_that_only_remote_tag_contains_is_proposed() {
    let script = "git -C lib checkout -q v2; git -C lib update-ref refs/remotes/origin/main v1";
    assert_eq!(start_with_submodule(script).propose_and_list_paths(CREATE_ALL), ["lib"]);
}

#[test]
fn unpushed_commit_is_refused_whether_or_not_gitlink_is_committed() {
    let fixture = start_with_submodule("cd lib; commit_file fix; git tag local");
    fixture.assert_refused(CREATE_ALL, &["submodule `lib`", "not on its remote"]);

    fixture.run_script("git commit -qam Bump");
    fixture.assert_refused("vitrine pr create --fill", &["submodule `lib`", "not on its remote"]);
}

#[test]
fn modified_file_in_submodule_is_refused() {
    let fixture = start_with_submodule("echo edit >lib/file; touch new");
    fixture.assert_refused(CREATE_ALL, &["submodule `lib` has uncommitted changes"]);
}

#[test]
fn modified_file_is_omitted_if_gitmodules_ignores_it() {
    let fixture = start_with_submodule("echo edit >lib/file; git config -f .gitmodules submodule.lib.ignore dirty");
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), [".gitmodules"]);
}

#[test]
fn uninitialized_submodule_is_unchanged() {
    let fixture = start_with_submodule("git submodule -q deinit lib; touch new");
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn file_in_uninitialized_submodule_is_refused() {
    let fixture = start_with_submodule("git submodule -q deinit lib; touch lib/new");
    fixture.assert_refused(CREATE_ALL, &["`lib` is a submodule that is not checked out"]);
}

#[test]
fn nested_repository_is_refused() {
    let fixture = Fixture::from_script("git init -q tool; cd tool; commit_file main.c");
    fixture.assert_refused(CREATE_ALL, &["`tool` is a nested git repository"]);
}

#[test]
fn nested_repository_without_commit_is_refused() {
    Fixture::from_script("git init -q tool; touch tool/main.c").assert_refused(CREATE_ALL, &["tool/"]);
}
