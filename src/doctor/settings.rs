//! The proxy's own settings: the switch and the serving certificate.

use std::path::Path;

use super::finding::{Finding, expiry};
use crate::{
    config::Config,
    tls::{ServerTls, TlsLoader},
    util::files::Files,
};

pub fn examine(file: Option<&Path>, config: &Config) -> Vec<Finding> {
    let mut findings =
        Vec::from_iter(file.map(|file| Finding::ok("config.file", format!("{} is valid", file.display()))));
    if !config.enabled {
        let message = "ACE is switched off, so every caller gets 503";
        findings.push(Finding::fail("config.enabled", message, "set `enabled: true`; no restart is needed"));
    }
    if config.tls.cert_file.is_some() {
        findings.extend(certificate(config));
    } else if file.is_some() {
        let remedy = "set tls.certFile and tls.keyFile, unless `serve` is given them as flags";
        findings.push(Finding::warn("config.tls", "no serving certificate is named", remedy));
    }
    findings
}

fn certificate(config: &Config) -> Vec<Finding> {
    const CHECK: &str = "config.tls";
    const REPLACE: &str = "replace the file; it is reloaded without a restart";
    let tls = match ServerTls::for_proxy(config, &mut TlsLoader::new(&mut Files::default(), None)) {
        Ok(tls) => tls,
        Err(error) => {
            let message = format!("{}: {}", error.key, error.problem);
            return vec![Finding::fail(CHECK, message, "correct that setting, or the file that it names")];
        }
    };
    let ends = [("the serving certificate", Some(tls.expires)), ("the client CA", tls.client_ca_expires)];
    ends.into_iter().filter_map(|(what, end)| Some(expiry(CHECK, what, end?, REPLACE))).collect()
}
