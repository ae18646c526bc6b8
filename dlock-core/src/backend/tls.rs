//! The TLS options that all stores share.

use std::fmt;

use super::Options;
use crate::LockError;

/// The contents of the PEM files that the options name.
#[derive(Clone)]
#[non_exhaustive]
pub struct Tls {
    /// `tls_ca`: the authorities to trust in place of the system's.
    pub ca: Option<String>,
    /// `tls_cert` and `tls_key`: the client's own certificate.
    pub identity: Option<(String, String)>,
}

impl Tls {
    /// `None` for a plain connection. `by_scheme` says that the scheme asks for TLS.
    pub fn from_options(options: &mut Options, by_scheme: bool) -> Result<Option<Self>, LockError> {
        let wanted = options.parsed("tls", "true or false")?;
        let [ca, cert, key] = ["tls_ca", "tls_cert", "tls_key"].map(|name| read(name, options.text(name)));
        let (ca, cert, key) = (ca?, cert?, key?);
        if by_scheme && wanted == Some(false) {
            return Err(LockError::config("the scheme asks for TLS, but `tls` is false"));
        }
        if !wanted.unwrap_or(by_scheme) {
            return match ca.or(cert).or(key) {
                Some(_) => Err(LockError::config("certificates are given but TLS is off; add `tls=true`")),
                None => Ok(None),
            };
        }
        if cert.is_some() != key.is_some() {
            return Err(LockError::config("`tls_cert` and `tls_key` go together"));
        }
        Self { ca, identity: cert.zip(key) }.enable().map(Some)
    }

    #[cfg(feature = "tls")]
    fn enable(self) -> Result<Self, LockError> {
        // The store clients use the process's provider. One that the application installed stays.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Ok(self)
    }

    #[cfg(not(feature = "tls"))]
    fn enable(self) -> Result<Self, LockError> {
        Err(LockError::needs_feature("tls"))
    }
}

/// The client's key is a secret.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

fn read(name: &str, path: Option<String>) -> Result<Option<String>, LockError> {
    let failed = |error: std::io::Error| {
        LockError::config(format!("cannot read the file of `{name}`: {error}")).caused_by(error)
    };
    path.map(|path| std::fs::read_to_string(path).map_err(failed)).transpose()
}
