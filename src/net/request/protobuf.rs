//! The envelope of an object in Kubernetes' protobuf encoding.

use prost::Message;

/// The bytes that come before an [`Unknown`].
pub const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// A `runtime.Unknown`, which holds one encoded object.
#[derive(Message)]
pub struct Unknown {
    #[prost(message, optional, tag = "1")]
    pub type_meta: Option<TypeMeta>,
    #[prost(bytes = "vec", tag = "2")]
    pub raw: Vec<u8>,
}

#[derive(Message)]
pub struct TypeMeta {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
}
