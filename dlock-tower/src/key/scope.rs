use std::fmt::Display;

use dlock_core::{
    Problem,
    records::{Digest, scope_digest},
};
use http::request::Parts;

use super::{Fault, Key};
use crate::{canonical::Spelling, incoming::Incoming, options::Options, reject};

/// Whose request this is. Requests of different scopes never meet, and one with no scope gets 400.
///
/// It must come from something that the caller cannot forge. It may be a secret, such as an API key:
/// only its digest is stored. Any [`Key`] converts into one.
///
/// ```
/// use dlock_tower::{Key, Scope};
///
/// # #[derive(Clone)]
/// # struct User { id: u64 }
/// let user = Scope::extension(|user: &User| user.id);
/// let user_of_tenant = Scope::from(Key::header("host").and(Key::extension(|user: &User| user.id)));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Scope(Key);

impl Scope {
    /// All callers share one scope, so any of them can be refused for, or get the reply of, another.
    pub fn everyone() -> Self {
        Self(Key(Vec::new()))
    }

    /// A header, such as an API key, or one that a trusted gateway sets and no client can.
    pub fn header(name: impl Into<String>) -> Self {
        Self(Key::header(name))
    }

    /// A value from a request extension, such as the user that authentication found.
    pub fn extension<E: Send + Sync + 'static, T: Display>(
        value: impl Fn(&E) -> T + Send + Sync + 'static,
    ) -> Self {
        Self(Key::extension(value))
    }

    /// A function of the request's head. `None` refuses the request.
    pub fn from_fn<T: Display>(value: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self(Key::from_fn(value))
    }

    /// Fetches what [`digest`](Self::digest) needs.
    pub(crate) async fn prepare(&self, request: &mut Incoming, options: &Options) -> Result<(), Problem> {
        request.prepare(&self.0, options).await
    }

    pub(crate) fn digests_body(&self) -> bool {
        self.0.digests_body()
    }

    pub(crate) fn digest(&self, request: &Incoming, spelling: Spelling) -> Result<Digest, Problem> {
        let values = self.0.0.iter().map(|source| source.value(request, spelling));
        values.collect::<Result<Vec<_>, _>>().map(scope_digest).map_err(|fault| match fault {
            Fault::Missing(detail) => reject::missing_scope(detail),
            Fault::Invalid(detail) => reject::invalid_scope(detail),
            Fault::Lock(error) => reject::lock_error(error),
        })
    }
}

impl From<Key> for Scope {
    fn from(key: Key) -> Self {
        Self(key)
    }
}
