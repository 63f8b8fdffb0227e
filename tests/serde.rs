//! The forms in which the feature `serde` writes and reads values.

#![cfg(all(feature = "serde", feature = "replication", feature = "postgres"))]

use std::fmt::Debug;

use commitwait::postgres::Token;
use commitwait::replication::{self, AlertKind, Durability, NoVoteKind, Primary, StreamKind};
use commitwait::{Ack, Lsn, Mode, Policy, Quorum, QuorumStatus};
use serde::de::{DeserializeOwned, Error as _, Visitor};
use serde::ser::Impossible;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Error, Value, from_value, json, to_value};

#[track_caller]
fn check<T>(value: T, written: &str, also_read: Value, refused: Value)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    assert_eq!(to_value(&value).unwrap(), written);
    for form in [json!(written), also_read] {
        assert_eq!(from_value::<T>(form).unwrap(), value);
    }
    from_value::<T>(refused).unwrap_err();
}

#[test]
fn settings_are_written_as_they_print_and_read_as_people_type_them() {
    check(Lsn::new(0x1_0000_00AB), "1/AB", json!(" 1/ab\r\n"), json!("1"));
    check(Lsn::new(16), "0/10", json!(16), json!(-16));
    check(Mode::Apply, "apply", json!("Remote_Apply\n"), json!("off"));
    check(Durability::On, "on", json!(" FLUSH"), json!("maybe"));
    check(Policy::none(), "", json!(""), json!(" "));
    let policy = "ANY 1 (a) AND FIRST 1 (\"b-1\")";
    let typed = json!("any 1(a)\r\nand first 1(\"b-1\")\n");
    check(policy.parse::<Policy>().unwrap(), policy, typed, json!("a AND b"));
    let token = "7301234567890123456:0000000A:16/B374D848:1798243200123456";
    check(
        token.parse::<Token>().unwrap(),
        token,
        json!(format!("{token}\n")),
        json!("16/B374D848"),
    );

    let error = from_value::<Policy>(json!("ANY 1 (a) AND")).unwrap_err();
    assert!(error.to_string().contains("at character 14"), "{error}");
}

#[test]
fn a_quorums_status_has_the_names_of_its_fields() {
    let quorum = Quorum::new("a".parse().unwrap());
    let mut a = quorum.connect("a").unwrap();
    a.ack(Ack::flushed(16)).unwrap();
    let ack = json!({ "write": "0/10", "flush": "0/10", "apply": "0/0" });
    let standby =
        json!({ "name": "a", "ack": ack, "priority": 1, "state": "sync", "replaced": false });
    let status = json!({ "policy": "FIRST 1 (a)", "released": ack, "standbys": [standby] });
    assert_eq!(to_value(quorum.status()).unwrap(), status);
    assert_eq!(from_value::<QuorumStatus>(status).unwrap().standbys, quorum.status().standbys);
    assert_eq!(to_value(quorum.counters()).unwrap()["releases"], 1);
}

#[tokio::test]
async fn a_nodes_status_is_read_back_with_kinds_from_a_later_release() {
    let dir = tempfile::tempdir().unwrap();
    let primary = Primary::builder(&dir).policy("a".parse().unwrap()).open().await.unwrap();
    primary.create_slot("s", StreamKind::Logical).await.unwrap();
    let status = primary.status();
    let written = to_value(&status).unwrap();
    assert_eq!(written["log_id"], status.log_id.to_string());
    let words = [&written["role"], &written["slots"][0]["kind"], &written["alerts"][0]["kind"]];
    assert_eq!(words, ["primary", "logical", "too_few_voters"]);
    let read: replication::Status = from_value(written).unwrap();
    assert_eq!(format!("{read:?}"), format!("{status:?}"));

    assert_eq!(from_value::<AlertKind>(json!("new")).unwrap(), AlertKind::Other);
    assert_eq!(to_value(NoVoteKind::StartsLate).unwrap(), NoVoteKind::StartsLate.to_string());
}

#[test]
fn a_position_is_its_number_in_a_binary_format() {
    for number in [0, 0x16_B374_D848, u64::MAX] {
        assert_eq!(Lsn::new(number).serialize(Binary(0)).unwrap(), number);
        assert_eq!(Lsn::deserialize(Binary(number)).unwrap(), Lsn::new(number));
    }
}

/// A format that does not describe itself, and holds nothing but one `u64`.
struct Binary(u64);

impl<'de> Deserializer<'de> for Binary {
    type Error = Error;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.0)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("not a u64"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

macro_rules! refuse {
    ($($method:ident $(<$value:ident>)? ($($argument:ty),*) $output:ident;)*) => {$(
        fn $method $(<$value: Serialize + ?Sized>)? (
            self, $(_: $argument),*
        ) -> Result<Self::$output, Error> {
            Err(Error::custom("not a u64"))
        }
    )*};
}

impl Serializer for Binary {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Impossible<u64, Error>;
    type SerializeTuple = Impossible<u64, Error>;
    type SerializeTupleStruct = Impossible<u64, Error>;
    type SerializeTupleVariant = Impossible<u64, Error>;
    type SerializeMap = Impossible<u64, Error>;
    type SerializeStruct = Impossible<u64, Error>;
    type SerializeStructVariant = Impossible<u64, Error>;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_u64(self, number: u64) -> Result<u64, Error> {
        Ok(number)
    }

    refuse! {
        serialize_bool(bool) Ok; serialize_char(char) Ok; serialize_str(&str) Ok;
        serialize_i8(i8) Ok; serialize_i16(i16) Ok; serialize_i32(i32) Ok; serialize_i64(i64) Ok;
        serialize_u8(u8) Ok; serialize_u16(u16) Ok; serialize_u32(u32) Ok;
        serialize_f32(f32) Ok; serialize_f64(f64) Ok; serialize_bytes(&[u8]) Ok;
        serialize_none() Ok; serialize_some<T>(&T) Ok; serialize_unit() Ok;
        serialize_unit_struct(&str) Ok; serialize_unit_variant(&str, u32, &str) Ok;
        serialize_newtype_struct<T>(&str, &T) Ok;
        serialize_newtype_variant<T>(&str, u32, &str, &T) Ok;
        serialize_seq(Option<usize>) SerializeSeq; serialize_map(Option<usize>) SerializeMap;
        serialize_tuple(usize) SerializeTuple; serialize_struct(&str, usize) SerializeStruct;
        serialize_tuple_struct(&str, usize) SerializeTupleStruct;
        serialize_tuple_variant(&str, u32, &str, usize) SerializeTupleVariant;
        serialize_struct_variant(&str, u32, &str, usize) SerializeStructVariant;
    }
}
