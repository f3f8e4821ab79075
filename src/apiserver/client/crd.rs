//! CustomResourceDefinitions, and installing them.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{debug, info};

use super::{api::Api, error::ApiError, resource::Resource, sink::Presence};

const CRDS_PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const SERVED_POLL: Duration = Duration::from_millis(50);
/// How many times to poll for a new CRD. A cluster with several apiservers delays serving a new CRD by 5 s.
const SERVED_POLLS: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("cannot list {0}: {1}")]
    List(&'static str, ApiError),
    #[error("cannot create the CRD for {0} (`ace-proxy crds` prints it, to apply by hand): {1}")]
    Create(&'static str, ApiError),
    #[error("the CRD for {} exists but is not served: it is being deleted, or lacks version {}", .0.plural, .0.version)]
    NotServed(Resource),
}

impl From<InstallError> for ApiError {
    fn from(error: InstallError) -> Self {
        match error {
            InstallError::List(_, cause) => cause,
            other => Self::failed(other),
        }
    }
}

/// The CRD of a namespaced resource with one version.
pub struct Definition {
    pub resource: Resource,
    pub schema: Value,
    /// The name, type and JSON path of each column that `kubectl get` shows beside the name and the age.
    pub columns: Vec<[&'static str; 3]>,
}

impl Definition {
    /// Returns the schema of an object whose `spec` has these `fields`.
    pub fn spec_schema(fields: Value) -> Value {
        let spec = json!({"type": "object", "properties": fields});
        json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}})
    }

    pub fn to_json(&self) -> Value {
        let resource = self.resource;
        let columns = self.columns.iter().chain([&["Age", "date", ".metadata.creationTimestamp"]]);
        let columns: Vec<_> =
            columns.map(|[name, kind, path]| json!({"name": name, "type": kind, "jsonPath": path})).collect();
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
            "spec": {
                "group": resource.group,
                "scope": "Namespaced",
                "names": {"kind": resource.kind, "plural": resource.plural, "singular": resource.kind.to_lowercase()},
                "versions": [{
                    "name": resource.version,
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": self.schema},
                    "additionalPrinterColumns": columns,
                }],
            },
        })
    }

    /// Creates the CRD if it is missing, and returns once `collection` is served.
    ///
    /// An existing CRD is never changed. Replicas can therefore race safely, and no permission on CRDs is
    /// needed once the CRD exists.
    pub async fn install(&self, collection: &Api) -> Result<(), InstallError> {
        let plural = self.resource.plural;
        let is_served =
            async || collection.is_served().await.map_err(|error| InstallError::List(plural, error));
        if is_served().await? {
            return Ok(());
        }
        match collection.client.post::<Value>(CRDS_PATH, &self.to_json()).await {
            Ok(_) => info!(resource = plural, "installed the CRD"),
            Err(error) if error.is(StatusCode::CONFLICT) => {}
            Err(error) => return Err(InstallError::Create(plural, error)),
        }
        for _ in 0..SERVED_POLLS {
            if is_served().await? {
                return Ok(());
            }
            sleep(SERVED_POLL).await;
        }
        Err(InstallError::NotServed(self.resource))
    }

    /// Installs the CRD like [`Self::install`], but treats a CRD that cannot be created as an empty
    /// collection.
    pub async fn install_if_possible(&self, collection: &Api) -> Result<Presence, ApiError> {
        match self.install(collection).await {
            Ok(()) => Ok(Presence::Required),
            Err(InstallError::List(_, cause)) => Err(cause),
            Err(error) => {
                debug!(%error, "with no CRD there are no {}", self.resource.plural);
                Ok(Presence::MayBeMissing)
            }
        }
    }
}
