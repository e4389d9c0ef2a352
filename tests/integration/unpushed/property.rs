//! Random sequences of real git operations. The invariant: every commit and change in the workload's clone is on the
//! remote, in the bundle, or reported as left out, and nothing that was pushed is reported.
//!
//! `VITRINE_TEST_SEEDS=FIRST..END` runs other seeds.

use std::{collections::BTreeSet, ops::Range};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use vitrine::unpushed::Bundle;

use super::fixture::{Checkpoint, Fixture, create_limits};
use crate::support::assert_contains;

const ROUND_COUNT: usize = 3;
const OPERATIONS_PER_ROUND: usize = 14;
/// The file `large` exceeds this limit, and all other work fits.
const MAX_BUNDLE_BYTES: usize = 100_000;

/// `$F` is a file, `$B` a branch, and `$T` a unique token. An operation may fail. Duplicates raise the probability.
const OPERATIONS: &[&str] = &[
    "echo $T >$F",
    "echo $T >$F",
    "echo $T >new-$T",
    "rm $F",
    "chmod +x $F",
    "ln -s $T link-$T",
    "git mv $F moved-$T",
    "git add -A",
    "echo $T >$F && git add $F && echo later-$T >$F",
    "commit_file $F $T",
    "commit_file $F $T",
    "commit_file $F $T",
    "commit_file $F $T",
    "git commit -qam $T",
    "git commit -q --amend -m $T",
    "git reset -q --hard HEAD~",
    "git reset -q --soft HEAD~",
    "check_out -b $B",
    "check_out -b $B origin/main && commit_file $F $T",
    "check_out $B",
    "check_out --merge $B",
    "check_out --detach",
    "git branch -D $B",
    "git tag -am $T tag-$T",
    "git notes add -fm $T",
    "git stash -q",
    "git stash -qu",
    "git stash pop",
    "git merge --autostash $B",
    "git rebase --autostash $B",
    "git cherry-pick HEAD..$B",
    "git revert --no-edit HEAD~",
    "git format-patch --stdout HEAD..$B | git am",
    "git bisect start HEAD HEAD~2",
    "git add -A && (git rebase --continue || git am --continue || git cherry-pick --continue || git commit -qm $T)",
    "git rebase --abort || git am --abort || git merge --abort || git cherry-pick --abort || git revert --abort",
    "git push origin HEAD:refs/heads/agent/$B",
    "git push --force origin HEAD:refs/heads/agent/$B",
    "git push origin HEAD:main",
    "git fetch",
    "git pull --no-rebase origin main",
    "git gc -q",
    "git init -q --bare .git/local && git remote add local $PWD/.git/local; git push -f local HEAD:refs/heads/$B",
    "git init -q build/other && git -C build/other fetch vitrine::$(git config remote.origin.url) $(git rev-parse HEAD)",
    "git worktree add -q --detach build/tree; cd build/tree && commit_file $F $T && echo $T >linked-$T",
    "git init -q tool && cd tool && commit_file code $T && echo $T >draft",
];
const LARGE_FILE_OPERATION: &str = "write_random large 150000 && git add large";

/// `check_out` wraps `git checkout`, and records the previous commit if HEAD was detached. Git warns about that commit.
const CHECK_OUT_SHELL_FUNCTION: &str = r#"check_out() {
    old=$(git symbolic-ref -q HEAD >/dev/null || git rev-parse HEAD)
    git checkout -q "$@" && [ "$old" != "$(git rev-parse HEAD)" ] && echo $old >>.git/left-behind
}
"#;

/// Prints the tip commits of all work, except stashes.
const PRINT_TIPS_SCRIPT: &str = r#"{
    git for-each-ref --format='%(objectname) %(refname)' | grep -v ' refs/stash$' | cut -d' ' -f1
    git worktree list --porcelain | sed -n 's/^HEAD //p'
    cat .git/left-behind .git/MERGE_HEAD .git/CHERRY_PICK_HEAD .git/REVERT_HEAD .git/rebase-*/orig-head || true
    cut -d' ' -f2 .git/sequencer/todo || true
} 2>/dev/null"#;
const PRINT_STASHES_SCRIPT: &str =
    "{ git stash list --format=%H; cat .git/MERGE_AUTOSTASH .git/rebase-*/autostash || true; } 2>/dev/null";
/// Prints `ID PATH` for each index entry and file of each work tree, outside the nested repository.
const PRINT_FILES_SCRIPT: &str = r#"for tree in . build/tree; do [ ! -d $tree ] || (
    cd $tree
    git ls-files --format='%(objectmode) %(objectname) %(path)' | grep -v ^160000 | cut -d' ' -f2-
    git ls-files --cached --others --exclude-standard | while read -r path; do
        if [ -L "$path" ]; then echo $(printf %s "$(readlink "$path")" | git hash-object --stdin) "$path"
        elif [ -f "$path" ]; then echo $(git hash-object "$path") "$path"; fi
    done
) done"#;

/// The objects in the clone, according to the git CLI.
struct ExpectedObjects {
    commits: BTreeSet<String>,
    stashes: BTreeSet<String>,
    /// The blobs of each work tree, index and tip, except versions of the large file.
    blobs: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    Complete,
    /// The large file was left out, so the commits that contain it have different ids in the bundle.
    WithoutLargeFile,
}

fn collect_ids(lines: &str) -> BTreeSet<String> {
    lines.lines().filter_map(|line| line.get(..40)).map(Into::into).collect()
}

