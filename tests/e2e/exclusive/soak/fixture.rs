//! The state that the soak test's threads share: the upstream repositories, their commit histories and a start counter.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    harness::{
        COMMIT_SCRIPT, IDLE_SCRIPT, Mutation, Namespace, Run, RunBuilder, StartCounter, expect_str, get_array_items,
        git::run_git,
    },
    support::{Upstream, generate_random_bytes, wait_until_ok},
};

/// The imports of the Repo `app`. The test repeatedly deletes and recreates the RepoImport of `third`.
const IMPORT_NAMES: [&str; 3] = ["first", "second", "third"];

/// Maps an import's name to the index of a commit in that import's `ImportTarget::head_history`.
pub type HistoryIndexes = BTreeMap<&'static str, usize>;

struct ImportTarget {
    upstream: Upstream,
    /// Every commit that has been the head of the default branch, oldest first.
    head_history: Mutex<Vec<String>>,
}

pub struct SoakFixture<'a> {
    pub namespace: &'a Namespace,
    pub start_counter: StartCounter,
    pub app_upstream: Upstream,
    /// Serializes the faults that affect all Runs, so that one fault cannot mask another.
    pub global_fault_lock: Mutex<()>,
    seed: u64,
    import_targets: BTreeMap<&'static str, ImportTarget>,
}

impl<'a> SoakFixture<'a> {
    pub fn new(namespace: &'a Namespace, seed: u64) -> Self {
        let (app_upstream, target_upstreams) = namespace.create_repo_with_imports("app", IMPORT_NAMES);

        let mut import_targets = BTreeMap::new();
        for (name, upstream) in IMPORT_NAMES.into_iter().zip(target_upstreams) {
            let head_history = Mutex::new(vec![upstream.get_head_commit()]);
            import_targets.insert(name, ImportTarget { upstream, head_history });
        }

        let start_counter = StartCounter::listen();
        Self { namespace, start_counter, app_upstream, global_fault_lock: Mutex::default(), seed, import_targets }
    }

    /// Returns a random number generator that depends only on the test's seed and on `stream_id`, a 32-bit value.
    pub fn create_rng(&self, stream_id: u64) -> StdRng {
        StdRng::seed_from_u64((self.seed << 32) | stream_id)
    }

    /// Returns a builder for an idle Run of the Repo `app`, whose starts are counted.
    pub fn build_run(&self, name: &str) -> RunBuilder<'a> {
        self.namespace.build_run(name, "app").with_counted_script(&self.start_counter, IDLE_SCRIPT)
    }

    /// Returns the head commit of the branch that `vitrine fetch` creates for `run`.
    pub fn fetch_kept_commit(&self, run: &Run) -> String {
        let clone_directory = run.fetch_kept_work(&self.app_upstream);
        run_git(clone_directory.path(), &["rev-parse", &format!("vitrine/{}", run.name)])
    }

    /// Commits to one random import. Returns the index of each import's head commit after that change.
    pub fn push_random_change(&self, rng: &mut StdRng) -> HistoryIndexes {
        let target = &self.import_targets[IMPORT_NAMES[rng.random_range(0..IMPORT_NAMES.len())]];

        let mut head_history = target.head_history.lock();
        head_history.push(commit_random_change(&target.upstream, rng));
        drop(head_history);

        self.import_targets.iter().map(|(name, target)| (*name, target.head_history.lock().len() - 1)).collect()
    }

    /// Asserts that each snapshot equals the commit that `run.json` and the status record, and that no such commit is
    /// older than the import's entry in `min_indexes`. An import without an entry may be at any commit.
    pub fn assert_snapshots_are_fresh(&self, run: &Run, min_indexes: &HistoryIndexes) {
        let run_state = wait_until_run_state_matches_status(run);
        let imports = get_array_items(&run_state["imports"]);
        assert!(imports.len() >= IMPORT_NAMES.len() - 1, "{run_state}");

        for import in imports {
            let name = expect_str(&import["name"]);
            let commit = expect_str(&import["commit"]);
            let target = &self.import_targets[name];

            let min_index = min_indexes.get(name).copied().unwrap_or(0);
            let is_fresh = target.head_history.lock()[min_index..].iter().any(|head| head == commit);
            assert!(is_fresh, "Run {}: import {name} is at the outdated commit {commit}", run.name);
            run.assert_snapshot(name, &target.upstream, commit);
        }
    }
}

/// Waits until `run.json` and the Run's status record the same commit for every import, and returns `run.json`.
fn wait_until_run_state_matches_status(run: &Run) -> Value {
    let matches_status = |import: &Value| {
        import["commit"].is_string()
            && run.get_import_commit(expect_str(&import["name"])).as_deref() == import["commit"].as_str()
    };

    wait_until_ok("run.json and the status to record the same commits", || {
        let run_state = run.run_shell_json("cat ../run.json");
        if get_array_items(&run_state["imports"]).iter().all(matches_status) {
            Ok(run_state)
        } else {
            Err(json!([run_state, run.get_status()]))
        }
    })
}

/// Commits up to 199 random changes, sometimes as a force-push. Returns the commit id.
fn commit_random_change(upstream: &Upstream, rng: &mut StdRng) -> String {
    let mut builder = upstream.begin_commit();
    if rng.random_bool(0.15) {
        builder = builder.with_history_rewrite();
    }

    for _ in 0..rng.random_range(1..200) {
        // There are only 6 different names, so a path often changes between file, symlink and directory.
        let depth = rng.random_range(2..5);
        let components: Vec<_> = (0..depth).map(|_| rng.random_range(0..6).to_string()).collect();
        let path = components.join("/");
        let content = generate_random_bytes(rng.random(), rng.random_range(0..4096));

        builder = match rng.random_range(0..8) {
            0 => builder.with_removed_path(path),
            1 => builder.with_symlink(path, "../1"),
            2 => builder.with_executable(path, content),
            _ => builder.with_file(path, content),
        };
    }
    builder.commit()
}

pub fn choose_webhook_mutation(rng: &mut StdRng) -> Mutation {
    const CHOICES: [Mutation; 5] =
        [Mutation::NoChange, Mutation::NoChange, Mutation::InjectMesh, Mutation::PrependProxy, Mutation::AppendProxy];

    CHOICES[rng.random_range(0..CHOICES.len())]
}

/// Makes the workload of `run` create a commit without pushing. Returns the commit id.
pub fn create_unpushed_commit(run: &Run) -> String {
    run.run_shell(&format!("{COMMIT_SCRIPT}; git rev-parse HEAD"))
}
