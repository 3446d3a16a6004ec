//! What the check reads in the body of a write. Go's clients send built-in kinds as protobuf.

use http::Method;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::Value;

const PROTOBUF_MAGIC: &[u8] = b"k8s\0";
// The field numbers that lead from the envelope to each string.
const NAME: [u32; 3] = [2, 1, 1];
const GENERATE_NAME: [u32; 3] = [2, 1, 2];
const RESOURCE_VERSION: [u32; 3] = [2, 1, 6];
const PRECONDITION_VERSION: [u32; 3] = [2, 2, 2];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Payload {
    /// The object's name, or else its `generateName`.
    pub(super) name: Option<String>,
    pub(super) names_a_version: bool,
}

impl Payload {
    /// The body may be an object, a merge patch, a JSON patch or the options of a delete.
    pub(super) fn read(method: &Method, body: &[u8]) -> Self {
        match body.strip_prefix(PROTOBUF_MAGIC) {
            Some(envelope) => Self::from_protobuf(method, envelope),
            None => Self::from_json(&serde_json::from_slice(body).unwrap_or_default()),
        }
    }

    fn from_json(body: &Value) -> Self {
        let metadata = &body["metadata"];
        let names_a_version = match body.as_array() {
            Some(operations) => operations.iter().any(|it| it["path"] == "/metadata/resourceVersion"),
            None => [metadata, &body["preconditions"]].iter().any(|part| part["resourceVersion"].is_string()),
        };
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str());
        Self { name: name.map(str::to_owned), names_a_version }
    }

    fn from_protobuf(method: &Method, envelope: &[u8]) -> Self {
        // Go writes an unset string as an empty one.
        let string_at = |path: [u32; 3]| {
            let bytes = path.into_iter().try_fold(envelope, field).filter(|bytes| !bytes.is_empty())?;
            Some(String::from_utf8_lossy(bytes).into_owned())
        };
        let version = if method == Method::DELETE { PRECONDITION_VERSION } else { RESOURCE_VERSION };
        Self {
            name: string_at(NAME).or_else(|| string_at(GENERATE_NAME)),
            names_a_version: string_at(version).is_some(),
        }
    }
}

/// The content of a string or message in `message`. Kubernetes' messages have only those and integers.
fn field(mut message: &[u8], wanted: u32) -> Option<&[u8]> {
    loop {
        let (number, wire_type) = decode_key(&mut message).ok()?;
        let value_or_length = decode_varint(&mut message).ok()?;
        if wire_type == WireType::LengthDelimited {
            let content = message.split_off(..usize::try_from(value_or_length).ok()?)?;
            if number == wanted {
                return Some(content);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delimited(number: u8, content: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, content.len() as u8], content].concat()
    }

    fn read(method: Method, message: &[u8]) -> (Option<String>, bool) {
        let body = [PROTOBUF_MAGIC, &delimited(1, b"type"), &delimited(2, message)].concat();
        let payload = Payload::read(&method, &body);
        (payload.name, payload.names_a_version)
    }

    #[test]
    fn protobuf_gives_the_name_and_the_precondition() {
        let metadata = |name: &[u8], version: &[u8]| {
            delimited(1, &[delimited(1, name), delimited(2, b"job-"), delimited(6, version)].concat())
        };
        assert_eq!(read(Method::POST, &metadata(b"", b"")), (Some("job-".into()), false));
        assert_eq!(read(Method::PUT, &metadata(b"job-a", b"7")), (Some("job-a".into()), true));

        let grace_period = vec![1 << 3, 30];
        let options = [grace_period.clone(), delimited(2, &delimited(2, b"7"))].concat();
        assert_eq!(read(Method::DELETE, &options), (None, true));
        assert_eq!(read(Method::DELETE, &grace_period), (None, false));
        assert_eq!(read(Method::POST, &[1 << 3 | 2, 100]), (None, false));
    }
}
