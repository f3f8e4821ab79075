//! More apiservers on a cluster's etcd, behind one address, each of which can fail by itself.
//!
//! The cluster's own apiserver stays out of it, so that a test can write whatever fails.

use std::{path::Path, sync::Arc};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    late_events::LateEvents,
    process::{Process, free_port},
    relay::Relay,
};

pub struct Balanced {
    pub members: Vec<Member>,
    pub balancer: Relay,
    cluster: Arc<Cluster>,
    /// Apiservers that were replaced, and are letting their open requests finish.
    retiring: Vec<Member>,
}

pub struct Member {
    pub process: Process,
    pub port: u16,
    pub events: LateEvents,
    to_etcd: Relay,
}

impl Member {
    fn start(cluster: &Cluster) -> Self {
        let events = LateEvents::before(cluster.etcd.port);
        let to_etcd = Relay::to(events.port);
        let port = free_port();
        let process = cluster.start_apiserver(port, to_etcd.port, &[]);
        Self { process, port, events, to_etcd }
    }

    pub fn lose_etcd(&self) {
        self.to_etcd.lead_to(&[]);
        self.to_etcd.cut();
    }

    pub fn recover(&self) {
        self.process.signal(Signal::CONT);
        self.to_etcd.lead_to(&[self.events.port]);
    }
}

impl Balanced {
    pub fn start(cluster: &Arc<Cluster>, count: usize) -> Self {
        let members: Vec<_> = (0..count).map(|_| Member::start(cluster)).collect();
        let balancer = Relay::to(members[0].port);
        let balanced = Self { members, balancer, cluster: cluster.clone(), retiring: Vec::new() };
        balanced.balance();
        balanced
    }

    /// Has new connections go to each member in turn, healthy or not.
    pub fn balance(&self) {
        self.balancer.lead_to(&self.members.iter().map(|member| member.port).collect::<Vec<_>>());
    }

    pub fn kubeconfig(&self) -> std::path::PathBuf {
        self.cluster.kubeconfig(self.balancer.port, json!({"token": Cluster::PROXY}))
    }

    /// Settings that put these between the proxy and etcd.
    pub fn as_upstream(&self) -> Value {
        json!({"upstream": {"kubeconfig": self.kubeconfig()}})
    }

    /// Kills a member, and starts another in its place.
    pub fn restart(&mut self, number: usize) {
        self.members.remove(number);
        self.members.insert(number, Member::start(&self.cluster));
        self.balance();
    }

    /// Restores etcd, and replaces every member gracefully, so that no watch breaks. `meanwhile` runs once
    /// the new ones have started, and before any connection reaches them.
    pub fn restore(&mut self, backup: &Path, meanwhile: impl FnOnce()) {
        for member in &self.members {
            member.lose_etcd();
        }
        self.cluster.etcd.restore(backup);
        let replacements = self.members.iter().map(|_| Member::start(&self.cluster)).collect();
        meanwhile();
        self.retiring = std::mem::replace(&mut self.members, replacements);
        self.balance();
        for member in &self.retiring {
            member.process.signal(Signal::TERM);
        }
    }
}
