//! The flags that let a command in to a pool's etcd.

use std::path::PathBuf;

use wattgate_fleet::{Access, FleetError};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Access to etcd")]
pub struct EtcdArgs {
    /// PEM certificates to trust for an https:// etcd, besides the system's
    #[arg(long, value_name = "FILE", env = "WATTGATE_ETCD_CA")]
    etcd_ca: Option<PathBuf>,
    /// A PEM client certificate to show to etcd
    #[arg(long, value_name = "FILE", env = "WATTGATE_ETCD_CERT", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", env = "WATTGATE_ETCD_KEY", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A file with USER:PASSWORD [default: WATTGATE_ETCD_USER and WATTGATE_ETCD_PASSWORD]
    #[arg(long, value_name = "FILE")]
    etcd_credentials: Option<PathBuf>,
}

impl EtcdArgs {
    pub fn access(&self) -> Access {
        Access {
            ca_file: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            credentials_file: self.etcd_credentials.clone(),
        }
    }
}

/// Whether the pool's answer was no, as against bad input.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(FleetError::Refused(_)))
}
