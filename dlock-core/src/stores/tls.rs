//! The TLS options that all stores share.

use crate::{LockError, url::Options};

/// The contents of the PEM files that the options name.
#[derive(Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct Tls {
    /// `tls_ca`: the authorities to trust in place of the system's.
    pub(crate) ca: Option<String>,
    /// `tls_cert` and `tls_key`: the client's own certificate.
    pub(crate) identity: Option<(String, String)>,
}

impl Tls {
    /// `None` for a plain connection. `by_scheme` says that the scheme asks for TLS.
    pub(crate) fn from_options(options: &mut Options, by_scheme: bool) -> Result<Option<Self>, LockError> {
        let wanted = options.parsed("tls", "true or false")?;
        let [ca, cert, key] = ["tls_ca", "tls_cert", "tls_key"].map(|name| read(name, options.text(name)));
        let (ca, cert, key) = (ca?, cert?, key?);
        if by_scheme && wanted == Some(false) {
            return Err(LockError::Config("the scheme asks for TLS, but `tls` is false".into()));
        }
        if !wanted.unwrap_or(by_scheme) {
            return match ca.or(cert).or(key) {
                Some(_) => {
                    Err(LockError::Config("certificates are given but TLS is off; add `tls=true`".into()))
                }
                None => Ok(None),
            };
        }
        if cert.is_some() != key.is_some() {
            return Err(LockError::Config("`tls_cert` and `tls_key` go together".into()));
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
        Err(super::disabled("tls"))
    }
}

fn read(name: &str, path: Option<String>) -> Result<Option<String>, LockError> {
    let failed = |error| LockError::Config(format!("cannot read the file of `{name}`: {error}"));
    path.map(|path| std::fs::read_to_string(path).map_err(failed)).transpose()
}
