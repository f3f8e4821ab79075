//! The errors of reading and resolving a kubeconfig.

use std::path::PathBuf;

use crate::{
    common::util::{files::ReadError, yaml::YamlError},
    net::{outbound::AddressError, tls::pem::PemError},
};

/// An error in a kubeconfig. The message never quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Parse(#[from] YamlError),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("no cluster to talk to: give a kubeconfig, set KUBECONFIG, or run in a pod")]
    NoCluster,
    #[error("the kubeconfig has no current context; it has the contexts {0:?}")]
    NoContext(Vec<String>),
    #[error("the kubeconfig has no {0} named {1:?}")]
    Missing(&'static str, String),
    #[error("the kubeconfig has both {0} and {1}, which kubectl refuses too")]
    Both(&'static str, &'static str),
    #[error("the kubeconfig has {0} but no {1}")]
    Lacks(&'static str, &'static str),
    #[error("cannot use the kubeconfig's {0}: {1}")]
    Pem(&'static str, PemError),
    #[error(
        "the kubeconfig names {0:?}, which is not a file in --kubeconfig-dir; put the file there, or inline its data"
    )]
    OutsideDirectory(PathBuf),
    #[error("the kubeconfig's tokenFile {0:?} holds something other than one token")]
    NotAToken(PathBuf),
    #[error(
        "the kubeconfig runs a credential plugin; if you trust whoever writes these kubeconfigs to run programs here, \
         pass --allow-kubeconfig-plugins"
    )]
    PluginNotAllowed,
    #[error("the kubeconfig {0}")]
    Unsupported(&'static str),
}
