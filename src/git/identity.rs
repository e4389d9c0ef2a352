//! The author and committer of a Run's commits if git has no identity of its own.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdentityField {
    /// The key in git's configuration section `user`.
    pub key: &'static str,
    pub value: &'static str,
}

pub const DEFAULT_NAME: IdentityField = IdentityField { key: "name", value: "Vitrine" };
pub const DEFAULT_EMAIL: IdentityField = IdentityField { key: "email", value: "vitrine@localhost" };
pub const DEFAULT_IDENTITY: [IdentityField; 2] = [DEFAULT_NAME, DEFAULT_EMAIL];

/// The variable that git reads if no address is configured.
pub const EMAIL_ENV: &str = "EMAIL";

impl IdentityField {
    /// Returns the environment variables that override this field for the author and for the committer.
    pub fn list_env_names(self) -> [String; 2] {
        ["AUTHOR", "COMMITTER"].map(|role| format!("GIT_{role}_{}", self.key.to_uppercase()))
    }
}

pub fn has_email_variable() -> bool {
    std::env::var_os(EMAIL_ENV).is_some_and(|email| !email.is_empty())
}

/// Returns the default fields, except the address if this process has [`EMAIL_ENV`], which a setting would override.
pub fn list_default_fields() -> Vec<IdentityField> {
    if has_email_variable() { vec![DEFAULT_NAME] } else { DEFAULT_IDENTITY.into() }
}

/// Returns a section for the start of git's system configuration, where any other setting overrides it.
pub fn format_config_section(fields: &[IdentityField]) -> String {
    let settings: String = fields.iter().map(|IdentityField { key, value }| format!("\t{key} = {value}\n")).collect();
    format!("[user]\n{settings}")
}
