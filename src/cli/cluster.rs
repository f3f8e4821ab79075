//! The flags of every command that reaches the downstream cluster.

use std::path::PathBuf;

use crate::{
    config::Namespace,
    k8s::Client,
    rancher::ace::AceApi,
    upstream::credential::{Cluster, ClusterError, ClusterSource},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Downstream cluster")]
pub struct ClusterArgs {
    /// The kubeconfig [default: the one that kubectl would use, or else the pod's service account]
    #[arg(long, global = true, env = "ACE_PROXY_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, env = "ACE_PROXY_CONTEXT")]
    pub context: Option<String>,
    /// The namespace of the tokens; the context's namespace is ignored
    #[arg(long, short, global = true, env = "ACE_PROXY_NAMESPACE", default_value = "cattle-system")]
    pub namespace: Namespace,
}

impl ClusterArgs {
    pub fn source(&self) -> ClusterSource {
        ClusterSource::kubeconfig(self.kubeconfig.clone(), self.context.clone())
    }

    /// Reads the kubeconfig and waits for its credential. The apiserver is not yet contacted.
    pub async fn connect(&self) -> Result<AceApi, ClusterError> {
        let client = Client::connect(Cluster::load(&self.source())?).await;
        Ok(AceApi { client, namespace: self.namespace.clone() })
    }
}
