//! A Gitea server with an organization whose members get their access through teams, and a pool of such servers.

use std::process::Child;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::forge::ForgeUser;
use crate::support::{LOOPBACK, gitea::Gitea};

pub const ORGANIZATION: &str = "acme-org";

/// A server takes seconds to start, and its SQLite database does not support concurrent tests. So tests take turns.
static IDLE_SERVERS: Mutex<Vec<GiteaOrganization>> = Mutex::new(Vec::new());

/// The bot and the member are in the team `developers`, and the read-only user is in the team `readers`.
pub struct GiteaOrganization {
    pub gitea: Gitea,
    pub member_token: String,
    pub outsider_token: String,
    pub repo_count: usize,
    cleanup_process: Option<Child>,
}

impl GiteaOrganization {
    pub fn start() -> Self {
        let gitea = Gitea::start(LOOPBACK);
        for user in [ForgeUser::Bot, ForgeUser::Member, ForgeUser::ReadOnlyUser] {
            gitea.add_user(user.login());
        }

        gitea.post_as_owner("orgs", json!({"username": ORGANIZATION}));
        create_team(&gitea, ORGANIZATION, "developers", "write", &[ForgeUser::Bot, ForgeUser::Member]);
        create_team(&gitea, ORGANIZATION, "readers", "read", &[ForgeUser::ReadOnlyUser]);

        let member_token = gitea.create_token(ForgeUser::Member.login(), &["all"]);
        let outsider_token = gitea.create_token(ForgeUser::ReadOnlyUser.login(), &["all"]);
        Self { gitea, member_token, outsider_token, repo_count: 0, cleanup_process: None }
    }

    pub fn take_from_pool() -> Self {
        let idle_server = IDLE_SERVERS.lock().pop();
        idle_server.unwrap_or_else(Self::start)
    }

    pub fn return_to_pool(mut self) {
        self.cleanup_process.get_or_insert_with(|| self.gitea.spawn_cleanup_process());
        IDLE_SERVERS.lock().push(self);
    }
}

/// Creates a team with access to all repositories of `organization`. `level` is `read`, `write` or `admin`.
pub fn create_team(gitea: &Gitea, organization: &str, name: &str, level: &str, members: &[ForgeUser]) {
    let mut team = json!({"name": name, "includes_all_repositories": true});
    if level == "admin" {
        team["permission"] = json!(level);
    } else {
        team["units_map"] =
            json!({"repo.code": level, "repo.issues": level, "repo.pulls": level, "repo.actions": "read"});
    }

    let team_id = gitea.post_as_owner(&format!("orgs/{organization}/teams"), team)["id"].take();
    for member in members {
        let route = format!("teams/{team_id}/members/{}", member.login());
        gitea.call_api(&gitea.token, "PUT", &route, Value::Null).unwrap();
    }
}
