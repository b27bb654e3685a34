//! Checks the codec against `amq-protocol`, an independent one, and against damaged input.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::types::{AMQPValue, DecimalValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::message::{Properties, Table, Value};

/// Turns random numbers and text into fields.
pub(super) struct Source<'a> {
    numbers: std::iter::Cycle<std::slice::Iter<'a, u64>>,
    text: &'a [u8],
}

impl<'a> Source<'a> {
    fn new(numbers: &'a [u64], text: &'a str) -> Self {
        Self {
            numbers: numbers.iter().cycle(),
            text: text.as_bytes(),
        }
    }

    pub fn bit(&mut self) -> bool {
        self.u64() & 1 == 1
    }

    pub fn u8(&mut self) -> u8 {
        self.u64() as u8
    }

    pub fn u16(&mut self) -> u16 {
        self.u64() as u16
    }

    pub fn u32(&mut self) -> u32 {
        self.u64() as u32
    }

    pub fn u64(&mut self) -> u64 {
        *self.numbers.next().unwrap()
    }

    pub fn short_string(&mut self) -> &'a [u8] {
        &self.text[usize::from(self.u8()) % (self.text.len() + 1)..]
    }

    pub fn long_string(&mut self) -> &'a [u8] {
        self.short_string()
    }

    /// Names are in order, because the oracle sorts them.
    pub fn table(&mut self) -> Table {
        let text = Value::String(self.long_string().into());
        Table::from_iter([
            ("a", Value::U32(self.u32())),
            ("b", Value::Array(vec![text])),
        ])
    }

    fn maybe<T>(&mut self, draw: fn(&mut Self) -> T) -> Option<T> {
        self.bit().then(|| draw(self))
    }
}

fn method_frame(method: &Method) -> Vec<u8> {
    let mut wire = Vec::new();
    method.write_frame(u16::from(method.id().0 != 10), &mut wire);
    wire
}

fn header_frame(properties: Properties) -> Vec<u8> {
    let (mut encoded, mut wire) = (Vec::new(), Vec::new());
    properties.encode(&mut encoded);

    ContentHeader {
        class: BASIC_CLASS,
        body_size: 1 << 40,
        properties: &encoded,
    }
    .write_frame(1, &mut wire);
    wire
}

fn payload(wire: &[u8]) -> &[u8] {
    Frame::parse(wire, wire.len()).unwrap().unwrap().0.payload
}

fn oracle_read(wire: &[u8]) -> AMQPFrame {
    parse_frame(wire).unwrap().1
}

fn oracle_write(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new()))
        .unwrap()
        .write
}

/// The flags of a method by name, taken from its `Debug` text.
fn flags(method: &impl std::fmt::Debug) -> Vec<String> {
    format!("{method:?}")
        .replace("nowait", "no_wait")
        .split([',', '{', '}'])
        .map(|field| field.trim().to_owned())
        .filter(|field| field.ends_with(": true") || field.ends_with(": false"))
        .collect()
}

