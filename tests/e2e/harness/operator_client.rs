//! A client that sends protocol requests to the operator with a pod's token, as a Run's sidecar does.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use vitrine::api::SIDECAR_CONTAINER;

use super::{Run, cluster, expect_str, operator};

pub struct OperatorClient {
    ca_pem: String,
    token: String,
}

impl OperatorClient {
    /// Reads the operator's CA certificate and the pod's token from the sidecar of `run`.
    pub fn from_run(run: &Run) -> Self {
        Self {
            ca_pem: run.run_shell_in_container(SIDECAR_CONTAINER, "printenv VITRINE_CA"),
            token: run.run_shell_in_container(SIDECAR_CONTAINER, "cat /var/run/secrets/vitrine.dev/token"),
        }
    }

    fn connect(&self) -> rustls::StreamOwned<rustls::ClientConnection, TcpStream> {
        let mut root_store = rustls::RootCertStore::empty();
        root_store.add(CertificateDer::from_pem_slice(self.ca_pem.as_bytes()).unwrap()).unwrap();

        let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(root_store)
            .with_no_client_auth();
        let server_name = "vitrine-operator".try_into().unwrap();
        let connection = rustls::ClientConnection::new(Arc::new(config), server_name).unwrap();

        let service = cluster::get_object(operator::NAMESPACE, "services", "vitrine").unwrap();
        let socket = TcpStream::connect((expect_str(&service["spec"]["clusterIP"]), 443)).unwrap();
        rustls::StreamOwned::new(connection, socket)
    }

    /// Completes a TLS handshake, which verifies the operator's certificate, and returns the certificate as DER.
    pub fn get_server_certificate(&self) -> Vec<u8> {
        let mut stream = self.connect();
        stream.conn.complete_io(&mut stream.sock).unwrap();
        stream.conn.peer_certificates().unwrap()[0].to_vec()
    }

    fn send_request(&self, request: Value) -> Value {
        let mut stream = self.connect();
        writeln!(stream, "{}", json!({"token": self.token, "call": request})).unwrap();

        let mut response = String::new();
        BufReader::new(stream).read_line(&mut response).unwrap();
        serde_json::from_str(&response).unwrap()
    }

    pub fn request_snapshot(&self, import_name: &str) -> Value {
        self.send_request(json!({"snapshot": {"part": {"import": import_name}, "retry": false}}))
    }

    pub fn request_refresh(&self, import_name: &str, from_commit: &str) -> Value {
        self.send_request(json!({"refresh": {"import": import_name, "from": from_commit, "retry": false}}))
    }

    /// Asserts that the operator accepts this client's token, which must belong to `run`, and rejects invalid tokens.
    pub fn assert_only_pod_token_is_valid(&self, run: &Run) {
        assert!(self.send_request(json!("base"))["Ok"].is_object());

        let create_token = |flags: &[&str]| {
            run.namespace.run_kubectl(&[&["create", "token", "default"], flags].concat()).expect_success()
        };
        let pod_name = run.get_pod_name();
        let wrong_audience_token = create_token(&["--bound-object-kind=Pod", "--bound-object-name", &pod_name]);
        let unbound_token = create_token(&["--audience=vitrine.dev"]);

        let (header_and_payload, _) = self.token.rsplit_once('.').unwrap();
        let (_, other_signature) = unbound_token.rsplit_once('.').unwrap();
        let wrong_signature_token = format!("{header_and_payload}.{other_signature}");
        let unsigned_token = format!("{header_and_payload}.");

        for token in [wrong_audience_token, unbound_token, wrong_signature_token, unsigned_token, "not-a-token".into()]
        {
            let client = Self { ca_pem: self.ca_pem.clone(), token };
            assert_access_denied(client.send_request(json!("base")));
        }
    }
}

#[track_caller]
pub fn assert_access_denied(response: Value) {
    assert_eq!(response["Err"]["reason"], "AccessDenied", "{response}");
}
