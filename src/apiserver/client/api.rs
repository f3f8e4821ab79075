//! The API verbs for one collection of objects.

use std::time::Duration;

use http::{Request, StatusCode};
use kube::core::params::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    error::ApiError,
    list::{ListMetadata, ListReader, Listed, Records, SizeLimit},
    object::Object,
    resource::Resource,
    rest::Client,
    tracker::{Checkpoint, MetadataList, Revision},
};
use crate::{apiserver::upstream::ReplyBody, common::util::names::is_dns_subdomain};

const PAGE_SIZE: u32 = 1000;

/// A function that builds the request for one page of a list.
type PageRequest =
    fn(&kube::core::Request, &ListParams) -> Result<Request<Vec<u8>>, kube::core::request::Error>;

/// One collection of one cluster, and the selectors for its lists and watches.
#[derive(Clone)]
pub struct Api {
    pub resource: Resource,
    pub client: Client,
    requests: kube::core::Request,
    selectors: ListParams,
    pub(super) spans_namespaces: bool,
    /// The options for writes.
    options: PostParams,
}

impl Api {
    pub fn new(client: &Client, resource: Resource, namespace: Option<&str>) -> Self {
        Self {
            resource,
            client: client.clone(),
            requests: kube::core::Request::new(resource.path(namespace)),
            selectors: ListParams::default(),
            spans_namespaces: false,
            options: PostParams::default(),
        }
    }

    /// Addresses a namespaced resource in all namespaces. Names can repeat there, so records are keyed by
    /// `NAMESPACE/NAME`.
    pub fn across_namespaces(client: &Client, resource: Resource) -> Self {
        Self { spans_namespaces: true, ..Self::new(client, resource, None) }
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { selectors: self.selectors.fields(selector), ..self }
    }

    pub fn with_labels(self, selector: &str) -> Self {
        Self { selectors: self.selectors.labels(selector), ..self }
    }

    /// Returns the same collection with connections that nothing else uses.
    pub(super) fn on_own_connection(&self) -> Self {
        Self { client: self.client.with_own_connections(), ..self.clone() }
    }

    /// Restricts lists and watches to one name, so that RBAC needs to grant only that name.
    pub fn only(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_field_manager(mut self, manager: &str) -> Self {
        self.options.field_manager = Some(manager.into());
        self
    }

    /// Makes creates and patches dry runs, which are authorized, admitted and validated but not stored.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.options.dry_run = is_dry_run;
        self
    }

