//! The operator's certificate authority (CA) and TLS server certificates.
//!
//! Pods trust a long-lived CA, which the replicas share through a Secret. Each replica issues its own short-lived
//! server certificates, so a renewal requires no change to any pod.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;

use super::{config::Config, token_signer::TokenSigner};
use crate::protocol;

const CERTIFICATE_SECRET_KEY: &str = "tls.crt";
const PRIVATE_KEY_SECRET_KEY: &str = "tls.key";

/// A server certificate is backdated by this duration, because a node's clock may be behind.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub struct CertificateAuthority {
    pub certificate_pem: String,
    pub token_signer: TokenSigner,
    issuer: Issuer<'static, KeyPair>,
    certificate_lifetime: Duration,
    cached_acceptor: Option<CachedAcceptor>,
}

struct CachedAcceptor {
    acceptor: TlsAcceptor,
    renewal_time: SystemTime,
}

impl CertificateAuthority {
    /// Reads the CA from its Secret, after creating the Secret if necessary.
    pub async fn load_or_create(client: &Client, config: &Config) -> anyhow::Result<Self> {
        let api = Api::<Secret>::namespaced(client.clone(), &config.namespace);
        let secret_name = format!("{}-ca", config.resource_name);

        if api.get_opt(&secret_name).await?.is_none() {
            let secret = generate_ca_secret(&secret_name)?;
            match api.create(&Default::default(), &secret).await {
                Ok(_) => {}
                // Another replica created the Secret concurrently.
                Err(kube::Error::Api(status)) if status.is_already_exists() || status.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }

        let secret = api.get(&secret_name).await?;
        let private_key_pem = get_secret_text(&secret, PRIVATE_KEY_SECRET_KEY)?;
        let certificate_pem = get_secret_text(&secret, CERTIFICATE_SECRET_KEY)?;
        Self::from_pem(&certificate_pem, &private_key_pem, config.certificate_lifetime)
    }

    fn from_pem(certificate_pem: &str, private_key_pem: &str, certificate_lifetime: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            certificate_pem: certificate_pem.into(),
            token_signer: TokenSigner::new(private_key_pem.as_bytes()),
            issuer: Issuer::new(build_ca_params(), KeyPair::from_pem(private_key_pem)?),
            certificate_lifetime,
            cached_acceptor: None,
        })
    }

    /// Returns an acceptor with the current server certificate, which is renewed after half of its lifetime.
    pub fn get_tls_acceptor(&mut self) -> anyhow::Result<TlsAcceptor> {
        let now = SystemTime::now();
        if let Some(cached) = &self.cached_acceptor
            && now < cached.renewal_time
        {
            return Ok(cached.acceptor.clone());
        }

        let acceptor = self.create_tls_acceptor(now)?;
        let renewal_time = now + self.certificate_lifetime / 2;
        self.cached_acceptor = Some(CachedAcceptor { acceptor: acceptor.clone(), renewal_time });
        Ok(acceptor)
    }

    /// Issues a server certificate for a new key.
    fn create_tls_acceptor(&self, now: SystemTime) -> anyhow::Result<TlsAcceptor> {
        let mut params = CertificateParams::new([protocol::SERVER_NAME.to_owned()])?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = (now - MAX_CLOCK_SKEW).into();
        params.not_after = (now + self.certificate_lifetime).into();

        let key_pair = KeyPair::generate()?;
        let certificate = params.signed_by(&key_pair, &self.issuer)?;

        let tls_config = protocol::create_server_tls_builder()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key_pair.into())?;
        Ok(Arc::new(tls_config).into())
    }
}

/// Never change these parameters. Existing Secrets hold CAs that were created with them, and the issuer name of a
/// server certificate must equal the CA's subject name.
fn build_ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Vitrine operator CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn generate_ca_secret(name: &str) -> anyhow::Result<Secret> {
    let key_pair = KeyPair::generate()?;
    let certificate = build_ca_params().self_signed(&key_pair)?;
    let data =
        [(CERTIFICATE_SECRET_KEY.into(), certificate.pem()), (PRIVATE_KEY_SECRET_KEY.into(), key_pair.serialize_pem())];

    Ok(Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        string_data: Some(data.into()),
        ..Secret::default()
    })
}

fn get_secret_text<'a>(secret: &'a Secret, key: &str) -> anyhow::Result<Cow<'a, str>> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    let value = value.with_context(|| format!("Secret {} has no key {key}", secret.name_any()))?;
    Ok(String::from_utf8_lossy(&value.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_authority(certificate_lifetime: Duration) -> CertificateAuthority {
        let data = generate_ca_secret("vitrine-ca").unwrap().string_data.unwrap();
        CertificateAuthority::from_pem(&data["tls.crt"], &data["tls.key"], certificate_lifetime).unwrap()
    }

    fn get_renewal_time(authority: &mut CertificateAuthority) -> SystemTime {
        authority.get_tls_acceptor().unwrap();
        authority.cached_acceptor.as_ref().unwrap().renewal_time
    }

    #[test]
    fn get_tls_acceptor_reuses_certificate_before_renewal_time() {
        let mut authority = create_authority(Duration::from_secs(3600));
        let first_renewal_time = get_renewal_time(&mut authority);

        assert_eq!(get_renewal_time(&mut authority), first_renewal_time);
    }

    #[test]
    fn get_tls_acceptor_renews_certificate_after_renewal_time() {
        let mut authority = create_authority(Duration::from_secs(3600));
        authority.get_tls_acceptor().unwrap();
        authority.cached_acceptor.as_mut().unwrap().renewal_time = SystemTime::UNIX_EPOCH;

        assert!(get_renewal_time(&mut authority) > SystemTime::now());
    }
}
