//! The `Idempotency-Key` header: a Structured Field string, or the same text without quotes.
//! Only a quoted key can have parameters: without quotes, `;` is part of the key.

use std::iter;

use http::{HeaderMap, HeaderName};

use crate::key::{Fault, agreed};

const NAME: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_CHARACTERS: usize = 255;

pub(super) fn read(headers: &HeaderMap) -> Result<String, Fault> {
    let keys = headers.get_all(NAME).iter().flat_map(|line| {
        // A proxy may join repeated headers with commas.
        let mut rest = Some(str::from_utf8(line.as_bytes()).map_err(|_| "is not UTF-8"));
        iter::from_fn(move || {
            Some(rest.take()?.and_then(first_key).map(|(key, after)| {
                rest = after.map(Ok);
                key
            }))
        })
    });
    match agreed(keys) {
        Ok(Some(key)) => Ok(key),
        Ok(None) => Err(Fault::Missing("The header `Idempotency-Key` is missing.".into())),
        Err(reason) => Err(Fault::Invalid(format!("The header `Idempotency-Key` {reason}."))),
    }
}

/// The rules for any key, wherever it came from.
pub(super) fn check(key: String) -> Result<String, Fault> {
    let reason = if key.chars().nth(MAX_CHARACTERS).is_some() {
        &format!("is longer than {MAX_CHARACTERS} characters")
    } else if key.trim().is_empty() {
        "is empty"
    } else if key.contains(char::is_control) {
        "holds a control character"
    } else {
        return Ok(key);
    };
    Err(Fault::Invalid(format!("The idempotency key {reason}.")))
}

/// The first key of a list, and what follows its comma.
fn first_key(list: &str) -> Result<(String, Option<&str>), &'static str> {
    let Some(quoted) = list.trim_ascii_start().strip_prefix('"') else {
        let (key, rest) = list.split_once(',').map_or((list, None), |(key, rest)| (key, Some(rest)));
        return if key.contains('"') {
            Err("has a stray quote")
        } else {
            Ok((key.trim_ascii().into(), rest))
        };
    };
    let (key, rest) = string(quoted)?;
    match skip_parameters(rest)? {
        "" => Ok((key, None)),
        rest => Ok((key, Some(rest.strip_prefix(',').ok_or("has text after its closing quote")?))),
    }
}

/// The string whose opening quote came just before `text`, and what follows it.
fn string(text: &str) -> Result<(String, &str), &'static str> {
    let (mut string, mut characters) = (String::new(), text.chars());
    loop {
        string.push(match characters.next().ok_or("has no closing quote")? {
            '"' => return Ok((string, characters.as_str())),
            '\\' => characters.next().filter(|next| matches!(next, '"' | '\\')).ok_or("has a bad escape")?,
            character => character,
        });
    }
}

/// Passes over each `;name` and `;name=value`. None is defined for this header, so none has a meaning.
fn skip_parameters(mut text: &str) -> Result<&str, &'static str> {
    while let Some(parameter) = text.trim_ascii_start().strip_prefix(';') {
        text = skip_word(parameter.trim_ascii_start(), |next| {
            next.is_ascii_alphanumeric() || "_-.*".contains(next)
        })?;
        if let Some(value) = text.strip_prefix('=') {
            text = match value.strip_prefix('"').or(value.strip_prefix("%\"")) {
                Some(quoted) => string(quoted)?.1,
                None => skip_word(value, |next| next.is_ascii_graphic() && !";,\"".contains(next))?,
            };
        }
    }
    Ok(text.trim_ascii_start())
}

fn skip_word(text: &str, belongs: fn(char) -> bool) -> Result<&str, &'static str> {
    text.strip_prefix(belongs).map(|rest| rest.trim_start_matches(belongs)).ok_or("has a malformed parameter")
}
