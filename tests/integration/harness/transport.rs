//! The transports over which a test reaches Gitea.

use crate::support::Gitea;

#[derive(Clone, Copy)]
pub enum Transport {
    Https,
    Ssh,
}

impl Transport {
    pub const ALL: [Self; 2] = [Self::Https, Self::Ssh];

    pub fn scheme(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Ssh => "ssh",
        }
    }

    pub fn get_repo_url(self, gitea: &Gitea, name: &str) -> String {
        match self {
            Self::Https => gitea.get_repo_url(name),
            Self::Ssh => gitea.get_ssh_url(name),
        }
    }
}
