//! Git LFS files, with and without the LFS filter.

use super::fixture::{CREATE_ALL, Fixture};
use crate::{
    forge::fixture::ForgeRunBuilder,
    support::{Forge, LfsStore, LfsUser, Upstream},
};

/// The LFS file `a.bin` has its content `one` in the work tree, as with `lfs: true`. Then runs `script`.
fn start_with_lfs_file(script: &str) -> Fixture {
    let fixture = Fixture::start_with(|forge| {
        forge.commit_file("main", ".gitattributes", "*.bin filter=lfs -text\n");
        forge.commit_file("main", "a.bin", &LfsStore::format_pointer(b"one"));
        ForgeRunBuilder::new(forge)
    });
    fixture.run_script(&format!("printf one >a.bin; {script}"));
    fixture
}

#[test]
fn unchanged_content_keeps_its_pointer_without_filter() {
    assert_eq!(start_with_lfs_file("touch new").propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn renamed_file_keeps_its_pointer_without_filter() {
    let fixture = start_with_lfs_file("mv a.bin b.bin");

    fixture.run_script(CREATE_ALL);

    assert_eq!(fixture.run_script("git show origin/agent/run:b.bin"), LfsStore::format_pointer(b"one").trim_end());
}

#[test]
fn changed_content_is_refused_without_filter() {
    start_with_lfs_file("printf two >a.bin").assert_refused(CREATE_ALL, &["`a.bin`", "git lfs install"]);
}

#[test]
fn content_that_workload_committed_is_refused() {
    start_with_lfs_file("git commit -qam Content").assert_refused("vitrine pr create --fill", &["`a.bin`"]);
}

#[test]
fn object_is_uploaded_if_repository_has_own_push_hook() {
    let store = Upstream::create_empty();
    let store_path = store.path().display();
    let fixture = start_with_lfs_file(&format!("install_hook pre-push true; git config lfs.url file://{store_path}"));
    let lfs_user = LfsUser::default();
    let [(_, search_path), (_, config_path)] = lfs_user.get_env_vars();

    fixture.run_script(&format!(
        "printf two >a.bin; PATH=$VITRINE_RUN_DIR/.tools:'{search_path}' GIT_CONFIG_GLOBAL={config_path} {CREATE_ALL}"
    ));

    assert_eq!(fixture.run_script(&format!("cat {store_path}/lfs/objects/*/*/*")), "two");
}
