//! Files at fixed paths, which only one command sees.

use std::{path::Path, process::Command};

use super::{cluster::Cluster, process::ace_proxy};

/// Wraps `command` in a mount namespace of its own, where each file or folder in `mounts` also appears
/// at the absolute path beside it. The machine's own files stay as they are.
///
/// The wrapper has the command's arguments, variables and working folder, takes more of them, and
/// becomes the command, so signals reach it. A path need not exist, but its first component must.
/// To change a file under a running command with `replace_file`, mount its folder: the mount of a
/// file keeps to the old one.
pub fn with_mounts(command: &Command, mounts: &[(&Path, &str)]) -> Command {
    let mut wrapper = Command::new("unshare");
    wrapper.args(["--map-root-user", "--mount", "sh", "-c", include_str!("mounts.sh"), "with_mounts"]);
    for (source, target) in mounts {
        assert!(source.is_absolute() && target.starts_with('/'), "{source:?} or {target:?} is not absolute");
        wrapper.arg(source).arg(target);
    }
    wrapper.arg("--").arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        wrapper.current_dir(folder);
    }
    wrapper
}

/// The binary, with what a kubelet gives a pod. `volume` holds `token` and `ca.crt`.
pub fn in_a_pod(cluster: &Cluster, volume: &Path) -> Command {
    let mut command = ace_proxy();
    command.env_remove("KUBECONFIG").env("HOME", "/nonexistent");
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", cluster.port.to_string());
    with_mounts(&command, &[(volume, "/var/run/secrets/kubernetes.io/serviceaccount")])
}
