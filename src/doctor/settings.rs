//! Checking the proxy's own settings: whether `serve` would start with them, and what is about to expire.

use std::{net::SocketAddr, path::Path, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use super::{
    finding::{Finding, expiry},
    plaintext,
};
use crate::{
    app::Settings,
    common::{
        config::Config,
        util::{files::Files, yaml::Document},
    },
    dataplane::{audit::AuditLog, server::Listener},
};

const CORRECT: &str = "correct that setting, or the file that it names: `serve` does not start with it";
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Checks the settings. Without a `file`, only the settings from flags are checked.
pub async fn examine(file: Option<&Path>, config: &Config, document: &Document) -> Vec<Finding> {
    let mut findings =
        Vec::from_iter(file.map(|file| Finding::ok("config.file", format!("{} is valid", file.display()))));
    if !config.enabled {
        let message = "ACE is switched off, so every caller gets 503";
        findings.push(Finding::fail("config.enabled", message, "set `enabled: true`; no restart is needed"));
    }
    if file.is_some() || config.tls.cert_file.is_some() {
        findings.extend(loaded(config, document).await);
    }
    if let Some(Err(error)) = config.audit.as_ref().map(AuditLog::probe) {
        findings.push(Finding::fail(
            "config.audit",
            document.error("audit.path", error).to_string(),
            CORRECT,
        ));
    }
    if file.is_some() {
        for (key, address) in [("listen", config.listen), ("admin.listen", config.admin.listen)] {
            findings.extend(listener(key, address).await);
        }
    }
    findings
}

/// Loads the settings as `serve` does.
async fn loaded(config: &Config, document: &Document) -> Vec<Finding> {
    const TLS: &str = "config.tls";
    let settings = match Settings::build(config.clone(), document.clone(), None, &mut Files::default()).await
    {
        Ok(settings) => settings,
        // That file has its own check, which loads it in the same way.
        Err(error) if error.key() == "authentication.configFile" => return Vec::new(),
        Err(error) => {
            let remedy = format!("{CORRECT}; if it is given flags, give doctor the same");
            return vec![Finding::fail(TLS, error.to_string(), remedy)];
        }
    };
    let renew = "replace the file; it is reloaded without a restart";
    let ends = settings
        .certificates()
        .into_iter()
        .map(|certificate| expiry(TLS, certificate.description, certificate.expires, renew));
    let warnings = settings
        .warnings
        .iter()
        .map(|warning| Finding::warn("config.warning", warning, "correct that setting"));
    ends.chain(warnings).collect()
}

/// Reports whether a proxy is running at the address in `config`, which is `None` without a config file.
pub async fn running_proxy(config: Option<&Config>) -> Finding {
    const CHECK: &str = "proxy.running";
    match config.map(|config| config.listen) {
        Some(address) if is_ace_proxy(address).await => {
            Finding::ok(CHECK, format!("an ace-proxy listens on {address}; no login was tried"))
        }
        _ => Finding::warn(
            CHECK,
            "no running proxy was looked at, so the other findings do not show that anybody gets in",
            "log in with `ace-proxy doctor --client-kubeconfig FILE`, or with `--all --probe`",
        ),
    }
}

async fn listener(key: &str, address: SocketAddr) -> Option<Finding> {
    let error = Listener::probe(address).err()?;
    if error.is_in_use() && is_ace_proxy(address).await {
        return None;
    }
    let remedy = "choose another address or free this one; if the proxy runs elsewhere, run doctor there";
    Some(Finding::fail("config.listen", format!("{key}: {error}"), remedy))
}

/// Returns whether ace-proxy is listening on the address. Both of its ports answer a plain request with a
/// refusal.
async fn is_ace_proxy(address: SocketAddr) -> bool {
    // A connection to the wildcard address goes to loopback.
    let Ok(Ok(stream)) = timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await else { return false };
    plaintext::refusal(stream).await.is_some()
}
