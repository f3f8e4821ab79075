//! Finding and reading kubeconfigs, as kubectl does.

use std::{
    env,
    path::{Path, PathBuf},
};

use kube::config::{AuthInfo, Cluster, Kubeconfig};

use crate::util::{
    files::{Files, ReadError},
    yaml::{Document, YamlError},
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Parse(#[from] YamlError),
    #[error("no cluster to talk to: give a kubeconfig, set KUBECONFIG, or run in a pod")]
    NoCluster,
    #[error("the kubeconfig has no current context; it has the contexts {0:?}")]
    NoContext(Vec<String>),
    #[error("the kubeconfig has no {0} named {1:?}")]
    Missing(&'static str, String),
}

/// The cluster and the user of one context, with file names made absolute.
pub fn select(
    explicit: Option<&Path>,
    context: Option<&str>,
    files: &mut Files,
) -> Result<(Cluster, AuthInfo), KubeconfigError> {
    let paths = explicit.map_or_else(discover, |path| vec![path.to_owned()]);
    if paths.is_empty() && context.is_none() {
        return in_cluster().ok_or(KubeconfigError::NoCluster);
    }
    // Where several files define a name, the first wins.
    let mut merged = Kubeconfig::default();
    for path in paths {
        let config = read(&path, files)?;
        merged.current_context =
            merged.current_context.or(config.current_context).filter(|name| !name.is_empty());
        merged.contexts.extend(config.contexts);
        merged.clusters.extend(config.clusters);
        merged.auth_infos.extend(config.auth_infos);
    }
    let Some(name) = context.or(merged.current_context.as_deref()) else {
        return Err(KubeconfigError::NoContext(
            merged.contexts.into_iter().map(|named| named.name).collect(),
        ));
    };
    let missing = |kind, name: &str| KubeconfigError::Missing(kind, name.to_owned());
    let context = merged.contexts.into_iter().find(|named| named.name == name);
    let context = context.and_then(|named| named.context).ok_or_else(|| missing("context", name))?;
    let cluster = merged.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster =
        cluster.and_then(|named| named.cluster).ok_or_else(|| missing("cluster", &context.cluster))?;
    let Some(name) = context.user.filter(|name| !name.is_empty()) else {
        return Ok((cluster, AuthInfo::default()));
    };
    let user = merged.auth_infos.into_iter().find(|named| named.name == name);
    Ok((cluster, user.ok_or_else(|| missing("user", &name))?.auth_info.unwrap_or_default()))
}

/// One file, with the file names in it made relative to the working directory.
pub fn read(path: &Path, files: &mut Files) -> Result<Kubeconfig, KubeconfigError> {
    let mut config =
        Document::new(path, files.read(path)?).parse::<Option<Kubeconfig>>()?.unwrap_or_default();
    let folder = path.parent().unwrap_or(Path::new(""));
    let anchor = |file: &mut Option<String>| {
        *file =
            file.take().filter(|name| !name.is_empty()).map(|name| folder.join(name).display().to_string());
    };
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        anchor(&mut cluster.certificate_authority);
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
            .into_iter()
            .for_each(anchor);
        // A bare command is looked up in PATH.
        if let Some(exec) =
            user.exec.as_mut().filter(|exec| exec.command.iter().any(|name| name.contains('/')))
        {
            anchor(&mut exec.command);
        }
    }
    Ok(config)
}

fn discover() -> Vec<PathBuf> {
    let candidates = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    candidates.into_iter().filter(|path| path.exists()).collect()
}

fn in_cluster() -> Option<(Cluster, AuthInfo)> {
    let (host, port) = (env::var("KUBERNETES_SERVICE_HOST").ok()?, env::var("KUBERNETES_SERVICE_PORT").ok()?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let cluster = Cluster {
        server: Some(format!("https://{host}:{port}")),
        certificate_authority: Some(format!("{SERVICE_ACCOUNT}/ca.crt")),
        ..Cluster::default()
    };
    Some((cluster, AuthInfo { token_file: Some(format!("{SERVICE_ACCOUNT}/token")), ..AuthInfo::default() }))
}
