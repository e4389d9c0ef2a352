//! A user in GitLab's responses.

use serde::Deserialize;

use crate::forge::model::User;

#[derive(Deserialize)]
pub struct AccountJson {
    id: i64,
    username: String,
}

/// `account` is `None` if the account has been deleted.
pub fn to_user(account: Option<AccountJson>) -> User {
    account.map_or_default(|AccountJson { id, username }| User { login: username, id })
}
