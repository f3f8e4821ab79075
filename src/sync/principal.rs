//! What Rancher says of one principal, for `doctor`. It only reads.

use super::{
    clusters::Clusters,
    error::SyncError,
    plan::PersonFacts,
    record::ANYWHERE,
    view::{Downstream, Memberships, RancherView, Sides, Table},
};
use crate::rancher::directory::{Access, Person};

/// How a principal stands in Rancher.
pub enum PrincipalInRancher {
    /// No user has it. These are the principals that differ from it only in their provider or their case.
    Unknown {
        similar: Vec<String>,
    },
    Ambiguous {
        users: Vec<String>,
    },
    /// The user's roles are not known, since these collections are absent or forbidden.
    RolesUnknown {
        withheld: Vec<String>,
    },
    NotMember {
        user: String,
    },
    /// The user, and what the directory should hold.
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
        if !rancher.memberships.is_available() {
            return Ok(Self::RolesUnknown {
                withheld: rancher.memberships.withheld().map(|of| of.to_string()).collect(),
            });
        }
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
