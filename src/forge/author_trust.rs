//! Decides whose text a Run may read. An author is trusted only if the Repo lists them, or if the forge confirms their
//! write access.

use std::collections::HashMap;

use super::model::{User, WriteAccess};
use crate::{
    api::{Authors, ForgeSpec},
    remote::RestError,
    util::text,
};

/// Each lookup is an API request.
const MAX_AUTHOR_LOOKUPS: usize = 100;
const MAX_LISTED_LOGINS: usize = 5;
const TRUSTED_AUTHORS_REMEDY: &str = "add the login to forge.trustedAuthors of the Repo or its GitHost";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WithholdingCause {
    NoWriteAccess,
    UnknownWriteAccess { remedy: &'static str },
    TooManyAuthors,
    UntrustedEditor,
    Confidential,
}

impl WithholdingCause {
    /// Returns the cause and its remedy. `unverified_logins` are the authors whose write access is unknown.
    pub fn describe(self, unverified_logins: impl Iterator<Item = String>) -> String {
        match self {
            Self::NoWriteAccess => {
                format!("An author has no write access. To show an account's text, {TRUSTED_AUTHORS_REMEDY}.")
            }
            Self::UnknownWriteAccess { remedy } => {
                let logins = text::format_list(unverified_logins.map(|login| format!("`{login}`")), MAX_LISTED_LOGINS);
                format!(
                    "The forge does not confirm the write access of {logins}. To show their text, {remedy}, or \
                     {TRUSTED_AUTHORS_REMEDY}."
                )
            }
            Self::TooManyAuthors => format!(
                "Write access is checked for only {MAX_AUTHOR_LOOKUPS} authors. To show a further account's text, \
                 {TRUSTED_AUTHORS_REMEDY}."
            ),
            Self::UntrustedEditor => "The title or the body was last edited by a user without confirmed write access. \
                To show both, have a user with write access edit it."
                .into(),
            Self::Confidential => "Confidential issues and internal notes are never shown to a Run.".into(),
        }
    }
}

pub type WriteAccessLookup<'a> = &'a dyn Fn(&User) -> Result<WriteAccess, RestError>;

pub struct AuthorTrust<'a> {
    spec: &'a ForgeSpec,
    get_write_access: WriteAccessLookup<'a>,
    access_by_user: HashMap<User, WriteAccess>,
}

impl<'a> AuthorTrust<'a> {
    pub fn new(spec: &'a ForgeSpec, get_write_access: WriteAccessLookup<'a>) -> Self {
        Self { spec, get_write_access, access_by_user: HashMap::new() }
    }

    /// Returns `None` if `author` is trusted.
    pub fn check_author(&mut self, author: &User) -> Result<Option<WithholdingCause>, RestError> {
        let is_listed = self.spec.trusted_authors.iter().any(|login| login.eq_ignore_ascii_case(&author.login));
        if is_listed || self.spec.authors == Some(Authors::Anyone) {
            return Ok(None);
        }

        let is_deleted_account = author.login.is_empty();
        let access = match self.access_by_user.get(author) {
            Some(access) => *access,
            None if is_deleted_account => WriteAccess::Denied,
            None if self.access_by_user.len() >= MAX_AUTHOR_LOOKUPS => {
                return Ok(Some(WithholdingCause::TooManyAuthors));
            }
            None => {
                let access = (self.get_write_access)(author)?;
                self.access_by_user.insert(author.clone(), access);
                access
            }
        };

        Ok(match access {
            WriteAccess::Granted => None,
            WriteAccess::Denied => Some(WithholdingCause::NoWriteAccess),
            WriteAccess::Unknown { remedy } => Some(WithholdingCause::UnknownWriteAccess { remedy }),
        })
    }

    /// Returns the sorted logins of the checked authors whose write access is unknown.
    pub fn list_unverified_logins(&self) -> impl Iterator<Item = &str> {
        let unverified = self.access_by_user.iter().filter(|(_, access)| matches!(access, WriteAccess::Unknown { .. }));
        let mut logins: Vec<_> = unverified.map(|(user, _)| user.login.as_str()).collect();
        logins.sort_unstable();
        logins.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::api::ForgeKind;

    struct Outcome {
        causes: Vec<Option<WithholdingCause>>,
        lookup_count: usize,
    }

    /// Checks each of `logins` on a forge that reports `access` for every user.
    fn check_authors(spec: &ForgeSpec, access: WriteAccess, logins: impl IntoIterator<Item: ToString>) -> Outcome {
        let lookup_count = Cell::new(0);
        let get_write_access = |_: &User| {
            lookup_count.update(|count| count + 1);
            Ok(access)
        };

        let mut trust = AuthorTrust::new(spec, &get_write_access);
        let users = logins.into_iter().map(|login| User { login: login.to_string(), id: 1 });
        let causes = users.map(|user| trust.check_author(&user).unwrap()).collect();
        Outcome { causes, lookup_count: lookup_count.get() }
    }

    fn create_spec() -> ForgeSpec {
        ForgeSpec::new(ForgeKind::GitHub)
    }

    #[test]
    fn authors_anyone_trusts_non_member_without_lookup() {
        let spec = ForgeSpec { authors: Some(Authors::Anyone), ..create_spec() };
        let outcome = check_authors(&spec, WriteAccess::Denied, ["outsider"]);

        assert_eq!((outcome.causes, outcome.lookup_count), (vec![None], 0));
    }

    #[test]
    fn listed_login_is_trusted_in_any_letter_case() {
        let spec = ForgeSpec { trusted_authors: vec!["Review[bot]".into()], ..create_spec() };
        let outcome = check_authors(&spec, WriteAccess::Denied, ["review[bot]", "review"]);

        assert_eq!(outcome.causes, [None, Some(WithholdingCause::NoWriteAccess)]);
    }

    #[test]
    fn each_author_is_looked_up_once() {
        assert_eq!(check_authors(&create_spec(), WriteAccess::Granted, ["member"; 3]).lookup_count, 1);
    }

    #[test]
    fn authors_beyond_lookup_limit_are_untrusted() {
        let outcome = check_authors(&create_spec(), WriteAccess::Granted, 0..=MAX_AUTHOR_LOOKUPS);
        assert_eq!(outcome.causes[MAX_AUTHOR_LOOKUPS - 1..], [None, Some(WithholdingCause::TooManyAuthors)]);
    }
}
