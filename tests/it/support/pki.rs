//! Throwaway certificates.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    SigningKey,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use x509_parser::asn1_rs::{Any, FromDer, Sequence, Tag, ToDer};

use super::scratch::unique;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: PathBuf,
    pub file: PathBuf,
    /// The PEM that follows a certificate of its own in a chain.
    intermediates: String,
}

#[derive(Clone)]
pub struct Pair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn new(folder: &Path) -> Self {
        Self::with(folder, None, |_| {})
    }

    /// An authority that `parent` signs, or else it itself.
    pub fn with(folder: &Path, parent: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let name = unique("ca");
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, &name);
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        let issuer = match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, &parent.issuer).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        };
        let intermediates = parent.map(|parent| issuer.pem() + &parent.intermediates).unwrap_or_default();
        let file = folder.join(format!("{name}.crt"));
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, folder: folder.to_owned(), file, intermediates }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Issues a certificate for a server on loopback, or for a client.
    pub fn issue(&self, common_name: &str) -> Pair {
        self.issue_with(common_name, |_| {})
    }

    pub fn issue_until(&self, common_name: &str, end: SystemTime) -> Pair {
        self.issue_with(common_name, |params| params.not_after = end.into())
    }

    pub fn issue_with(&self, common_name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Pair {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        let stem = self.folder.join(unique("pair"));
        let pair = Pair { cert: stem.with_extension("crt"), key: stem.with_extension("key") };
        fs::write(&pair.cert, params.signed_by(&key, &self.issuer).unwrap().pem() + &self.intermediates)
            .unwrap();
        fs::write(&pair.key, key.serialize_pem()).unwrap();
        pair
    }

    /// Issues what rcgen will not: `tamper` edits the content of the TBSCertificate, which is then signed again.
    pub fn issue_tampered(&self, common_name: &str, tamper: impl FnOnce(&mut Vec<u8>)) -> Pair {
        const ECDSA_WITH_SHA384: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03";
        let pair = self.issue_with(common_name, |params| {
            params.subject_alt_names.clear();
            params.extended_key_usages.clear();
        });
        let original = &pair.chain()[0];
        let (_, fields) = x509_parser::parse_x509_certificate(original).unwrap();
        let (_, signed) = Any::from_der(fields.tbs_certificate.as_ref()).unwrap();
        let mut content = signed.data.to_vec();
        tamper(&mut content);
        let der = |tag, content: &[u8]| Any::from_tag_and_data(tag, content).to_der_vec().unwrap();
        let sequence = |content: Vec<u8>| Sequence::new(content.into()).to_der_vec().unwrap();
        let signed = sequence(content);
        let signature = der(Tag::BitString, &[vec![0], self.issuer.key().sign(&signed).unwrap()].concat());
        let encoded = STANDARD.encode(sequence([&signed, ECDSA_WITH_SHA384, &signature].concat()));
        fs::write(&pair.cert, format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"))
            .unwrap();
        pair
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        roots
    }

    /// A client that trusts this authority.
    pub fn client_config(&self, identity: Option<&Pair>) -> ClientConfig {
        self.client_speaking(rustls::DEFAULT_VERSIONS, identity)
    }

    pub fn client_speaking(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        identity: Option<&Pair>,
    ) -> ClientConfig {
        let builder =
            ClientConfig::builder_with_provider(default_provider().into()).with_protocol_versions(versions);
        let builder = builder.unwrap().with_root_certificates(self.roots());
        match identity {
            Some(pair) => builder.with_client_auth_cert(pair.chain(), pair.private_key()).unwrap(),
            None => builder.with_no_client_auth(),
        }
    }
}

impl Pair {
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_file_iter(&self.cert).unwrap().map(Result::unwrap).collect()
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_file(&self.key).unwrap()
    }

    /// A kubeconfig's user who shows this pair.
    pub fn as_user(&self) -> serde_json::Value {
        serde_json::json!({"client-certificate": self.cert, "client-key": self.key})
    }

    /// The keys of a config section that names this pair.
    pub fn as_files(&self) -> serde_json::Value {
        serde_json::json!({"certFile": self.cert, "keyFile": self.key})
    }

    /// The TLS settings of a server that presents this pair.
    pub fn server_config(&self) -> ServerConfig {
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(self.chain(), self.private_key())
            .unwrap()
    }
}

/// `pem` as Rancher writes it inside the quotes of `certificate-authority-data`.
pub fn wrapped_base64(pem: &str) -> String {
    let encoded = STANDARD.encode(pem);
    encoded.as_bytes().chunks(60).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\\\n      ")
}
