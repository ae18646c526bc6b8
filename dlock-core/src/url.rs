//! Store URLs. They may list several hosts, which general URL parsers refuse.
//!
//! An error never repeats the credentials, nor an option's value beyond its first word.
#![cfg_attr(not(all(feature = "redis", feature = "zookeeper")), allow(dead_code))]

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;

use crate::{LockError, backend::Backoff, builder::within};

const MAX_URL_BYTES: usize = 8192;

fn invalid(reason: impl fmt::Display) -> LockError {
    LockError::Config(format!("bad store URL: {reason}"))
}

/// `scheme://[user[:password]@]host[:port][,host[:port]...][/path][?name=value&...]`
pub(crate) struct StoreUrl {
    /// In lower case.
    pub(crate) scheme: String,
    pub(crate) credentials: Credentials,
    hosts: Vec<(String, Option<u16>)>,
    /// Decoded, without empty segments.
    pub(crate) path: Vec<String>,
    pub(crate) options: Options,
}

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl StoreUrl {
    pub(crate) fn parse(url: &str, mut options: Options) -> Result<Self, LockError> {
        if url.len() > MAX_URL_BYTES {
            return Err(invalid(format!("it is longer than {MAX_URL_BYTES} bytes")));
        }
        // Environment files often leave spaces and quotes around a value.
        let url = url.trim().trim_matches(['"', '\'']).trim();
        let (scheme, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'))
            .ok_or_else(|| invalid("it must start with a scheme, such as `redis://`"))?;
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

    /// At least one address, each named once.
    pub(crate) fn addresses(&self, default_port: u16) -> Result<Vec<Address>, LockError> {
        let mut addresses = Vec::new();
        for (host, port) in &self.hosts {
            let address = Address { host: host.clone(), port: port.unwrap_or(default_port) };
            if addresses.contains(&address) {
                return Err(invalid(format!("{address} is listed twice")));
            }
            addresses.push(address);
        }
        if addresses.is_empty() { Err(invalid("it names no host")) } else { Ok(addresses) }
    }

    pub(crate) fn is_bare(&self) -> bool {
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
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c)) {
        return Err(invalid("a host is empty or has a character that no host name has"));
    }
    let number = || port.strip_prefix(':')?.parse().ok().filter(|port| *port != 0);
    let port = (!port.is_empty()).then(|| number().ok_or_else(|| invalid("a port is not 1 to 65535")));
    Ok((host.to_ascii_lowercase(), port.transpose()?))
}

/// A store takes the options that it knows, and [`finish`](Self::finish) refuses the rest.
#[derive(Default)]
pub(crate) struct Options {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Options {
    pub(crate) fn extend(
        &mut self,
        pairs: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), LockError> {
        for (name, value) in pairs {
            let name = name.trim().to_ascii_lowercase();
            if self.given.get(&name).is_some_and(|earlier| *earlier != value) {
                return Err(LockError::Config(format!("the option {name:?} is given two values")));
            }
            self.given.insert(name, value);
        }
        Ok(())
    }

    pub(crate) fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.given.remove(name)
    }

    pub(crate) fn parsed<T: FromStr>(
        &mut self,
        name: &'static str,
        form: &str,
    ) -> Result<Option<T>, LockError> {
        let wrong = |_| LockError::Config(format!("the option `{name}` must be {form}"));
        self.text(name).map(|value| value.trim().to_ascii_lowercase().parse().map_err(wrong)).transpose()
    }

    /// One of `choices`, the first by default.
    pub(crate) fn choice(
        &mut self,
        name: &'static str,
        choices: &[&'static str],
    ) -> Result<&'static str, LockError> {
        let Some(value) = self.text(name) else { return Ok(choices[0]) };
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value.trim())).ok_or_else(|| {
            let word = value.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            let more = if word.len() < value.len() { "…" } else { "" };
            LockError::Config(format!(
                "this store has no {name} \"{word}{more}\"; it has {}",
                choices.join(", ")
            ))
        })
    }

    pub(crate) fn prefix(&mut self) -> String {
        self.text("prefix").unwrap_or_else(|| "lock:".into())
    }

    /// `backoff` is the shortest pause between polls, and the longest is twice that.
    pub(crate) fn backoff(&mut self, default: Duration) -> Result<Backoff, LockError> {
        let given: Option<humantime::Duration> = self.parsed("backoff", "a duration such as 100ms")?;
        let shortest = given.map_or(default, Into::into);
        within("`backoff`", shortest, Duration::from_millis(1)..=Duration::from_secs(60))?;
        Ok(shortest..=shortest * 2)
    }

    pub(crate) fn finish(self) -> Result<(), LockError> {
        let Some(name) = self.given.keys().next() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(LockError::Config(format!("unknown option {name:?}; this store and strategy take: {known}")))
    }
}