fn numbers() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(any::<u64>(), 61)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_method_survives_encoding(numbers in numbers(), text in "[ -~]{0,255}") {
        for method in Method::samples(&mut Source::new(&numbers, &text)) {
            let wire = method_frame(&method);
            prop_assert_eq!(Method::decode(payload(&wire)), Ok(method));
        }
    }

    #[test]
    fn oracle_reads_and_writes_every_method_alike(numbers in numbers(), text in "[a-z]{0,255}") {
        for mut method in Method::samples(&mut Source::new(&numbers, &text)) {
            // The oracle has constants in place of these fields.
            match &mut method {
                Method::BasicQos { prefetch_size, .. } => *prefetch_size = 0,
                Method::AccessRequestOk { ticket } => *ticket = 1,
                _ => {}
            }

            let wire = method_frame(&method);
            let theirs = oracle_read(&wire);
            let AMQPFrame::Method(_, class) = &theirs else { panic!("{theirs:?}") };

            prop_assert_eq!(flags(class), flags(&method));
            prop_assert_eq!(oracle_write(&theirs), wire, "{}", method.name());
        }
    }

    #[test]
    fn oracle_reads_and_writes_properties_alike(numbers in numbers(), text in "[a-z]{0,255}") {
        let source = &mut Source::new(&numbers, &text);
        let headers = source.maybe(Source::table).map(|table| table.to_vec());
        let properties = Properties {
            content_type: source.maybe(Source::short_string),
            content_encoding: source.maybe(Source::short_string),
            headers: headers.as_deref(),
            delivery_mode: source.maybe(Source::u8),
            priority: source.maybe(Source::u8),
            correlation_id: source.maybe(Source::short_string),
            reply_to: source.maybe(Source::short_string),
            expiration: source.maybe(Source::short_string),
            message_id: source.maybe(Source::short_string),
            timestamp: source.maybe(Source::u64),
            kind: source.maybe(Source::short_string),
            user_id: source.maybe(Source::short_string),
            app_id: source.maybe(Source::short_string),
            cluster_id: source.maybe(Source::short_string),
        };

        let wire = header_frame(properties);
        prop_assert_eq!(&oracle_write(&oracle_read(&wire)), &wire);

        let header = ContentHeader::decode(payload(&wire)).unwrap();
        prop_assert_eq!((header.class, header.body_size), (BASIC_CLASS, 1 << 40));
        prop_assert_eq!(Properties::parse(header.properties), Ok(properties));

        for length in 0..header.properties.len() {
            prop_assert!(Properties::parse(&header.properties[..length]).is_err());
        }
    }

    #[test]
    fn method_of_any_other_length_is_refused(numbers in numbers(), text in "[a-z]{0,9}") {
        for method in Method::samples(&mut Source::new(&numbers, &text)) {
            let longer = [payload(&method_frame(&method)), &[0]].concat();

            for length in (0..=longer.len()).filter(|&length| length != longer.len() - 1) {
                prop_assert!(Method::decode(&longer[..length]).is_err());
            }
        }
    }

    #[test]
    fn damaged_method_never_panics(numbers in numbers(), text in "[a-z]{0,9}", byte: u8) {
        for method in Method::samples(&mut Source::new(&numbers, &text)) {
            let wire = method_frame(&method);

            for index in 0..wire.len() {
                let mut damaged = wire.clone();
                damaged[index] = byte;

                if let Ok(Some((frame, _))) = Frame::parse(&damaged, 4096) {
                    Method::decode(frame.payload).ok();
                }
            }
        }
    }
}

#[test]
fn oracle_reads_every_value_type_alike() {
    let pairs = [
        (Value::Bool(true), AMQPValue::Boolean(true)),
        (Value::I8(-1), AMQPValue::ShortShortInt(-1)),
        (Value::U8(1), AMQPValue::ShortShortUInt(1)),
        (Value::I16(-2), AMQPValue::ShortInt(-2)),
        (Value::U16(2), AMQPValue::ShortUInt(2)),
        (Value::I32(-3), AMQPValue::LongInt(-3)),
        (Value::U32(3), AMQPValue::LongUInt(3)),
        (Value::I64(-4), AMQPValue::LongLongInt(-4)),
        (Value::F32(0.5), AMQPValue::Float(0.5)),
        (Value::F64(0.25), AMQPValue::Double(0.25)),
        (
            Value::Decimal {
                scale: 1,
                digits: 5,
            },
            AMQPValue::DecimalValue(DecimalValue { scale: 1, value: 5 }),
        ),
        (Value::Timestamp(6), AMQPValue::Timestamp(6)),
        (Value::from("s"), AMQPValue::LongString("s".into())),
        (Value::Bytes(vec![7]), AMQPValue::ByteArray(vec![7].into())),
        (
            Value::Array(Vec::new()),
            AMQPValue::FieldArray(Default::default()),
        ),
        (
            Value::Table(Table::default()),
            AMQPValue::FieldTable(Default::default()),
        ),
        (Value::Void, AMQPValue::Void),
    ];

    for (ours, theirs) in pairs {
        let headers = Table::from_iter([("v", ours)]).to_vec();
        let wire = header_frame(Properties {
            headers: Some(&headers),
            ..Properties::default()
        });

        let AMQPFrame::Header(_, header) = oracle_read(&wire) else {
            panic!("not a header")
        };
        assert_eq!(
            header.properties.headers().as_ref().unwrap().inner()["v"],
            theirs
        );
    }
}

#[test]
fn unknown_method_is_reported_with_its_ids() {
    assert_eq!(
        Method::decode(&[0, 60, 0, 99]),
        Err(MethodError::Unknown {
            class: 60,
            method: 99
        })
    );
}

#[test]
fn overlong_short_string_is_cut_to_fit() {
    let reason = "é".repeat(200);
    let wire = method_frame(&Method::ConnectionBlocked {
        reason: reason.as_bytes(),
    });

    let expected = Method::ConnectionBlocked {
        reason: &reason.as_bytes()[..254],
    };
    assert_eq!(Method::decode(payload(&wire)), Ok(expected));
}
