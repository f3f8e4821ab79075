//! Real control planes on loopback, and ace-proxy as a black box in front of them.

mod audit_log;
mod balanced;
mod client;
mod cluster;
pub mod constrained;
mod dice;
mod doctor;
mod etcd;
pub mod frames;
mod helm;
pub mod invoke;
mod late_events;
mod mode;
mod mounts;
mod pki;
mod process;
mod proxy;
mod relay;
mod scratch;
mod space;
mod stand_in;
mod stream;
mod version;
mod wait;

pub(crate) use self::mode::also_as_front_proxy;
pub use self::{
    audit_log::Log,
    balanced::Balanced,
    client::{Endpoint, Reply, WHOAMI},
    cluster::{CRDS, Cluster},
    dice::{Dice, setting},
    doctor::{Report, config_findings, doctor},
    helm::helm_install,
    late_events::LateEvents,
    mode::{as_front_proxy, is_front_proxy},
    mounts::{in_a_pod, with_mounts},
    pki::{Authority, Pair, wrapped_base64},
    process::{Finished, Process, ace_proxy, free_port, raise_open_file_limit, run},
    proxy::{Proxy, merge},
    relay::Relay,
    scratch::{replace_file, stamp, unique},
    space::{Login, Space, sha3_hash},
    stand_in::{Answer, Apiserver, Seen, StandIn, TUNNEL_TAIL_BYTES, is_watch},
    stream::{Raw, Stream, bearer, trickle},
    version::{
        comparable, compressible_watch, has_constrained_impersonation, report_progress,
        without_constrained_impersonation,
    },
    wait::{ROUNDS, TIMEOUT, eventually, eventually_eq},
};
