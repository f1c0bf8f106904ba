//! The forms in which a signer may have serialised a payload, since implementations disagree.

use std::collections::HashSet;
use std::fmt::{self, Write};

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The limit on nesting. It is low because each level parses its text again.
const DEPTH: usize = 64;

/// JSON that keeps numbers as they were written, because parsing one would lose its spelling.
pub(super) enum Tree {
    Token(String),
    Text(String),
    List(Vec<Tree>),
    Object(Vec<(String, Tree)>),
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Bytes,
    /// Keys that are array indexes first, and then by UTF-16.
    JavaScript,
    AsWritten,
}

#[derive(Clone, Copy)]
pub(super) struct Form {
    pub name: &'static str,
    order: Order,
    /// Which characters are escaped besides those that JSON requires.
    escapes: fn(char) -> bool,
}

impl Form {
    /// The form that the stock client signs, and that we sign too.
    pub(super) const JQ: Self =
        Self { name: "jq", order: Order::Bytes, escapes: |ch| ch == '\x7f' };

    pub(super) const ALL: [Self; 6] = [
        Self::JQ,
        Self { name: "javascript", order: Order::JavaScript, escapes: |_| false },
        Self { name: "python", order: Order::Bytes, escapes: |ch| ch >= '\x7f' },
        Self { name: "unsorted", order: Order::AsWritten, escapes: |_| false },
        Self { name: "unsorted-jq", order: Order::AsWritten, ..Self::JQ },
        Self { name: "unsorted-ascii", order: Order::AsWritten, escapes: |ch| ch >= '\x7f' },
    ];

    fn write_text(self, text: &str, out: &mut String) -> fmt::Result {
        for ch in serde_json::Value::from(text).to_string().chars() {
            if (self.escapes)(ch) {
                ch.encode_utf16(&mut [0; 2])
                    .iter()
                    .try_for_each(|it| write!(out, "\\u{it:04x}"))?;
            } else {
                out.push(ch);
            }
        }
        Ok(())
    }
}

impl Tree {
    /// A duplicate key is refused, since two readers could each take a different value.
    pub(super) fn parse(raw: &RawValue) -> serde_json::Result<Self> {
        Self::parse_within(raw, DEPTH)
    }

    fn parse_within(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        let too_deep = || serde_json::Error::custom("it is nested too deeply");
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        let (text, below) = (raw.get(), |raw| Self::parse_within(raw, depth));
        Ok(match text.as_bytes().first() {
            Some(b'"') => Self::Text(serde_json::from_str(text)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Self::List(items.into_iter().map(below).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let Members(members) = serde_json::from_str(text)?;
                let members = members.into_iter().map(|(key, raw)| Ok((key, below(raw)?)));
                Self::Object(members.collect::<serde_json::Result<_>>()?)
            }
            _ => Self::Token(text.into()),
        })
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub(super) fn serialise(&self, form: Form) -> String {
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = self.write(form, &mut out);
        out
    }

    fn write(&self, form: Form, out: &mut String) -> fmt::Result {
        match self {
            Self::Token(token) => out.write_str(token),
            Self::Text(text) => form.write_text(text, out),
            Self::List(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(','));
                    item.write(form, out)?;
                }
                out.write_char(']')
            }
            Self::Object(members) => {
                let mut members = Vec::from_iter(members);
                match form.order {
                    Order::Bytes => members.sort_by_key(|(key, _)| key),
                    Order::JavaScript => members.sort_by_cached_key(|(key, _)| {
                        let index =
                            key.parse::<u32>().ok().filter(|index| index.to_string() == *key);
                        (index.unwrap_or(u32::MAX), Vec::from_iter(key.encode_utf16()))
                    }),
                    Order::AsWritten => {}
                }
                out.push('{');
                for (index, (key, value)) in members.into_iter().enumerate() {
                    out.extend((index > 0).then_some(','));
                    form.write_text(key, out)?;
                    out.push(':');
                    value.write(form, out)?;
                }
                out.write_char('}')
            }
        }
    }
}

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, value)) = map.next_entry::<String, _>()? {
            if !keys.insert(key.clone()) {
                return Err(A::Error::custom("a key appears twice"));
            }
            self.0.push((key, value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> serde_json::Result<Tree> {
        Tree::parse(serde_json::from_str(text).unwrap())
    }

    #[test]
    fn each_form_has_its_order_and_its_escapes_and_all_keep_numbers() {
        let tree =
            parse(r#"{ "b": [1.0, 1E+3, null], "10": "\u00e9\ud83d\ude42", "9": "\u007f\/\n" }"#)
                .unwrap();
        let [jq, javascript, python, unsorted, ..] = Form::ALL.map(|form| tree.serialise(form));
        assert_eq!(jq, r#"{"10":"é🙂","9":"\u007f/\n","b":[1.0,1E+3,null]}"#);
        assert_eq!(javascript, "{\"9\":\"\x7f/\\n\",\"10\":\"é🙂\",\"b\":[1.0,1E+3,null]}");
        assert_eq!(python, r#"{"10":"\u00e9\ud83d\ude42","9":"\u007f/\n","b":[1.0,1E+3,null]}"#);
        assert!(unsorted.starts_with(r#"{"b":[1.0,1E+3,null],"10":"é🙂""#));
    }

    #[test]
    fn a_doubled_key_and_endless_nesting_are_refused() {
        assert!(parse(r#"{"c": [{"a": 1, "\u0061": 2}]}"#).is_err());
        assert!(parse(&("[".repeat(100) + &"]".repeat(100))).is_err());
    }
}
