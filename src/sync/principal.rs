//! Looking up one principal in Rancher for `doctor`, without writing anything.

use super::{
    clusters::Clusters,
    error::SyncError,
    plan::PersonFacts,
    record::ANYWHERE,
    view::{Downstream, Memberships, RancherView, Sides, Table},
};
use crate::rancher::directory::{Access, Person};

/// The status of a principal in Rancher.
pub enum PrincipalInRancher {
    /// No user has the principal. `similar` lists the principals that differ only in provider or letter case.
    Unknown {
        similar: Vec<String>,
    },
    Ambiguous {
        users: Vec<String>,
    },
    NotMember {
        user: String,
    },
    /// The user has a role in the cluster, and the directory should hold this entry and these rules.
    Member {
        user: String,
        entry: Box<Person>,
        access: Access,
    },
}

impl PrincipalInRancher {
    pub async fn read(clusters: &Clusters, principal: &str) -> Result<Self, SyncError> {
        let (users, attributes, version, memberships) = tokio::try_join!(
            Table::list(clusters),
            Table::list(clusters),
            Table::list(clusters),
            Memberships::list(clusters)
        )?;
        let rancher = RancherView { users, attributes, version, memberships, ..RancherView::default() };
        let holders: Vec<_> = rancher.users.names_under((ANYWHERE, principal)).map(String::from).collect();
        let user = match &holders[..] {
            [] => return Ok(Self::Unknown { similar: similar(&rancher, principal) }),
            [user] => user.clone(),
            _ => return Ok(Self::Ambiguous { users: holders }),
        };
        let access = rancher.memberships.access(&clusters.id, rancher.server_version());
        let sides = Sides::new(&clusters.id, rancher.into_shared(), Downstream::default());
        Ok(match PersonFacts::from_view(&sides.view(), &user, true).entry() {
            Some(entry) => Self::Member { user, entry: entry.into(), access },
            None => Self::NotMember { user },
        })
    }
}

fn similar(rancher: &RancherView, principal: &str) -> Vec<String> {
    let id = |principal: &str| principal.rsplit("://").next().unwrap_or_default().to_lowercase();
    let all = rancher.users.in_scope(ANYWHERE).map(|(held, _)| held);
    all.filter(|held| id(held) == id(principal)).map(String::from).collect()
}
