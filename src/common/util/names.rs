//! Validating and generating names.
//!
//! The validation follows Kubernetes' rules for object names (RFC 1123). A valid name is safe in a URL path.

use std::sync::LazyLock;

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_label(name)
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Returns whether `key` is a lower-case domain and path, such as `example.com/team`.
pub fn is_domain_prefixed_path(key: &str) -> bool {
    let (domain, path) = key.split_once('/').unwrap_or_default();
    let in_path = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "/-._~%!$&'()*+,;=:".contains(c);
    is_dns_subdomain(domain) && !path.is_empty() && path.chars().all(in_path)
}

fn is_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Returns `BYTES` random bytes in hexadecimal.
pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}

/// Returns the name of this replica: the hostname, which in a pod is the pod's name, and a random suffix that
/// changes at each restart.
pub fn replica_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("{}/{}", super::os::hostname(), random_hex::<4>()));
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
