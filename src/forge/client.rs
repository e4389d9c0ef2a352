//! Sends API requests whose routes are relative to one repository, and iterates over paginated lists.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    pagination::{self, NullablePage, Page},
    repository_summary::RepositorySummary,
};
use crate::{
    error::Reason,
    remote::{ApiPermission, RestClient, RestError, RestResponse},
};

/// At 100 items per page, this allows 20,000 items.
const MAX_PAGES: u32 = 200;

pub struct RepositoryClient {
    pub rest_client: RestClient,
    /// The repository's path on the forge, such as `acme/app`.
    pub repository_path: String,
    /// The repository's route, such as `repos/acme/app`.
    pub repository_route: String,
    /// The query parameter that requests the largest page size.
    pub page_size_parameter: &'static str,
    /// The permission that is required to read the repository's name and settings.
    pub metadata_permission: ApiPermission,
}

impl RepositoryClient {
    /// Converts `route`, which is relative to the repository, into a route that is relative to the API's URL.
    pub fn build_full_route(&self, route: &str) -> String {
        format!("{}/{route}", self.repository_route)
    }

    pub fn get_repository(&self) -> Result<RepositorySummary, RestError> {
        self.get_from_api_root(&self.repository_route, self.metadata_permission)
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str, permission: ApiPermission) -> Result<T, RestError> {
        self.get_from_api_root(&self.build_full_route(route), permission)
    }

    /// Like [`Self::get`], but `route` is relative to the API's URL.
    pub fn get_from_api_root<T: DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
    ) -> Result<T, RestError> {
        Ok(self.rest_client.request_json(Method::GET, route, permission, None)?.value)
    }

    /// Like [`Self::get`], but returns `None` for status 404.
    pub fn get_optional<T: DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
    ) -> Result<Option<T>, RestError> {
        ignore_statuses(self.get(route, permission), &[404])
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        permission: ApiPermission,
        body: Value,
    ) -> Result<T, RestError> {
        let response = self.rest_client.request_json(method, &self.build_full_route(route), permission, Some(&body))?;
        Ok(response.value)
    }

    /// Returns all items of the list at `route`, whose pages have the type `P`.
    pub fn list_items<P: Page + DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
    ) -> Result<Vec<P::Item>, RestError> {
        self.list_items_from_api_root::<P>(&self.build_full_route(route), permission)
    }

    /// Like [`Self::list_items`], but `route` is relative to the API's URL.
    pub fn list_items_from_api_root<P: Page + DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
    ) -> Result<Vec<P::Item>, RestError> {
        let mut items = Vec::new();
        self.for_each_item_from_api_root::<P>(route, permission, |item| {
            items.push(item);
            Ok(())
        })?;

        Ok(items)
    }

    /// Calls `on_item` for each item of the list at `route`, whose pages are JSON arrays.
    pub fn for_each_item<T: DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
        on_item: impl FnMut(T) -> Result<(), RestError>,
    ) -> Result<(), RestError> {
        self.for_each_item_from_api_root::<NullablePage<T>>(&self.build_full_route(route), permission, on_item)
    }

    /// Like [`Self::for_each_item`], but `route` is relative to the API's URL, and its pages have the type `P`. Holds
    /// one page in memory at a time.
    pub fn for_each_item_from_api_root<P: Page + DeserializeOwned>(
        &self,
        route: &str,
        permission: ApiPermission,
        mut on_item: impl FnMut(P::Item) -> Result<(), RestError>,
    ) -> Result<(), RestError> {
        let mut received_item_count = 0;

        for page_number in 1..=MAX_PAGES {
            let page_route = pagination::build_page_route(route, self.page_size_parameter, page_number);
            let RestResponse { value: page, headers } =
                self.rest_client.request_json::<P>(Method::GET, &page_route, permission, None)?;

            let items = page.into_items();
            received_item_count += items.len();
            let has_next_page = pagination::has_next_page(&headers, items.len(), received_item_count);

            items.into_iter().try_for_each(&mut on_item)?;
            if !has_next_page {
                return Ok(());
            }
        }

        let message = format!("the forge's list exceeds the limit of {MAX_PAGES} pages");
        Err(Reason::LimitExceeded.with_message(message).into())
    }
}

/// Converts an error response with one of `status_codes` into `None`.
pub fn ignore_statuses<T>(result: Result<T, RestError>, status_codes: &[u16]) -> Result<Option<T>, RestError> {
    match result {
        Err(error) if error.status_code().is_some_and(|code| status_codes.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

/// Percent-encodes `text` for use as one path segment or one query value.
pub fn encode_url_component(text: &str) -> String {
    const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED_CHARACTERS).to_string()
}

/// Returns a JSON object with each of `fields` that has a value, for a request that must not change the other fields.
pub fn build_patch_body(fields: &[(&str, Option<&str>)]) -> Value {
    fields.iter().filter_map(|&(name, value)| Some((name, value?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn encode_url_component_escapes_path_and_query_delimiters() {
        assert_eq!(encode_url_component("a-b_c.d/e?f&g#h"), "a-b_c.d%2Fe%3Ff%26g%23h");
    }

    #[test]
    fn build_patch_body_omits_fields_without_value() {
        assert_eq!(build_patch_body(&[("title", None), ("body", Some(""))]), json!({"body": ""}));
    }
}
