//! The `proxyProtocol` section of the config file, which lists the peers that send the PROXY protocol.

use std::{net::IpAddr, sync::Arc};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

use super::values::InvalidValue;
use crate::common::util::yaml::null_as_default;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProxyProtocol {
    #[serde(deserialize_with = "null_as_default")]
    from: Arc<[Network]>,
}

impl ProxyProtocol {
    /// Returns whether `peer` must send a PROXY header. The header of such a peer is trusted.
    pub fn is_spoken_by(&self, peer: IpAddr) -> bool {
        self.from.iter().any(|network| network.0.contains(&peer.to_canonical()))
    }
}

/// A CIDR range or a single address.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network
            .map(|network| Self(canonical(network)))
            .ok_or_else(|| InvalidValue::new(&text, "a network", "write it like 10.0.0.0/8 or fd00::/8"))
    }
}

/// Converts an IPv4-mapped network such as `::ffff:10.0.0.0/104` to IPv4, because peers are compared in that
/// form.
fn canonical(network: IpNet) -> IpNet {
    const MAPPED_PREFIX_BITS: u8 = 96;
    let IpNet::V6(wide) = network else { return network };
    let parts = wide.addr().to_ipv4_mapped().zip(wide.prefix_len().checked_sub(MAPPED_PREFIX_BITS));
    parts.and_then(|(address, bits)| Ipv4Net::new(address, bits).ok()).map_or(network, IpNet::V4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_address_or_network_matches_its_ipv4_peers() {
        for listed in ["::ffff:10.0.0.7", "::ffff:10.0.0.0/120", "10.0.0.0/24"] {
            let settings = ProxyProtocol { from: [listed.to_owned().try_into().unwrap()].into() };
            let peers = ["10.0.0.7", "::ffff:10.0.0.7", "10.0.1.7"];
            assert_eq!(
                peers.map(|peer| settings.is_spoken_by(peer.parse().unwrap())),
                [true, true, false],
                "{listed}"
            );
        }
    }
}