    /// Reads one object. Returns `None` only if the object is known not to exist.
    pub async fn get(&self, name: &str) -> Result<Option<Object>, ApiError> {
        match self.get_from_served(name).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) && self.resource.is_optional => Ok(None),
            read => read,
        }
    }

    /// Reads one object, and fails if the resource itself is not served.
    pub(super) async fn get_from_served(&self, name: &str) -> Result<Option<Object>, ApiError> {
        if !is_dns_subdomain(name) {
            return Ok(None);
        }
        match self.client.call::<Object>(self.requests.get(name, &GetParams::default())?).await {
            Ok(object) if object.name() == name => Ok(Some(object)),
            Ok(_) => Err(ApiError::Malformed),
            // A 404 that does not name the object means that the CRD is missing, or comes from a server in
            // between.
            Err(ApiError::Status { code: StatusCode::NOT_FOUND, name: Some(named), .. }) if named == name => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Lists all objects and keeps the records that `decode` returns. Only one object is in memory at a time.
    pub async fn list<R: Send + Sync + 'static>(
        &self,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Listed<R>, ApiError> {
        self.list_within(SizeLimit::NONE, decode).await
    }

    /// Lists a custom resource. If the CRD is missing the list is empty, even for a client that lacks the
    /// permission to list.
    pub async fn list_if_served<R: Send + Sync + 'static>(
        &self,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Records<R>, ApiError> {
        match self.list(decode).await {
            Ok(listed) => Ok(listed.records),
            Err(error) if self.is_missing(&error).await => Ok(Records::default()),
            Err(error) => Err(error),
        }
    }

    /// Returns whether the `error` of a list means that the resource's CRD is missing.
    pub async fn is_missing(&self, error: &ApiError) -> bool {
        error.is(StatusCode::NOT_FOUND)
            || error.is(StatusCode::FORBIDDEN) && self.is_discovered().await == Ok(false)
    }

    /// Lists like [`Self::list`], but fails as soon as the records exceed `limit`.
    pub async fn list_within<R: Send + Sync + 'static>(
        &self,
        limit: SizeLimit<R>,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Listed<R>, ApiError> {
        self.read_pages(ListReader::new(limit, decode), kube::core::Request::list).await
    }

    /// Lists the revision of every object. Fails if the names alone would exceed `max_bytes`.
    pub(super) async fn metadata_list(&self, max_bytes: usize) -> Result<MetadataList, ApiError> {
        let reader = ListReader::new(SizeLimit { max_bytes, ..SizeLimit::NONE }, |_| None::<()>);
        let list = self.read_pages(reader, kube::core::Request::list_metadata).await;
        Ok(list.map_err(of_consistent_read)?.metadata_list)
    }

    async fn read_pages<R: Send + Sync + 'static>(
        &self,
        mut reader: ListReader<R>,
        page: PageRequest,
    ) -> Result<Listed<R>, ApiError> {
        reader.spans_namespaces = self.spans_namespaces;
        let mut params = self.selectors.clone().limit(PAGE_SIZE);
        loop {
            let body = self.client.open(page(&self.requests, &params)?).await?;
            params.continue_token = reader.read_page(body).await?;
            if params.continue_token.is_none() {
                return Ok(reader.listed);
            }
        }
    }

    /// Reads etcd's current revision. An apiserver that has lost etcd keeps serving watches from memory, but
    /// fails this read.
    pub(super) async fn checkpoint(&self) -> Result<Checkpoint, ApiError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMetadata,
            items: Option<Vec<IgnoredAny>>,
        }
        let asked_at = Instant::now();
        let request = self.requests.list_metadata(&self.selectors.clone().limit(1))?;
        let Page { metadata, items } = self.client.call(request).await.map_err(of_consistent_read)?;
        let count = metadata.remaining().map(|rest| rest + items.map_or(0, |items| items.len()));
        Ok(Checkpoint { asked_at, revision: metadata.revision()?, count })
    }

    /// Returns the number of objects, if the apiserver reports it.
    pub async fn count(&self) -> Result<Option<usize>, ApiError> {
        Ok(self.checkpoint().await?.count)
    }

    /// Returns the first `count` objects.
    pub async fn sample(&self, count: u32) -> Result<Vec<Object>, ApiError> {
        #[derive(Deserialize)]
        struct Page {
            items: Option<Vec<Object>>,
        }
        let page: Page = self.client.call(self.requests.list(&self.selectors.clone().limit(count))?).await?;
        Ok(page.items.unwrap_or_default())
    }

    /// Returns whether the apiserver serves the resource.
    pub async fn is_served(&self) -> Result<bool, ApiError> {
        match self.sample(1).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
            listed => listed.map(|_| true),
        }
    }

    /// Returns whether discovery lists a custom resource. Discovery lags slightly behind [`Self::is_served`],
    /// but every user may read it, whereas RBAC refuses a list before the apiserver looks for the resource.
    pub async fn is_discovered(&self) -> Result<bool, ApiError> {
        match self.client.get(&format!("/apis/{}", self.resource.api_version())).await {
            Ok(group) => {
                let resources = group["resources"].as_array().ok_or(ApiError::Malformed)?;
                Ok(resources.iter().any(|resource| resource["name"] == self.resource.plural))
            }
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn watch(&self, after: Revision, period: Duration) -> Result<ReplyBody, ApiError> {
        let params = WatchParams {
            label_selector: self.selectors.label_selector.clone(),
            field_selector: self.selectors.field_selector.clone(),
            timeout: period.as_secs().try_into().ok(),
            ..WatchParams::default()
        };
        self.client.open(self.requests.watch(&params, &after.to_string())?).await
    }

    pub async fn create(&self, name: &str, fields: Value) -> Result<(), ApiError> {
        let object = self.object(name, fields).to_string();
        self.write(self.requests.create(&self.options, object.into())?).await
    }

    /// Creates an object with a server-side apply, which conflicts with an existing object that has other
    /// values.
    pub async fn apply(&self, name: &str, fields: Value) -> Result<(), ApiError> {
        let object = self.object(name, fields);
        let request = self.requests.patch(name, &self.patch_options(), &Patch::Apply(()))?;
        self.write(request.map(|_| ascii_json(&object).into())).await
    }

    /// Applies `fields` as a merge patch (RFC 7386). A patch never recreates an object that was deleted.
    pub async fn patch(&self, name: &str, fields: Value) -> Result<(), ApiError> {
        self.write(self.requests.patch(name, &self.patch_options(), &Patch::Merge(fields))?).await
    }

    /// Deletes an object, with `version` as a precondition if it is given. Returns whether the object
    /// existed.
    pub async fn delete(&self, name: &str, version: Option<&str>) -> Result<bool, ApiError> {
        let preconditions = Preconditions { resource_version: version.map(String::from), uid: None };
        let params = DeleteParams::default().preconditions(preconditions);
        match self.write(self.requests.delete(name, &params)?).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
            deleted => deleted.map(|()| true),
        }
    }

    async fn write(&self, request: Request<Vec<u8>>) -> Result<(), ApiError> {
        self.client.call::<Object>(request).await.map(drop)
    }

    fn patch_options(&self) -> PatchParams {
        let PostParams { dry_run, field_manager } = self.options.clone();
        PatchParams { dry_run, field_manager, ..PatchParams::default() }
    }

    /// Builds a complete object from `fields`. Null fields, which remove a value in a patch, are omitted.
    fn object(&self, name: &str, mut fields: Value) -> Value {
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        fields["apiVersion"] = self.resource.api_version().into();
        fields["kind"] = self.resource.kind.into();
        fields["metadata"]["name"] = name.into();
        fields
    }
}

/// Rewords a timeout, because a slow consistent read means that etcd is slow and not that the connection is
/// dead.
fn of_consistent_read(error: ApiError) -> ApiError {
    match error {
        ApiError::Silent(_) => ApiError::Failed("the apiserver does not answer a consistent read".into()),
        error => error,
    }
}

/// Encodes `body` as JSON that is also valid YAML. The apiserver parses an apply as YAML, which rejects or
/// folds some characters that JSON does not escape.
fn ascii_json(body: &Value) -> String {
    let mut text = String::new();
    for character in body.to_string().chars() {
        match character {
            '\u{7f}'..='\u{ffff}' => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text
}
