//! `ace-proxy serve`.

mod audit;
mod audit_backlog;
mod cache;
mod callers;
mod certificates;
mod constrained;
mod forwarding;
mod front_proxy;
mod impersonation;
mod in_cluster;
mod limits;
mod load_balancer;
mod notices;
mod oddities;
mod outages;
mod own_credential;
mod reload;
mod revocation;
mod rules;
mod shutdown;
mod switch;
mod tls;
mod watches;
