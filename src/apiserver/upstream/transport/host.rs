//! Adapting a request's path and `Host`, and a response's redirect, to the apiserver's address.

use http::{
    HeaderMap, HeaderValue, header,
    uri::{Authority, PathAndQuery},
};
use percent_encoding::percent_decode_str;

use super::error::SendError;
use crate::net::outbound::Endpoint;

/// Returns the `Host` to send, which is the caller's if the endpoint is a plain apiserver. A server with a
/// DNS name or a path prefix may route by `Host`, and a caller must not choose where the proxy's credential
/// goes, so such a server receives its own name.
pub(super) fn to_send(endpoint: &Endpoint, callers: Option<&Authority>) -> HeaderValue {
    let callers =
        callers.filter(|_| endpoint.is_plain_apiserver()).and_then(|host| host.as_str().try_into().ok());
    callers.unwrap_or_else(|| endpoint.host_header.clone())
}

/// Rewrites a redirect to the apiserver's own address so that it points at the proxy.
pub(super) fn keep_redirect_here(endpoint: &Endpoint, callers: &Authority, headers: &mut HeaderMap) {
    let location = headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
    let path = location.and_then(|location| location.strip_prefix(&format!("{endpoint}/")));
    if let Some(Ok(here)) = path.map(|path| format!("https://{callers}/{path}").try_into()) {
        headers.insert(header::LOCATION, here);
    }
}

pub(super) fn under_prefix(prefix: &str, path: &PathAndQuery) -> Result<PathAndQuery, SendError> {
    if prefix.is_empty() {
        return Ok(path.clone());
    }
    // Behind Rancher, `..` would lead to the prefix of another cluster.
    if percent_decode_str(path.path()).decode_utf8_lossy().split('/').any(|segment| segment == "..") {
        return Err(SendError::Path);
    }
    format!("{prefix}{path}").try_into().map_err(|_| SendError::Path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::tls::client::Trust;

    #[test]
    fn a_server_that_may_route_by_host_keeps_its_own_and_has_its_redirects_turned() {
        let callers = Authority::from_static("ace.example.com:8443");
        for (server, name, sent) in [
            ("https://10.0.0.1:6443", None, "ace.example.com:8443"),
            ("https://[fd00::1]", None, "ace.example.com:8443"),
            ("https://kubernetes.default.svc", None, "ace.example.com:8443"),
            ("https://10.0.0.1", Some("api.example.com"), "10.0.0.1"),
            ("https://10.0.0.1/k8s/clusters/c-1", None, "10.0.0.1"),
            ("https://api.example.com", None, "api.example.com"),
        ] {
            let endpoint = Endpoint::new(server, name, None, Trust::Anyone).unwrap();
            assert_eq!(to_send(&endpoint, Some(&callers)), sent, "{server}");
            for (location, expected) in
                [("/api/x?y", "https://ace.example.com:8443/api/x?y"), ("0/x", &format!("{server}0/x"))]
            {
                let mut headers = HeaderMap::from_iter([(
                    header::LOCATION,
                    format!("{server}{location}").parse().unwrap(),
                )]);
                keep_redirect_here(&endpoint, &callers, &mut headers);
                assert_eq!(headers[header::LOCATION], expected);
            }
        }
    }

    #[test]
    fn a_path_cannot_climb_out_of_the_servers_prefix() {
        let joined = |path| under_prefix("/k8s/clusters/a", &PathAndQuery::from_static(path)).ok();
        assert_eq!(joined("/api?x=../y").unwrap(), "/k8s/clusters/a/api?x=../y");
        assert_eq!([joined("/../b/api"), joined("/%2e%2E/b"), joined("/x/..%2f..%2fb")], [None, None, None]);
    }
}
