//! What `doctor` holds while it reads a namespace that has other things in it.

use std::process::Command;

use serde_json::json;

use crate::support::{Cluster, run};

/// Runs its arguments, and prints the most memory that they held, in KiB.
const PEAK: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

#[test]
fn a_hundred_megabytes_of_other_secrets_are_never_held_at_once() {
    let cluster = Cluster::start(&[]);
    cluster.define_ace();
    let space = cluster.space();
    space.login();
    let filler = "AAAA".repeat(1_000_000 / 3);
    for number in 0..100 {
        let secret = json!({"metadata": {"name": format!("other-{number}")}, "data": {"blob": filler}});
        assert_eq!(cluster.api.send("POST", &space.core("secrets"), Cluster::ADMIN, &secret).status, 201);
    }
    let mut measured = Command::new("python3");
    measured.args(["-c", PEAK, env!("CARGO_BIN_EXE_ace-proxy"), "doctor", "--namespace", &space.name]);
    let finished = run(measured.arg("--kubeconfig").arg(&cluster.admin_kubeconfig), "");
    assert!(finished.stderr.contains("1, of which usable: 1"), "{finished:?}");
    let peak_kib: usize = finished.ok().trim().parse().unwrap();
    assert!(peak_kib < 80 << 10, "{peak_kib} KiB");
}
