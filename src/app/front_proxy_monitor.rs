//! Periodically checking that the apiserver still accepts the front proxy's certificate, and which headers
//! the apiserver trusts.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use tracing::{debug, warn};

use crate::{
    apiserver::{
        client::{Api, ApiError, CONFIG_MAPS, Client},
        upstream::{FrontProxy, Upstream},
    },
    net::request::{REQUEST_HEADER_SETTINGS, TrustedHeaders},
};

const INTERVAL: Duration = Duration::from_secs(10);
/// The interval while the certificate is refused or a check gets no answer.
const SHORT_INTERVAL: Duration = Duration::from_secs(1);

/// Checks the front proxy in `current` on a timer, and immediately when it changes.
pub(super) async fn monitor_front_proxy(
    upstream: Upstream,
    mut current: watch::Receiver<Option<Arc<FrontProxy>>>,
) {
    let client = Client::new(&upstream);
    let mut has_warned = false;
    loop {
        let front = current.borrow_and_update().clone();
        let mut pause = INTERVAL;
        if let Some(front) = front {
            let (result, trusted) = tokio::join!(front.check(&upstream), read_trusted_headers(&client));
            if result.is_err() {
                pause = SHORT_INTERVAL;
            }
            match trusted {
                Ok(trusted) => front.trusted_headers.replace(trusted),
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    front.trusted_headers.replace(TrustedHeaders::Unknown);
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "only the headers that Kubernetes' own clients send are passed on");
                    }
                }
                Err(error) => {
                    debug!(%error, "cannot read which headers the apiserver trusts");
                    pause = SHORT_INTERVAL;
                }
            }
        }
        if let Ok(Err(_closed)) = timeout(pause, current.changed()).await {
            return;
        }
    }
}

async fn read_trusted_headers(client: &Client) -> Result<TrustedHeaders, ApiError> {
    let (namespace, name) = REQUEST_HEADER_SETTINGS;
    let settings = Api::new(client, CONFIG_MAPS, Some(namespace)).get(name).await?;
    let fields: Value = settings.and_then(|settings| settings.fields()).unwrap_or_default();
    Ok(TrustedHeaders::decode(&fields["data"]))
}
