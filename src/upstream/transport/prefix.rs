//! A server's address may have a path, as behind Rancher.

use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

use super::error::SendError;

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

    #[test]
    fn a_path_cannot_climb_out_of_the_servers_prefix() {
        let joined = |path| under_prefix("/k8s/clusters/a", &PathAndQuery::from_static(path)).ok();
        assert_eq!(joined("/api?x=../y").unwrap(), "/k8s/clusters/a/api?x=../y");
        assert_eq!([joined("/../b/api"), joined("/%2e%2E/b"), joined("/x/..%2f..%2fb")], [None, None, None]);
    }
}
