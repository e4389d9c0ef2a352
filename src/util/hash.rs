//! SHA-256 digests and fingerprints, and their hexadecimal encoding.

use aws_lc_rs::digest;

pub type Fingerprint = [u8; 32];

/// Hashes each part with a length prefix, so that `["ab", "c"]` and `["a", "bc"]` have different fingerprints.
pub fn compute_fingerprint<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Fingerprint {
    let mut hasher = digest::Context::new(&digest::SHA256);
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }

    let mut fingerprint = [0; 32];
    fingerprint.copy_from_slice(hasher.finish().as_ref());
    fingerprint
}

/// Returns the SHA-256 digest of `bytes` in lowercase hexadecimal.
pub fn compute_sha256(bytes: &[u8]) -> String {
    encode_hex(digest::digest(&digest::SHA256, bytes).as_ref())
}

/// Encodes `bytes` in lowercase hexadecimal.
pub fn encode_hex(bytes: &[u8]) -> String {
    faster_hex::hex_string(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_hex_is_lowercase_and_zero_padded() {
        assert_eq!(encode_hex(&[0x00, 0x0a, 0xff]), "000aff");
    }

    #[test]
    fn fingerprint_depends_on_part_boundaries() {
        let first = compute_fingerprint(["ab", "c"].map(str::as_bytes));
        let second = compute_fingerprint(["a", "bc"].map(str::as_bytes));

        assert_ne!(first, second);
    }
}
