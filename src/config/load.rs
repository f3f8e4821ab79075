//! Loading the config file, and applying flags and environment variables on top of it.

use std::path::{Path, PathBuf};

use super::{
    overrides::{Overrides, inherit_from_rancher},
    schema::Config,
};
use crate::util::{
    files::{Files, ReadError},
    yaml::{Document, YamlError},
};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Invalid(#[from] YamlError),
    #[error("{} is empty", .0.display())]
    Empty(PathBuf),
}

impl Config {
    /// Reads `file`, if one is given, and applies `overrides`. The files that the config refers to are not
    /// opened.
    pub fn load(
        file: Option<&Path>,
        overrides: &Overrides,
        files: &mut Files,
    ) -> Result<(Self, Document), ConfigError> {
        let (mut config, document) = match file {
            Some(file) => Self::read(file, files)?,
            None => Default::default(),
        };
        overrides.apply(&mut config);
        inherit_from_rancher(&mut config).map_err(|(name, problem)| document.error(name, problem))?;
        config.check().map_err(|(key, problem)| document.error(key, problem))?;
        Ok((config, document))
    }

    fn read(file: &Path, files: &mut Files) -> Result<(Self, Document), ConfigError> {
        let document = Document::new(file, files.read(file)?);
        // A truncated file must not read as "all defaults", which would switch ACE on.
        let mut config = document.parse::<Option<Self>>()?.ok_or_else(|| ConfigError::Empty(file.into()))?;
        let folder = file.parent().unwrap_or(Path::new(""));
        for path in config.paths() {
            *path = folder.join(&*path);
        }
        Ok((config, document))
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let audit_file = self.audit.as_mut().filter(|audit| !audit.is_stdout()).map(|audit| &mut audit.path);
        let recordings = self
            .recording
            .as_mut()
            .map(|recording| &mut recording.path)
            .filter(|path| !path.as_os_str().is_empty());
        let front_proxy =
            self.upstream.front_proxy.iter_mut().flat_map(|pair| [&mut pair.cert_file, &mut pair.key_file]);
        let named = [
            &mut self.tls.cert_file,
            &mut self.tls.key_file,
            &mut self.tls.client_ca_file,
            &mut self.admin.tls.cert_file,
            &mut self.admin.tls.key_file,
            &mut self.admin.tls.client_ca_file,
            &mut self.upstream.kubeconfig,
            &mut self.authentication.config_file,
        ];
        named.into_iter().flatten().chain(audit_file).chain(recordings).chain(front_proxy)
    }
}
