//! Choosing how each cluster is reached: with its own kubeconfig, or else through Rancher's tunnel.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::RwLock;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    address::{Address, AddressText, GivenAddress, NoAddress},
    credential::{ApiKey, KeptByRancher},
};
use crate::{
    apiserver::{
        client::{CircuitBreaker, Client},
        kubeconfig::Restrictions,
        upstream::{
            Upstream,
            credential::{Cluster, ClusterSource},
        },
    },
    resources::rancher::ClusterId,
    sync::{error::SyncError, view::RancherView},
};

/// How often the directory of kubeconfigs is read.
const DIRECTORY_POLL: Duration = Duration::from_secs(2);
/// How often Rancher's address is read from its `Setting`s while connections to it work.
const ADDRESS_REFRESH: Duration = Duration::from_mins(1);
/// The shortest time between two reads of the address, while connections fail or no address is known.
const ADDRESS_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct RouteOptions {
    pub address: Option<GivenAddress>,
    /// A file with one API key for all clusters. Without it, each cluster is reached with the credential that
    /// Rancher keeps.
    pub key_file: Option<PathBuf>,
    /// A directory of kubeconfigs, each named after its cluster's id.
    pub kubeconfig_dir: Option<PathBuf>,
    /// Whether those kubeconfigs may run credential plugins.
    pub allows_plugins: bool,
}

/// The route to one cluster.
#[derive(Clone)]
pub enum Route {
    Direct(PathBuf),
    Tunnel(Result<Arc<Address>, NoAddress>),
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Direct(ours), Self::Direct(theirs)) => ours == theirs,
            (Self::Tunnel(Ok(ours)), Self::Tunnel(Ok(theirs))) => ours.text == theirs.text,
            (Self::Tunnel(Err(ours)), Self::Tunnel(Err(theirs))) => ours == theirs,
            _ => false,
        }
    }
}

pub struct Routes {
    options: RouteOptions,
    management: Client,
    known: watch::Sender<Known>,
    /// A signal that a connection to Rancher's server failed, which may mean that its address or its CA has
    /// changed.
    connection_failed: Arc<Notify>,
}

#[derive(Default)]
struct Known {
    /// Rancher's address, or `None` until the first attempt to find it.
    address: Option<Result<Arc<Address>, NoAddress>>,
    kubeconfigs: BTreeMap<ClusterId, PathBuf>,
}

impl Routes {
    /// Checks the files that `options` refer to, and reads the directory of kubeconfigs.
    pub fn new(management: &Client, options: RouteOptions) -> Result<Self, SyncError> {
        if let Some(file) = &options.key_file {
            ApiKey(file.clone()).read().map_err(|error| SyncError::Route(error.to_string()))?;
        }
        let kubeconfigs =
            options.kubeconfig_dir.as_deref().map(kubeconfigs_in).transpose()?.unwrap_or_default();
        let known = watch::Sender::new(Known { address: None, kubeconfigs });
        Ok(Self { options, management: management.clone(), known, connection_failed: Arc::default() })
    }

    pub fn needs_ranchers_credentials(&self) -> bool {
        self.options.key_file.is_none()
    }

    /// Keeps the routes current until the future is dropped.
    pub async fn follow(&self) {
        let address = async {
            loop {
                self.find_address().await;
                sleep(ADDRESS_RETRY).await;
                if matches!(self.known.borrow().address, Some(Ok(_))) {
                    let _ = timeout(ADDRESS_REFRESH - ADDRESS_RETRY, self.connection_failed.notified()).await;
                }
            }
        };
        tokio::join!(address, self.watch_dir());
    }

    async fn watch_dir(&self) {
        let Some(dir) = &self.options.kubeconfig_dir else { return };
        loop {
            sleep(DIRECTORY_POLL).await;
            // While the directory cannot be read, the last known files stay in use.
            if let Ok(found) = kubeconfigs_in(dir) {
                self.known.send_if_modified(|known| {
                    std::mem::replace(&mut known.kubeconfigs, found) != known.kubeconfigs
                });
            }
        }
    }

    /// Looks up Rancher's address. A known address is kept if the lookup fails.
    pub async fn find_address(&self) {
        let before = self.known.borrow().address.clone();
        let current = before.clone().and_then(Result::ok);
        let found = self.best_address(current.as_ref()).await;
        match (&found, &before) {
            (Ok(new), Some(Ok(old))) if new.text == old.text => return,
            (Ok(new), _) => info!(url = new.text.url, "reaching clusters through Rancher's server"),
            (Err(_), Some(Ok(_))) => return,
            (Err(new), Some(Err(old))) if new == old => return,
            (Err(error), _) => warn!("{error}"),
        }
        self.known.send_modify(|known| known.address = Some(found));
    }

