//! Kubernetes' rules for object names (RFC 1123). A name that passes is safe in a URL path.

use std::sync::LazyLock;

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_label(name)
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label)
}

fn is_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// `BYTES` random bytes, in hexadecimal.
pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}

/// The name of this process among the replicas: the host's name, which is the pod's, and something that differs after
/// a restart.
pub fn replica_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), random_hex::<4>())
    });
    &NAME
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_object_names_pass() {
        assert!(is_dns_subdomain("kubeconfig-u-abc.c-m-1") && !is_dns_label("a.b"));
        for name in ["", "..", "a/b", "a?b", "a%2f", "A", "-a", "a.", &"a".repeat(254)] {
            assert!(!is_dns_subdomain(name), "{name:?}");
        }
    }
}
