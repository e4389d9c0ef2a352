//! TLS configuration for HTTPS remotes: trusted CAs, client certificates, and descriptions of handshake errors.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use secrecy::ExposeSecret;

use crate::{
    error::{Failure, Reason},
    protocol::create_client_tls_builder,
    remote::credentials::{ClientCertificate, Credentials},
};

/// The system's CAs. They are loaded only when needed, because loading them takes longer than a warm launch.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| build_root_store(rustls_native_certs::load_native_certs().certs));

/// Returns a configuration that trusts `shared_ca_pem`, the CA in `credentials` and the system's CAs, and that presents
/// `client_certificate`.
pub fn build_config(
    shared_ca_pem: &str,
    credentials: &Credentials,
    client_certificate: Option<&ClientCertificate>,
) -> Result<ClientConfig, Failure> {
    let secret_name = credentials.secret_name.as_deref().unwrap_or_default();
    let build_pem_error =
        |key: &str| Reason::InvalidSecret.with_message(format!("Secret {secret_name} has no valid PEM in {key}"));

    let secret_ca_pem = credentials.ca_pem.as_deref().unwrap_or_default();
    let mut trusted_certificates = parse_certificates(secret_ca_pem).ok_or_else(|| build_pem_error("ca.crt"))?;
    let shared_certificates = parse_certificates(shared_ca_pem).ok_or_else(|| {
        Reason::TlsFailed.with_message("the CA bundle (remotes.caBundle, --ca-file) is not valid PEM")
    })?;
    trusted_certificates.extend(shared_certificates);

    let verifier = Arc::new(CertificateVerifier::new(trusted_certificates));
    let builder = create_client_tls_builder()?.dangerous().with_custom_certificate_verifier(verifier);
    let Some(ClientCertificate { certificate_pem, key_pem }) = client_certificate else {
        return Ok(builder.with_no_client_auth());
    };

    let key =
        PrivateKeyDer::from_pem_slice(key_pem.expose_secret().as_bytes()).map_err(|_| build_pem_error("tls.key"))?;
    let chain = parse_certificates(certificate_pem).ok_or_else(|| build_pem_error("tls.crt"))?;

    builder.with_client_auth_cert(chain, key).map_err(|error| build_pem_error(&format!("tls.crt and tls.key: {error}")))
}

/// Describes a failed handshake and its likely fix. `cause` is the sanitized message of `error`.
pub fn describe_error(error: &rustls::Error, cause: &str) -> String {
    let rustls::Error::InvalidCertificate(certificate_error) = error else {
        return format!("{cause}; if the host requires a client certificate, set tls.crt and tls.key in the Secret");
    };

    match certificate_error {
        // rustls does not export webpki's error type, so the variant can be identified only by its name.
        CertificateError::Other(other) if format!("{other:?}").contains("UnsupportedCertVersion") => {
            "its certificate is X.509 version 1; reissue it as version 3, with a subjectAltName".into()
        }
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "its certificate has no subjectAltName, and the common name is ignored; reissue it with a subjectAltName"
                .into()
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            format!("{cause}; if the host uses a private CA, add the CA to the Secret's ca.crt")
        }
        CertificateError::Other(_) => {
            format!("{cause}; if the certificate is self-signed, add it to the Secret's ca.crt")
        }
        _ => cause.into(),
    }
}

/// Returns `None` if `pem` is malformed, or if it is not blank and contains no certificate.
fn parse_certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
    if certificates.is_empty() && !pem.trim_ascii().is_empty() {
        return None;
    }

    Some(certificates)
}

fn build_root_store(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

/// Verifies a server's certificate against the configured CAs, and then against the system's CAs.
#[derive(Debug)]
struct CertificateVerifier {
    configured_certificates: Vec<CertificateDer<'static>>,
    configured_roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl CertificateVerifier {
    fn new(configured_certificates: Vec<CertificateDer<'static>>) -> Self {
        Self {
            configured_roots: build_root_store(configured_certificates.clone()),
            configured_certificates,
            algorithms: crypto::aws_lc_rs::default_provider().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed_leaf = ParsedCertificate::try_from(leaf)?;
        let is_leaf_configured = self.configured_certificates.contains(leaf);
        let verify_chain = |roots| {
            verify_server_cert_signed_by_trust_anchor(&parsed_leaf, roots, intermediates, now, self.algorithms.all)
        };

        match verify_chain(&self.configured_roots) {
            // Like git, trust a server whose own certificate is configured, even if that certificate is marked as a CA,
            // as `openssl req -x509` does. The validity period is checked before either of these errors is returned.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if is_leaf_configured => {}
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => verify_chain(&SYSTEM_ROOTS)?,
            result => result?,
        }
        verify_server_name(&parsed_leaf, server_name)?;

        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Verifies a configured self-signed certificate for `git.example.com` against `server_name`.
    fn verify_configured_certificate(server_name: &'static str) -> Result<ServerCertVerified, rustls::Error> {
        let certificate =
            rcgen::generate_simple_self_signed(["git.example.com".to_owned()]).unwrap().cert.der().clone();
        let verifier = CertificateVerifier::new(vec![certificate.clone()]);

        verifier.verify_server_cert(&certificate, &[], &server_name.try_into().unwrap(), &[], UnixTime::now())
    }

    #[test]
    fn verifier_accepts_configured_self_signed_certificate() {
        assert!(verify_configured_certificate("git.example.com").is_ok());
    }

    #[test]
    fn verifier_rejects_configured_certificate_for_other_host() {
        assert!(verify_configured_certificate("other.example.com").is_err());
    }

    #[test]
    fn invalid_ca_in_secret_is_reported_as_invalid_secret() {
        let credentials = Credentials { ca_pem: Some("not PEM".into()), ..Credentials::default() };
        assert_eq!(build_config("", &credentials, None).unwrap_err().reason, Reason::InvalidSecret);
    }

    #[test]
    fn invalid_shared_ca_bundle_is_reported_as_tls_failure() {
        assert_eq!(build_config("not PEM", &Credentials::default(), None).unwrap_err().reason, Reason::TlsFailed);
    }
}
