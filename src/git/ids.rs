//! Commit ids, branch tips, and the git services for fetch and push.

use std::{borrow::Cow, fmt, str::FromStr};

use gix::ObjectId;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A git commit id, serialized as 40 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Commit(pub ObjectId);

impl Commit {
    pub fn to_short_hex(&self) -> String {
        self.0.to_hex_with_len(12).to_string()
    }
}

impl FromStr for Commit {
    type Err = String;

    fn from_str(hex: &str) -> Result<Self, String> {
        ObjectId::from_hex(hex.as_bytes())
            .map(Self)
            .map_err(|_| format!("{hex:?} is not a full commit id of 40 hexadecimal digits"))
    }
}

impl TryFrom<String> for Commit {
    type Error = String;

    fn try_from(hex: String) -> Result<Self, String> {
        hex.parse()
    }
}

impl From<Commit> for String {
    fn from(commit: Commit) -> Self {
        commit.to_string()
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Commit {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Commit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[0-9a-f]{40}$"})
    }
}

/// A branch and the commit that it points to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    /// The branch name, encoded by [`super::ref_name::to_text`]. `None` for a detached HEAD.
    pub branch: Option<String>,
    /// `None` for an empty remote.
    pub commit: Option<Commit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GitService {
    Fetch,
    Push,
}

impl GitService {
    /// Returns the name of the program that implements this service on the remote.
    pub fn get_program_name(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const COMMIT_ID: &str = "0123456789abcdef0123456789abcdef01234567";

    #[test]
    fn commit_serializes_as_full_hex() {
        assert_eq!(json!(COMMIT_ID.parse::<Commit>().unwrap()), COMMIT_ID);
    }

    #[test]
    fn commit_rejects_abbreviated_id() {
        assert!(COMMIT_ID[..12].parse::<Commit>().is_err());
    }

    #[test]
    fn short_hex_has_twelve_digits() {
        assert_eq!(COMMIT_ID.parse::<Commit>().unwrap().to_short_hex(), "0123456789ab");
    }
}
