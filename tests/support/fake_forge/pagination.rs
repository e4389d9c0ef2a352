//! The pagination rules that GitHub and GitLab share: the `page` and `per_page` parameters, and the `Link` header.

use url::form_urlencoded;

use super::request::ApiRequest;

/// GitHub and GitLab both reduce a larger `per_page` to this value, without an error.
const MAX_PAGE_SIZE: usize = 100;

/// The requested page of a list. Page numbers start at 1.
pub struct Page {
    pub number: usize,
    pub size: usize,
    pub last_number: usize,
}

impl Page {
    pub fn from_request(request: &ApiRequest, default_size: usize, item_count: usize) -> Self {
        let number = parse_positive_parameter(request, "page").unwrap_or(1);
        let size = parse_positive_parameter(request, "per_page").unwrap_or(default_size).min(MAX_PAGE_SIZE);
        Self { number, size, last_number: item_count.div_ceil(size).max(1) }
    }

    pub fn get_previous_number(&self) -> Option<usize> {
        (self.number > 1).then(|| self.number - 1)
    }

    pub fn get_next_number(&self) -> Option<usize> {
        (self.number < self.last_number).then(|| self.number + 1)
    }

    pub fn select_items<T>(&self, items: Vec<T>) -> Vec<T> {
        let offset = (self.number - 1) * self.size;
        items.into_iter().skip(offset).take(self.size).collect()
    }
}

/// Returns the value of a `Link` header, with one link for each of `relations` that has a page number. A link is `url`
/// with the query parameters of `request`, in which `page` is replaced.
pub fn format_link_header(request: &ApiRequest, url: &str, relations: &[(&str, Option<usize>)]) -> String {
    let mut links = Vec::new();
    for (relation, page_number) in relations {
        let Some(page_number) = page_number else { continue };

        let mut parameters = request.query_parameters.clone();
        parameters.insert("page".into(), page_number.to_string());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&parameters).finish();
        links.push(format!("<{url}?{query}>; rel=\"{relation}\""));
    }
    links.join(", ")
}

fn parse_positive_parameter(request: &ApiRequest, name: &str) -> Option<usize> {
    let value = request.get_query_parameter(name)?;
    value.parse::<usize>().ok().filter(|number| *number > 0)
}
