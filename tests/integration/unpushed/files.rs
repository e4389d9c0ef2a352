//! Which files count as uncommitted, and what a bundle contains for them.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::fixture::{Checkpoint, Fixture, create_runner};
use crate::support::{assert_contains, build_git_command, run_checked};

#[test]
fn file_counts_if_it_differs_and_is_not_ignored() {
    for (script, expected_tracked, expected_untracked) in [
        ("touch README src/a; chmod g+w src/b; mkdir empty; mkfifo pipe", 0, 0),
        ("mkdir build .vitrine; touch build/out src/x.log .vitrine/asset", 0, 0),
        ("touch kept.log", 0, 1),
        ("echo 'a*' >src/.gitignore; touch src/another", 0, 1),
        ("mkdir build; touch build/out; git add -f build/out", 1, 0),
        ("echo x >new; git add -N new", 1, 0),
        ("cp -p src/a .git/a; echo x >src/a; touch -r .git/a src/a", 1, 0),
        ("git update-index --assume-unchanged src/a; echo x >src/a", 1, 0),
        ("echo x >src/a; git add src/a; git show HEAD:src/a >src/a", 1, 0),
        ("git rm -q --cached src/a", 1, 0),
        ("chmod +x src/a", 1, 0),
        ("rm -r src", 2, 0),
        ("git sparse-checkout set --sparse-index other", 0, 0),
        ("git sparse-checkout set --sparse-index other; mkdir src; touch src/new", 0, 1),
        ("git update-index --split-index; echo x >src/a", 1, 0),
        ("git update-index --index-version 4; echo x >src/a", 1, 0),
    ] {
        let summary = Fixture::from_script(script).take_checkpoint().summary;
        assert_eq!(summary.files, expected_tracked + expected_untracked, "{script}");
        assert_eq!(summary.untracked_files, expected_untracked, "{script}");
        assert_eq!(summary.unread, [""; 0], "{script}");
    }
}

#[test]
fn staged_version_is_kept_if_work_tree_file_differs() {
    let fixture = Fixture::from_script("echo staged >src/a; git add src/a; echo later >src/a");
    let clone = fixture.fetch_checkpoint(&fixture.take_checkpoint());
    assert_eq!([clone.read_file("work:src/a"), clone.read_file("other/staged:src/a")], ["later", "staged"]);
}

#[test]
fn invalid_git_path_is_reported_as_left_out() {
    let checkpoint = Fixture::from_script("echo x >.GIT; echo x >other").take_checkpoint();
    assert_contains(&checkpoint.join_left_out(), &["`.GIT`", "not a valid git path"]);
}

/// Scans without root's permission to read every file.
fn take_unprivileged_checkpoint(fixture: &Fixture) -> Checkpoint {
    let original = capabilities(None).unwrap();
    let effective = original.effective - (CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH);
    set_capabilities(None, CapabilitySets { effective, ..original }).unwrap();
    let checkpoint = fixture.take_checkpoint();
    set_capabilities(None, original).unwrap();
    checkpoint
}

#[test]
fn unreadable_file_is_reported_and_sets_tracked_left_out_if_tracked() {
    for (path, is_tracked) in [("src/a", true), ("new", false)] {
        let fixture = Fixture::from_script(&format!("echo x >{path}; chmod 000 {path}; echo x >src/b"));
        let checkpoint = take_unprivileged_checkpoint(&fixture);
        assert_contains(&checkpoint.join_left_out(), &[path, "not readable"]);
        assert_eq!(checkpoint.summary.files, 2);
        assert_eq!(checkpoint.summary.tracked_left_out, is_tracked);
    }
}

#[test]
fn unreadable_directory_is_reported_as_unread_not_deleted() {
    let fixture = Fixture::from_script("chmod 000 src");
    let summary = take_unprivileged_checkpoint(&fixture).summary;
    fixture.run_script("chmod 755 src");
    assert_eq!(summary.files, 0);
    assert_eq!(summary.unread, ["directories could not be read: `src`"]);
}

/// Returns a shell command that changes a random path, stages everything or commits. The command may fail.
fn generate_file_operation(rng: &mut StdRng, step: usize) -> String {
    let names = ["src", "a", "b1", "c.log", "d e"];
    let depth = rng.random_range(1..4);
    let components: Vec<_> = (0..depth).map(|_| names[rng.random_range(0..5)]).collect();
    let path = components.join("/");

    let prepare_path = format!(r#"path='{path}'; rm -rf "$path" && mkdir -p "$(dirname "$path")""#);
    match rng.random_range(0..8) {
        0 => format!("rm -rf '{path}'"),
        1 => format!(r#"{prepare_path} && ln -s nowhere "$path""#),
        2 => format!(r#"{prepare_path} && echo {step} >"$path" && chmod +x "$path""#),
        3 => "git add -A".into(),
        4 if step < 20 => "git commit -qam step".into(),
        _ => format!(r#"{prepare_path} && printf '{step}\r\n' >"$path""#),
    }
}

#[test]
fn work_ref_and_patch_match_git_add_for_random_changes() {
    for seed in 0..8 {
        let mut rng = StdRng::seed_from_u64(seed);
        let runner = create_runner();
        runner.app_upstream.commit_files(&[(".gitattributes", "*1 text=auto\n"), ("1", "committed\r\nso\r\n")]);
        let fixture = Fixture::start(runner);
        let mut script = String::from("echo more >>1\n");
        for step in 0..40 {
            script += &format!("{} || true\n", generate_file_operation(&mut rng, step));
        }
        fixture.run_script(&script);

        let checkpoint = fixture.take_checkpoint();
        let clone = fixture.fetch_checkpoint(&checkpoint);
        let expected_tree = fixture.run_script("git add -A; git write-tree");
        assert_eq!(clone.run_git(&["rev-parse", "refs/vitrine/work^{tree}"]), expected_tree, "seed {seed}");

        run_checked(build_git_command(clone.path()).args(["apply", "--cached"]), &checkpoint.decompress_patch());
        assert_eq!(clone.run_git(&["write-tree"]), expected_tree, "seed {seed}");
    }
}

#[test]
fn attributes_convert_files_as_git_add_does() {
    let fixture = Fixture::from_script(
        r#"mkdir deep; echo '*.id ident' >.gitattributes; echo '*.txt text' >.git/info/attributes
        printf '*.utf working-tree-encoding=UTF-16LE\nraw.id -ident\n' >deep/.gitattributes
        echo '$Id: 123 $' | tee deep/a.id deep/raw.id; printf 'a\r\n' >deep/a.txt; printf 'a\0\n\0' >deep/a.utf"#,
    );
    let clone = fixture.fetch_checkpoint(&fixture.take_checkpoint());
    assert_eq!(
        clone.run_git(&["rev-parse", "refs/vitrine/work^{tree}"]),
        fixture.run_script("git add -A; git write-tree")
    );
}
