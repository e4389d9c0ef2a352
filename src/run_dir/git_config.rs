//! Writes the git configuration that routes the workload's git and git-lfs to the relay.
//!
//! Git rewrites a URL once, with the rule that has the longest matching prefix. There are three groups of rules:
//!
//! - Short rules pass every network URL to the remote helper, which compares it with the URLs of the Run's Repos.
//! - Long rules match the usual forms of those URLs. They override the user's own rules, and also route git-lfs.
//! - Commands such as `git remote get-url` print the rewritten URL. So in `work/`, a still longer rule rewrites the
//!   Repo's URL to itself, and a remote named after that URL routes it to the relay.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs, io,
    path::Path,
};

use super::{layout::RunDir, state::RunState};
use crate::{
    git::url_alias::{HELPER_PREFIX, RewriteRule, SCHEME_RULES, UserRules, find_ssh_user_prefix, list_alias_prefixes},
    util::text::quote_config_value,
};

/// The configuration for `work/` and its linked work trees, relative to the run directory.
const WORK_CONFIG_FILE: &str = ".state/work.gitconfig";
/// Sets the URL of the remote that is named after the Repo's URL. `work/.git/config` includes this file directly,
/// because git rejects a remote's URL in an `includeIf` file if the user has any `hasconfig` condition.
pub const WORK_REMOTE_FILE: &str = ".state/work-remote.config";

/// The starts of scp-style URLs, which have no scheme to match: the SSH users of forges. For an SSH certificate,
/// GitHub's user is `org-` and the organization's id.
const SCP_PREFIXES: [&str; 14] = [
    "git@", "[git@", "gitea@", "forgejo@", "gitlab@", "org-1", "org-2", "org-3", "org-4", "org-5", "org-6", "org-7",
    "org-8", "org-9",
];

pub fn write_config_files(run_dir: &RunDir, state: &RunState, user_rules: &UserRules) -> io::Result<()> {
    let work_url = state.work.url.as_deref();
    write_if_changed(&run_dir.root().join(WORK_CONFIG_FILE), &work_url.map_or_default(render_work_config))?;
    write_if_changed(&run_dir.root().join(WORK_REMOTE_FILE), &work_url.map_or_default(render_work_remote))?;
    write_if_changed(&run_dir.get_git_config_path(), &render_shared_config(state, user_rules))
}

/// Iterates over the URLs of the Run's own Repo and of its imports.
pub fn iter_repo_urls(state: &RunState) -> impl Iterator<Item = &str> {
    let import_urls = state.imports.iter().filter_map(|import| import.url.as_deref());
    state.work.url.as_deref().into_iter().chain(import_urls)
}

/// The write is not atomic, so a restarted sidecar must not repeat it while the workload's git may read the file.
fn write_if_changed(path: &Path, content: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old_content| old_content == content) {
        return Ok(());
    }
    fs::write(path, content)
}

/// Returns the configuration that applies to every repository in the Run.
fn render_shared_config(state: &RunState, user_rules: &UserRules) -> String {
    let mut config = format!(
        "[protocol \"vitrine\"]\n\tallow = always\n\
         [lfs \"customtransfer.vitrine\"]\n\tpath = vitrine\n\targs = lfs-agent\n\
         [lfs \"{HELPER_PREFIX}\"]\n\tstandalonetransferagent = vitrine\n\tlocksverify = false\n\
         [includeIf \"gitdir:./work/.git\"]\n\tpath = {WORK_CONFIG_FILE}\n\
         [includeIf \"gitdir:./work/.git/worktrees/*\"]\n\tpath = {WORK_CONFIG_FILE}\n"
    );

    config += &render_scheme_rules();
    for prefix in list_scp_prefixes(state) {
        config += &render_fetch_rule(&prefix, &to_relay_url(&prefix));
    }
    for (prefix, url_prefix) in build_repo_rules(state, user_rules) {
        config += &render_fetch_and_push_rule(&prefix, &to_relay_url(&url_prefix));
    }

    config
}

/// Git runs `git remote-SCHEME` for a scheme that it does not know, and an alias makes that the Run's helper.
fn render_scheme_rules() -> String {
    let mut config: String = SCHEME_RULES.iter().map(|(prefix, base)| render_fetch_rule(prefix, base)).collect();

    for scheme in BTreeSet::from(SCHEME_RULES.map(|(_, base)| base.trim_suffix(":/"))) {
        let _ =
            writeln!(config, "[protocol \"{scheme}\"]\n\tallow = always\n[alias]\n\tremote-{scheme} = remote-vitrine");
    }

    config
}

