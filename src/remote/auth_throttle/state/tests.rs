use super::*;
use crate::git::GitService;
use crate::remote::{
    auth_throttle::{credential_state::SUSPECT_LOGIN_INTERVAL, trials::OWN_TENANT_STALL_TIMEOUT},
    test_fixtures::{create_repo, create_secret},
};

/// A login that reached the host.
#[derive(Debug)]
struct Login {
    second: u64,
    remote_index: usize,
}

fn create_remote(namespace: &str, repo_index: usize, token: &str) -> Remote {
    let repo = create_repo(namespace, &format!("https://example.com/{repo_index}"));
    Remote::new(&repo, Some(&create_secret(&[("password", token)]))).unwrap()
}

fn create_api_remote(repo_url: &str, secret_entries: &[(&str, &str)]) -> Remote {
    Remote::from_forge_api(&create_repo("a", repo_url), "https://api.example.com", Some(&create_secret(secret_entries)))
        .unwrap()
}

/// Returns `Fetch`, or `ForgeApi` for the remote of an API.
fn get_kind(remote: &Remote) -> LoginKind {
    LoginKind::new(remote, GitService::Fetch)
}

fn accept_login(state: &mut ThrottleState, remote: &Remote, now: Instant) {
    state.record_success(remote, get_kind(remote), now);
}

fn reject_login(state: &mut ThrottleState, remote: &Remote, now: Instant) {
    state.record_rejection(remote, get_kind(remote), &remote.build_rejection_error("401"), now);
}

fn start_rate_limit(state: &mut ThrottleState, remote: &Remote, now: Instant) {
    state.record_rate_limit(remote, None, now, |_| Reason::RateLimited.with_message("429"));
}

fn request_login(state: &mut ThrottleState, remote: &Remote, now: Instant) -> AdmissionDecision {
    state.try_admit(&LoginRequest { remote, kind: get_kind(remote), now, deadline: now })
}

fn is_admitted(state: &mut ThrottleState, remote: &Remote, now: Instant) -> bool {
    matches!(request_login(state, remote, now), AdmissionDecision::Allowed(_))
}

/// Attempts a login to each remote once a second. The host accepts the remotes whose index passes `is_accepted`.
fn simulate_logins(remotes: &[Remote], seconds: u64, is_accepted: impl Fn(usize) -> bool) -> Vec<Login> {
    let start = Instant::now();
    let mut state = ThrottleState::default();
    let mut logins = Vec::new();

    for second in 0..seconds {
        let now = start + Duration::from_secs(second);
        for (remote_index, remote) in remotes.iter().enumerate() {
            let AdmissionDecision::Allowed(trial) = request_login(&mut state, remote, now) else { continue };

            logins.push(Login { second, remote_index });
            state.finish_login(remote, trial.as_ref());
            if is_accepted(remote_index) {
                accept_login(&mut state, remote, now);
            } else {
                reject_login(&mut state, remote, now);
            }
        }
    }

    logins
}

/// Attempts a login to each remote every 100 ms for 25 s. The host rejects each login after `response_delay`.
fn count_failed_logins(remotes: &[Remote], response_delay: Duration) -> usize {
    let start = Instant::now();
    let mut state = ThrottleState::default();
    let mut in_flight = VecDeque::<(Instant, &Remote, Option<Trial>)>::new();
    let mut login_count = 0;

    for now in (0..250).map(|step| start + step * Duration::from_millis(100)) {
        for remote in remotes {
            if let Some((_, remote, trial)) = in_flight.pop_front_if(|(response_time, ..)| *response_time <= now) {
                reject_login(&mut state, remote, now);
                state.finish_login(remote, trial.as_ref());
            }

            let is_in_flight = in_flight.iter().any(|(_, other, _)| std::ptr::eq(*other, remote));
            if !is_in_flight && let AdmissionDecision::Allowed(trial) = request_login(&mut state, remote, now) {
                in_flight.push_back((now + response_delay, remote, trial));
                login_count += 1;
            }
        }
    }

    login_count
}

