//! Checking the management cluster for the reason why a principal is not in the directory.

use super::{finding::Finding, sign_in};
use crate::{
    common::util::text::some_of,
    resources::rancher::directory::Access,
    sync::{Clusters, PrincipalInRancher},
};

const CHECK: &str = "management.principal";

pub async fn examine(clusters: &Clusters, principal: &str) -> Finding {
    let id = &clusters.id;
    let permissions = "check that --management-kubeconfig may read what `ace-proxy sync` reads";
    let (message, remedy) = match PrincipalInRancher::read(clusters, principal).await {
        Err(error) => (error.to_string(), permissions),
        Ok(PrincipalInRancher::Unknown { similar }) if similar.is_empty() => (
            format!("no user in Rancher has the principal {principal:?}"),
            "have them log in to Rancher once; if they have, the issuer's claimMappings give another name than Rancher's",
        ),
        Ok(PrincipalInRancher::Unknown { similar }) => (
            format!("no user in Rancher has the principal {principal:?}, but there is {}", some_of(&similar)),
            "make the issuer's claimMappings give exactly that",
        ),
        Ok(PrincipalInRancher::Ambiguous { users }) => (
            format!("the users {} all have that principal", some_of(&users)),
            "delete all but one of them in Rancher",
        ),
        Ok(PrincipalInRancher::NotMember { user }) => (
            format!(
                "that is the user {user}, and neither they nor a group that Rancher knows them to be in has a role in {id}"
            ),
            "add them to the cluster or a project; if they have just joined a group, have them log in to Rancher",
        ),
        Ok(PrincipalInRancher::Member { user, entry, access }) => {
            let directory = sign_in::read(&clusters.downstream).await.unwrap_or_default();
            let unmarked =
                directory.access.as_deref().map(|stored| Access { synced_at: None, ..stored.clone() });
            if directory.person(&user).is_some_and(|stored| **stored == *entry) && unmarked == Some(access) {
                return Finding::ok(
                    CHECK,
                    format!("the user {user} has a role in {id}, and the directory is as Rancher has it"),
                );
            }
            (
                format!("the user {user} has a role in {id}, but the directory is not as Rancher has it"),
                "run `ace-proxy sync` for this cluster, with ACE on; if it runs, its log says what holds it up",
            )
        }
    };
    Finding::fail(CHECK, message, remedy)
}
