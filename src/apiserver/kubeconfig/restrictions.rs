//! Restrictions on kubeconfigs that a cluster's owner wrote.
//!
//! A kubeconfig chooses both a server and the files that are sent to that server, and it can name a program
//! to run. Without these restrictions, a cluster's owner could obtain this process's own service account
//! token.

use std::path::{Path, PathBuf};

use super::{error::KubeconfigError, resolve::Selection};
use crate::common::util::files::Files;

/// The restrictions on an untrusted kubeconfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Restrictions {
    /// The directory that must contain every file that the kubeconfig refers to.
    pub directory: PathBuf,
    pub allows_plugins: bool,
}

impl Restrictions {
    /// Checks the entries that a context uses. No file outside the directory is read.
    pub fn check(&self, selection: &Selection, files: &mut Files) -> Result<(), KubeconfigError> {
        let Selection { cluster, user } = selection;
        let users_files =
            user.iter().flat_map(|user| [&user.client_certificate, &user.client_key, &user.token_file]);
        for file in users_files.chain([&cluster.certificate_authority]).flatten() {
            if !self.contains(file) {
                return Err(KubeconfigError::OutsideDirectory(file.clone()));
            }
        }
        // The directory also holds the kubeconfigs of other clusters, with their credentials.
        if let Some(file) = user.and_then(|user| user.token_file.as_ref())
            && !files.read(file)?.trim().chars().all(is_token_character)
        {
            return Err(KubeconfigError::NotAToken(file.clone()));
        }
        if !self.allows_plugins && selection.credential(files)?.plugin.is_some() {
            return Err(KubeconfigError::PluginNotAllowed);
        }
        Ok(())
    }

    /// Returns whether `file` exists in the directory after `..` and symbolic links are resolved.
    fn contains(&self, file: &Path) -> bool {
        let resolved = file.canonicalize().ok().zip(self.directory.canonicalize().ok());
        resolved.is_some_and(|(file, directory)| file.starts_with(directory))
    }
}

fn is_token_character(character: char) -> bool {
    !character.is_whitespace() && !"{}\"".contains(character)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use serde_json::{Value, json};

    use super::*;
    use crate::apiserver::kubeconfig::Kubeconfig;

    #[test]
    fn only_files_in_the_directory_are_read_and_plugins_need_permission() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("direct");
        let outside = root.path().join("direct-secret");
        fs::create_dir_all(directory.join("..data")).unwrap();
        fs::write(&outside, "secret").unwrap();
        fs::write(directory.join("..data/token"), "token-a:secret\r\n").unwrap();
        symlink("..data/token", directory.join("mounted")).unwrap();
        symlink(&outside, directory.join("link")).unwrap();
        let check = |allows_plugins: bool, authority: Value, user: &Value| {
            let kubeconfig = json!({
                "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": "https://a", "certificate-authority": authority}}],
                "users": [{"name": "a", "user": user}],
            });
            let path = directory.join("c-1");
            fs::write(&path, kubeconfig.to_string()).unwrap();
            let mut files = Files::default();
            let kubeconfig = Kubeconfig::read(&path, &mut files).unwrap();
            let restrictions = Restrictions { directory: directory.clone(), allows_plugins };
            restrictions.check(&kubeconfig.select(None).unwrap(), &mut files)
        };

        assert!(check(false, Value::Null, &json!({"tokenFile": "mounted"})).is_ok());
        for name in [outside.to_str().unwrap(), "../direct-secret", "link"] {
            let is_refused = |checked| matches!(checked, Err(KubeconfigError::OutsideDirectory(_)));
            assert!(is_refused(check(true, name.into(), &json!({}))), "{name}");
            for field in ["tokenFile", "client-certificate", "client-key"] {
                assert!(is_refused(check(true, Value::Null, &json!({field: name}))), "{field}: {name}");
            }
        }
        let another_kubeconfig = check(false, Value::Null, &json!({"tokenFile": "c-1"}));
        assert!(matches!(another_kubeconfig, Err(KubeconfigError::NotAToken(_))));
        let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}});
        assert!(matches!(check(false, Value::Null, &plugin), Err(KubeconfigError::PluginNotAllowed)));
        assert!(check(true, Value::Null, &plugin).is_ok());
    }
}
