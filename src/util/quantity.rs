//! Parses and formats Kubernetes quantities, such as the value of `volume.sizeLimit` or of a size flag.

/// Each unit with its multiplier.
const UNITS: [(&str, f64); 16] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("", 1.0),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", (1_u64 << 10) as f64),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
    ("Pi", (1_u64 << 50) as f64),
    ("Ei", (1_u64 << 60) as f64),
];

/// Parses a quantity in Kubernetes' syntax: a decimal number with either a case-sensitive unit or an exponent, such as
/// `500m`, `1.5Gi` or `1e9`. The result is approximate beyond 15 digits.
pub fn parse_quantity(quantity: &str) -> Option<f64> {
    let (number, suffix) = split_suffix(quantity);

    let value = match UNITS.iter().find(|(unit, _)| *unit == suffix) {
        Some((_, multiplier)) => number.parse::<f64>().ok()? * multiplier,
        None if suffix.starts_with(['e', 'E']) => quantity.parse().ok()?,
        None => return None,
    };
    value.is_finite().then_some(value)
}

/// Parses a quantity of at least one byte, such as `500Mi`, `1.5G` or `1024`.
pub fn parse_bytes(quantity: &str) -> Option<u64> {
    // In Kubernetes a lowercase `m` means milli, which is always a mistake in a flag's number of bytes.
    if quantity.ends_with('m') {
        return None;
    }

    let bytes = parse_quantity(quantity)?;
    (bytes >= 1.0).then_some(bytes.round() as u64)
}

/// Returns the size that `text` is likely a misspelling of, such as `4Gi` for `4gi`, `4GiB` or `4 GB`.
pub fn suggest_size(text: &str) -> Option<String> {
    let (number, suffix) = split_suffix(text);
    let prefix = suffix.to_uppercase();
    let prefix = prefix.trim_suffix('B').trim_suffix('I');

    let suggestion = format!("{}{prefix}i", number.trim());
    parse_bytes(&suggestion).map(|_| suggestion)
}

/// Splits `quantity` before its first letter.
fn split_suffix(quantity: &str) -> (&str, &str) {
    quantity.split_at(quantity.find(char::is_alphabetic).unwrap_or(quantity.len()))
}

/// Formats `bytes` as a whole number of mebibytes, rounded up.
pub fn format_mebibytes(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_bytes_accepts_decimal_and_binary_units() {
        let sizes = ["12", "1k", "1.5Ki", "2M", "8Gi"].map(parse_bytes);

        assert_eq!(sizes, [12, 1000, 1536, 2_000_000, 8 << 30].map(Some));
    }

    #[test]
    fn parse_bytes_rejects_milli_zero_and_malformed_quantities() {
        assert_eq!(["100m", "0", "Gi", "1Xi"].map(parse_bytes), [None; 4]);
    }

    #[test]
    fn parse_quantity_accepts_signs_bare_points_and_exponents() {
        let values = ["+1k", "-1", ".5Ki", "1.M", "1e3", "5E-1", "1E", "500m"].map(parse_quantity);

        assert_eq!(values, [1e3, -1.0, 512.0, 1e6, 1e3, 0.5, 1e18, 0.5].map(Some));
    }

    #[test]
    fn parse_quantity_rejects_what_kubernetes_rejects() {
        for text in ["4gi", "4GI", "4g", "1K", "1ki", "1i", "4GB", "4 Gi", "1e3m", "1e", "1e1.5", "1_000", "inf", ""] {
            assert_eq!(parse_quantity(text), None, "{text}");
        }
    }

    #[test]
    fn suggest_size_corrects_unit() {
        for text in ["4gi", "4g", "4GiB", "4 GB"] {
            assert_eq!(suggest_size(text).as_deref(), Some("4Gi"), "{text}");
        }
    }

    #[test]
    fn suggest_size_returns_none_without_known_unit() {
        assert_eq!(["4", "4x", "large"].map(suggest_size), [None, None, None]);
    }

    #[test]
    fn format_mebibytes_rounds_up() {
        assert_eq!([0, 1 << 20, (1 << 20) + 1].map(format_mebibytes), ["0Mi", "1Mi", "2Mi"]);
    }
}
