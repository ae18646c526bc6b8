//! Keys and scopes: the values, taken from a request, that say what it is about and whose it is.

mod json;
mod scope;
mod source;

use std::{borrow::Cow, fmt::Display, str::FromStr, sync::Arc};

use dlock_core::{KeyBuilder, records::Hasher};
use http::request::Parts;
pub use scope::Scope;
use source::Source;
pub(crate) use source::{Fault, agreed};

use crate::{canonical::Spelling, incoming::Incoming};

/// Where a request's key comes from. A request without it, or with two different ones, gets 400.
///
/// The values are escaped and joined with `:`, so this takes the same lock as
/// `#[distributed_lock(key = "stock:{sku}")]`:
///
/// ```
/// use dlock_tower::Key;
///
/// let key = Key::fixed("stock").and(Key::path("sku"));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Key(Vec<Source>);

impl Key {
    /// The same text for every request, used as it is.
    pub fn fixed(text: impl Into<String>) -> Self {
        Self(vec![Source::Fixed(text.into())])
    }

    /// A header, named in any letter case.
    pub fn header(name: impl Into<String>) -> Self {
        Self(vec![Source::Header(name.into())])
    }

    /// A parameter of an axum route, decoded. The layer must be inside the router, as `route_layer` puts it.
    pub fn path(name: impl Into<String>) -> Self {
        Self(vec![Source::Path(name.into())])
    }

    /// A query parameter, decoded.
    pub fn query(name: impl Into<String>) -> Self {
        Self(vec![Source::Query(name.into())])
    }

    /// A field of a JSON body: a name such as `id`, or a pointer such as `/order/lines/0/sku`.
    ///
    /// `42`, `42.0` and `"42"` are one key.
    pub fn json(field: impl Into<String>) -> Self {
        Self(vec![Source::Json(json::Field::new(field.into()))])
    }

    /// The digest of the body. JSON and forms count by their meaning, and a multipart boundary does not count.
    pub fn body() -> Self {
        Self(vec![Source::Body])
    }

    /// A value from a request extension, such as the user that authentication found.
    ///
    /// ```
    /// # #[derive(Clone)]
    /// # struct User { id: u64 }
    /// let key = dlock_tower::Key::extension(|user: &User| user.id);
    /// ```
    pub fn extension<E: Send + Sync + 'static, T: Display>(
        value: impl Fn(&E) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::from_fn(move |head| head.extensions.get().map(&value))
    }

    /// A function of the request's head. `None` means that the request has no key.
    ///
    /// ```
    /// let key = dlock_tower::Key::from_fn(|head| Some(head.uri.path().to_lowercase()));
    /// ```
    pub fn from_fn<T: Display>(value: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        let value = Arc::new(move |head: &Parts, _: &[u8]| Some(value(head)?.to_string()));
        Self(vec![Source::Function { value, needs_body: false }])
    }

    /// A function of the request's head and its whole body.
    pub fn from_body<T: Display>(value: impl Fn(&Parts, &[u8]) -> Option<T> + Send + Sync + 'static) -> Self {
        let value = Arc::new(move |head: &Parts, body: &[u8]| Some(value(head, body)?.to_string()));
        Self(vec![Source::Function { value, needs_body: true }])
    }

    /// This key's values, followed by those of `other`.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Reads each value as the handler will, so that `/orders/042` and `/orders/42` take one lock.
    ///
    /// ```
    /// # use dlock_tower::Key;
    /// let key = Key::fixed("order").and(Key::path("id").parse::<u64>());
    /// ```
    pub fn parse<T: FromStr + Display>(self) -> Self {
        self.convert(|text| Some(text.parse::<T>().ok()?.to_string()))
    }

    /// Puts a digest in place of each value, for one that is secret or long.
    pub fn hashed(self) -> Self {
        self.convert(|text| Some(hex::encode(Hasher::new("value").part(text).finish())))
    }

    fn convert(self, conversion: fn(&str) -> Option<String>) -> Self {
        let convert = |source| match source {
            Source::Fixed(_) => source,
            _ => Source::Converted(Box::new(source), conversion),
        };
        Self(self.0.into_iter().map(convert).collect())
    }

    pub(crate) fn needs_body(&self) -> bool {
        let mut origins = self.0.iter().map(Source::origin);
        origins.any(|origin| {
            matches!(origin, Source::Json(_) | Source::Body | Source::Function { needs_body: true, .. })
        })
    }

    /// Whether the key depends on the [`Spelling`].
    pub(crate) fn digests_body(&self) -> bool {
        self.0.iter().any(|source| matches!(source.origin(), Source::Body))
    }

    pub(crate) fn needs_path_parameters(&self) -> bool {
        self.0.iter().any(|source| matches!(source.origin(), Source::Path(_)))
    }

    /// The values, escaped and joined.
    pub(crate) fn lock_name(&self, request: &Incoming, spelling: Spelling) -> Result<String, Fault> {
        let mut name = KeyBuilder::new();
        for (position, source) in self.0.iter().enumerate() {
            name = name.text(if position == 0 { "" } else { ":" });
            name = match source {
                Source::Fixed(text) => name.text(text),
                _ => name.value(source.value(request, spelling)?),
            };
        }
        name.finish().map_err(Fault::Lock)
    }

    /// A lone value as it is, and several as in a lock's name.
    pub(crate) fn text(&self, request: &Incoming, spelling: Spelling) -> Result<String, Fault> {
        match &self.0[..] {
            [source] => source.value(request, spelling).map(Cow::into_owned),
            _ => self.lock_name(request, spelling),
        }
    }
}
