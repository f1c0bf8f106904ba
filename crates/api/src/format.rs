//! The forms in which front ends show values.

use crate::views::moment;
use amp_mesh_protocol::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub use crate::views::utc;

/// With commas, or a dash for none.
pub fn list(items: impl IntoIterator<Item: ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

/// The word that JSON has for a variant.
pub fn word(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

pub(crate) fn as_utc<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&utc(*time))
}

pub fn local_time(time: Timestamp) -> String {
    local_time_as("%Y-%m-%d %H:%M:%S", time)
}

pub fn local_time_as(format: &str, time: Timestamp) -> String {
    moment(time).to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// One JSON object with the keys of both.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
