//! What the API server sends to a CRD's conversion webhook, and what it expects back.
//!
//! These are the messages alone. The feature `webhook` of `k8s-controller` has a server for them.
//!
//! ```
//! use kube_core::{
//!     Status,
//!     conversion::{ConversionRequest, ConversionResponse, ConversionReview},
//! };
//!
//! fn answer(review: ConversionReview) -> ConversionReview {
//!     let mut request = match ConversionRequest::from_review(review) {
//!         Ok(request) => request,
//!         Err(error) => return ConversionResponse::invalid(Status::failure(&error.to_string(), "")).into_review(),
//!     };
//!     let mut objects = std::mem::take(&mut request.objects);
//!     for object in &mut objects {
//!         object["apiVersion"] = request.desired_api_version.clone().into();
//!     }
//!     ConversionResponse::for_request(request).success(objects).into_review()
//! }
//! ```

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Status, TypeMeta, nullable::null_as_default};

const KIND: &str = "ConversionReview";
const API_VERSION: &str = "apiextensions.k8s.io/v1";

/// The body of a webhook's request, and of its response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversionReview {
    /// The review's own type. A response must repeat that of its request.
    #[serde(flatten)]
    pub types: TypeMeta,
    /// Set by the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<ConversionRequest>,
    /// Set by the webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ConversionResponse>,
}

/// The review holds no request.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the ConversionReview holds no request")]
pub struct ConvertConversionReviewError;

/// Objects that the server wants in another version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversionRequest {
    /// The type of the review that held the request.
    #[serde(skip)]
    pub types: Option<TypeMeta>,
    /// Identifies this call. The response must repeat it.
    pub uid: String,
    /// The group and version to convert to.
    #[serde(rename = "desiredAPIVersion")]
    pub desired_api_version: String,
    /// The objects, which may be in different versions.
    #[serde(default, deserialize_with = "null_as_default")]
    pub objects: Vec<Value>,
}

impl ConversionRequest {
    /// Takes the request out of a review.
    pub fn from_review(review: ConversionReview) -> Result<Self, ConvertConversionReviewError> {
        let request = review.request.ok_or(ConvertConversionReviewError)?;
        Ok(Self { types: Some(review.types), ..request })
    }
}

impl TryFrom<ConversionReview> for ConversionRequest {
    type Error = ConvertConversionReviewError;

    fn try_from(review: ConversionReview) -> Result<Self, Self::Error> {
        Self::from_review(review)
    }
}

/// The converted objects, or why there are none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConversionResponse {
    /// The type of the review that will hold the response.
    #[serde(skip)]
    pub types: Option<TypeMeta>,
    /// The request's `uid`.
    pub uid: String,
    /// Success, or a failure whose message reaches the user.
    pub result: Status,
    /// The objects in the request's order. Of their metadata, only labels and annotations may have changed.
    #[serde(default, deserialize_with = "null_as_default")]
    pub converted_objects: Vec<Value>,
}

impl ConversionResponse {
    /// A response that [`success`](Self::success) or [`failure`](Self::failure) has to complete.
    pub fn for_request(request: ConversionRequest) -> Self {
        Self {
            types: request.types,
            uid: request.uid,
            result: Status::default(),
            converted_objects: Vec::new(),
        }
    }

    /// All objects were converted.
    #[must_use]
    pub fn success(self, converted_objects: Vec<Value>) -> Self {
        Self { result: Status::success(), converted_objects, ..self }
    }

    /// Some object could not be converted, which fails the user's whole request.
    #[must_use]
    pub fn failure(self, status: Status) -> Self {
        Self { result: status, converted_objects: Vec::new(), ..self }
    }

    /// The answer to a body that is no request.
    pub fn invalid(status: Status) -> Self {
        Self { types: None, uid: String::new(), result: status, converted_objects: Vec::new() }
    }

    /// The body to send.
    pub fn into_review(self) -> ConversionReview {
        let current = || TypeMeta { api_version: API_VERSION.to_owned(), kind: KIND.to_owned() };
        ConversionReview {
            types: self.types.clone().unwrap_or_else(current),
            request: None,
            response: Some(self),
        }
    }
}

impl From<ConversionRequest> for ConversionResponse {
    fn from(request: ConversionRequest) -> Self {
        Self::for_request(request)
    }
}

impl From<ConversionResponse> for ConversionReview {
    fn from(response: ConversionResponse) -> Self {
        response.into_review()
    }
}
