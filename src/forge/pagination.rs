//! Pagination of list responses, which works the same way for all forge kinds.

use reqwest::header::HeaderMap;
use serde::Deserialize;

/// A response that contains one page of a list.
pub trait Page {
    type Item;

    fn into_items(self) -> Vec<Self::Item>;
}

impl<T> Page for Vec<T> {
    type Item = T;

    fn into_items(self) -> Vec<T> {
        self
    }
}

/// A JSON array, or `null` for an empty list.
#[derive(Deserialize)]
pub struct NullablePage<T>(Option<Vec<T>>);

impl<T> Page for NullablePage<T> {
    type Item = T;

    fn into_items(self) -> Vec<T> {
        self.0.unwrap_or_default()
    }
}

/// Returns `route` with the query for page `page_number`. Pages are requested by number, because the URL in a `Link`
/// header could point to any host.
pub fn build_page_route(route: &str, page_size_parameter: &str, page_number: u32) -> String {
    let separator = if route.contains('?') { '&' } else { '?' };
    format!("{route}{separator}{page_size_parameter}&page={page_number}")
}

/// Returns true if the `headers` of a page with `page_item_count` items indicate another page. `received_item_count`
/// includes this page and all earlier pages.
pub fn has_next_page(headers: &HeaderMap, page_item_count: usize, received_item_count: usize) -> bool {
    let get_header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());

    let has_next_link = get_header("link").is_some_and(|links| links.contains("rel=\"next\""));
    let has_next_page_number = get_header("x-next-page").is_some_and(|page_number| !page_number.is_empty());

    // An empty page ends the list even if the total count is higher.
    let total_count = get_header("x-total-count").and_then(|total_count| total_count.parse::<usize>().ok());
    let is_below_total = page_item_count > 0 && total_count.is_some_and(|total| received_item_count < total);

    has_next_link || has_next_page_number || is_below_total
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_headers(name: &'static str, value: &str) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        headers
    }

    #[test]
    fn build_page_route_starts_or_extends_query() {
        assert_eq!(build_page_route("pulls", "limit=50", 1), "pulls?limit=50&page=1");
        assert_eq!(build_page_route("pulls?state=open", "limit=50", 2), "pulls?state=open&limit=50&page=2");
    }

    #[test]
    fn has_next_page_reads_each_pagination_header() {
        for (name, value, expected) in [
            ("link", r#"<https://example.com/?page=2>; rel="next""#, true),
            ("link", r#"<https://example.com/?page=1>; rel="prev""#, false),
            ("x-next-page", "2", true),
            ("x-next-page", "", false),
            ("x-total-count", "11", true),
            ("x-total-count", "10", false),
        ] {
            assert_eq!(has_next_page(&create_headers(name, value), 10, 10), expected, "{name}: {value}");
        }
    }

    #[test]
    fn empty_page_ends_list_below_total_count() {
        assert!(!has_next_page(&create_headers("x-total-count", "11"), 0, 10));
    }

    #[test]
    fn null_page_has_no_items() {
        let page: NullablePage<u64> = serde_json::from_str("null").unwrap();
        assert!(page.into_items().is_empty());
    }
}
