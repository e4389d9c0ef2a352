//! Restricts the hosts that the operator connects to, to prevent server-side request forgery (SSRF). The author of a
//! Repo must not be able to reach the operator's own pod or the node's metadata service through the Repo's URL.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::dns;
use url::Host;

use crate::{
    error::{Failure, Reason},
    util::text,
};

/// The IPv6 address of EC2's metadata service, which is outside the link-local range.
const EC2_METADATA_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
/// The first six segments of a NAT64 address (`64:ff9b::/96`). The last two segments are an IPv4 address.
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

#[derive(Clone, Debug, Default)]
pub struct HostFilter {
    /// Host names, `*.suffix` patterns and IP addresses. An empty list allows every host.
    pub allowed_hosts: Vec<String>,
}

impl HostFilter {
    /// Checks `host` without resolving it: an IP address must not be local, and `allowed_hosts` must match `host`.
    pub fn check_host(&self, host: &Host) -> Result<(), Failure> {
        let name = match host {
            Host::Domain(name) => name.trim_end_matches('.').to_owned(),
            Host::Ipv4(address) => check_address((*address).into())?.to_string(),
            Host::Ipv6(address) => check_address((*address).into())?.to_string(),
        };

        let matches_pattern = |pattern: &String| match pattern.to_ascii_lowercase().strip_prefix("*.") {
            Some(suffix) => matches!(host, Host::Domain(_)) && name.ends_with(&format!(".{suffix}")),
            None => pattern.eq_ignore_ascii_case(&name),
        };
        if self.allowed_hosts.is_empty() || self.allowed_hosts.iter().any(matches_pattern) {
            return Ok(());
        }

        let allowed_hosts = text::format_list(&self.allowed_hosts, 10);
        let message = format!("host {name} is not among remotes.allowedHosts ({allowed_hosts})");
        Err(Reason::RemoteNotAllowed.with_message(message))
    }
}

/// Returns `address` unless it is a loopback, link-local or unspecified address.
fn check_address(address: IpAddr) -> Result<IpAddr, Failure> {
    let is_local = match address {
        IpAddr::V4(address) => is_local_ipv4(address),
        IpAddr::V6(address) => is_local_ipv6(address),
    };
    if is_local {
        let message = format!("{address} is a loopback or link-local address, which a Repo may not use");
        return Err(Reason::RemoteNotAllowed.with_message(message));
    }

    Ok(address)
}

fn is_local_ipv4(address: Ipv4Addr) -> bool {
    address.is_loopback() || address.is_link_local() || address.octets()[0] == 0
}

fn is_local_ipv6(address: Ipv6Addr) -> bool {
    get_embedded_ipv4(address).is_some_and(is_local_ipv4)
        || address.is_unicast_link_local()
        || address == EC2_METADATA_ADDRESS
}

fn get_embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    if address.segments().starts_with(&NAT64_PREFIX) {
        return Some(Ipv4Addr::from_bits(address.to_bits() as u32));
    }

    // `to_ipv4` covers `::`, `::1`, and the IPv4-mapped and IPv4-compatible forms.
    address.to_ipv4()
}

/// Resolves `name`, and fails if any of its addresses is local. The caller must connect to the returned addresses,
/// because a second lookup could return different addresses (DNS rebinding).
pub(super) async fn resolve_and_check_host(name: &str) -> Result<Vec<SocketAddr>, Failure> {
    let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name, 0))
        .await
        .map_err(|error| {
            Reason::RemoteUnreachable.with_message(format!("could not resolve {name}: {error}")).with_source(error)
        })?
        .collect();

    for address in &addresses {
        check_address(address.ip()).map_err(|failure| failure.context(format!("host {name}")))?;
    }

    Ok(addresses)
}

/// A DNS resolver for reqwest that applies [`resolve_and_check_host`].
pub(super) struct FilteringResolver;

impl dns::Resolve for FilteringResolver {
    fn resolve(&self, name: dns::Name) -> dns::Resolving {
        Box::pin(async move {
            let addresses = resolve_and_check_host(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter()) as dns::Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::RemoteUrl;

    fn check_url(filter: &HostFilter, url: &str) -> Result<(), Reason> {
        let host = match url.parse().unwrap() {
            RemoteUrl::Http { url, .. } => url.host().unwrap().to_owned(),
            RemoteUrl::Ssh(ssh_url) => ssh_url.host,
            RemoteUrl::Local(_) => panic!("{url} is a local path"),
        };
        filter.check_host(&host).map_err(|failure| failure.reason)
    }

    #[test]
    fn check_host_rejects_loopback_and_link_local_in_every_notation() {
        let local_hosts = "127.0.0.1 127.9.9.9 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 169.254.1.1 [::1] [::] \
            [::ffff:127.0.0.1] [::ffff:169.254.1.1] [64:ff9b::a9fe:101] [fe80::1] [fd00:ec2::254]";

        for scheme in ["https", "ssh"] {
            for host in local_hosts.split_whitespace() {
                let url = format!("{scheme}://{host}/x");
                assert_eq!(check_url(&HostFilter::default(), &url), Err(Reason::RemoteNotAllowed), "{url}");
            }
        }
    }

    #[test]
    fn check_host_without_allowlist_accepts_public_and_private_hosts() {
        for scheme in ["https", "ssh"] {
            for host in ["192.0.2.1", "10.0.0.1", "[2001:db8::1]", "example.com"] {
                let url = format!("{scheme}://{host}/x");
                assert_eq!(check_url(&HostFilter::default(), &url), Ok(()), "{url}");
            }
        }
    }

    #[test]
    fn check_host_accepts_only_exact_or_wildcard_allowlist_matches() {
        let allowed_hosts = ["Git.example.com", "*.example.org", "192.0.2.1", "127.0.0.1"];
        let filter = HostFilter { allowed_hosts: allowed_hosts.map(Into::into).into() };

        for (host, is_allowed) in [
            ("git.example.com", true),
            ("GIT.example.com.:8443", true),
            ("a.b.example.org", true),
            ("192.0.2.1", true),
            ("example.org", false),
            ("badexample.org", false),
            ("git.example.com.example.net", false),
            ("git.example.com@example.net", false),
            ("127.0.0.1", false),
        ] {
            assert_eq!(check_url(&filter, &format!("https://{host}/x")).is_ok(), is_allowed, "{host}");
        }
    }
}
