//! Reads one value of a key from a request.

use std::{borrow::Cow, fmt, sync::Arc};

use dlock_core::{LockError, Problem, records::Hasher};
use http::request::Parts;

use super::json;
use crate::{canonical::Spelling, digest, incoming::Incoming, reject};

type Function = dyn Fn(&Parts, &[u8]) -> Option<String> + Send + Sync;

#[derive(Clone)]
pub(super) enum Source {
    Fixed(String),
    Header(String),
    Path(String),
    Query(String),
    Json(json::Field),
    Body,
    Function { value: Arc<Function>, needs_body: bool },
    Converted(Box<Source>, fn(&str) -> Option<String>),
}

/// Why a request has no usable value.
pub(crate) enum Fault {
    Missing(String),
    Invalid(String),
    Lock(LockError),
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Missing(detail) => reject::missing_key(detail),
            Fault::Invalid(detail) => reject::invalid_key(detail),
            Fault::Lock(error) => reject::lock_error(error),
        }
    }
}

/// The one value of something that may be repeated. An error ends the sentence "The header ...".
pub(crate) fn agreed<T: PartialEq>(
    mut values: impl Iterator<Item = Result<T, &'static str>>,
) -> Result<Option<T>, &'static str> {
    let first = values.next().transpose()?;
    for value in values {
        if Some(value?) != first {
            return Err("is given more than once, with different values");
        }
    }
    Ok(first)
}

impl Source {
    pub(super) fn origin(&self) -> &Self {
        if let Self::Converted(source, _) = self { source.origin() } else { self }
    }

    pub(super) fn value<'a>(
        &'a self,
        request: &'a Incoming,
        spelling: Spelling,
    ) -> Result<Cow<'a, str>, Fault> {
        const NOT_TEXT: &str = "is not UTF-8";
        let head = &request.head;
        let found = match self {
            Self::Fixed(text) => Ok(Some(text.into())),
            Self::Header(name) => agreed(head.headers.get_all(name).iter().map(|value| {
                str::from_utf8(value.as_bytes().trim_ascii()).map(Cow::from).map_err(|_| NOT_TEXT)
            })),
            Self::Path(name) => {
                let parameters = request.path_parameters.iter().flatten();
                agreed(parameters.filter(|(found, _)| found == name).map(|(_, value)| Ok(value.into())))
            }
            Self::Query(name) => {
                let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
                // Decoding turns all bad bytes into one character, which would merge different keys.
                agreed(pairs.filter(|(found, _)| found == name).map(|(_, value)| {
                    if value.contains(char::REPLACEMENT_CHARACTER) { Err(NOT_TEXT) } else { Ok(value) }
                }))
            }
            Self::Json(field) => field.find(request.body()).map(|value| value.map(Cow::from)),
            Self::Body => {
                let body = digest::with_body(&mut Hasher::new("body"), request, spelling);
                Ok(Some(hex::encode(body).into()))
            }
            Self::Function { value, .. } => Ok(value(head, request.body()).map(Cow::from)),
            Self::Converted(source, convert) => convert(&source.value(request, spelling)?)
                .map(|value| Some(value.into()))
                .ok_or("is not of the right form"),
        };
        match (found, self) {
            (Ok(Some(value)), _) if !value.is_empty() => Ok(value),
            (Ok(Some(_)), _) => Err(Fault::Invalid(format!("The {self:?} is empty."))),
            (Ok(None), Self::Path(_)) => Err(Fault::Lock(reject::logged(LockError::config(format!(
                "the layer cannot see the {self:?}: add it with `route_layer`, to routes that have the parameter"
            ))))),
            (Ok(None), _) => Err(Fault::Missing(format!("The {self:?} is missing."))),
            (Err(reason), _) => Err(Fault::Invalid(format!("The {self:?} {reason}."))),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(text) => write!(f, "text `{text}`"),
            Self::Header(name) => write!(f, "header `{name}`"),
            Self::Path(name) => write!(f, "path parameter `{name}`"),
            Self::Query(name) => write!(f, "query parameter `{name}`"),
            Self::Json(field) => write!(f, "JSON field `{}`", field.name),
            Self::Body => f.write_str("digest of the body"),
            Self::Function { .. } => f.write_str("value that identifies this request"),
            Self::Converted(source, _) => source.fmt(f),
        }
    }
}