#[track_caller]
fn assert_two_failed_logins(create_remote: impl Fn(usize) -> Remote) {
    let remotes: Vec<_> = (0..30).map(create_remote).collect();
    for response_delay in [0, 1, 4].map(Duration::from_secs) {
        assert_eq!(count_failed_logins(&remotes, response_delay), 2, "{response_delay:?}");
    }
}

fn list_login_seconds(logins: &[Login], remote_index: usize) -> Vec<u64> {
    logins.iter().filter(|login| login.remote_index == remote_index).map(|login| login.second).collect()
}

/// Returns the shortest period, in seconds, that contains `login_count` logins.
fn find_shortest_period(logins: &[Login], login_count: usize) -> u64 {
    let periods = logins.windows(login_count).map(|window| window[login_count - 1].second - window[0].second);
    periods.min().unwrap_or(u64::MAX)
}

/// Returns a state in which two Repos of namespace `a` were rejected with the token `shared`, which has just worked.
fn create_state_with_lockout(now: Instant) -> ThrottleState {
    let mut state = ThrottleState::default();
    accept_login(&mut state, &create_remote("b", 2, "shared"), now);
    reject_login(&mut state, &create_remote("a", 0, "shared"), now);
    reject_login(&mut state, &create_remote("a", 1, "shared"), now);
    state
}

#[test]
fn rejected_token_is_retried_with_exponential_backoff() {
    let logins = simulate_logins(&[create_remote("a", 0, "invalid")], 7000, |_| false);
    assert_eq!(list_login_seconds(&logins, 0), [0, 30, 150, 630, 2550, 6150]);
}

#[test]
fn tenant_with_one_invalid_token_stays_below_failed_login_limit() {
    let remotes: Vec<_> = (0..100).map(|index| create_remote("a", index, "invalid")).collect();
    let logins = simulate_logins(&remotes, 1500, |_| false);

    assert!(find_shortest_period(&logins, MAX_FAILED_LOGINS + 1) >= 180, "{logins:?}");
}

#[test]
fn tenant_with_many_invalid_tokens_stays_below_failed_login_limit() {
    let remotes: Vec<_> = (0..100).map(|index| create_remote("a", index, &format!("invalid-{index}"))).collect();
    let logins = simulate_logins(&remotes, 1500, |_| false);

    assert!(find_shortest_period(&logins, MAX_FAILED_LOGINS + 1) >= 180, "{logins:?}");
}

#[test]
fn rejections_do_not_starve_other_repos_or_credentials() {
    let remotes = [
        create_remote("a", 0, "limited"),
        create_remote("a", 1, "limited"),
        create_remote("a", 2, "limited"),
        create_remote("b", 3, "valid"),
    ];
    let logins = simulate_logins(&remotes, 300, |index| index >= 2);

    assert_eq!(list_login_seconds(&logins, 2).len(), 270);
    assert_eq!(list_login_seconds(&logins, 3).len(), 300);
}

#[test]
fn lockout_of_shared_credential_admits_other_tenant() {
    let now = Instant::now();
    let mut state = create_state_with_lockout(now);

    assert!(is_admitted(&mut state, &create_remote("b", 2, "shared"), now));
}

#[test]
fn rejections_in_one_tenant_do_not_suspend_credential_that_worked_earlier() {
    let other_remote = create_remote("b", 2, "shared");
    let mut state = ThrottleState::default();
    accept_login(&mut state, &other_remote, Instant::now());

    let later = Instant::now() + Duration::from_secs(600);
    reject_login(&mut state, &create_remote("a", 0, "shared"), later);
    reject_login(&mut state, &create_remote("a", 1, "shared"), later);

    assert!(is_admitted(&mut state, &other_remote, later));
}

