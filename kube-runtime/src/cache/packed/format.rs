//! What the records of one store hold before they are compressed.

use kube_client::api::KeptDecoder;

use super::json::Unpackable;

pub(super) type Encode<K> = fn(&mut K, &mut Vec<u8>) -> Result<(), Unpackable>;

pub(super) enum Format<K> {
    /// What the server sent, which only an informer has. Each record says whether that was protobuf or JSON.
    Wire(KeptDecoder<K>),
    /// The JSON that the object's own `Serialize` writes. A reflector has nothing else to go by.
    Serialized { encode: Encode<K>, encode_unchecked: Encode<K>, decode: fn(&[u8]) -> Option<K> },
}

impl<K> Clone for Format<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Format<K> {}

impl<K> Format<K> {
    pub(super) fn decode(&self, plain: &[u8]) -> Option<K> {
        match self {
            Self::Wire(decoder) => decoder.decode(plain),
            Self::Serialized { decode, .. } => decode(plain),
        }
    }
}