/// Adds the SSH users of the Run's Repos and of the submodules to `SCP_PREFIXES`.
fn list_scp_prefixes(state: &RunState) -> BTreeSet<String> {
    let urls = iter_repo_urls(state).chain(state.work.submodule_urls.values().map(String::as_str));
    urls.filter_map(find_ssh_user_prefix).chain(SCP_PREFIXES.map(String::from)).collect()
}

/// Maps each prefix that is relayed to the start of the URL that it stands for. The two differ for a user's abbreviation.
fn build_repo_rules(state: &RunState, user_rules: &UserRules) -> BTreeMap<String, String> {
    let url_prefixes: BTreeSet<String> = iter_repo_urls(state).flat_map(list_alias_prefixes).collect();
    let mut rules = BTreeMap::from_iter(url_prefixes.iter().map(|prefix| (prefix.clone(), prefix.clone())));

    for user_rule in &user_rules.0 {
        for url_prefix in &url_prefixes {
            if let Some(prefix) = abbreviate_prefix(user_rule, url_prefix) {
                rules.entry(prefix).or_insert_with(|| url_prefix.clone());
            }
        }
    }

    rules
}

/// Returns the text that `rule` expands to `url_prefix`, if that text is long enough to take precedence over `rule`.
fn abbreviate_prefix(rule: &RewriteRule, url_prefix: &str) -> Option<String> {
    let remainder = url_prefix.strip_prefix(&rule.base).filter(|remainder| !remainder.is_empty())?;
    (!rule.prefix.contains('\n')).then(|| format!("{}{remainder}", rule.prefix))
}

/// Returns the configuration that applies only in `work/`, whose Repo has `work_url`.
fn render_work_config(work_url: &str) -> String {
    let mut config = render_fetch_and_push_rule(work_url, work_url);

    if let Some(section) = render_remote_section(work_url) {
        let lfs_url = quote_config_value(&to_relay_url(work_url));
        let _ = writeln!(config, "{section}\tvcs = vitrine\n\tskipDefaultUpdate = true\n\tlfsurl = {lfs_url}");
    }
    config
}

/// Git 2.39 dereferences a null pointer for a remote that has `vcs` and no `url`.
fn render_work_remote(work_url: &str) -> String {
    render_remote_section(work_url)
        .map_or_default(|section| format!("{section}\turl = {}\n", quote_config_value(work_url)))
}

/// Git rejects a remote name that starts with a slash. A local path needs no credential, so it can bypass the relay.
fn render_remote_section(work_url: &str) -> Option<String> {
    (!work_url.starts_with('/')).then(|| format!("[remote {}]\n", quote_config_value(work_url)))
}

fn render_fetch_rule(prefix: &str, base: &str) -> String {
    format!("[url {}]\n\tinsteadOf = {}\n", quote_config_value(base), quote_config_value(prefix))
}

/// For a push, any matching `pushInsteadOf` rule takes precedence over every `insteadOf` rule.
fn render_fetch_and_push_rule(prefix: &str, base: &str) -> String {
    format!("{}\tpushInsteadOf = {}\n", render_fetch_rule(prefix, base), quote_config_value(prefix))
}

/// Returns the form of `url` for which git runs Vitrine's remote helper.
fn to_relay_url(url: &str) -> String {
    format!("{HELPER_PREFIX}{url}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::{build_import, build_run_state};

    #[test]
    fn shared_config_rewrites_urls_of_work_repo_and_imports() {
        let config = render_shared_config(&build_run_state(vec![build_import("lib")]), &UserRules::default());

        for prefix in ["https://git.example/ap", "git@git.example:li"] {
            let rule =
                format!("[url \"vitrine::{prefix}\"]\n\tinsteadOf = \"{prefix}\"\n\tpushInsteadOf = \"{prefix}\"\n");
            assert!(config.contains(&rule), "{config}");
        }
    }

    #[test]
    fn repo_rules_expand_user_abbreviation() {
        let user_rules = UserRules::parse("url.https://git.example/.insteadof\nex:\0");

        assert_eq!(build_repo_rules(&build_run_state(vec![]), &user_rules)["ex:ap"], "https://git.example/ap");
    }

    #[test]
    fn work_config_defines_relay_remote_for_network_url() {
        let config = render_work_config("https://git.example/app");
        assert!(config.contains("[remote \"https://git.example/app\"]\n\tvcs = vitrine\n"), "{config}");
    }

    #[test]
    fn work_config_defines_no_remote_for_local_path() {
        assert!(!render_work_config("/srv/app").contains("[remote"));
        assert_eq!(render_work_remote("/srv/app"), "");
    }
}
