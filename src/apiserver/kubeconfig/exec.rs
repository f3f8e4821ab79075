//! Running exec credential plugins, such as `aws eks get-token`.

use std::{io, io::IsTerminal, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::StreamExt;
use jiff::Timestamp;
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    sync::watch,
    time::timeout,
};
use tokio_util::io::ReaderStream;

use super::schema::{ClusterEntry, EnvVar, ExecEntry};
use crate::{
    common::util::{
        os,
        text::{clipped, printable},
    },
    net::tls::pem::{Certificates, PemError},
};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How long to wait for a failed plugin's standard error.
const STDERR_GRACE: Duration = Duration::from_millis(250);
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// The failure of a plugin. The message never quotes standard output, which holds the credential.
#[derive(Debug, thiserror::Error)]
#[error("the exec plugin {command:?} {problem}")]
pub struct ExecError {
    command: PathBuf,
    problem: ExecProblem,
}

impl ExecError {
    pub fn is_timeout(&self) -> bool {
        matches!(self.problem, ExecProblem::Timeout(_))
    }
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

/// The credential that a plugin issued.
#[derive(Clone)]
pub struct PluginCredential {
    pub token: Option<SecretString>,
    pub identity: Option<Arc<CertifiedKey>>,
    pub expires: Option<Timestamp>,
}

/// The command line and environment of an exec plugin.
#[derive(PartialEq)]
pub struct Plugin {
    command: PathBuf,
    args: Vec<String>,
    env: Vec<EnvVar>,
    /// The `ExecCredential` that the plugin is given.
    info: Value,
    needs_terminal: bool,
}

impl Plugin {
    pub(super) fn new(exec: &ExecEntry, cluster: &ClusterEntry, authorities: Option<String>) -> Self {
        let mut info =
            json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        if exec.provide_cluster_info {
            let extension = cluster.extensions.iter().find(|named| named.name == CLUSTER_EXTENSION);
            info["spec"]["cluster"] = json!({
                "server": cluster.server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": authorities.map(|pem| STANDARD.encode(pem)),
                "proxy-url": cluster.proxy_url,
                "config": extension.map(|named| &named.entry),
            });
        }
        let needs_terminal = exec.interactive_mode.as_deref() == Some("Always");
        Self {
            command: exec.command.clone(),
            args: exec.args.clone(),
            env: exec.env.clone(),
            info,
            needs_terminal,
        }
    }

    /// Fails if the plugin requires a terminal, which a server does not have.
    pub fn check_unattended(&self) -> Result<(), ExecError> {
        if self.needs_terminal {
            return Err(self.error(ExecProblem::Interactive));
        }
        Ok(())
    }

    /// Runs the plugin with no terminal.
    pub async fn run(&self, limit: Duration) -> Result<PluginCredential, ExecError> {
        let mut command = self.command(false);
        os::start_process_group(command.stderr(Stdio::piped()));
        let mut child = command.spawn().map_err(|error| self.error(error.into()))?;
        let leader = child.id();
        let issued = timeout(limit, credential_from(&mut child)).await.unwrap_or_else(|_| {
            // The whole process group is killed, because a plugin is often a shell script whose child is
            // hanging.
            leader.into_iter().for_each(os::kill_process_group);
            Err(ExecProblem::Timeout(limit))
        });
        issued.map_err(|problem| self.error(problem))
    }

    /// Runs the plugin as kubectl does: a person sees its messages, and can answer them at the terminal.
    pub async fn run_attended(&self, limit: Duration) -> Result<PluginCredential, ExecError> {
        let is_interactive = io::stdin().is_terminal();
        if !is_interactive {
            self.check_unattended()?;
        }
        let mut child = self.command(is_interactive).spawn().map_err(|error| self.error(error.into()))?;
        let issued = timeout(limit, credential_from(&mut child)).await;
        issued.unwrap_or(Err(ExecProblem::Timeout(limit))).map_err(|problem| self.error(problem))
    }

    fn command(&self, is_interactive: bool) -> Command {
        let mut info = self.info.clone();
        info["spec"]["interactive"] = is_interactive.into();
        let mut command = Command::new(&self.command);
        command
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    fn error(&self, problem: ExecProblem) -> ExecError {
        ExecError { command: self.command.clone(), problem }
    }
}

/// Waits for the plugin to exit and parses its output. The pipes may never close, because the plugin may
/// leave an agent running that inherits them.
async fn credential_from(child: &mut Child) -> Result<PluginCredential, ExecProblem> {
    let mut stdout = collect(child.stdout.take().expect("it is piped"));
    let stderr = child.stderr.take().map(collect);
    let status = child.wait().await?;
    if !status.success() {
        let Some(mut stderr) = stderr else {
            return Err(ExecProblem::Failed(status, "its own message is on standard error".into()));
        };
        let _ = timeout(STDERR_GRACE, stderr.wait_for(|_| false)).await;
        let words = printable(clipped(String::from_utf8_lossy(&stderr.borrow()).trim(), 500));
        return Err(ExecProblem::Failed(status, words));
    }
    let _ = stdout.wait_for(|bytes| serde_json::from_slice::<IgnoredAny>(bytes).is_ok()).await;
    parse(&stdout.borrow())
}

/// Reads a pipe in the background. The channel holds all bytes read so far, and closes at the end of the
/// pipe.
fn collect(pipe: impl AsyncRead + Unpin + Send + 'static) -> watch::Receiver<Vec<u8>> {
    let (sender, receiver) = watch::channel(Vec::new());
    tokio::spawn(async move {
        let mut chunks = ReaderStream::new(pipe.take(MAX_OUTPUT_BYTES));
        while let Some(Ok(chunk)) = chunks.next().await {
            sender.send_modify(|bytes| bytes.extend_from_slice(&chunk));
        }
    });
    receiver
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
