//! Loading the files that the `tls` and `admin.tls` sections refer to.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use super::{
    authorities::Authorities,
    error::Purpose,
    pem::{Certificates, PemError, earliest_expiry},
    policy::ClientPolicy,
};
use crate::common::{
    config::{FrontProxyConfig, Requirement},
    util::files::Files,
};

/// A problem with the TLS settings, and the config key that it belongs to.
#[derive(Debug, PartialEq)]
pub struct TlsError {
    pub key: String,
    pub problem: String,
}

/// A loader of TLS files. If a file becomes invalid while its path stays the same, the loader keeps the
/// file's last valid content. A half-written key therefore does not delay a change of the client CA, nor the
/// reverse.
pub struct TlsLoader<'a> {
    pub files: &'a mut Files,
    pub last_good: Option<&'a TlsContents>,
    pub contents: TlsContents,
    /// The errors of the files whose last valid content was kept.
    pub stale: Vec<TlsError>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct TlsContents {
    pairs: HashMap<[Option<PathBuf>; 2], Arc<CertifiedKey>>,
    authorities: HashMap<Option<PathBuf>, Arc<Authorities>>,
}

impl<'a> TlsLoader<'a> {
    pub fn new(files: &'a mut Files, last_good: Option<&'a TlsContents>) -> Self {
        Self { files, last_good, contents: TlsContents::default(), stale: Vec::new(), warnings: Vec::new() }
    }

    pub fn front_proxy(&mut self, files: &FrontProxyConfig) -> Result<Arc<CertifiedKey>, TlsError> {
        self.pair("upstream.frontProxy", &Some(files.cert_file.clone()), &Some(files.key_file.clone()))
    }

    pub(super) fn pair(
        &mut self,
        section: &str,
        chain: &Option<PathBuf>,
        key: &Option<PathBuf>,
    ) -> Result<Arc<CertifiedKey>, TlsError> {
        let loaded = self.load(format!("{section}.certFile"), chain, Certificates::parse);
        let loaded =
            loaded.and_then(|chain| self.load(format!("{section}.keyFile"), key, |pem| chain.with_key(pem)));
        let names = [chain.clone(), key.clone()];
        let last_good = self.last_good.and_then(|good| good.pairs.get(&names));
        let loaded = loaded.and_then(|pair| unless_worse(section, pair, last_good));
        let pair = self.or_last_good(loaded, last_good)?;
        self.contents.pairs.insert(names, pair.clone());
        Ok(pair)
    }

    /// Loads the policy for client certificates, and returns it with the earliest expiry of its CA
    /// certificates.
    pub(super) fn clients(
        &mut self,
        section: &str,
        requirement: Requirement,
        file: &Option<PathBuf>,
    ) -> Result<(ClientPolicy, Option<Timestamp>), TlsError> {
        if requirement == Requirement::None {
            return Ok((ClientPolicy::new(requirement, Arc::default()), None));
        }
        let key = format!("{section}.clientCAFile");
        let loaded =
            self.load(key.clone(), file, |pem| Authorities::listed(Certificates::parse(pem)?).map(Arc::new));
        let authorities =
            self.or_last_good(loaded, self.last_good.and_then(|good| good.authorities.get(file)))?;
        self.contents.authorities.insert(file.clone(), authorities.clone());
        for (subject, defect) in authorities.unfit(Purpose::Client, Timestamp::now()) {
            self.warnings.push(format!("{key}: {subject:?} {defect}, so it cannot sign client certificates"));
        }
        let expires = earliest_expiry(authorities.in_file());
        Ok((ClientPolicy::new(requirement, authorities), Some(expires)))
    }

    fn load<T>(
        &mut self,
        key: String,
        file: &Option<PathBuf>,
        parse: impl FnOnce(&str) -> Result<T, PemError>,
    ) -> Result<T, TlsError> {
        let error = |problem| TlsError { key: key.clone(), problem };
        let file = file.as_ref().ok_or_else(|| error("is not set, and ace-proxy serves only TLS".into()))?;
        let text = self.files.read_pem(file).map_err(|cause| error(cause.to_string()))?;
        parse(&text).map_err(|cause| error(format!("cannot use {}: {cause}", file.display())))
    }

    fn or_last_good<T: Clone>(
        &mut self,
        loaded: Result<T, TlsError>,
        last_good: Option<&T>,
    ) -> Result<T, TlsError> {
        loaded.or_else(|error| {
            let Some(last_good) = last_good else { return Err(error) };
            if !self.stale.contains(&error) {
                self.stale.push(error);
            }
            Ok(last_good.clone())
        })
    }
}

/// Refuses to replace a valid certificate with an expired one.
fn unless_worse(
    section: &str,
    new: Arc<CertifiedKey>,
    old: Option<&Arc<CertifiedKey>>,
) -> Result<Arc<CertifiedKey>, TlsError> {
    let end = |pair: &CertifiedKey| earliest_expiry(&pair.cert[..1]);
    let now = Timestamp::now();
    if end(&new) < now && old.is_some_and(|old| now <= end(old)) {
        return Err(TlsError {
            key: format!("{section}.certFile"),
            problem: format!("the new certificate expired at {}", end(&new)),
        });
    }
    Ok(new)
}
