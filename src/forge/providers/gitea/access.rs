//! Determines whether a user has write access on Gitea, which has no route that tells an ordinary account.
//!
//! The collaborator route answers only administrators, and ignores access through a team. A team's members are visible
//! only to those members. The list of assignees has all writers, but also some readers. So the evidence is combined.

use std::{cell::OnceCell, collections::HashMap};

use serde::Deserialize;

use super::permissions::{READ_ORGANIZATION, READ_REPOSITORY, READ_USER};
use crate::{
    forge::{
        client::{RepositoryClient, encode_url_component, ignore_statuses},
        model::{User, WriteAccess},
        pagination::NullablePage,
        providers::github_compat::{self, AccountJson},
    },
    remote::RestError,
};

/// From this version, the assignees include read-only collaborators, and the list of teams can be incomplete.
const FIRST_VERSION_WITH_INEXACT_LISTS: u32 = 29;

const TEAM_REMEDY: &str =
    "add the credential's account to their team and give its token the scopes `read:organization` and `read:user`";
const COLLABORATOR_REMEDY: &str = "make the credential's account an administrator of the repository";

/// Requests each list at most once.
pub struct AccessResolver<'a> {
    client: &'a RepositoryClient,
    can_query_any_user: OnceCell<bool>,
    assignees: OnceCell<Vec<AccountJson>>,
    teams: OnceCell<Vec<Team>>,
    has_exact_lists: OnceCell<bool>,
}

/// A team with access to the repository.
struct Team {
    can_write_code: bool,
    /// `None` if the credential may not list the members.
    member_logins: Option<Vec<String>>,
}

impl Team {
    fn has_member(&self, login: &str) -> bool {
        self.member_logins.iter().flatten().any(|member| member == login)
    }

    fn may_have_member(&self, login: &str) -> bool {
        self.member_logins.is_none() || self.has_member(login)
    }
}

#[derive(Deserialize)]
struct TeamJson {
    id: u64,
    permission: String,
    /// The access level for each part of a repository.
    units_map: Option<HashMap<String, String>>,
}

impl TeamJson {
    fn can_write_code(&self) -> bool {
        let code_level = self.units_map.as_ref().and_then(|units| units.get("repo.code"));
        matches!(self.permission.as_str(), "admin" | "owner")
            || code_level.is_some_and(|level| matches!(level.as_str(), "write" | "admin" | "owner"))
    }
}

impl<'a> AccessResolver<'a> {
    pub fn new(client: &'a RepositoryClient) -> Self {
        Self {
            client,
            can_query_any_user: OnceCell::new(),
            assignees: OnceCell::new(),
            teams: OnceCell::new(),
            has_exact_lists: OnceCell::new(),
        }
    }

    pub fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError> {
        let login = &user.login;
        let (owner, _) = github_compat::split_owner_and_name(&self.client.repository_path);
        if owner.eq_ignore_ascii_case(login) {
            return Ok(WriteAccess::Granted);
        }

        let has_write_role = self.query_write_role(login)?;
        if has_write_role == Some(true) {
            return Ok(WriteAccess::Granted);
        }

        let assignees = get_or_load(&self.assignees, || self.client.get("assignees", READ_REPOSITORY))?;
        if assignees.iter().all(|assignee| assignee.login != *login) {
            return Ok(WriteAccess::Denied);
        }

        // An account that is not an administrator gets an answer only about itself.
        let can_query_owner = || Ok(self.query_write_role(owner)?.is_some());
        if has_write_role.is_some() && !*get_or_load(&self.can_query_any_user, can_query_owner)? {
            let permissions = self.client.get_repository()?.permissions;
            return Ok(WriteAccess::from_is_granted(permissions.is_some_and(|permissions| permissions.push)));
        }

        let teams = get_or_load(&self.teams, || self.list_teams())?;
        if teams.iter().any(|team| team.can_write_code && team.has_member(login)) {
            return Ok(WriteAccess::Granted);
        }

        let has_exact_lists = *get_or_load(&self.has_exact_lists, || self.check_version())?;
        let may_be_in_team = |can_write_code: bool| {
            teams.iter().any(|team| team.can_write_code == can_write_code && team.may_have_member(login))
        };

        // Only a team without write access can make a reader an assignee.
        if (has_exact_lists && !may_be_in_team(false)) || self.is_organization_owner(owner, login)? {
            Ok(WriteAccess::Granted)
        } else if may_be_in_team(true) {
            Ok(WriteAccess::Unknown { remedy: TEAM_REMEDY })
        } else if has_write_role.is_none() {
            Ok(WriteAccess::Unknown { remedy: COLLABORATOR_REMEDY })
        } else {
            Ok(WriteAccess::Denied)
        }
    }