impl ExpectedObjects {
    fn read(fixture: &Fixture) -> Self {
        let print_tip_files_script = format!(
            "for tip in $({PRINT_TIPS_SCRIPT}; {PRINT_STASHES_SCRIPT}); do git ls-tree -r $tip; done |
                grep -v ^160000 | cut -d' ' -f3-"
        );
        let files = fixture.run_script(&format!("{PRINT_FILES_SCRIPT}; {print_tip_files_script}"));
        let small_files: Vec<_> = files.lines().filter(|line| !line.ends_with("large")).collect();
        Self {
            commits: collect_ids(&fixture.run_script(&format!("git rev-list $({PRINT_TIPS_SCRIPT})"))),
            stashes: collect_ids(&fixture.run_script(PRINT_STASHES_SCRIPT)),
            blobs: collect_ids(&small_files.join("\n")),
        }
    }

    /// Asserts that the remote and `checkpoint` together have every blob. With `Coverage::Complete`, also checks the
    /// commits and stashes.
    #[track_caller]
    fn assert_kept(&self, fixture: &Fixture, checkpoint: &Checkpoint, coverage: Coverage) {
        let mut available_ids = collect_ids(&fixture.runner.app_upstream.run_git(&["rev-list", "--objects", "--all"]));
        if checkpoint.work_bundle.is_some() {
            let clone = fixture.fetch_checkpoint(checkpoint);
            available_ids.extend(collect_ids(&clone.run_git(&["rev-list", "--objects", "--all"])));
        }
        assert_eq!(self.blobs.difference(&available_ids).next(), None, "a file is lost");
        if coverage == Coverage::Complete {
            assert_eq!(self.commits.difference(&available_ids).next(), None, "a commit is lost");
            assert_eq!(self.stashes.difference(&available_ids).next(), None, "a stash is lost");
        }
    }
}

#[track_caller]
fn assert_pushed_work_is_not_reported(fixture: &Fixture, checkpoint: &Checkpoint, expected: &ExpectedObjects) {
    let remote_commits = collect_ids(&fixture.runner.app_upstream.run_git(&["rev-list", "--all"]));
    let nested_count: usize =
        fixture.run_script("git --git-dir=tool/.git rev-list --count HEAD || echo 0").parse().unwrap();
    let reported_count = checkpoint.summary.commits as usize - nested_count;
    assert!(reported_count >= expected.commits.difference(&remote_commits).count(), "too few commits are reported");

    // An unfinished operation can reference more commits than `expected` has, but all of them are in HEAD's reflog.
    let local_commits =
        collect_ids(&fixture.run_script(&format!("git rev-list $({PRINT_TIPS_SCRIPT}; cut -d' ' -f2 .git/logs/HEAD)")));
    let has_operation = fixture.run_script("ls .git | grep -cE '^(rebase-|sequencer|BISECT_START)' || true") != "0";
    let upper_bound = if has_operation { &local_commits } else { &expected.commits };
    assert!(reported_count <= upper_bound.difference(&remote_commits).count(), "too many commits are reported");

    for bundle_ref in
        checkpoint.work_bundle.iter().flat_map(|work_bundle| Bundle::parse(&work_bundle.bundle).unwrap().refs)
    {
        assert!(!remote_commits.contains(&bundle_ref.commit.to_string()), "the bundle has a ref to a pushed commit");
    }
}

fn uses_large_file(seed: u64) -> bool {
    seed % 4 == 3
}

fn generate_script(rng: &mut StdRng, seed: u64, round: usize) -> String {
    let mut script = String::new();
    for step in 0..OPERATIONS_PER_ROUND {
        let file = ["README", "src/a", "extra"].choose(rng).unwrap();
        let branch = ["main", "one", "two"].choose(rng).unwrap();
        let is_large = uses_large_file(seed) && rng.random_ratio(1, 12);
        let operation = if is_large { LARGE_FILE_OPERATION } else { OPERATIONS.choose(rng).unwrap() };
        script += &format!("(F={file} B={branch} T={round}-{step}; {operation}) >/dev/null 2>&1 || true\n");
    }
    script
}

fn check_seed(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let fixture = Fixture::from_script("echo build/ >>.git/info/exclude");
    for round in 0..ROUND_COUNT {
        let script = generate_script(&mut rng, seed, round);
        println!("# seed {seed}, round {round}\n{script}");
        fixture.runner.app_upstream.commit_files(&[("extra", &format!("upstream {round}\n"))]);
        fixture.run_script(&format!("{CHECK_OUT_SHELL_FUNCTION}{script}"));

        let checkpoint = Checkpoint::new(fixture.scan(), create_limits(MAX_BUNDLE_BYTES));
        let expected = ExpectedObjects::read(&fixture);
        let coverage =
            if checkpoint.summary.left_out.is_empty() { Coverage::Complete } else { Coverage::WithoutLargeFile };
        assert_eq!(checkpoint.summary.unread, [""; 0]);
        if coverage == Coverage::WithoutLargeFile {
            assert!(uses_large_file(seed), "{:?}", checkpoint.summary);
            assert_contains(&checkpoint.join_left_out(), &["over the size limit"]);
        }
        expected.assert_kept(&fixture, &checkpoint, coverage);
        assert_pushed_work_is_not_reported(&fixture, &checkpoint, &expected);

        if checkpoint.work_bundle.is_some() {
            let restored = fixture.restore_in_new_run(checkpoint.bundle());
            expected.assert_kept(&restored, &restored.take_checkpoint(), coverage);
            if coverage == Coverage::Complete {
                assert_eq!(restored.read_state(), fixture.read_state());
            }
        }
    }
}

fn get_seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("VITRINE_TEST_SEEDS") else { return 0..8 };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_git_operations_lose_no_work() {
    get_seeds().for_each(check_seed);
}
