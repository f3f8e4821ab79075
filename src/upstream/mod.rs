//! The apiserver, and the proxy's own credential for it.
//!
//! The credential never leaves this module. It can be used in two ways only: by
//! [`Upstream::client`], for requests that the proxy itself makes, and by
//! [`Forwarder::forward`], which takes an `Identity`.

mod client;
pub mod credential;
mod forwarder;
mod transport;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use http::{HeaderValue, StatusCode};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::{
    client::describe,
    forwarder::Forwarder,
    transport::{Lane, Outbound, OutboundBody, ReplyBody},
};
use self::{
    credential::{Cluster, Keeper, Message},
    transport::{Pool, SendError, Signature},
};
use crate::{identity::Identity, net::Dialer, util::text::chain};

/// How long a request waits for the credential to be fetched or looked into.
const CREDENTIAL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("the apiserver cannot be reached: {0}")]
    Unreachable(String),
    #[error("the proxy's own credential is at fault, not yours: {0}")]
    Credential(Arc<str>),
}

impl From<SendError> for UpstreamError {
    fn from(error: SendError) -> Self {
        Self::Unreachable(chain(&error))
    }
}

/// One credential, and the means to present it.
struct Session {
    dialer: Arc<Dialer>,
    /// Shows no client certificate.
    anonymous: Arc<Dialer>,
    authorization: Option<HeaderValue>,
}

impl Session {
    fn signature<'a>(&'a self, on_behalf_of: Option<&'a Identity>) -> Signature<'a> {
        Signature { authorization: self.authorization.as_ref(), on_behalf_of }
    }
}

#[derive(Clone, Debug)]
enum Standing {
    Starting,
    Usable,
    Faulty(Arc<str>),
}

struct Shared {
    /// Set exactly while `standing` is `Usable`; apart from it so that requests take no lock.
    session: ArcSwapOption<Session>,
    standing: watch::Sender<Standing>,
    moves: watch::Sender<()>,
}

/// What a 401 turned out to mean.
enum Finding {
    /// It came from something behind the apiserver, such as a proxied Service.
    NotOurs,
    /// The credential was refused, and there is a new one.
    Replaced,
}

#[derive(Clone)]
pub struct Upstream {
    shared: Arc<Shared>,
    keeper: mpsc::UnboundedSender<Message>,
}

impl Upstream {
    /// Spawns the task that keeps the credential current, until the last clone is dropped.
    pub fn start(cluster: Cluster) -> Self {
        let shared = Arc::new(Shared {
            session: ArcSwapOption::empty(),
            standing: watch::Sender::new(Standing::Starting),
            moves: watch::Sender::new(()),
        });
        let (keeper, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Keeper::new(cluster, shared.clone()).run(inbox));
        Self { shared, keeper }
    }

    /// Goes over to another kubeconfig or identity, as soon as that yields a credential.
    pub fn switch_to(&self, cluster: Cluster) {
        let _ = self.keeper.send(Message::Switch(Box::new(cluster)));
    }

    /// Changes when the apiserver's address does.
    pub fn moves(&self) -> watch::Receiver<()> {
        self.shared.moves.subscribe()
    }

    /// For readiness.
    pub fn problem(&self) -> Option<String> {
        match &*self.shared.standing.borrow() {
            Standing::Starting => Some("waiting for the proxy's own credential".into()),
            Standing::Usable => None,
            Standing::Faulty(why) => Some(format!("the proxy's own credential is at fault: {why}")),
        }
    }

    /// Waits for the first attempt to get a credential, however long a plugin is allowed to take.
    pub async fn started(&self) {
        let mut standing = self.shared.standing.subscribe();
        let _ = standing.wait_for(|standing| !matches!(standing, Standing::Starting)).await;
    }

    async fn session(&self) -> Result<Arc<Session>, UpstreamError> {
        if let Some(session) = self.shared.session.load_full() {
            return Ok(session);
        }
        let _ = Box::pin(tokio::time::timeout(CREDENTIAL_PATIENCE, self.started())).await;
        self.shared.session.load_full().ok_or_else(|| match &*self.shared.standing.borrow() {
            Standing::Faulty(why) => UpstreamError::Credential(why.clone()),
            _ => UpstreamError::Credential("it is still being fetched".into()),
        })
    }

    /// Sends with the proxy's credential. A 401 comes back only if that credential is known to be good.
    async fn send(
        &self,
        pool: &Pool,
        on_behalf_of: Option<&Identity>,
        request: &mut Outbound,
    ) -> Result<http::Response<ReplyBody>, UpstreamError> {
        // A pod behind the apiserver can answer 401 to a write that it has carried out.
        let may_have_acted =
            on_behalf_of.is_some() && request.lane == Lane::Dedicated && !request.method.is_safe();
        for _ in 0..3 {
            let session = self.session().await?;
            let response = pool.send(&session.dialer, session.signature(on_behalf_of), request).await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            match Box::pin(self.investigate(session)).await? {
                Finding::NotOurs => return Ok(response),
                // The apiserver's 401 means that nothing was done, so even a write may be sent again.
                Finding::Replaced if request.body.is_replayable() && !may_have_acted => {}
                Finding::Replaced => break,
            }
        }
        Err(UpstreamError::Credential("it was refused and has just been replaced; try again".into()))
    }

    async fn investigate(&self, session: Arc<Session>) -> Result<Finding, UpstreamError> {
        let (reply, finding) = oneshot::channel();
        let _ = self.keeper.send(Message::Suspect(session, reply));
        match tokio::time::timeout(CREDENTIAL_PATIENCE, finding).await {
            Ok(Ok(finding)) => finding,
            _ => {
                Err(UpstreamError::Credential("it was refused, and a new one is still being fetched".into()))
            }
        }
    }
}
