//! A reference from one resource to another object.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::Name;

/// A reference to an object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// Name of the referenced object, which must be in the same namespace.
    pub name: Name,
}

impl From<Name> for NameRef {
    fn from(name: Name) -> Self {
        Self { name }
    }
}
