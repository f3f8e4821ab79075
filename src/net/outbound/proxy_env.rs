//! Reading `HTTPS_PROXY` and `NO_PROXY` as Go and kubectl read them. Go ignores `ALL_PROXY`.

use std::{env, net::IpAddr};

use ipnet::IpNet;

/// Returns the URL of the proxy that the environment selects for HTTPS to this host, if any.
pub fn https_proxy_for(host: &str, port: u16) -> Option<String> {
    let proxy = variable("HTTPS_PROXY")?;
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    if is_loopback_host(host) || is_excepted(&exceptions, host, port) {
        return None;
    }
    Some(if proxy.contains("://") { proxy } else { format!("http://{proxy}") })
}

pub fn is_loopback_host(host: &str) -> bool {
    host == "localhost" || ip_address(host).is_some_and(|address| address.is_loopback())
}

/// Reads the variable under its upper-case name, and otherwise under its lower-case name.
fn variable(name: &str) -> Option<String> {
    let read = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_lowercase()))
}

fn is_excepted(exceptions: &str, host: &str, port: u16) -> bool {
    let host = host.to_lowercase();
    exceptions.to_lowercase().split(',').any(|exception| covers(exception.trim(), &host, port))
}

fn covers(exception: &str, host: &str, port: u16) -> bool {
    if exception == "*" {
        return true;
    }
    let address = ip_address(host);
    if let Ok(network) = exception.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let pattern = match exception.rsplit_once(':') {
        Some(_) if ip_address(exception).is_some() => exception,
        Some((pattern, only_port)) if only_port.is_empty() || only_port == port.to_string() => pattern,
        Some(_) => return false,
        None => exception,
    };
    if address.is_some() {
        return ip_address(pattern) == address;
    }
    match pattern.strip_prefix("*.").or_else(|| pattern.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !pattern.is_empty() && (host == pattern || host.ends_with(&format!(".{pattern}"))),
    }
}

fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn addresses_are_excepted_by_value_and_by_network() {
        for (exceptions, host, expected) in [
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("a, 10.1.2.3:6443", "10.1.2.3", true),
            ("10.1.2.3:443", "10.1.2.3", false),
            (".2.3", "10.1.2.3", false),
            ("fd00::1", "[fd00:0::1]", true),
            ("[fd00::1]:6443", "[fd00::1]", true),
            ("fd00::/16", "[fd00::1]", true),
            (",,", "a.", false),
        ] {
            assert_eq!(is_excepted(exceptions, host, 6443), expected, "{host} in {exceptions}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_domain_covers_whole_labels_only(label in "[a-z]{1,8}", domain in "[a-z]{1,8}\\.test", noise in "[:/*\\[é]{2,6}") {
            let exceptions = format!("{noise},{}", domain.to_uppercase());
            let below = format!("{label}.{domain}");
            let longer = format!("{label}{domain}");
            prop_assert!(is_excepted(&exceptions, &domain, 443) && is_excepted(&exceptions, &below, 443));
            prop_assert!(!is_excepted(&exceptions, &longer, 443));
        }
    }
}
