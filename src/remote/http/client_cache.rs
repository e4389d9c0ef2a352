//! Caches one reqwest client for each combination of trusted CAs and client certificate, so that connections are
//! reused.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::tls;
use crate::{
    error::{Failure, Reason},
    remote::{
        credentials::{ClientCertificate, Credentials},
        host_filter::FilteringResolver,
        settings::{Settings, read_optional_file},
    },
    util::hash::{Fingerprint, compute_fingerprint},
};

/// Some hosts serve git's smart protocol only to a user agent that starts with `git/`.
pub const USER_AGENT: &str = concat!("git/vitrine-", env!("CARGO_PKG_VERSION"));
/// The cache is cleared at this size, so that the clients of rotated certificates do not accumulate.
const MAX_CACHED_CLIENTS: usize = 64;

#[derive(Default)]
pub struct HttpClientCache {
    clients: Mutex<HashMap<Fingerprint, reqwest::Client>>,
}

impl HttpClientCache {
    /// Returns a client that trusts the CAs in `settings` and `credentials`, and presents `client_certificate`.
    pub fn get_or_create(
        &self,
        settings: &Settings,
        credentials: &Credentials,
        client_certificate: Option<&ClientCertificate>,
    ) -> Result<reqwest::Client, Failure> {
        let shared_ca_pem = read_optional_file(settings.ca_file.as_deref())?;
        let cache_key = compute_cache_key(&shared_ca_pem, credentials, client_certificate);
        if let Some(client) = self.clients.lock().get(&cache_key) {
            return Ok(client.clone());
        }

        let tls_config = tls::build_config(&shared_ca_pem, credentials, client_certificate)?;
        let client = build_client(settings, tls_config)?;

        let mut clients = self.clients.lock();
        if clients.len() >= MAX_CACHED_CLIENTS {
            clients.clear();
        }

        Ok(clients.entry(cache_key).or_insert(client).clone())
    }
}

fn compute_cache_key(
    shared_ca_pem: &str,
    credentials: &Credentials,
    client_certificate: Option<&ClientCertificate>,
) -> Fingerprint {
    let ca_pems = [shared_ca_pem, credentials.ca_pem.as_deref().unwrap_or_default()];
    let client_pems = client_certificate
        .into_iter()
        .flat_map(|certificate| [certificate.certificate_pem.as_str(), certificate.key_pem.expose_secret()]);

    compute_fingerprint(ca_pems.into_iter().chain(client_pems).map(str::as_bytes))
}

fn build_client(settings: &Settings, tls_config: rustls::ClientConfig) -> Result<reqwest::Client, Failure> {
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls_config)
        .user_agent(USER_AGENT)
        // The `redirect` module follows redirects, because it must decide which URLs receive the credential.
        .redirect(reqwest::redirect::Policy::none())
        .tcp_keepalive(Duration::from_secs(15))
        .connect_timeout(settings.idle_timeout + Duration::from_secs(2))
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(16);
    if settings.host_filter.is_some() {
        builder = builder.dns_resolver(FilteringResolver);
    }

    builder.build().map_err(|error| Reason::TlsFailed.with_message(error.to_string()).with_source(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_key_depends_on_client_certificate() {
        let credentials = Credentials::default();
        let certificate = ClientCertificate { certificate_pem: "certificate".into(), key_pem: "key".into() };

        assert_ne!(compute_cache_key("", &credentials, Some(&certificate)), compute_cache_key("", &credentials, None));
    }

    #[test]
    fn cache_key_depends_on_secret_ca() {
        let credentials = Credentials { ca_pem: Some("ca".into()), ..Credentials::default() };
        assert_ne!(compute_cache_key("", &credentials, None), compute_cache_key("", &Credentials::default(), None));
    }
}
