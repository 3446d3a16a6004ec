//! The forms of an answer that a request asks for.

use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, ACCEPT_ENCODING},
};

const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf,application/json";

/// What a request is answered with.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Object,
    Watch,
    List,
    ObjectOrStatus,
    ListOrStatus,
}

impl Shape {
    pub(super) fn ask_for(self, headers: &mut HeaderMap, metadata_only: bool, reads_protobuf: bool) {
        if metadata_only {
            headers.insert(ACCEPT, HeaderValue::from_static(self.accept_metadata(reads_protobuf)));
        } else if reads_protobuf && matches!(self, Self::Object | Self::Watch | Self::List) {
            headers.insert(ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
        }
        // One object is at most about a megabyte. To compress and inflate that takes longer than a cluster's network does.
        if matches!(self, Self::Object | Self::ObjectOrStatus) {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    /// Metadata as protobuf, else as JSON, else whole objects. The server ends a watch that asks for a list at once.
    fn accept_metadata(self, reads_protobuf: bool) -> &'static str {
        macro_rules! accept {
            ($kind:literal: $($format:literal),+) => {
                concat!($("application/", $format, ";as=", $kind, ";g=meta.k8s.io;v=v1,",)+ "application/json")
            };
        }
        match self {
            Self::Object | Self::Watch if reads_protobuf => {
                accept!("PartialObjectMetadata": "vnd.kubernetes.protobuf", "json")
            }
            Self::List if reads_protobuf => {
                accept!("PartialObjectMetadataList": "vnd.kubernetes.protobuf", "json")
            }
            Self::Object | Self::Watch | Self::ObjectOrStatus => accept!("PartialObjectMetadata": "json"),
            Self::List | Self::ListOrStatus => accept!("PartialObjectMetadataList": "json"),
        }
    }
}