    /// Returns the first candidate that answers, trying the `current` one first. If none answers, Rancher is
    /// down, and the first candidate is returned.
    async fn best_address(&self, current: Option<&Arc<Address>>) -> Result<Arc<Address>, NoAddress> {
        let mut candidates = AddressText::candidates(&self.management, self.options.address.as_ref()).await?;
        let is_current = |text: &AddressText| current.is_some_and(|current| current.text == *text);
        candidates.sort_by_key(|text| !is_current(text));
        let has_choice = candidates.len() > 1;
        let mut first = None;
        for text in candidates {
            let address = match current {
                Some(current) if is_current(&text) => Ok(current.clone()),
                _ => Address::new(text).map(Arc::new),
            };
            if let Ok(address) = &address
                && (!has_choice || address.answers().await)
            {
                return Ok(address.clone());
            }
            first.get_or_insert(address);
        }
        first.unwrap_or_else(|| Err(NoAddress("its Setting server-url is empty; give --rancher-url".into())))
    }

    /// Returns the route to a cluster, or `None` until Rancher's address has been looked up.
    pub fn route(&self, id: &ClusterId) -> Option<Route> {
        let known = self.known.borrow();
        match known.kubeconfigs.get(id) {
            Some(file) => Some(Route::Direct(file.clone())),
            None => known.address.clone().map(Route::Tunnel),
        }
    }

    /// Waits until the route to a cluster differs from `route`.
    pub async fn until_other_than(&self, id: &ClusterId, route: Option<&Route>) {
        let mut changes = self.known.subscribe();
        while self.route(id).as_ref() == route {
            let _ = changes.changed().await;
        }
    }

    /// Creates a client for the cluster at the end of `route`, and starts fetching its credential.
    pub fn connect(
        &self,
        id: &ClusterId,
        route: &Route,
        rancher: &Arc<RwLock<RancherView>>,
    ) -> Result<Client, SyncError> {
        let endpoint = match route {
            Route::Direct(file) => return Ok(Client::new(&Upstream::start(self.load_kubeconfig(file)?))),
            Route::Tunnel(address) => address.clone().and_then(|address| address.tunnel(id)),
        };
        let endpoint = endpoint.map_err(|error| SyncError::Route(error.to_string()))?;
        let cluster = match &self.options.key_file {
            Some(file) => Cluster::with_supplier(endpoint, ApiKey(file.clone())),
            None => {
                let kept = KeptByRancher {
                    management: self.management.clone(),
                    rancher: rancher.clone(),
                    id: id.clone(),
                };
                Cluster::with_supplier(endpoint, kept)
            }
        };
        let breaker = CircuitBreaker::new(self.connection_failed.clone());
        Ok(Client::new(&Upstream::start(cluster)).with_circuit_breaker(breaker))
    }

    fn load_kubeconfig(&self, file: &Path) -> Result<Cluster, SyncError> {
        let restrictions = Restrictions {
            directory: self.options.kubeconfig_dir.clone().unwrap_or_default(),
            allows_plugins: self.options.allows_plugins,
        };
        let source = ClusterSource {
            restrictions: Some(restrictions),
            ..ClusterSource::kubeconfig(Some(file.into()), None)
        };
        Cluster::load(&source)
            .map_err(|error| SyncError::Route(format!("cannot use {}: {error}", file.display())))
    }
}

/// Returns the files in `dir` that are named `ID`, `ID.yaml` or `ID.kubeconfig`. Other files may be ones
/// that these refer to, such as a CA.
fn kubeconfigs_in(dir: &Path) -> Result<BTreeMap<ClusterId, PathBuf>, SyncError> {
    let entries = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths =
        entries.map_err(|error| SyncError::Route(format!("cannot read {}: {error}", dir.display())))?;
    paths.sort();
    let id_of = |path: &Path| {
        let is_kubeconfig = path
            .extension()
            .is_none_or(|suffix| ["yaml", "yml", "kubeconfig"].iter().any(|usual| suffix == *usual));
        path.file_stem().filter(|_| is_kubeconfig && path.is_file())?.to_str()?.parse().ok()
    };
    Ok(paths.into_iter().filter_map(|path| Some((id_of(&path)?, path))).collect())
}
