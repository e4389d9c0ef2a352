//! Decides whether the helper relays a URL, connects to it directly, or refuses it.

use std::{io::BufReader, process::Command, time::Duration};

use super::{direct_probe::is_directly_accessible, local_config::has_push_url};
use crate::{
    error::{Failure, Reason},
    git::url_alias::{NormalizedUrl, RuleKind, UserRules, list_alias_prefixes, to_strict_url},
    protocol::{codec, sidecar::SidecarRequest},
    run_dir::{RunDir, RunState, iter_repo_urls, socket},
    util::{Name, text},
    workload::{
        sidecar_client::read_response,
        url_routing::{Route, find_case_variant, match_route},
    },
};

/// A direct connection must not depend on the operator, so a slower lookup counts as no result.
const REPO_LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Fails for the URL of a Repo that the Run was not granted, unless the workload can read it without Vitrine.
pub fn select_route(run_dir: &RunDir, state: &RunState, url: &str) -> Result<Route, Failure> {
    let route = match_route(state, url)?;
    if !matches!(route, Route::External) {
        return Ok(route);
    }

    let granted_url = find_case_variant(state, url);
    if let Some(granted_url) = granted_url
        && is_on_work_forge(state, url)
    {
        return match_route(state, granted_url);
    }

    // Another server may distinguish letter case. It does if that URL is a Repo too, and it may if the URL is public.
    match (find_registered_repo(run_dir, url), granted_url) {
        (None, None) => Ok(Route::External),
        _ if is_directly_accessible(restore_user_rewrite(state, url).as_deref().unwrap_or(url)) => Ok(Route::External),
        (Some(name), _) => Err(build_not_granted_failure(&state.work.repo, &name)),
        (None, Some(granted_url)) => match_route(state, granted_url),
    }
}

/// Returns true if `url` is on the forge of the Run's own Repo. Every kind of forge ignores the letter case of paths.
fn is_on_work_forge(state: &RunState, url: &str) -> bool {
    let work_url = state.work.url.as_deref().and_then(NormalizedUrl::parse);
    state.work.forge && work_url.zip(NormalizedUrl::parse(url)).is_some_and(|(work, url)| work.has_same_server(&url))
}

/// Returns the name of the Repo in the Run's namespace that has `url`.
fn find_registered_repo(run_dir: &RunDir, url: &str) -> Option<Name> {
    let request = SidecarRequest::FindRepo(to_strict_url(url).filter(|url| !url.starts_with('/'))?);

    let connection = socket::connect(run_dir).ok()?;
    connection.set_read_timeout(Some(REPO_LOOKUP_TIMEOUT)).ok()?;
    codec::send(&connection, &request).ok()?;

    read_response(BufReader::new(connection)).ok()?
}

fn build_not_granted_failure(repo: &Name, target: &Name) -> Failure {
    Reason::AccessDenied.with_message(format!(
        "this URL is the Repo {target}, which this Run does not import; `vitrine import add {repo} {target} --history` \
         lets later Runs fetch it"
    ))
}

/// Returns the URL to which git would have connected, if a prefix of one of the Run's URLs has overridden the user's own
/// rule for the external `url`.
pub fn restore_user_rewrite(state: &RunState, url: &str) -> Option<String> {
    let mut prefixes = iter_repo_urls(state).flat_map(list_alias_prefixes);
    if !prefixes.any(|prefix| url.starts_with(&prefix)) {
        return None;
    }

    let user_rules = UserRules::read(Command::new("git"));
    let rule = user_rules.find(RuleKind::InsteadOf, url)?;

    let is_already_applied = rule.base.starts_with(&rule.prefix) && url.starts_with(&rule.base);
    (!is_already_applied).then(|| rule.apply(url))
}

/// Fails if the user's `pushInsteadOf` rule sends a push for `url` to another repository. The Run's own rule overrides
/// the user's, which must not make the push arrive in a repository that the user did not intend.
pub fn check_push_target(remote_name: &str, url: &str) -> Result<(), Failure> {
    let user_rules = UserRules::read(Command::new("git"));
    let Some(rule) = user_rules.find(RuleKind::PushInsteadOf, url) else { return Ok(()) };

    let target = rule.apply(url);
    let urls = NormalizedUrl::parse(url).zip(NormalizedUrl::parse(&target));
    if urls.is_some_and(|(url, target)| url.has_same_path(&target)) || has_push_url(remote_name) {
        return Ok(());
    }

    Err(Reason::AccessDenied.with_message(format!(
        "the pushInsteadOf rule for `{}` names another repository, and does not apply to the URLs of the Run's Repos; \
         push to that repository's URL, or set the remote's pushurl",
        text::escape(to_strict_url(&rule.prefix).as_deref().unwrap_or(&rule.prefix))
    )))
}
