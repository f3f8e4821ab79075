//! The flags of `sync --all` and `doctor --all`.

use std::path::PathBuf;

use super::terminal::SecretParser;
use crate::{
    config::Namespace,
    kubeconfig::write::parse_server,
    sync::{FleetOptions, GivenAddress, MirrorOptions, RouteOptions},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Every cluster")]
#[group(conflicts_with_all = ["cluster_id", "kubeconfig", "context"])]
pub struct FleetArgs {
    /// Select every cluster that Rancher has, and reach each one through Rancher's tunnel
    #[arg(long)]
    pub all: bool,
    /// Select only the clusters whose labels match, as in kubectl: env=prod,region!=eu
    #[arg(long, short = 'l', env = "ACE_PROXY_SELECTOR", value_name = "LABELS", requires = "all")]
    selector: Option<String>,
    /// A file with one API key for all clusters [default: the credential that Rancher keeps for each]
    #[arg(long, env = "ACE_PROXY_RANCHER_TOKEN_FILE", value_name = "FILE", requires = "all")]
    rancher_token_file: Option<PathBuf>,
    /// The URL of Rancher's server [default: from Rancher's Settings]
    #[arg(long, env = "ACE_PROXY_RANCHER_URL", value_name = "URL", requires = "all")]
    #[arg(value_parser = SecretParser(parse_server))]
    rancher_url: Option<String>,
    /// The CA of the certificate of Rancher's server [default: this machine's trust store]
    #[arg(long, env = "ACE_PROXY_RANCHER_CA_FILE", value_name = "FILE", requires = "rancher_url")]
    rancher_ca_file: Option<PathBuf>,
    /// A directory of kubeconfigs, each named after a cluster id, for clusters that are reached directly
    #[arg(long, env = "ACE_PROXY_KUBECONFIG_DIR", value_name = "FOLDER", requires = "all")]
    kubeconfig_dir: Option<PathBuf>,
    /// Allow the kubeconfigs in --kubeconfig-dir to run credential plugins, which can be any program
    #[arg(long, requires = "kubeconfig_dir")]
    allow_kubeconfig_plugins: bool,
}

impl FleetArgs {
    pub fn selector(&self) -> Option<&str> {
        self.selector.as_deref().map(str::trim).filter(|selector| !selector.is_empty())
    }

    pub fn into_options(self, namespace: Namespace, mirror: MirrorOptions) -> FleetOptions {
        let selector = self.selector().map(String::from);
        let routes = RouteOptions {
            address: self.rancher_url.map(|url| GivenAddress { url, ca_file: self.rancher_ca_file }),
            key_file: self.rancher_token_file,
            kubeconfig_folder: self.kubeconfig_dir,
            allows_plugins: self.allow_kubeconfig_plugins,
        };
        FleetOptions { selector, routes, namespace, mirror }
    }
}