#[test]
fn lockout_persists_after_other_tenant_succeeds() {
    let now = Instant::now();
    let mut state = create_state_with_lockout(now);
    accept_login(&mut state, &create_remote("b", 2, "shared"), now);

    assert!(!is_admitted(&mut state, &create_remote("a", 3, "shared"), now));
}

#[test]
fn reset_backoff_admits_rejected_repo() {
    let now = Instant::now();
    let remote = create_remote("a", 0, "shared");
    let mut state = create_state_with_lockout(now);
    state.reset_backoff(&remote, now);

    assert!(is_admitted(&mut state, &remote, now));
}

#[test]
fn revoked_shared_credential_stays_below_ban_threshold() {
    let remotes: Vec<_> = (0..200).map(|index| create_remote(&format!("n{}", index / 2), index, "shared")).collect();
    let logins = simulate_logins(&remotes, 900, |_| false);

    assert!(logins.len() >= 30, "{logins:?}");
    assert!(find_shortest_period(&logins, 30) > 180, "{logins:?}");
}

#[test]
fn suspect_credential_admits_one_login_for_each_interval() {
    let now = Instant::now();
    let remote = create_remote("d", 0, "shared");
    let mut state = ThrottleState::default();
    accept_login(&mut state, &remote, now);
    for namespace in ["a", "b", "c"] {
        let rejected_remote = create_remote(namespace, 0, "shared");
        request_login(&mut state, &rejected_remote, now);
        reject_login(&mut state, &rejected_remote, now);
    }

    let admissions = [now, now + SUSPECT_LOGIN_INTERVAL].map(|time| is_admitted(&mut state, &remote, time));
    assert_eq!(admissions, [false, true]);
}

#[test]
fn suspended_credential_recovers_after_one_successful_login() {
    let remotes = ["a", "b", "c"].map(|namespace| create_remote(namespace, 0, "shared"));
    let logins = simulate_logins(&remotes, 100, |index| index == 2);

    assert_eq!(list_login_seconds(&logins, 2), Vec::from_iter(30..100));
}

#[test]
fn many_rejected_repos_of_one_tenant_suspend_shared_credential_only_once() {
    let mut remotes: Vec<_> = (0..100).map(|index| create_remote("a", index, "shared")).collect();
    remotes.push(create_remote("b", 100, "shared"));
    let logins = simulate_logins(&remotes, 300, |index| index == 100);

    assert_eq!(list_login_seconds(&logins, 100), Vec::from_iter(30..300));
}

#[test]
fn invalid_token_in_one_tenant_fails_two_logins() {
    assert_two_failed_logins(|index| create_remote("a", index, "invalid"));
}

#[test]
fn invalid_token_in_many_tenants_fails_two_logins() {
    assert_two_failed_logins(|index| create_remote(&format!("n{index}"), index, "invalid"));
}

#[test]
fn invalid_token_in_different_secrets_fails_two_logins() {
    assert_two_failed_logins(|index| {
        let password = format!("invalid{}", "\n".repeat(index % 2));
        let secret = create_secret(&[("password", &password), ("ca.crt", &index.to_string())]);
        Remote::new(&create_repo("a", &format!("https://example.com/{index}")), Some(&secret)).unwrap()
    });
}

#[test]
fn invalid_token_for_git_and_api_fails_two_logins() {
    assert_two_failed_logins(|index| match index % 2 {
        0 => create_remote("a", index, "invalid"),
        _ => create_api_remote(&format!("https://example.com/{index}"), &[("password", "invalid")]),
    });
}

#[test]
fn many_invalid_tokens_on_slow_host_stay_within_failed_login_limit() {
    let remotes: Vec<_> = (0..30).map(|index| create_remote("a", index, &format!("invalid-{index}"))).collect();
    assert_eq!(count_failed_logins(&remotes, Duration::from_secs(4)), MAX_FAILED_LOGINS);
}

