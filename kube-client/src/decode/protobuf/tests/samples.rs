//! Random objects of any kind in the table, written as Go would write them in each format.

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::decode::{
    protobuf::schema::{Form, Kind, Message as Schema, Type},
    tests::wire::Message,
};

/// The JSON has no member that is null.
pub(super) fn sample(kind: &Kind, seed: u64) -> (Vec<u8>, Value) {
    let (protobuf, members) = Sampler(Rng::with_seed(seed)).message(kind.message, 0);
    (protobuf.0, members.into())
}

enum Wire {
    Number(i64),
    Bytes(Vec<u8>),
}

impl Wire {
    fn add_to(self, message: Message, number: u8) -> Message {
        match self {
            Self::Number(value) => message.int(number.into(), Some(value)),
            Self::Bytes(bytes) => message.with(number.into(), bytes),
        }
    }
}

struct Sampler(Rng);

impl Sampler {
    fn message(&mut self, schema: &Schema, depth: u32) -> (Message, Map<String, Value>) {
        let (mut message, mut members) = (Message::default(), Map::new());
        for field in schema.fields {
            let is_filled = depth == 0 || field.form == Form::Required || self.0.u32(..=depth.min(3)) == 0;
            let mut values = Vec::new();
            for _ in 0..if matches!(field.form, Form::List | Form::Map) { self.0.u32(1..3) } else { 1 } {
                values.extend(is_filled.then(|| self.value(field.value, depth)));
            }
            let mut member = Value::Null;
            for (index, (mut wire, json)) in values.into_iter().enumerate() {
                match field.form {
                    Form::OmitZero if [json!(0), json!(false), json!("")].contains(&json) => {}
                    Form::Single | Form::Required | Form::OmitZero => member = json,
                    Form::Inline => members.extend(json.as_object().unwrap().clone()),
                    Form::List => {
                        member = [member.as_array().cloned().unwrap_or_default(), vec![json]].concat().into();
                    }
                    Form::Map => {
                        let key = format!("{}{index}", self.text());
                        wire = Wire::Bytes(wire.add_to(Message::default().with(1, &key), 2).0);
                        member[key] = json;
                    }
                }
                message = wire.add_to(message, field.number);
            }
            if !member.is_null() {
                members.insert(field.name.into(), member);
            } else if matches!((field.form, field.value), (Form::Single, Type::Time | Type::Json)) {
                message = message.with(field.number.into(), "");
            }
        }
        (message, members)
    }

    fn text(&mut self) -> &'static str {
        self.0.choice(["", "a", "é\"\\", "some/longer.text-0123456789"]).unwrap()
    }

    fn value(&mut self, of: Type, depth: u32) -> (Wire, Value) {
        let text = self.text();
        let int32 = i64::from(self.0.choice([0, 1, 200, 70_000, -1, i32::MIN, i32::MAX]).unwrap());
        let second = self.0.choice([0, -1, 1_790_000_000]).unwrap();
        let nested = |message: Message, json| (Wire::Bytes(message.0), json);
        let empty = Message::default();
        match of {
            Type::Text => (Wire::Bytes(text.into()), json!(text)),
            Type::Bytes => (Wire::Bytes(text.into()), json!(STANDARD.encode(text))),
            Type::Bool => (Wire::Number(int32 & 1), json!(int32 & 1 == 1)),
            Type::Int32 => (Wire::Number(int32), json!(int32)),
            Type::Int64 => (Wire::Number(int32 << 32), json!(int32 << 32)),
            Type::Quantity => nested(empty.with(1, format!("{int32}Mi")), json!(format!("{int32}Mi"))),
            Type::IntOrString if self.0.bool() => {
                nested(empty.int(1, Some(0)).int(2, Some(int32)).with(3, ""), json!(int32))
            }
            Type::IntOrString => nested(empty.int(1, Some(1)).int(2, Some(0)).with(3, text), json!(text)),
            Type::Time | Type::MicroTime => {
                let nanoseconds = if matches!(of, Type::MicroTime) { self.0.i32(0..3) * 123_000 } else { 0 };
                let time = Timestamp::new(second, nanoseconds).unwrap();
                nested(empty.int(1, Some(second)).int(2, Some(nanoseconds)), json!(time.to_string()))
            }
            Type::Json => {
                let json = json!({ text: [int32, 0.5, null, {}] });
                nested(empty.with(1, json.to_string()), json)
            }
            Type::TextList => nested(empty.with(1, text).with(1, "b"), json!([text, "b"])),
            Type::Nested(schema) => {
                let (message, members) = self.message(schema, depth + 1);
                nested(message, members.into())
            }
        }
    }
}
