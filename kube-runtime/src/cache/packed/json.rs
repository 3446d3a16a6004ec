//! Encodes an object, and makes sure that it comes back.

use std::{
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
};

use kube_client::{Resource, core::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::ser::{CompactFormatter, Formatter};

use super::{fingerprint, lifted::without_lifted};

/// Somewhat less than the nesting at which serde_json refuses to read.
const SAFE_DEPTH: usize = 100;

/// Why an object is not packed. None holds the object's data, since it is logged.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unpackable {
    #[error("it does not serialize as JSON")]
    Unwritable,
    #[error("its own JSON does not deserialize")]
    Unreadable,
    #[error("its own JSON deserializes to another value")]
    Altered,
    #[error("its name, UID, version or labels are none that a server would accept")]
    Unusual,
    #[error("its `Serialize` or `Deserialize` panicked")]
    Panicked,
}

pub(super) fn encode<K>(object: &mut K, json: &mut Vec<u8>) -> Result<(), Unpackable>
where
    K: Resource + Serialize + DeserializeOwned,
{
    with_stored_form(object, |object| write(object, json))
}

/// Writes the same JSON as [`encode`], without making sure that it comes back.
pub(super) fn encode_unchecked<K: Resource + Serialize>(
    object: &mut K,
    json: &mut Vec<u8>,
) -> Result<(), Unpackable> {
    with_stored_form(object, |object| {
        serde_json::to_writer(&mut *json, object).map_err(|_| Unpackable::Unwritable)
    })
}

/// Runs `write` on as much of the object as its JSON is to hold.
fn with_stored_form<K: Resource>(
    object: &mut K,
    mut write: impl FnMut(&K) -> Result<(), Unpackable>,
) -> Result<(), Unpackable> {
    let mut attempt =
        |object: &K| catch_unwind(AssertUnwindSafe(|| write(object))).unwrap_or(Err(Unpackable::Panicked));
    // Only a type that vouches for itself can do without its name and labels. Any other's `Deserialize` may derive
    // something from them.
    if object.survives_json() == Some(true) { without_lifted(object, attempt) } else { attempt(object) }
}

/// Reads the JSON back and compares, unless the type vouches for itself and the JSON holds nothing doubtful.
fn write<K>(object: &K, json: &mut Vec<u8>) -> Result<(), Unpackable>
where
    K: Resource + Serialize + DeserializeOwned,
{
    let mut tracker = DoubtTracker::default();
    let mut serializer = serde_json::Serializer::with_formatter(&mut *json, &mut tracker);
    object.serialize(&mut serializer).map_err(|_| Unpackable::Unwritable)?;
    match object.survives_json() {
        Some(false) => Err(Unpackable::Altered),
        Some(true) if !tracker.doubtful && has_plain_times(object.meta()) => Ok(()),
        _ => {
            let copy: K = decode(json).ok_or(Unpackable::Unreadable)?;
            let same = copy.meta() == object.meta() && fingerprint::agree(object, &copy);
            if same { Ok(()) } else { Err(Unpackable::Altered) }
        }
    }
}

pub(super) fn decode<K: DeserializeOwned>(json: &[u8]) -> Option<K> {
    // Checking the whole at once is faster than serde_json's check of each string.
    serde_json::from_str(str::from_utf8(json).ok()?).ok()
}

/// A `Time` is written in whole seconds, and with a year of four digits.
fn has_plain_times(meta: &ObjectMeta) -> bool {
    let managed = meta.managed_fields.iter().flatten().map(|entry| &entry.time);
    let mut times = [&meta.creation_timestamp, &meta.deletion_timestamp].into_iter().chain(managed).flatten();
    times.all(|time| time.0.subsec_nanosecond() == 0 && time.0.as_second() >= 0)
}

/// Writes compact JSON, and notes what may not be read back the same: a float can be off in its last digit, a null
/// can stand for NaN or `Some(Null)`, and deep nesting is refused.
#[derive(Default)]
struct DoubtTracker {
    depth: usize,
    doubtful: bool,
}

macro_rules! watch_for {
    ($($method:ident($($value:ident: $type:ty)?) => |$this:ident| $note:expr;)+) => {$(
        #[inline]
        fn $method<W: ?Sized + Write>(&mut self, writer: &mut W $(, $value: $type)?) -> io::Result<()> {
            let $this = &mut **self;
            $note;
            CompactFormatter.$method(writer $(, $value)?)
        }
    )+};
}

impl DoubtTracker {
    fn descend(&mut self) {
        self.depth += 1;
        self.doubtful |= self.depth > SAFE_DEPTH;
    }
}

impl Formatter for &mut DoubtTracker {
    watch_for! {
        write_null() => |this| this.doubtful = true;
        write_f32(value: f32) => |this| this.doubtful = true;
        write_f64(value: f64) => |this| this.doubtful = true;
        begin_array() => |this| this.descend();
        begin_object() => |this| this.descend();
        end_array() => |this| this.depth -= 1;
        end_object() => |this| this.depth -= 1;
    }
}
