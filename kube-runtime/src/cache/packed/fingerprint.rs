//! Compares values that can only be serialized.
//!
//! Their JSON would not do: it writes NaN, `None` and `Some(None)` alike, and two equal hash maps differently.

use std::hash::{BuildHasher, Hash};

use hashbrown::DefaultHashBuilder;
use serde::{Serialize, Serializer, ser};

type Error = std::fmt::Error;

/// Whether both tell a serializer the same, in whatever order their maps and sets list their members.
pub(super) fn agree<T: Serialize>(left: &T, right: &T) -> bool {
    let hasher = DefaultHashBuilder::default();
    let [left, right] = [left, right].map(|value| value.serialize(Print(&hasher)));
    left.is_ok() && left == right
}

#[derive(Clone, Copy)]
struct Print<'a>(&'a DefaultHashBuilder);

impl<'a> Print<'a> {
    fn of(self, value: impl Hash) -> Result<u64, Error> {
        Ok(self.0.hash_one(value))
    }

    fn open(self, label: &str) -> Result<Compound<'a>, Error> {
        Ok(Compound { print: self, sum: self.of(label)?, key: 0 })
    }
}

/// Each method hashes its own name with its value, which keeps the kinds of value apart.
macro_rules! leaves {
    ($($method:ident($($name:ident: $type:ty),*) => $value:expr;)+) => {$(
        fn $method(self $(, $name: $type)*) -> Result<u64, Error> {
            self.of((stringify!($method), $value))
        }
    )+};
}

macro_rules! compounds {
    ($($associated:ident, $method:ident($($name:ident: $type:ty),*) => $label:expr;)+) => {$(
        type $associated = Compound<'a>;

        fn $method(self $(, $name: $type)*) -> Result<Compound<'a>, Error> {
            self.open($label)
        }
    )+};
}

impl<'a> Serializer for Print<'a> {
    type Ok = u64;
    type Error = Error;

    leaves! {
        serialize_bool(value: bool) => value;
        serialize_i8(value: i8) => value;
        serialize_i16(value: i16) => value;
        serialize_i32(value: i32) => value;
        serialize_i64(value: i64) => value;
        serialize_i128(value: i128) => value;
        serialize_u8(value: u8) => value;
        serialize_u16(value: u16) => value;
        serialize_u32(value: u32) => value;
        serialize_u64(value: u64) => value;
        serialize_u128(value: u128) => value;
        serialize_f32(value: f32) => value.to_bits();
        serialize_f64(value: f64) => value.to_bits();
        serialize_char(value: char) => value;
        serialize_str(value: &str) => value;
        serialize_bytes(value: &[u8]) => value;
        serialize_none() => ();
        serialize_unit() => ();
        serialize_unit_struct(name: &'static str) => name;
        serialize_unit_variant(_name: &'static str, index: u32, _variant: &'static str) => index;
    }

    compounds! {
        SerializeSeq, serialize_seq(_len: Option<usize>) => "[";
        SerializeTuple, serialize_tuple(_len: usize) => "(";
        SerializeMap, serialize_map(_len: Option<usize>) => "{";
        SerializeStruct, serialize_struct(name: &'static str, _len: usize) => name;
        SerializeTupleStruct, serialize_tuple_struct(name: &'static str, _len: usize) => name;
        SerializeTupleVariant,
            serialize_tuple_variant(_name: &'static str, _index: u32, variant: &'static str, _len: usize) => variant;
        SerializeStructVariant,
            serialize_struct_variant(_name: &'static str, _index: u32, variant: &'static str, _len: usize) => variant;
    }

    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result<u64, Error> {
        self.serialize_newtype_struct("Some", value)
    }

    fn serialize_newtype_struct<T: ?Sized + Serialize>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<u64, Error> {
        self.of((name, value.serialize(self)?))
    }

    fn serialize_newtype_variant<T: ?Sized + Serialize>(
        self,
        _name: &'static str,
        _index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<u64, Error> {
        self.serialize_newtype_struct(variant, value)
    }
}

struct Compound<'a> {
    print: Print<'a>,
    sum: u64,
    /// The print of a map's latest key, or the position in a tuple.
    key: u64,
}

impl Compound<'_> {
    fn add<T: ?Sized + Serialize>(&mut self, key: impl Hash, value: &T) -> Result<(), Error> {
        self.sum = self.sum.wrapping_add(self.print.of((key, value.serialize(self.print)?))?);
        Ok(())
    }

    fn next_position(&mut self) -> u64 {
        self.key += 1;
        self.key
    }
}

macro_rules! members {
    ($($trait:ident::$method:ident($this:ident $(, $name:ident)?) => $key:expr $(, { $extra:item })?;)+) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = u64;
            type Error = Error;

            $($extra)?

            fn $method<T: ?Sized + Serialize>(&mut $this, $($name: &'static str,)? value: &T) -> Result<(), Error> {
                let key = $key;
                $this.add(key, value)
            }

            fn end(self) -> Result<u64, Error> {
                self.print.of(self.sum)
            }
        }
    )+};
}

members! {
    SerializeSeq::serialize_element(self) => 0_u8;
    SerializeTuple::serialize_element(self) => self.next_position();
    SerializeTupleStruct::serialize_field(self) => self.next_position();
    SerializeTupleVariant::serialize_field(self) => self.next_position();
    SerializeStruct::serialize_field(self, name) => name;
    SerializeStructVariant::serialize_field(self, name) => name;
    SerializeMap::serialize_value(self) => self.key, {
        fn serialize_key<T: ?Sized + Serialize>(&mut self, key: &T) -> Result<(), Error> {
            self.key = key.serialize(self.print)?;
            Ok(())
        }
    };
}
