//! Kubernetes' exec credential plugins, such as `aws eks get-token`.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::config::{Cluster, ExecConfig, ExecInteractiveMode};
use rustix::process::{Pid, Signal, kill_process_group};
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use crate::{
    tls::pem::{Certificates, PemError},
    util::text::{clipped, printable},
};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Never quotes the plugin's standard output, which holds the credential.
#[derive(Debug, thiserror::Error)]
#[error("the exec plugin {command:?} {problem}")]
pub struct ExecError {
    command: String,
    problem: ExecProblem,
}

#[derive(Debug, thiserror::Error)]
enum ExecProblem {
    #[error("needs a terminal (interactiveMode: Always)")]
    Interactive,
    #[error("cannot be run: {0}")]
    Run(#[from] io::Error),
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    #[error("failed ({0}): {1}")]
    Failed(std::process::ExitStatus, String),
    #[error("printed no ExecCredential with a token, or with a certificate and its key")]
    NoCredential,
    #[error("printed a certificate or key that cannot be used: {0}")]
    Pem(#[from] PemError),
}

pub struct PluginCredential {
    pub token: Option<SecretString>,
    pub identity: Option<Arc<CertifiedKey>>,
    pub expires: Option<Timestamp>,
}

pub struct Plugin {
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Plugin {
    pub fn new(exec: &ExecConfig, cluster: &Cluster, authorities: Option<String>) -> Result<Self, ExecError> {
        let command = exec.command.clone().unwrap_or_default();
        if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err(ExecError { command, problem: ExecProblem::Interactive });
        }
        let mut info =
            json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        if exec.provide_cluster_info {
            let extension = cluster.extensions.iter().flatten().find(|named| named.name == CLUSTER_EXTENSION);
            info["spec"]["cluster"] = json!({
                "server": cluster.server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": authorities.map(|pem| STANDARD.encode(pem)),
                "proxy-url": cluster.proxy_url,
                "config": extension.map(|named| &named.extension),
            });
        }
        let named = exec.env.iter().flatten();
        let named = named.filter_map(|entry| Some((entry.get("name")?.clone(), entry.get("value")?.clone())));
        let env = named.chain([("KUBERNETES_EXEC_INFO".into(), info.to_string())]).collect();
        Ok(Self { command, args: exec.args.clone().unwrap_or_default(), env })
    }

    pub async fn run(&self, timeout: Duration) -> Result<PluginCredential, ExecError> {
        let issued = self.output(timeout).await.and_then(|stdout| parse(&stdout));
        issued.map_err(|problem| ExecError { command: self.command.clone(), problem })
    }

    async fn output(&self, timeout: Duration) -> Result<Vec<u8>, ExecProblem> {
        let mut child = Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let finished = async {
            let (stdout, stderr) = tokio::try_join!(read_bounded(stdout), read_bounded(stderr))?;
            io::Result::Ok((child.wait().await?, stdout, stderr))
        };
        let Ok(finished) = tokio::time::timeout(timeout, finished).await else {
            // Plugins are often shell wrappers; what hangs is their child.
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            return Err(ExecProblem::Timeout(timeout));
        };
        let (status, stdout, stderr) = finished?;
        if !status.success() {
            return Err(ExecProblem::Failed(
                status,
                printable(clipped(String::from_utf8_lossy(&stderr).trim(), 500)),
            ));
        }
        Ok(stdout)
    }
}

async fn read_bounded(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

fn parse(stdout: &[u8]) -> Result<PluginCredential, ExecProblem> {
    #[derive(Deserialize)]
    struct Credential {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        token: Option<SecretString>,
        client_certificate_data: Option<String>,
        client_key_data: Option<SecretString>,
        expiration_timestamp: Option<Timestamp>,
    }
    let status = serde_json::from_slice::<Credential>(stdout).map_err(|_| ExecProblem::NoCredential)?.status;
    let token = status.token.filter(|token| !token.expose_secret().is_empty());
    let identity =
        match (status.client_certificate_data.filter(|pem| !pem.is_empty()), status.client_key_data) {
            (Some(chain), Some(key)) => Some(Certificates::parse(&chain)?.with_key(key.expose_secret())?),
            _ => None,
        };
    if token.is_none() && identity.is_none() {
        return Err(ExecProblem::NoCredential);
    }
    Ok(PluginCredential { token, identity, expires: status.expiration_timestamp })
}
