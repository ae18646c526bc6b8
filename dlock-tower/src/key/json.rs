//! Finds one field of a JSON body, without building the document and without overlooking a repeat.

use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::agreed;

const NOT_JSON: &str = "cannot be read, because the body is not JSON in UTF-8";

type Found = Result<Option<String>, &'static str>;

#[derive(Clone)]
pub(super) struct Field {
    pub(super) name: String,
    steps: Vec<String>,
}

impl Field {
    pub(super) fn new(name: String) -> Self {
        let steps = match name.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![name.clone()],
        };
        Self { name, steps }
    }

    pub(super) fn find(&self, body: &[u8]) -> Found {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if body.is_empty() {
            return Ok(None);
        }
        find(serde_json::from_slice(body).map_err(|_| NOT_JSON)?, &self.steps)
    }
}

fn find(value: &RawValue, steps: &[String]) -> Found {
    let text = value.get();
    match (steps.split_first(), text.as_bytes().first()) {
        (Some((step, rest)), Some(b'{' | b'[')) => {
            let members = value.deserialize_any(Members(step)).map_err(|_| NOT_JSON)?;
            agreed(members.into_iter().map(|member| find(member, rest))).map(Option::flatten)
        }
        (Some(_), _) | (None, Some(b'n')) => Ok(None),
        (None, Some(b'"')) => serde_json::from_str(text).map(Some).map_err(|_| NOT_JSON),
        (None, Some(b'-' | b'0'..=b'9')) => plain_number(text).map(Some).ok_or("is a number out of range"),
        (None, _) => Err("is not a string or a number"),
    }
}

/// One spelling for each number. It works on the digits, as a float would merge large ids.
fn plain_number(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = exponent.parse::<i8>().ok()?;
    let padding = "0".repeat(exponent.unsigned_abs().into());
    let digits = [&padding, whole, fraction, &padding].concat();
    let (whole, fraction) =
        digits.split_at((padding.len() + whole.len()).checked_add_signed(exponent.into())?);
    Some(match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}"),
    })
}

/// Collects an object's members of this name, or an array's element of this index.
struct Members<'a>(&'a str);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            found.extend((name == self.0).then_some(value));
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index, wanted) = (Vec::new(), 0, self.0.parse::<usize>().ok());
        while let Some(value) = array.next_element::<&RawValue>()? {
            found.extend((Some(index) == wanted).then_some(value));
            index += 1;
        }
        Ok(found)
    }
}
