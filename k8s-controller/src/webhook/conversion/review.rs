//! From the body of a `ConversionReview` to that of its answer.

use kube_client::core::{Status, redact};
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::Conversion;
use crate::webhook::service::{Answer, Outcome, Refusal, abridged};

/// The API server stores no object of more than 3 MiB.
const MAX_OBJECT_BYTES: usize = 4 << 20;

/// Unlike `ConversionReview`, these hold the objects as text. Only one at a time is a tree of values, which takes many
/// times the memory.
#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    #[serde(borrow)]
    objects: Vec<ObjectText<'a>>,
}

#[derive(Deserialize)]
#[serde(try_from = "&'a RawValue", bound(deserialize = "'de: 'a"))]
struct ObjectText<'a>(&'a RawValue);

impl<'a> TryFrom<&'a RawValue> for ObjectText<'a> {
    type Error = &'static str;

    /// Refusing what cannot be an object keeps the list of references smaller than the body.
    fn try_from(text: &'a RawValue) -> Result<Self, Self::Error> {
        if text.get().len() < r#"{"apiVersion":"a/b"}"#.len() {
            Err("it is no object")
        } else {
            Ok(Self(text))
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AnsweredReview {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

/// A [`Conversion`] of any kind.
pub(in crate::webhook) trait Converter: Send + Sync {
    fn answer(&self, body: &[u8]) -> Result<Answer, Refusal>;

    fn max_request_bytes(&self) -> usize;
}

impl<Hub> Converter for Conversion<Hub> {
    fn answer(&self, body: &[u8]) -> Result<Answer, Refusal> {
        let Review { request: Request { uid, desired_api_version, objects } } = redact::from_slice(body)
            .map_err(|mismatch| Refusal::malformed(format!("the body is no ConversionReview: {mismatch}")))?;
        let converted =
            objects.iter().map(|object| self.convert_text(object.0, &desired_api_version)).collect();
        let (outcome, result, converted_objects) = match converted {
            Ok(objects) => (Outcome::Converted, Status::success(), objects),
            Err(message) => {
                let message = abridged(&message);
                tracing::warn!(error = message, "a conversion failed");
                (Outcome::Failed, Status::failure(message, "ConversionFailed"), Vec::new())
            }
        };
        let response = Response { uid, result, converted_objects };
        Answer::new(
            outcome,
            &AnsweredReview { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response },
        )
    }

    fn max_request_bytes(&self) -> usize {
        self.max_request_bytes
    }
}

impl<Hub> Conversion<Hub> {
    /// The error names the object, since one is enough to fail a list of thousands.
    fn convert_text(&self, object: &RawValue, desired: &str) -> Result<Box<RawValue>, String> {
        if object.get().len() > MAX_OBJECT_BYTES {
            return Err(format!("an object exceeds the limit of {MAX_OBJECT_BYTES} bytes"));
        }
        let object: Value =
            serde_json::from_str(object.get()).map_err(|error| format!("cannot read an object: {error}"))?;
        let names = ["namespace", "name"].into_iter().filter_map(|field| object["metadata"][field].as_str());
        let name = names.collect::<Vec<_>>().join("/");
        let failed = |cause: &dyn std::error::Error| format!("cannot convert {name} to {desired}: {cause}");
        let converted = self.convert(object, desired).map_err(|failure| failed(&failure))?;
        to_raw_value(&converted).map_err(|error| failed(&error))
    }
}
