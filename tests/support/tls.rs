//! A private certificate authority that issues TLS certificates for test servers and their clients.

use std::net::IpAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, both in PEM format.
pub struct TlsIdentity {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    None,
    /// Clients must present a certificate that the server's CA issued.
    Required,
}

impl CertificateAuthority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("Test CA {:08x}", rand::random::<u32>()));

        let key_pair = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::self_signed(params, key_pair).unwrap())
    }

    /// Returns the CA certificate in PEM format.
    pub fn to_pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue_certificate(&self, subject_alt_names: &[&str]) -> TlsIdentity {
        let subject_alt_names: Vec<String> = subject_alt_names.iter().map(ToString::to_string).collect();
        let params = CertificateParams::new(subject_alt_names).unwrap();

        let key_pair = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key_pair, &self.0).unwrap();
        TlsIdentity { certificate: certificate.pem(), key: key_pair.serialize_pem() }
    }

    /// Returns a server configuration with a new certificate for `address` and `localhost`.
    pub fn build_server_config(&self, address: IpAddr, client_auth: ClientAuth) -> ServerConfig {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let client_verifier = if client_auth == ClientAuth::Required {
            let mut root_store = RootCertStore::empty();
            root_store.add(self.0.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(root_store.into(), provider.clone()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };

        let identity = self.issue_certificate(&[&address.to_string(), "localhost"]);
        let certificate_chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
        let private_key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();

        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(client_verifier)
            .with_single_cert(certificate_chain, private_key)
            .unwrap()
    }
}
