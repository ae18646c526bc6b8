//! Store URLs. They may list several hosts, which general URL parsers refuse.
//!
//! An error never repeats the credentials.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::Options;
use crate::LockError;

const MAX_URL_BYTES: usize = 8192;

fn invalid(reason: impl fmt::Display) -> LockError {
    LockError::config(format!("bad store URL: {reason}"))
}

/// `scheme://[user[:password]@]host[:port][,host[:port]...][/path][?name=value&...]`
#[derive(Debug)]
#[non_exhaustive]
pub struct StoreUrl {
    /// In lower case.
    pub scheme: String,
    /// Decoded.
    pub credentials: Credentials,
    hosts: Vec<(String, Option<u16>)>,
    /// Decoded, without empty segments.
    pub path: Vec<String>,
    /// Those of the query, and those given to [`parse`](Self::parse).
    pub options: Options,
}

/// The user and password of a URL.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// `None` if it is empty.
    pub username: Option<String>,
    /// `None` if it is empty.
    pub password: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// One server. It displays as `host:port`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// A name in lower case, an IP address without brackets, or the path of a Unix socket.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// Whether it is a Unix socket, which has no port.
    pub fn is_socket(&self) -> bool {
        self.port == 0 && self.host.starts_with('/')
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if self.is_socket() {
            return f.write_str(host);
        }
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl StoreUrl {
    /// Reads `url`, and adds its query to `options`.
    pub fn parse(url: &str, mut options: Options) -> Result<Self, LockError> {
        if url.len() > MAX_URL_BYTES {
            return Err(invalid(format!("it is longer than {MAX_URL_BYTES} bytes")));
        }
        // Environment files often leave spaces and quotes around a value.
        let url = url.trim().trim_matches(['"', '\'']).trim();
        let (scheme, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'))
            .ok_or_else(|| invalid("it must start with a scheme and `://`"))?;
        // As Redis clients write it.
        let rest = match rest.strip_suffix("#insecure") {
            Some(rest) => options.extend([("tls_insecure".into(), "true".into())]).map(|()| rest)?,
            None => rest,
        };
        let (userinfo, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if userinfo.contains(['/', '?', '#']) || rest.contains('#') {
            return Err(invalid(
                "percent-encode `/`, `?` and `#` in a password, and `@` and `#` in an option",
            ));
        }
        if userinfo.contains('@') && userinfo.contains(',') {
            return Err(invalid("all hosts share one user and password; percent-encode `@` and `,` in them"));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (username, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let present = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
        for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| invalid("an option has no `=value`"))?;
            options.extend([(decode(name)?, decode(value.trim())?)])?;
        }
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            credentials: Credentials { username: present(username)?, password: present(password)? },
            hosts: hosts
                .split(',')
                .map(str::trim)
                .filter(|h| !h.is_empty())
                .map(host)
                .collect::<Result<_, _>>()?,
            path: path.split('/').filter(|part| !part.is_empty()).map(decode).collect::<Result<_, _>>()?,
            options,
        })
    }

    /// The hosts and ports as they were given. One that starts with `/` is the folder of a Unix socket.
    pub fn hosts(&self) -> &[(String, Option<u16>)] {
        &self.hosts
    }

    /// At least one address, each named once.
    pub fn addresses(&self, default_port: u16) -> Result<Vec<Address>, LockError> {
        let mut addresses = Vec::new();
        for (host, port) in &self.hosts {
            if host.starts_with('/') {
                return Err(invalid("this store takes no Unix socket as a host"));
            }
            let address = Address { host: host.clone(), port: port.unwrap_or(default_port) };
            if addresses.contains(&address) {
                return Err(invalid(format!("{address} is listed twice")));
            }
            addresses.push(address);
        }
        if addresses.is_empty() { Err(invalid("it names no host")) } else { Ok(addresses) }
    }

    /// Whether it has only a scheme and options.
    pub fn is_bare(&self) -> bool {
        let Credentials { username, password } = &self.credentials;
        self.hosts.is_empty() && self.path.is_empty() && username.is_none() && password.is_none()
    }
}

fn decode(text: &str) -> Result<String, LockError> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| invalid("an escape is not UTF-8"))
}

fn host(text: &str) -> Result<(String, Option<u16>), LockError> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']').ok_or_else(|| invalid("an IPv6 address lacks its `]`"))?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let socket = decode(host).ok().filter(|path| path.starts_with('/'));
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
    if !is_name && socket.is_none() {
        return Err(invalid("a host is empty or has a character that no host name has"));
    }
    let number = || port.strip_prefix(':')?.parse().ok().filter(|port| *port != 0);
    let port = (!port.is_empty()).then(|| number().ok_or_else(|| invalid("a port is not 1 to 65535")));
    Ok((socket.unwrap_or_else(|| host.to_ascii_lowercase()), port.transpose()?))
}
