//! The flags with which a pod or the CSI driver connects to the operator.

use crate::protocol::Client;

#[derive(Debug, clap::Args)]
pub struct OperatorClientArgs {
    /// Host and port of the operator
    #[arg(long = "operator", value_name = "OPERATOR")]
    operator_address: String,
    /// Certificate of the operator's CA, in PEM format
    #[arg(long = "ca", value_name = "CA", env = "VITRINE_CA", hide_env_values = true)]
    ca_pem: String,
}

impl OperatorClientArgs {
    pub fn into_client(self) -> Client {
        Client::new(self.operator_address, self.ca_pem)
    }
}
