//! Builds paginated list responses in the format of the GitHub REST API.

use serde_json::{Value, json};

use super::render::merge_objects;
use crate::support::fake_forge::{
    pagination::{Page, format_link_header},
    records::{REPO_FULL_NAME, REPO_ID},
    request::ApiRequest,
    response::ApiResponse,
    state::ForgeState,
};

const DEFAULT_PAGE_SIZE: usize = 30;

/// Responds with the requested page of `items` as a JSON array.
pub fn paginate_array(state: &ForgeState, request: &ApiRequest, items: Vec<Value>) -> ApiResponse {
    let page = Page::from_request(request, DEFAULT_PAGE_SIZE, items.len());
    let body = Value::Array(page.select_items(items));
    build_page_response(state, request, &page, body)
}

/// Responds with a JSON object that has `total_count`, the requested page of `items` in the field `items_field`, and
/// the fields of `extra_fields`.
pub fn paginate_with_total_count(
    state: &ForgeState,
    request: &ApiRequest,
    items_field: &str,
    items: Vec<Value>,
    extra_fields: Value,
) -> ApiResponse {
    let total_count = items.len();
    let page = Page::from_request(request, DEFAULT_PAGE_SIZE, total_count);
    let page_items = page.select_items(items);

    let body = merge_objects(json!({"total_count": total_count, items_field: page_items}), extra_fields);
    build_page_response(state, request, &page, body)
}

/// Returns `body` with the `Link` header of `page`. A list with a single page has no `Link` header.
fn build_page_response(state: &ForgeState, request: &ApiRequest, page: &Page, body: Value) -> ApiResponse {
    // GitHub's links identify the repository by its ID instead of its name.
    let path = request.path().replace(&format!("/repos/{REPO_FULL_NAME}/"), &format!("/repositories/{REPO_ID}/"));
    let relations = [
        ("prev", page.get_previous_number()),
        ("next", page.get_next_number()),
        ("last", page.get_next_number().map(|_| page.last_number)),
        ("first", page.get_previous_number().map(|_| 1)),
    ];
    let link_header = format_link_header(request, &format!("{}{path}", state.origin), &relations);

    let response = ApiResponse::from_json(200, body);
    if link_header.is_empty() { response } else { response.with_header("link", link_header) }
}
