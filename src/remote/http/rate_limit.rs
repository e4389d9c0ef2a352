//! Recognizes rate limit responses, and reads their retry delay from the headers.

use std::time::Duration;

use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{StatusCode, header::HeaderMap};

const MAX_DELAY_SECONDS: i64 = 24 * 60 * 60;
/// Phrases in the body of GitHub's 403 response for a rate limit. A secondary rate limit may have no identifying header.
const RATE_LIMIT_PATTERNS: [&str; 3] = ["secondary rate limit", "abuse detection mechanism", "rate limit exceeded"];

#[derive(Debug, PartialEq)]
pub struct RateLimitResponse {
    /// The time to wait before the next request, if the response specifies it.
    pub retry_delay: Option<Duration>,
}

/// Returns `None` if the response is not a rate limit. `body` is the start of the response's body.
pub fn detect_rate_limit(
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
    now: Timestamp,
) -> Option<RateLimitResponse> {
    let retry_after_seconds = parse_retry_after(headers, now);
    let delay_seconds = retry_after_seconds.or_else(|| parse_rate_limit_reset(headers, now));

    let is_rate_limit = match status {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::FORBIDDEN => delay_seconds.is_some() || mentions_rate_limit(body),
        StatusCode::SERVICE_UNAVAILABLE => retry_after_seconds.is_some(),
        _ => false,
    };

    let to_delay = |seconds: i64| Duration::from_secs(seconds.clamp(1, MAX_DELAY_SECONDS).unsigned_abs());
    is_rate_limit.then(|| RateLimitResponse { retry_delay: delay_seconds.map(to_delay) })
}

fn mentions_rate_limit(body: &str) -> bool {
    let lowercase_body = body.to_lowercase();
    RATE_LIMIT_PATTERNS.iter().any(|pattern| lowercase_body.contains(pattern))
}

/// Returns the seconds to wait according to `Retry-After`, which holds either a number of seconds or a date.
fn parse_retry_after(headers: &HeaderMap, now: Timestamp) -> Option<i64> {
    let value = get_header(headers, "retry-after")?;
    if let Ok(seconds) = value.parse() {
        return Some(seconds);
    }

    let retry_time = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(retry_time.as_second() - now.as_second())
}

/// Returns the seconds until GitHub's primary rate limit resets, if no requests remain.
fn parse_rate_limit_reset(headers: &HeaderMap, now: Timestamp) -> Option<i64> {
    if get_header(headers, "x-ratelimit-remaining")? != "0" {
        return None;
    }

    let unix_seconds = get_header(headers, "x-ratelimit-reset")?.parse().ok()?;
    let reset_time = Timestamp::from_second(unix_seconds).ok()?;
    Some(reset_time.as_second() - now.as_second())
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_headers;

    /// The response arrives at the Unix epoch.
    fn detect_in_response(status_code: u16, headers: &[(&str, &str)], body: &str) -> Option<RateLimitResponse> {
        let status = StatusCode::from_u16(status_code).unwrap();
        detect_rate_limit(status, &create_headers(headers), body, Timestamp::UNIX_EPOCH)
    }

    fn get_delay_seconds(status_code: u16, headers: &[(&str, &str)]) -> Option<u64> {
        detect_in_response(status_code, headers, "").map(|response| response.retry_delay.unwrap().as_secs())
    }

    #[test]
    fn too_many_requests_without_headers_is_rate_limit_without_delay() {
        assert_eq!(detect_in_response(429, &[], ""), Some(RateLimitResponse { retry_delay: None }));
    }

    #[test]
    fn forbidden_with_secondary_rate_limit_in_body_ignores_primary_reset_time() {
        let headers = [("x-ratelimit-remaining", "4999"), ("x-ratelimit-reset", "3600")];
        let response = detect_in_response(403, &headers, "You have exceeded a secondary rate limit.");

        assert_eq!(response, Some(RateLimitResponse { retry_delay: None }));
    }

    #[test]
    fn retry_after_accepts_seconds_and_dates() {
        for value in ["120", "Thu, 01 Jan 1970 00:02:00 GMT"] {
            assert_eq!(get_delay_seconds(503, &[("retry-after", value)]), Some(120), "{value}");
        }
    }

    #[test]
    fn delay_is_clamped_between_one_second_and_one_day() {
        for (value, expected) in [("-5", 1), ("9999999", 86_400)] {
            assert_eq!(get_delay_seconds(429, &[("retry-after", value)]), Some(expected));
        }
    }

    #[test]
    fn forbidden_is_rate_limit_only_when_no_requests_remain() {
        for (remaining, expected) in [("0", Some(90)), ("1", None)] {
            let headers = [("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", "90")];
            assert_eq!(get_delay_seconds(403, &headers), expected);
        }
    }

    #[test]
    fn service_unavailable_without_retry_after_is_not_rate_limit() {
        assert_eq!(get_delay_seconds(503, &[]), None);
    }
}
