//! The values of `--forge`, and detection of the forge kind when that flag is omitted.

use crate::{api::ForgeKind, git::RemoteUrl, util::Name};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ForgeKindArg {
    Github,
    Gitlab,
    #[value(alias = "forgejo")]
    Gitea,
    None,
}

impl From<ForgeKind> for ForgeKindArg {
    fn from(kind: ForgeKind) -> Self {
        match kind {
            ForgeKind::GitHub => Self::Github,
            ForgeKind::GitLab => Self::Gitlab,
            ForgeKind::Gitea => Self::Gitea,
        }
    }
}

/// Returns the kind that `forge_flag` names or, without the flag, the kind of the well-known host in `url`.
pub fn resolve_forge_kind(forge_flag: Option<ForgeKindArg>, url: &RemoteUrl) -> Option<ForgeKind> {
    match forge_flag {
        Some(flag) => ForgeKind::ALL.into_iter().find(|kind| ForgeKindArg::from(*kind) == flag),
        None => detect_forge_kind(url),
    }
}

/// Returns the value for `spec.forge.kind`. An SSH key cannot authenticate to a forge's API, so the kind of an SSH
/// `url` is detected only if there is a `forge_secret`.
pub fn resolve_spec_forge_kind(
    forge_flag: Option<ForgeKindArg>,
    url: &RemoteUrl,
    forge_secret: Option<&Name>,
) -> Option<ForgeKind> {
    let lacks_api_token = matches!(url, RemoteUrl::Ssh(_)) && forge_secret.is_none();
    if forge_flag.is_none() && lacks_api_token {
        return None;
    }
    resolve_forge_kind(forge_flag, url)
}

fn detect_forge_kind(url: &RemoteUrl) -> Option<ForgeKind> {
    match url {
        RemoteUrl::Http { url, .. } => ForgeKind::from_well_known_host(url.host_str()?),
        RemoteUrl::Ssh(ssh_url) => ForgeKind::from_well_known_host(&ssh_url.get_host_name()),
        RemoteUrl::Local(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HTTPS_URL: &str = "https://github.com/acme/app.git";
    const SSH_URL: &str = "git@github.com:acme/app.git";

    #[test]
    fn well_known_https_host_is_detected() {
        assert_eq!(resolve_spec_forge_kind(None, &HTTPS_URL.parse().unwrap(), None), Some(ForgeKind::GitHub));
    }

    #[test]
    fn forge_none_disables_detection() {
        assert_eq!(resolve_spec_forge_kind(Some(ForgeKindArg::None), &HTTPS_URL.parse().unwrap(), None), None);
    }

    #[test]
    fn ssh_host_without_forge_secret_is_not_detected() {
        assert_eq!(resolve_spec_forge_kind(None, &SSH_URL.parse().unwrap(), None), None);
    }

    #[test]
    fn ssh_host_with_forge_secret_is_detected() {
        let forge_secret: Name = "api-token".parse().unwrap();
        let kind = resolve_spec_forge_kind(None, &SSH_URL.parse().unwrap(), Some(&forge_secret));
        assert_eq!(kind, Some(ForgeKind::GitHub));
    }
}
