//! Where the database is: a URL as providers print it, or the application's own options or pool.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{
    ConnectOptions, PgPool,
    postgres::{PgConnectOptions, PgSslMode},
};

use crate::{
    LockError,
    backend::{Options, StoreUrl, Tls},
};

/// Options of libpq and of sqlx that the driver reads as they are.
const PASSED_ON: &[&str] = &[
    "user",
    "password",
    "dbname",
    "hostaddr",
    "application_name",
    "options",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "options[search_path]",
];

/// They tune a client or a pool that the store does not use, so the application's URL works unchanged.
const IGNORED: &[&str] = &[
    "connect_timeout",
    "connection_limit",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "pgbouncer",
    "pool_timeout",
    "statement-cache-capacity",
    "supa",
    "tcp_user_timeout",
];

pub(crate) enum Target {
    /// At most one of them takes writes.
    Hosts(Vec<PgConnectOptions>),
    /// Only its options are used, and read for each new connection, since a password may be rotated.
    Pool(PgPool),
}

impl Target {
    /// Takes from the URL all options that say how to connect.
    pub(super) fn from_url(url: &mut StoreUrl) -> Result<Self, LockError> {
        if url.path.len() > 1 {
            return Err(LockError::config("the path of a postgres:// URL is the name of one database"));
        }
        let mut shared = Vec::new();
        shared.extend(url.credentials.username.take().map(|user| ("user", user)));
        shared.extend(url.credentials.password.take().map(|password| ("password", password)));
        shared.extend(url.path.pop().map(|database| ("dbname", database)));
        shared.extend(PASSED_ON.iter().filter_map(|&name| Some((name, url.options.text(name)?))));
        IGNORED.iter().for_each(|name| drop(url.options.text(name)));
        url.options.choice("target_session_attrs", &["read-write", "primary", "any"])?;
        url.options.choice("gssencmode", &["prefer", "disable"])?;
        let security = Security::from_options(&mut url.options)?;

        let list = |text: String| text.split(',').map(|part| part.trim().to_owned()).collect::<Vec<_>>();
        let mut hosts: Vec<_> = url
            .hosts()
            .iter()
            .map(|(host, port)| (Some(host.clone()), port.map(|port| port.to_string())))
            .collect();
        if let Some(names) = url.options.text("host") {
            let port = hosts.first().and_then(|(_, port)| port.clone());
            hosts = list(names).into_iter().map(|host| (Some(host), port.clone())).collect();
        } else if hosts.is_empty() {
            hosts.push((None, None));
        }
        if let Some(ports) = url.options.text("port").map(list) {
            if ![1, hosts.len()].contains(&ports.len())
                || ports.iter().any(|port| port.parse::<u16>().is_err())
            {
                return Err(LockError::config("`port` must be one number, or one for each host"));
            }
            for ((_, port), given) in hosts.iter_mut().zip(ports.iter().cycle()) {
                port.get_or_insert_with(|| given.clone());
            }
        }
        let options = hosts.into_iter().map(|(host, port)| {
            let own = [host.map(|host| ("host", host)), port.map(|port| ("port", port))];
            // Through the driver's own parser, which also reads the environment and the password file.
            let query = shared.iter().chain(own.iter().flatten()).map(|(name, value)| {
                if value.contains('\0') {
                    return Err(LockError::config(format!("`{name}` has a NUL in it")));
                }
                Ok(format!("{name}={}&", utf8_percent_encode(value, NON_ALPHANUMERIC)))
            });
            let url = format!("postgres:///?{}", query.collect::<Result<String, _>>()?);
            Ok(security.apply(url.parse()?))
        });
        options.collect::<Result<_, LockError>>().map(Self::Hosts)
    }

    pub(super) fn hosts(&self) -> Vec<PgConnectOptions> {
        let hosts = match self {
            Self::Hosts(hosts) => hosts.clone(),
            Self::Pool(pool) => vec![PgConnectOptions::clone(&pool.connect_options())],
        };
        let adapt = |options: PgConnectOptions| {
            let name = options.get_application_name().unwrap_or("dlock").to_owned();
            // PgBouncer refuses the first. Statements hold stored replies, which no log should.
            options.extra_float_digits(None).disable_statement_logging().application_name(&name)
        };
        hosts.into_iter().map(adapt).collect()
    }
}

struct Security {
    mode: Option<PgSslMode>,
    authorities: Option<String>,
    /// From the options that all stores share.
    tls: Option<Tls>,
}

impl Security {
    fn from_options(options: &mut Options) -> Result<Self, LockError> {
        use PgSslMode::{Allow, Disable, Require, VerifyCa, VerifyFull};
        let modes = "disable, allow, prefer, require, verify-ca or verify-full";
        let asked = options.parsed("sslmode", modes)?.or(options.parsed("ssl-mode", modes)?);
        let asked =
            asked.or(options.parsed("ssl", "true or false")?.filter(|is_on| *is_on).map(|_: bool| Require));
        let authorities =
            options.text("sslrootcert").or(options.text("ssl-root-cert")).or(options.text("ssl-ca"));
        let tls = Tls::from_options(options, false)?;
        // The driver cannot bind a login to its channel. A verified certificate keeps out the same impostor.
        let binds = options.choice("channel_binding", &["prefer", "disable", "require"])? == "require";
        let verifies = binds || tls.is_some() || authorities.as_deref() == Some("system");
        let mode = match asked {
            Some(Disable | Allow) if verifies => {
                return Err(LockError::config("`sslmode` turns TLS off, but another option needs it"));
            }
            _ if verifies => Some(VerifyFull),
            // The driver trusts the system's authorities beside the given one, so without the name it
            // would take anybody's certificate.
            Some(VerifyCa) => Some(VerifyFull),
            Some(Require) if authorities.is_some() => Some(VerifyFull),
            _ => asked,
        };
        #[cfg(not(feature = "tls"))]
        if matches!(mode, Some(Require | VerifyCa | VerifyFull)) {
            return Err(LockError::needs_feature("tls"));
        }
        let read = |path| {
            let failed = |error| LockError::config(format!("cannot read the file of `sslrootcert`: {error}"));
            std::fs::read_to_string(path).map_err(failed)
        };
        Ok(Self {
            mode,
            authorities: authorities.filter(|path| path != "system").map(read).transpose()?,
            tls,
        })
    }

    fn apply(&self, mut options: PgConnectOptions) -> PgConnectOptions {
        if let Some(mode) = self.mode {
            options = options.ssl_mode(mode);
        }
        if let Some(pem) = self.tls.as_ref().and_then(|tls| tls.ca.as_ref()).or(self.authorities.as_ref()) {
            options = options.ssl_root_cert_from_pem(pem.clone().into());
        }
        if let Some((certificate, key)) = self.tls.as_ref().and_then(|tls| tls.identity.as_ref()) {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        options
    }
}