#[test]
fn reset_backoff_of_many_repos_admits_one_login() {
    let now = Instant::now();
    let mut state = create_state_with_lockout(now);
    let mut login_count = 0;

    for remote in (0..30).map(|index| create_remote("a", index, "shared")) {
        state.reset_backoff(&remote, now);
        if let AdmissionDecision::Allowed(trial) = request_login(&mut state, &remote, now) {
            reject_login(&mut state, &remote, now);
            state.finish_login(&remote, trial.as_ref());
            login_count += 1;
        }
    }

    assert_eq!(login_count, 1);
}

#[test]
fn api_rejections_do_not_block_git_that_works() {
    let start = Instant::now();
    let now = start + Duration::from_secs(600);
    let git_remote = create_remote("a", 0, "git-only");
    let mut state = ThrottleState::default();
    accept_login(&mut state, &git_remote, start);

    for repo_url in ["https://example.com/0", "https://example.com/1"] {
        reject_login(&mut state, &create_api_remote(repo_url, &[("password", "git-only")]), now);
    }

    assert!(is_admitted(&mut state, &git_remote, now));
}

/// Returns a state in which namespace `a` has started two trials of the token `shared` at `now`.
fn create_state_with_trials(now: Instant) -> ThrottleState {
    let mut state = ThrottleState::default();
    for index in 0..2 {
        request_login(&mut state, &create_remote("a", index, "shared"), now);
    }
    state
}

#[test]
fn stalled_trials_admit_other_tenant_before_own_tenant() {
    for (namespace, delay, expected) in [
        ("b", Duration::ZERO, false),
        ("b", STALL_TIMEOUT, true),
        ("a", STALL_TIMEOUT, false),
        ("a", OWN_TENANT_STALL_TIMEOUT, true),
    ] {
        let now = Instant::now();
        let remote = create_remote(namespace, 2, "shared");

        let is_admitted = is_admitted(&mut create_state_with_trials(now), &remote, now + delay);
        assert_eq!(is_admitted, expected, "{namespace} after {delay:?}");
    }
}

#[test]
fn login_behind_stalled_trials_times_out_at_deadline() {
    let start = Instant::now();
    let remote = create_remote("a", 2, "shared");
    let request = LoginRequest { remote: &remote, kind: LoginKind::Fetch, now: start + STALL_TIMEOUT, deadline: start };

    let decision = create_state_with_trials(start).try_admit(&request);

    assert!(matches!(decision, AdmissionDecision::Denied(failure) if failure.reason == Reason::RemoteTimeout));
}

#[test]
fn forge_api_rate_limit_does_not_block_git() {
    let now = Instant::now();
    let api_remote = create_api_remote("https://example.com/0", &[("password", "token")]);
    let mut state = ThrottleState::default();
    start_rate_limit(&mut state, &api_remote, now);

    assert!(!is_admitted(&mut state, &api_remote, now));
    assert!(is_admitted(&mut state, &create_remote("a", 0, "token"), now));
}

#[test]
fn rate_limit_blocks_only_same_token() {
    let now = Instant::now();
    let mut state = ThrottleState::default();
    start_rate_limit(&mut state, &create_remote("a", 0, "limited"), now);

    assert!(!is_admitted(&mut state, &create_remote("b", 1, "limited"), now));
    assert!(is_admitted(&mut state, &create_remote("a", 0, "other"), now));
}

#[test]
fn rate_limit_blocks_only_same_app_installation() {
    let now = Instant::now();
    let create_app_remote = |path: &str| {
        let secret_entries = [("githubAppID", "1"), ("githubAppPrivateKey", "key")];
        create_api_remote(&format!("https://example.com/{path}"), &secret_entries)
    };
    let mut state = ThrottleState::default();
    start_rate_limit(&mut state, &create_app_remote("acme/app.git"), now);

    assert!(!is_admitted(&mut state, &create_app_remote("Acme/lib/"), now));
    assert!(is_admitted(&mut state, &create_app_remote("other/app.git"), now));
}