    /// Returns `None` if the credential may not query the role of `login`.
    fn query_write_role(&self, login: &str) -> Result<Option<bool>, RestError> {
        ignore_statuses(github_compat::has_write_role(self.client, login, READ_REPOSITORY), &[403])
    }

    fn list_teams(&self) -> Result<Vec<Team>, RestError> {
        // A repository that belongs to a user responds with 405.
        let teams = ignore_statuses(self.client.get::<Vec<TeamJson>>("teams", READ_REPOSITORY), &[405])?;
        teams.into_iter().flatten().map(|team| self.load_team(&team)).collect()
    }

    fn load_team(&self, team: &TeamJson) -> Result<Team, RestError> {
        let route = format!("teams/{}/members", team.id);
        let result = self.client.list_items_from_api_root::<NullablePage<AccountJson>>(&route, READ_ORGANIZATION);
        let members = ignore_statuses(result, &[403, 404])?;

        let member_logins = members.map(|members| members.into_iter().map(|member| member.login).collect());
        Ok(Team { can_write_code: team.can_write_code(), member_logins })
    }

    fn check_version(&self) -> Result<bool, RestError> {
        #[derive(Deserialize)]
        struct VersionJson {
            version: String,
        }

        let VersionJson { version } = self.client.get_from_api_root("version", READ_REPOSITORY)?;
        Ok(has_exact_lists(&version))
    }

    fn is_organization_owner(&self, organization: &str, login: &str) -> Result<bool, RestError> {
        #[derive(Deserialize)]
        struct PermissionsJson {
            is_owner: bool,
        }

        let route =
            format!("users/{}/orgs/{}/permissions", encode_url_component(login), encode_url_component(organization));
        let permissions =
            ignore_statuses(self.client.get_from_api_root::<PermissionsJson>(&route, READ_USER), &[403, 404])?;
        Ok(permissions.is_some_and(|permissions| permissions.is_owner))
    }
}

/// Forgejo's version ends with the version of Gitea that it is compatible with, as in `16.0.0+gitea-1.22.0`.
fn has_exact_lists(version: &str) -> bool {
    let gitea_version = version.split_once("+gitea-").map_or(version, |(_, suffix)| suffix);
    let major_version = gitea_version.split('.').next().and_then(|major| major.parse::<u32>().ok());

    major_version.is_some_and(|major| major < FIRST_VERSION_WITH_INEXACT_LISTS)
}

fn get_or_load<T>(cell: &OnceCell<T>, load: impl FnOnce() -> Result<T, RestError>) -> Result<&T, RestError> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }

    let value = load()?;
    Ok(cell.get_or_init(|| value))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn lists_are_exact_only_on_known_older_versions() {
        for (version, expected) in [
            ("1.25.5", true),
            ("28.5.0", true),
            ("16.0.0+gitea-1.22.0", true),
            ("29.0.0", false),
            ("development", false),
        ] {
            assert_eq!(has_exact_lists(version), expected, "{version}");
        }
    }

    #[test]
    fn team_needs_write_access_to_code_unit() {
        for (permission, units, expected) in [
            ("none", json!({"repo.code": "write"}), true),
            ("none", json!({"repo.code": "read", "repo.issues": "write"}), false),
            ("owner", json!(null), true),
        ] {
            let team: TeamJson = from_value(json!({"id": 1, "permission": permission, "units_map": units})).unwrap();
            assert_eq!(team.can_write_code(), expected, "{permission} {units}");
        }
    }
}
