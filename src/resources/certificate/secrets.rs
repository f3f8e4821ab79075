//! Bringing the two Secrets to the state that the chart's values ask for.
//!
//! The CA's Secret has the CA that signs as `tls.crt` and `tls.key`, and during a rotation the other CA as
//! `standby.crt` and `standby.key`. It is written first, so that an interrupted run is completed by the next one.

use base64::{Engine, engine::general_purpose::STANDARD};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::{
    issue::{PemPair, is_current, new_authority, new_serving},
    rotation::{RotationState, RotationStep, SkippedStep},
};
use crate::apiserver::client::{Api, ApiError, Object, secret_text};

const GENERATION: &str = "ace-proxy/generation";
const STEP: &str = "ace-proxy/step";
/// The annotation that marks a serving certificate as signed by the generated CA.
const ISSUED_FOR: &str = "ace-proxy/issued-for";

pub struct CertificateRequest {
    pub ca_secret: String,
    pub tls_secret: String,
    /// The DNS names and IP addresses of the serving certificate.
    pub names: Vec<String>,
    /// The state to move to, or `None` to keep the CA as it is.
    pub rotation: Option<RotationState>,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot {0} the Secret {1}: {2}")]
    Api(&'static str, String, ApiError),
    #[error(
        "the Secret {ca} is gone, and a new CA would break every kubeconfig. Restore it, or delete the Secret {tls} \
         too to start again"
    )]
    AuthorityGone { ca: String, tls: String },
    #[error(
        "the Secret {0} lacks a certificate or a key, or its annotations {GENERATION} and {STEP} are malformed"
    )]
    Malformed(String),
    #[error(transparent)]
    SkippedStep(#[from] SkippedStep),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

/// Creates or updates both Secrets, and returns the state of the rotation.
pub async fn ensure(secrets: &Api, request: &CertificateRequest) -> Result<RotationState, CertificateError> {
    let CertificateRequest { ca_secret, tls_secret, names, rotation } = request;
    let read = async |name: &String| {
        secrets.get(name).await.map_err(|error| CertificateError::Api("read", name.clone(), error))
    };
    let (stored_ca, stored_tls) = (read(ca_secret).await?, read(tls_secret).await?);
    let malformed = || CertificateError::Malformed(ca_secret.clone());
    let taken = stored_ca.as_ref().map(|secret| state_of(secret).ok_or_else(malformed)).transpose()?;
    let state = rotation.or(taken).unwrap_or(RotationState::FIRST);
    match taken {
        Some(taken) => taken.check_step_to(state)?,
        None if stored_tls.as_ref().is_some_and(|secret| secret.annotation(ISSUED_FOR).is_some()) => {
            return Err(CertificateError::AuthorityGone { ca: ca_secret.clone(), tls: tls_secret.clone() });
        }
        None => {}
    }

    // A cluster that joins a fleet in the middle of a rotation starts with two new CAs.
    let authority = |generation| match stored_ca.as_ref().zip(taken.map(RotationState::generations)) {
        Some((secret, (signing, _))) if signing == generation => pair_in(secret, "tls").ok_or_else(malformed),
        Some((secret, (_, Some(standby)))) if standby == generation => {
            pair_in(secret, "standby").ok_or_else(malformed)
        }
        _ => Ok(new_authority(generation)?),
    };
    let (signing, standby) = state.generations();
    let (signer, standby) = (authority(signing)?, standby.map(authority).transpose()?);
    let serving = match stored_tls.as_ref().and_then(|secret| pair_in(secret, "tls")) {
        Some(serving) if is_current(&serving, names, &signer) => serving,
        _ => new_serving(names, &signer)?,
    };

    let data = json!({
        "tls.crt": STANDARD.encode(&signer.certificate),
        "tls.key": STANDARD.encode(&signer.key),
        "standby.crt": standby.as_ref().map(|pair| STANDARD.encode(&pair.certificate)),
        "standby.key": standby.as_ref().map(|pair| STANDARD.encode(&pair.key)),
    });
    let annotations = json!({GENERATION: state.generation.to_string(), STEP: state.step.label()});
    write(secrets, ca_secret, stored_ca.as_ref(), annotations, data).await?;
    let bundle = match standby {
        Some(standby) => format!("{}\n{}", signer.certificate.trim(), standby.certificate),
        None => signer.certificate,
    };
    let data = json!({
        "tls.crt": STANDARD.encode(serving.certificate),
        "tls.key": STANDARD.encode(serving.key),
        "ca.crt": STANDARD.encode(bundle),
    });
    write(secrets, tls_secret, stored_tls.as_ref(), json!({ISSUED_FOR: names.join(",")}), data).await?;
    Ok(state)
}

/// Reads the state of the rotation. A CA without annotations is the first one.
fn state_of(secret: &Object) -> Option<RotationState> {
    Some(RotationState {
        generation: secret.annotation(GENERATION).unwrap_or("1").parse().ok()?,
        step: RotationStep::from_str(secret.annotation(STEP).unwrap_or("drop"), false).ok()?,
    })
}

fn pair_in(secret: &Object, stem: &str) -> Option<PemPair> {
    let data = secret.fields::<Value>()?["data"].take();
    let text = |extension| secret_text(&data, &format!("{stem}.{extension}"));
    Some(PemPair { certificate: text("crt")?, key: text("key")? })
}

/// Creates or patches a Secret. A null in `data` removes that key.
async fn write(
    secrets: &Api,
    name: &str,
    stored: Option<&Object>,
    mut annotations: Value,
    mut data: Value,
) -> Result<(), CertificateError> {
    // A release that rendered the Secret itself would otherwise delete it, now that its manifest lacks the Secret.
    annotations["helm.sh/resource-policy"] = "keep".into();
    annotations["argocd.argoproj.io/sync-options"] = "Prune=false".into();
    let written = match stored {
        Some(stored) => {
            let metadata =
                json!({"annotations": annotations, "resourceVersion": stored.metadata.resource_version});
            secrets.patch(name, json!({"metadata": metadata, "data": data})).await
        }
        None => {
            data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
            let fields =
                json!({"metadata": {"annotations": annotations}, "type": "kubernetes.io/tls", "data": data});
            secrets.create(name, fields).await
        }
    };
    written.map_err(|error| CertificateError::Api("write", name.into(), error))
}
