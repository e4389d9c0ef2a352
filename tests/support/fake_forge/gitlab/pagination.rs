//! Builds paginated list responses in the format of the GitLab REST API.

use serde_json::Value;

use crate::support::fake_forge::{
    pagination::{Page, format_link_header},
    request::ApiRequest,
    response::ApiResponse,
    state::ForgeState,
};

const DEFAULT_PAGE_SIZE: usize = 20;

/// Responds with the requested page of `items` as a JSON array.
pub fn paginate_array(state: &ForgeState, request: &ApiRequest, items: Vec<Value>) -> ApiResponse {
    paginate_items(state, request, items.into_iter().map(Some).collect())
}

/// Like `paginate_array`, with one hidden item before `items`. GitLab removes the notes that the caller may not read
/// after pagination, so a page can be short although more pages follow.
pub fn paginate_with_hidden_item(state: &ForgeState, request: &ApiRequest, items: Vec<Value>) -> ApiResponse {
    let mut all_items = vec![None];
    all_items.extend(items.into_iter().map(Some));
    paginate_items(state, request, all_items)
}

/// Responds with the requested page of `items`. A `None` item counts toward the page size, but is not sent.
fn paginate_items(state: &ForgeState, request: &ApiRequest, items: Vec<Option<Value>>) -> ApiResponse {
    let total_count = items.len();
    let page = Page::from_request(request, DEFAULT_PAGE_SIZE, total_count);
    let visible_items = page.select_items(items).into_iter().flatten().collect();

    let relations = [
        ("prev", page.get_previous_number()),
        ("next", page.get_next_number()),
        ("first", Some(1)),
        ("last", Some(page.last_number)),
    ];
    let link_header = format_link_header(request, &format!("{}{}", state.origin, request.path()), &relations);

    ApiResponse::from_json(200, Value::Array(visible_items))
        .with_header("link", link_header)
        .with_header("x-page", page.number)
        .with_header("x-per-page", page.size)
        .with_header("x-prev-page", format_page_number(page.get_previous_number()))
        .with_header("x-next-page", format_page_number(page.get_next_number()))
        .with_header("x-total", total_count)
        .with_header("x-total-pages", page.last_number)
}

/// GitLab sends `x-prev-page` and `x-next-page` on every page, with an empty value if that page does not exist.
fn format_page_number(page_number: Option<usize>) -> String {
    page_number.map_or_default(|number| number.to_string())
}
