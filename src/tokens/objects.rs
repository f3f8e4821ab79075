//! One namespace's objects, for commands that run once: every request is bounded in time, and an
//! object is decoded by itself, so that a damaged one cannot fail a list.

use std::{collections::BTreeMap, time::Duration};

use http::{Method, Request, header::CONTENT_TYPE};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::{
    config::Namespace,
    k8s::Resource,
    rancher::{MANAGED_BY, TOKEN_CREATE, ace::Record},
    upstream::{UpstreamError, describe},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
const PAGE_SIZE: usize = 500;
const BUSY_RETRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error(
        "the CRD for {0} is not installed: start `ace-proxy serve` with ACE on, or run `ace-proxy crds | kubectl apply -f -`"
    )]
    NoCrd(&'static str),
    #[error("the kubeconfig's credential does not work: {0}")]
    Credential(String),
    #[error("the apiserver did not answer within {REQUEST_TIMEOUT:?}")]
    Silent,
    #[error("the answer is not the JSON that Kubernetes sends")]
    NotKubernetes,
    #[error("{0}")]
    Transport(String),
}

impl ApiError {
    pub fn is(&self, status: http::StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if status == *code)
    }

    fn is_not_found(&self) -> bool {
        self.is(http::StatusCode::NOT_FOUND)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Service(cause) = &error
            && let Some(UpstreamError::Credential(why)) = cause.downcast_ref()
        {
            return Self::Credential(why.to_string());
        }
        match &error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: describe(&error) },
            _ => Self::Transport(describe(&error)),
        }
    }
}

/// It has no `Debug`: its JSON can hold a hash.
pub struct Object {
    pub metadata: Metadata,
    json: Box<RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
}

impl Object {
    fn new(json: Box<RawValue>) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let head: Head = serde_json::from_str(json.get()).map_err(|_| ApiError::NotKubernetes)?;
        Ok(Self { metadata: head.metadata, json })
    }

    /// As the proxy reads it.
    pub fn decode<R: Record>(&self) -> Option<R> {
        R::decode(&self.metadata.name, self.json.get().as_bytes())
    }

    /// `Null` if it is nested too deeply to read.
    pub fn fields(&self) -> Value {
        serde_json::from_str(self.json.get()).unwrap_or_default()
    }

    pub fn managed_by(&self) -> Option<&str> {
        self.metadata.labels.get(MANAGED_BY).map(String::as_str)
    }

    pub fn is_from_token_create(&self) -> bool {
        self.managed_by() == Some(TOKEN_CREATE)
    }
}

#[derive(Clone, Copy)]
pub enum Write {
    /// Authorized, admitted and validated, but not stored.
    DryRun,
    Real,
}

impl Write {
    fn query(self) -> &'static str {
        match self {
            Self::DryRun => "?dryRun=All",
            Self::Real => "",
        }
    }
}

pub struct Objects {
    pub client: kube::Client,
    pub namespace: Namespace,
}

impl Objects {
    pub async fn get(&self, resource: Resource, name: &str) -> Result<Option<Object>, ApiError> {
        match self.call(Method::GET, &self.path(resource, name), &Value::Null).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => Object::new(found?).map(Some),
        }
    }

    /// Holds one page at a time.
    pub async fn for_each<R: Record>(&self, mut visit: impl FnMut(Object)) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: Cursor,
            items: Option<Vec<Box<RawValue>>>,
        }
        #[derive(Default, Deserialize)]
        struct Cursor {
            #[serde(default, rename = "continue")]
            next: String,
        }
        let (collection, selector) =
            (R::RESOURCE.path(&self.namespace), R::field_selector().unwrap_or_default());
        let mut cursor = Cursor::default();
        loop {
            let (selector, next) = (escape(&selector), escape(&cursor.next));
            let path = format!("{collection}?limit={PAGE_SIZE}&fieldSelector={selector}&continue={next}");
            let page: Page = match self.call(Method::GET, &path, &Value::Null).await {
                Err(error) if error.is_not_found() => return Err(ApiError::NoCrd(R::RESOURCE.plural)),
                page => page?,
            };
            for item in page.items.into_iter().flatten() {
                visit(Object::new(item)?);
            }
            cursor = page.metadata;
            if cursor.next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Creates an object with our label and these top-level `fields`.
    pub async fn create(
        &self,
        resource: Resource,
        name: &str,
        fields: &Value,
        write: Write,
    ) -> Result<(), ApiError> {
        let mut object = fields.clone();
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = resource.kind.into();
        object["metadata"] = json!({"name": name, "labels": {MANAGED_BY: TOKEN_CREATE}});
        let path = resource.path(&self.namespace) + write.query();
        self.call::<Box<RawValue>>(Method::POST, &path, &object).await.map(drop)
    }

    pub async fn patch(
        &self,
        resource: Resource,
        name: &str,
        merge: &Value,
        write: Write,
    ) -> Result<(), ApiError> {
        let path = self.path(resource, name) + write.query();
        self.call::<Box<RawValue>>(Method::PATCH, &path, merge).await.map(drop)
    }

    /// With a `uid`, spares another object that has since taken the name. One that is gone is no error.
    pub async fn delete(&self, resource: Resource, name: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": uid}});
        match self.call::<Box<RawValue>>(Method::DELETE, &self.path(resource, name), &options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Any request, with a JSON `body` unless that is `Null`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        let mut retries = 0..BUSY_RETRIES;
        loop {
            match self.send(method.clone(), path, body).await {
                // Also the answer for the first moments after a CRD is made.
                Err(error) if error.is(http::StatusCode::TOO_MANY_REQUESTS) && retries.next().is_some() => {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                answer => return serde_json::from_str(&answer?).map_err(|_| ApiError::NotKubernetes),
            }
        }
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<String, ApiError> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind).body(body);
        let request = request.map_err(|error| ApiError::Transport(error.to_string()))?;
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await;
        Ok(answer.map_err(|_| ApiError::Silent)??)
    }

    fn path(&self, resource: Resource, name: &str) -> String {
        format!("{}/{}", resource.path(&self.namespace), escape(name))
    }
}

fn escape(text: &str) -> PercentEncode<'_> {
    const UNSAFE: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, UNSAFE)
}
