//! Whether a stream may be served from a cache.

use serde::{Deserialize, Serialize};

/// Serialized as a boolean that is true for `Bypass`. The protocols name that field `retry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum CachePolicy {
    Use,
    /// The previous stream was truncated or corrupt, so cached data must be rebuilt or verified.
    Bypass,
}

impl From<bool> for CachePolicy {
    fn from(is_retry: bool) -> Self {
        if is_retry { Self::Bypass } else { Self::Use }
    }
}

impl From<CachePolicy> for bool {
    fn from(cache_policy: CachePolicy) -> Self {
        cache_policy == CachePolicy::Bypass
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn cache_policy_is_serialized_as_boolean() {
        for (cache_policy, expected) in [(CachePolicy::Use, false), (CachePolicy::Bypass, true)] {
            assert_eq!(json!(cache_policy), json!(expected));
            assert_eq!(from_value::<CachePolicy>(json!(expected)).unwrap(), cache_policy);
        }
    }
}
