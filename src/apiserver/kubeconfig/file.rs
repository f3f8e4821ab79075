//! Finding and reading kubeconfigs, as kubectl does.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{
    error::KubeconfigError,
    schema::{Kubeconfig, Named},
};
use crate::common::util::{files::Files, yaml::Document};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

impl Kubeconfig {
    /// Reads the `explicit` file, or else the files that kubectl would find. Returns `None` if there are
    /// none.
    pub fn find(explicit: Option<&Path>, files: &mut Files) -> Result<Option<Self>, KubeconfigError> {
        let paths = explicit.map_or_else(discover, |path| vec![path.to_owned()]);
        if paths.is_empty() {
            return Ok(None);
        }
        // Where several files define a name, the first wins.
        let mut merged = Self::default();
        for path in paths {
            let config = Self::read(&path, files)?;
            merged.current_context = merged.current_context.or(config.current_context);
            merged.contexts.extend(config.contexts);
            merged.clusters.extend(config.clusters);
            merged.users.extend(config.users);
        }
        Ok(Some(merged))
    }

    /// Reads one file. Relative paths in the file are resolved against the file's own directory.
    pub fn read(path: &Path, files: &mut Files) -> Result<Self, KubeconfigError> {
        let mut config = Self::parse(path, &files.read(path)?)?;
        for name in config.file_names() {
            *name = path.parent().unwrap_or(Path::new("")).join(&*name);
        }
        Ok(config)
    }

    /// Parses `text`. Error messages refer to the text as `origin`.
    pub fn parse(origin: &Path, text: &str) -> Result<Self, KubeconfigError> {
        let document = Document::as_kubectl_reads(origin, text);
        Ok(Self::from_tree(document.parse()?, &document)?)
    }

    /// Returns a kubeconfig for the pod's service account, or `None` outside a pod.
    pub fn in_cluster() -> Option<Self> {
        let host = env::var("KUBERNETES_SERVICE_HOST").ok()?;
        let port = env::var("KUBERNETES_SERVICE_PORT").ok()?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let cluster = json!({
            "server": format!("https://{host}:{port}"),
            "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt"),
        });
        let config = json!({
            "current-context": "pod",
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
            "clusters": [{"name": "pod", "cluster": cluster}],
            "users": [{"name": "pod", "user": {"tokenFile": format!("{SERVICE_ACCOUNT}/token")}}],
        });
        Some(serde_json::from_value(config).expect("it has a kubeconfig's form"))
    }

    fn file_names(&mut self) -> Vec<&mut PathBuf> {
        let mut names = Vec::new();
        for Named { entry: cluster, .. } in &mut self.clusters {
            names.extend(&mut cluster.certificate_authority);
        }
        for Named { entry: user, .. } in &mut self.users {
            names.extend(&mut user.client_certificate);
            names.extend(&mut user.client_key);
            names.extend(&mut user.token_file);
            // A bare command is looked up in PATH.
            if let Some(exec) = &mut user.exec
                && exec.command.components().count() > 1
            {
                names.push(&mut exec.command);
            }
        }
        names
    }
}

fn discover() -> Vec<PathBuf> {
    let candidates = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    candidates.into_iter().filter(|path| path.exists()).collect()
}
