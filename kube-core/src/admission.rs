//! What the API server sends to an admission webhook, and what it expects back.
//!
//! These are the messages alone. The feature `webhook` of `k8s-controller` has a server for them.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_core::{
//!     DynamicObject, ResourceExt,
//!     admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
//! };
//!
//! fn answer(review: AdmissionReview<Pod>) -> AdmissionReview<DynamicObject> {
//!     let request: AdmissionRequest<Pod> = match review.try_into() {
//!         Ok(request) => request,
//!         Err(error) => return AdmissionResponse::invalid(error).into_review(),
//!     };
//!     let response = AdmissionResponse::from(&request);
//!     match &request.object {
//!         Some(pod) if !pod.labels().contains_key("team") => response.deny("name a team").into_review(),
//!         _ => response.into_review(),
//!     }
//! }
//! ```

use std::collections::HashMap;

use k8s_openapi::{ByteString, api::authentication::v1::UserInfo, apimachinery::pkg::runtime::RawExtension};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    DynamicObject, GroupVersionKind, GroupVersionResource, Resource, Status, TypeMeta,
    nullable::null_as_default,
};

/// The `kind` of a review.
pub const META_KIND: &str = "AdmissionReview";
/// The `apiVersion` of a review.
pub const META_API_VERSION_V1: &str = "admission.k8s.io/v1";

/// The body of a webhook's request, and of its response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdmissionReview<T: Resource> {
    /// The review's own type. A response must repeat that of its request.
    #[serde(flatten)]
    pub types: TypeMeta,
    /// Set by the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<AdmissionRequest<T>>,
    /// Set by the webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<AdmissionResponse>,
}

/// The review holds no request.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the AdmissionReview holds no request")]
pub struct ConvertAdmissionReviewError;

impl<T: Resource> TryFrom<AdmissionReview<T>> for AdmissionRequest<T> {
    type Error = ConvertAdmissionReviewError;

    fn try_from(review: AdmissionReview<T>) -> Result<Self, Self::Error> {
        let request = review.request.ok_or(ConvertAdmissionReviewError)?;
        Ok(Self { types: review.types, ..request })
    }
}

/// A write that waits for the webhook's decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest<T: Resource> {
    /// The type of the review that held the request.
    #[serde(skip)]
    pub types: TypeMeta,
    /// Identifies this call, not the object. The response must repeat it.
    pub uid: String,
    /// The kind of `object`, in the version that the webhook asked for.
    pub kind: GroupVersionKind,
    /// The collection, in that version.
    pub resource: GroupVersionResource,
    /// The subresource, such as `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_resource: Option<String>,
    /// The kind in the version that the user sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_kind: Option<GroupVersionKind>,
    /// The collection that the user addressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_resource: Option<GroupVersionResource>,
    /// The subresource that the user addressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_sub_resource: Option<String>,
    /// The object's name. It is empty while the server has still to generate one.
    #[serde(default)]
    pub name: String,
    /// The object's namespace, if its kind has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// What is being done.
    pub operation: Operation,
    /// Who does it.
    pub user_info: UserInfo,
    /// The new state. A delete has none.
    pub object: Option<T>,
    /// The stored state, in an update or a delete.
    pub old_object: Option<T>,
    /// Whether nothing will be stored, so that the webhook must have no side effects either.
    #[serde(default, deserialize_with = "null_as_default")]
    pub dry_run: bool,
    /// The request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`.
    pub options: Option<RawExtension>,
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    /// Makes an object, also by an apply.
    Create,
    /// Replaces or patches one.
    Update,
    /// Deletes one.
    Delete,
    /// Opens a stream, as exec does.
    Connect,
}

/// The format of a response's patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatchType {
    /// RFC 6902, the only one that the server accepts.
    #[serde(rename = "JSONPatch")]
    JsonPatch,
}

/// A patch cannot be written as JSON.
#[derive(Debug, thiserror::Error)]
#[error("cannot serialize the patch: {0}")]
pub struct SerializePatchError(serde_json::Error);

/// A webhook's decision. Begin with `AdmissionResponse::from(&request)`, which allows the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AdmissionResponse {
    /// The type of the review that will hold the response.
    #[serde(skip)]
    pub types: TypeMeta,
    /// The request's `uid`.
    pub uid: String,
    /// Whether the write may go on.
    pub allowed: bool,
    /// What the user is told of a denial.
    #[serde(rename = "status", default)]
    pub result: Status,
    /// The JSON text of a patch, from [`with_patch`](Self::with_patch).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub patch: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<PatchType>,
    /// Entries for the server's audit log. The server puts the webhook's name before each key.
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    pub audit_annotations: HashMap<String, String>,
    /// Lines that kubectl shows to the user, whether or not the request is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
}

impl<T: Resource> From<&AdmissionRequest<T>> for AdmissionResponse {
    fn from(request: &AdmissionRequest<T>) -> Self {
        Self::allowing(request.types.clone(), request.uid.clone())
    }
}

impl AdmissionResponse {
    /// Allows the request of this `uid`, for a server that does not decode it whole.
    #[doc(hidden)]
    pub fn allowing(types: TypeMeta, uid: String) -> Self {
        Self {
            types,
            uid,
            allowed: true,
            result: Status::default(),
            patch: None,
            patch_type: None,
            audit_annotations: HashMap::new(),
            warnings: None,
        }
    }

    /// The answer to a body that is no request.
    pub fn invalid<T: ToString>(reason: T) -> Self {
        let result = Status::failure(&reason.to_string(), "InvalidRequest");
        Self { allowed: false, result, ..Self::allowing(TypeMeta::default(), String::new()) }
    }

    /// Refuses the request, with a message for the user.
    #[must_use]
    pub fn deny<T: ToString>(mut self, reason: T) -> Self {
        self.allowed = false;
        self.result.message = reason.to_string();
        self
    }

    /// Changes the object. Only a mutating webhook may.
    pub fn with_patch(mut self, patch: json_patch::Patch) -> Result<Self, SerializePatchError> {
        self.patch = Some(serde_json::to_vec(&patch).map_err(SerializePatchError)?);
        self.patch_type = Some(PatchType::JsonPatch);
        Ok(self)
    }

    /// The body to send.
    pub fn into_review(mut self) -> AdmissionReview<DynamicObject> {
        // The server needs both or neither, and a program can set only the patch.
        self.patch_type = self.patch.is_some().then_some(PatchType::JsonPatch);
        // A request that was taken out of its review by hand has no type.
        let types = if self.types == TypeMeta::default() {
            TypeMeta { api_version: META_API_VERSION_V1.to_owned(), kind: META_KIND.to_owned() }
        } else {
            self.types.clone()
        };
        AdmissionReview { types, request: None, response: Some(self) }
    }
}

fn to_base64<S: Serializer>(bytes: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    bytes.clone().map(ByteString).serialize(serializer)
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    Ok(Option::<ByteString>::deserialize(deserializer)?.map(|bytes| bytes.0))
}
