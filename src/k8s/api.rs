//! The verbs of one collection.

use std::time::{Duration, Instant};

use http::{Request, StatusCode};
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams},
    client::Body,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    client::Client,
    error::ApiError,
    list::{ListReader, Listed, Records, SizeLimit},
    object::Object,
    page::ListMetadata,
    proof::{Census, Checkpoint, Revision},
    resource::Resource,
};
use crate::util::names::is_dns_subdomain;

const PAGE_SIZE: u32 = 1000;

/// What builds the request for one page of a list.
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
    /// For writes.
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

    /// A namespaced resource in every namespace. Names repeat there, so records go by `NAMESPACE/NAME`.
    pub fn across_namespaces(client: &Client, resource: Resource) -> Self {
        Self { spans_namespaces: true, ..Self::new(client, resource, None) }
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { selectors: self.selectors.fields(selector), ..self }
    }

    pub fn with_labels(self, selector: &str) -> Self {
        Self { selectors: self.selectors.labels(selector), ..self }
    }

    /// The same collection, over a connection that nothing else uses.
    pub(super) fn on_own_connection(&self) -> Self {
        Self { client: self.client.with_own_connections(), ..self.clone() }
    }

    /// Lists and watches one name, which lets RBAC grant that name alone.
    pub fn only(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_field_manager(mut self, manager: &str) -> Self {
        self.options.field_manager = Some(manager.into());
        self
    }

    /// Has creates and patches authorized, admitted and validated, but not stored.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.options.dry_run = is_dry_run;
        self
    }

    /// Reads one object. `None` if it is known not to exist.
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
            Ok(_) => Err(ApiError::Garbled),
            // A 404 that does not name the object is about its CRD, or from something in between.
            Err(ApiError::Status { code: StatusCode::NOT_FOUND, name: Some(named), .. }) if named == name => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Lists every object, holding only one at a time and keeping what `decode` makes of it.
    pub async fn list<R: Send + Sync + 'static>(
        &self,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Listed<R>, ApiError> {
        self.list_within(SizeLimit::NONE, decode).await
    }

    /// Lists a custom resource. Without its CRD there are no objects, even for a client that could not read them.
    pub async fn list_if_served<R: Send + Sync + 'static>(
        &self,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Records<R>, ApiError> {
        match self.list(decode).await {
            Ok(listed) => Ok(listed.records),
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(Records::default()),
            Err(error) if error.is(StatusCode::FORBIDDEN) && self.is_discovered().await == Ok(false) => {
                Ok(Records::default())
            }
            Err(error) => Err(error),
        }
    }

    /// Lists as [`Self::list`] does, but fails as soon as the records pass `limit`.
    pub async fn list_within<R: Send + Sync + 'static>(
        &self,
        limit: SizeLimit<R>,
        decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static,
    ) -> Result<Listed<R>, ApiError> {
        self.read_pages(ListReader::new(limit, decode), kube::core::Request::list).await
    }

    /// Lists every object's revision, unless their number alone would pass a size limit of `max_bytes`.
    pub(super) async fn census(&self, max_bytes: usize) -> Result<Census, ApiError> {
        let reader = ListReader::new(SizeLimit { max_bytes, ..SizeLimit::NONE }, |_| None::<()>);
        let list = self.read_pages(reader, kube::core::Request::list_metadata).await;
        Ok(list.map_err(of_consistent_read)?.census)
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

    /// Reads etcd's revision. An apiserver that has lost etcd goes on serving watches from memory, but not this.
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

    /// How many objects there are, if the apiserver says.
    pub async fn count(&self) -> Result<Option<usize>, ApiError> {
        Ok(self.checkpoint().await?.count)
    }

    /// The first few objects.
    pub async fn sample(&self, count: u32) -> Result<Vec<Object>, ApiError> {
        #[derive(Deserialize)]
        struct Page {
            items: Option<Vec<Object>>,
        }
        let page: Page = self.client.call(self.requests.list(&self.selectors.clone().limit(count))?).await?;
        Ok(page.items.unwrap_or_default())
    }

    /// Whether the apiserver knows the resource.
    pub async fn is_served(&self) -> Result<bool, ApiError> {
        match self.sample(1).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
            listed => listed.map(|_| true),
        }
    }

    /// Whether discovery shows a custom resource. It lags a little behind [`Self::is_served`], but is open to every
    /// user: RBAC refuses a list before the apiserver looks for the resource.
    pub async fn is_discovered(&self) -> Result<bool, ApiError> {
        match self.client.get(&format!("/apis/{}", self.resource.api_version())).await {
            Ok(group) => {
                let resources = group["resources"].as_array().ok_or(ApiError::Garbled)?;
                Ok(resources.iter().any(|resource| resource["name"] == self.resource.plural))
            }
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn watch(&self, after: Revision, period: Duration) -> Result<Body, ApiError> {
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

    /// Creates by a server-side apply, which conflicts with any object that has other values.
    pub async fn apply(&self, name: &str, fields: Value) -> Result<(), ApiError> {
        let object = self.object(name, fields);
        let request = self.requests.patch(name, &self.patch_options(), &Patch::Apply(()))?;
        self.write(request.map(|_| ascii_json(&object).into())).await
    }

    /// Merges `fields` in (RFC 7386). That never brings back an object that was deleted.
    pub async fn patch(&self, name: &str, fields: Value) -> Result<(), ApiError> {
        self.write(self.requests.patch(name, &self.patch_options(), &Patch::Merge(fields))?).await
    }

    /// Deletes an object, only at `version` if that is given. Says whether there was one.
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

    /// A whole object. Null fields, which in a patch remove a value, are left out.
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

/// Restates a timeout, which for a consistent read means that etcd is slow and not that the connection is dead.
fn of_consistent_read(error: ApiError) -> ApiError {
    match error {
        ApiError::Silent(_) => ApiError::Failed("the apiserver does not answer a consistent read".into()),
        error => error,
    }
}

/// JSON that is also YAML, as which an apply is read. YAML refuses or folds some characters that JSON leaves bare.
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
