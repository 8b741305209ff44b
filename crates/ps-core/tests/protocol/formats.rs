//! The exact JSON of everything that is stored or sent.
//!
//! Each line of `formats.txt` is a type's name, and one value of that type or a list of values. Stored files and
//! older clients depend on those bytes, so add lines and never change one.

use ps_core::advanced::{LogRecord, Roles, Rules, StateSnapshot};
use ps_core::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn rewritten<T: Serialize + DeserializeOwned>(json: &str) -> serde_json::Result<String> {
    if json.starts_with('[') {
        return serde_json::to_string(&serde_json::from_str::<Vec<T>>(json)?);
    }
    serde_json::to_string(&serde_json::from_str::<T>(json)?)
}

#[test]
fn every_stored_or_sent_value_is_read_and_written_again_byte_for_byte() {
    for line in include_str!("expected/formats.txt").lines() {
        let (name, json) = line.split_once(' ').unwrap();
        macro_rules! by_name {
            ($($type:ident)+) => {
                match name {
                    $(stringify!($type) => rewritten::<$type>(json),)+
                    _ => panic!("no type is called {name}"),
                }
            };
        }
        let written = by_name!(
            AveragingStrategy Consistency DType DeviceFault Error FileFault Limits LogRecord Optimizer
            ParameterServerStats Presence ReplicationStats Roles RoundRecord RowInit Rules StateSnapshot TableAction Version
        );
        assert_eq!(written.unwrap_or_else(|error| panic!("{line}: {error}")), json);
    }
}

#[test]
fn every_kind_of_error_and_every_optimizer_is_pinned() {
    // An unknown variant is refused with the list of all known ones.
    for refusal in [rewritten::<Error>(r#""none""#), rewritten::<Optimizer>(r#""none""#)] {
        let refusal = refusal.unwrap_err().to_string();
        let variants: Vec<_> = refusal.split('`').skip(3).step_by(2).collect();
        assert!(variants.len() > 5, "{refusal}");
        for variant in variants {
            assert!(
                include_str!("expected/formats.txt").contains(&format!("\"{variant}\"")),
                "{variant}"
            );
        }
    }
}
