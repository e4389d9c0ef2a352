//! The user's git configuration, and the default identity.

use super::fixture::{CREATE_ALL, Fixture};

/// The harness defines `git` as a shell function that sets an identity.
const COMMIT_AND_PRINT_AUTHOR: &str = "command git commit -q --allow-empty -m Work; git log -1 --format='%an %ae'";

#[test]
fn status_settings_do_not_hide_untracked_file() {
    let fixture = Fixture::from_script("git config status.showUntrackedFiles no; touch new");
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn push_settings_do_not_change_what_is_pushed() {
    let fixture = Fixture::from_script(
        "commit_file new; git tag -am Release v1; git config push.followTags true; git config push.gpgSign true
        git config push.recurseSubmodules only; git config push.pushOption ci.skip; git config remote.origin.mirror true",
    );
    assert_eq!(fixture.propose_and_list_paths(CREATE_ALL), ["new"]);
}

#[test]
fn message_settings_do_not_change_title() {
    let fixture = Fixture::from_script(
        "git config commit.cleanup strip; git config i18n.commitEncoding ISO-8859-1; git config log.showSignature true",
    );

    fixture.run_script("touch new; vitrine pr create --all --title '#7: caf\u{e9}'");

    assert_eq!(fixture.run_script("git log -1 --encoding=UTF-8 --format=%s"), "#7: caf\u{e9}");
}

#[test]
fn log_encoding_does_not_change_filled_title() {
    let fixture = Fixture::from_script("git config i18n.logOutputEncoding ISO-8859-1; commit_file caf\u{e9}");

    fixture.run_script(CREATE_ALL);

    assert_eq!(fixture.get_only_pull_request().title, "caf\u{e9}");
}

#[test]
fn plain_git_commit_has_default_author() {
    assert_eq!(Fixture::start().run_script(COMMIT_AND_PRINT_AUTHOR), "Vitrine vitrine@localhost");
}

#[test]
fn identity_that_workload_configures_overrides_default() {
    let script = format!(
        "export GIT_CONFIG_GLOBAL=$PWD/.git/global; git config --global user.name Ada
        git config --global user.email ada@example.com; {COMMIT_AND_PRINT_AUTHOR}"
    );
    assert_eq!(Fixture::start().run_script(&script), "Ada ada@example.com");
}
