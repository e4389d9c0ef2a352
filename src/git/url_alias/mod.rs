//! Compares and enumerates the aliases of a repository's URL: HTTPS, SSH and scp style, with or without `.git`.

mod normalized;
mod prefixes;
mod relative;
mod rewrite_rules;

pub use normalized::{DEFAULT_GIT_PORT, NormalizedUrl, is_same_repository, to_strict_url};
pub use prefixes::{find_ssh_user_prefix, list_alias_prefixes};
pub use relative::resolve_relative_url;
pub use rewrite_rules::{HELPER_PREFIX, RewriteRule, RuleKind, SCHEME_RULES, UserRules};
