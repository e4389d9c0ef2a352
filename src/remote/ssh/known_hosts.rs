//! Adapts `known_hosts` entries to ssh's `HostKeyAlias` option.
//!
//! The operator makes ssh connect to the IP address that the host filter checked, with the host name as `HostKeyAlias`.
//! ssh looks up an alias without a port, so each entry for `[host]:port` is repeated for the bare host name. Host
//! certificates, which never contain a port, then work as they do without an alias.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use gix::glob::wildmatch::Mode;

use crate::git::SshUrl;

/// Formats the host of `url` as it appears in a `known_hosts` entry: `host`, or `[host]:port` if the port is not 22.
pub fn format_host(url: &SshUrl) -> String {
    match url.port {
        None | Some(22) => url.get_host_name(),
        Some(port) => format!("[{}]:{port}", url.get_host_name()),
    }
}

/// Returns `known_hosts`, followed by a copy for `alias` of each entry that matches `host`.
pub fn append_alias_entries(known_hosts: &str, host: &str, alias: &str) -> String {
    let mut output = known_hosts.to_owned();
    for entry in known_hosts.lines().filter_map(|line| build_alias_entry(line, host, alias)) {
        output.push('\n');
        output.push_str(&entry);
    }

    output.push('\n');
    output
}

/// Returns `line` with its host field replaced by `alias`, or `None` if `line` is not an entry for `host`.
fn build_alias_entry(line: &str, host: &str, alias: &str) -> Option<String> {
    let mut fields = line.split_whitespace().peekable();
    let marker = fields.next_if(|field| field.starts_with('@')).unwrap_or_default();
    let host_field = fields.next()?;
    if host_field.starts_with('#') || !matches_host_field(host_field, host) {
        return None;
    }

    let key = fields.collect::<Vec<_>>().join(" ");
    Some(format!("{marker} {alias} {key}"))
}

/// `host_field` is either `|1|SALT|HASH` or a comma-separated list of patterns, in which `!` negates a pattern.
fn matches_host_field(host_field: &str, host: &str) -> bool {
    if let Some((salt, hash)) = host_field.strip_prefix("|1|").and_then(|hashed_host| hashed_host.split_once('|')) {
        return matches_hashed_host(salt, hash, host);
    }

    let mut is_match = false;
    for pattern in host_field.split(',') {
        match pattern.strip_prefix('!') {
            Some(negated_pattern) if matches_pattern(negated_pattern, host) => return false,
            Some(_) => {}
            None => is_match |= matches_pattern(pattern, host),
        }
    }

    is_match
}

fn matches_hashed_host(salt_base64: &str, hash_base64: &str, host: &str) -> bool {
    let Ok(salt) = BASE64_STANDARD.decode(salt_base64) else { return false };
    let Ok(hash) = BASE64_STANDARD.decode(hash_base64) else { return false };

    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
    hmac::verify(&key, host.as_bytes(), &hash).is_ok()
}

fn matches_pattern(pattern: &str, host: &str) -> bool {
    // In an ssh pattern, `[` is a literal and does not start a character class.
    let glob = pattern.replace('[', "\\[");
    gix::glob::wildmatch(glob.as_str().into(), host.into(), Mode::IGNORE_CASE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "[git.example.com]:2222";

    fn get_appended_text(line: &str) -> String {
        append_alias_entries(line, HOST, "git.example.com")[line.len()..].to_owned()
    }

    #[test]
    fn alias_is_appended_for_matching_host_and_port() {
        assert_eq!(get_appended_text("a,[Git.example.com]:2222 type key"), "\n git.example.com type key\n");
    }

    #[test]
    fn alias_entry_keeps_marker() {
        assert_eq!(get_appended_text("@revoked [*.example.com]:* type key"), "\n@revoked git.example.com type key\n");
    }

    #[test]
    fn alias_is_appended_for_matching_hashed_host() {
        let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"salt"), HOST.as_bytes());
        let line = format!("|1|{}|{} type key", BASE64_STANDARD.encode("salt"), BASE64_STANDARD.encode(hash));

        assert_eq!(get_appended_text(&line), "\n git.example.com type key\n");
    }

    #[test]
    fn alias_is_not_appended_for_other_negated_or_commented_hosts() {
        for host_field in
            ["[git.example.com]:22222", "[*.com]:2222,![git.*]:2222", "#[git.example.com]:2222", "|1|YQ==|Yg=="]
        {
            assert_eq!(get_appended_text(&format!("{host_field} type key")), "\n", "{host_field}");
        }
    }
}
