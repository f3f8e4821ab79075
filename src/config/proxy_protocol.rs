//! The peers that send the PROXY protocol.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde::Deserialize;

use super::invalid::InvalidValue;
use crate::util::yaml::null_as_default;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProxyProtocol {
    #[serde(deserialize_with = "null_as_default")]
    from: Arc<[Network]>,
}

impl ProxyProtocol {
    /// Whether `peer` must send a header, and is believed.
    pub fn is_spoken_by(&self, peer: IpAddr) -> bool {
        self.from.iter().any(|network| network.0.contains(&peer.to_canonical()))
    }
}

/// A network, or one address.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network
            .map(Self)
            .ok_or_else(|| InvalidValue::new(&text, "a network", "write it like 10.0.0.0/8 or fd00::/8"))
    }
}
