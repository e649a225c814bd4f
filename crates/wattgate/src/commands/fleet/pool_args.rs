//! The flags that name a pool, for every command that works on one.

use std::process::ExitCode;

use wattgate_fleet::Pool;

use super::status::Shown;
use crate::etcd_args::EtcdArgs;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct PoolArgs {
    /// The addresses of etcd and the pool's name, such as http://etcd-1:2379,etcd-2:2379/rack-7
    // Parsed later, because clap's error would repeat a password.
    #[arg(value_name = "URL/NAME")]
    pool: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    etcd: EtcdArgs,
}

impl PoolArgs {
    pub fn open(&self) -> anyhow::Result<Pool> {
        Ok(Pool::open(&self.pool.parse()?, &self.etcd.access())?)
    }

    pub fn show(&self, pool: &mut Pool) -> anyhow::Result<ExitCode> {
        self.output.print(&Shown(pool.status()?))?;
        Ok(ExitCode::SUCCESS)
    }
}
