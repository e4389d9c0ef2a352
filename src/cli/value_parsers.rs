//! Parsers for the sizes, durations and counts that several commands take as flag values.

use std::{num::NonZeroU32, time::Duration};

use k8s_openapi::jiff::SignedDuration;

use crate::util::quantity;

pub fn parse_positive_integer(text: &str) -> Result<u64, &'static str> {
    let number: NonZeroU32 = text.parse().or(Err("expected an integer greater than 0"))?;
    Ok(number.get().into())
}

/// Parses a Kubernetes quantity into bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    quantity::parse_bytes(text).ok_or_else(|| {
        let hint = quantity::suggest_size(text).map_or_default(|size| format!("; did you mean {size}?"));
        format!("expected a size such as 500Mi or 8Gi{hint}")
    })
}

/// Parses a duration such as `90`, `90s`, `10m` or `1h30m` into seconds, in the range of a CRD's `int32` field.
pub fn parse_duration_seconds(text: &str) -> Result<i32, &'static str> {
    const ERROR_MESSAGE: &str = "expected a duration such as 90s, 10m or 1h30m";

    let seconds = match text.parse::<i64>() {
        Ok(seconds) => seconds,
        Err(_) => text.parse::<SignedDuration>().or(Err(ERROR_MESSAGE))?.as_secs(),
    };
    i32::try_from(seconds).ok().filter(|seconds| *seconds >= 0).ok_or(ERROR_MESSAGE)
}

/// Accepts the same values as [`parse_duration_seconds`].
pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = parse_duration_seconds(text)?;
    Ok(Duration::from_secs(seconds.unsigned_abs().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_duration_seconds_accepts_numbers_and_units() {
        assert_eq!(["0", "90", "90s", "10m", "1h30m"].map(parse_duration_seconds), [0, 90, 90, 600, 5400].map(Ok));
    }

    #[test]
    fn parse_duration_seconds_rejects_negative_oversized_and_malformed_values() {
        for text in ["-1", "-5s", "2147483648", "soon", ""] {
            assert!(parse_duration_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn parse_positive_integer_rejects_zero() {
        assert!(parse_positive_integer("0").is_err());
    }
}
