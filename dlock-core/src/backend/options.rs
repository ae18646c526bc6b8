//! The `name=value` options of a store. An error never repeats a value beyond its first word.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc, time::Duration};

use super::{Answer, Backoff, within};
use crate::LockError;

/// Gives the password for a new connection.
pub type PasswordSource = Arc<dyn Fn() -> Answer<'static, String> + Send + Sync>;

/// A store takes the options that it knows, and [`finish`](Self::finish) refuses the rest.
#[derive(Default)]
pub struct Options {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
    pub(crate) password_source: Option<PasswordSource>,
}

impl Options {
    /// Adds options. A name may not have two values.
    pub fn extend(&mut self, pairs: impl IntoIterator<Item = (String, String)>) -> Result<(), LockError> {
        for (name, value) in pairs {
            let name = name.trim().to_ascii_lowercase();
            if self.given.get(&name).is_some_and(|earlier| *earlier != value) {
                return Err(LockError::config(format!("the option {name:?} is given two values")));
            }
            self.given.insert(name, value);
        }
        Ok(())
    }

    /// Takes an option as it was given.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.given.remove(name)
    }

    /// Takes an option of any type. `form` ends the sentence "it must be ...".
    pub fn parsed<T: FromStr>(&mut self, name: &'static str, form: &str) -> Result<Option<T>, LockError> {
        let wrong = |_| LockError::config(format!("the option `{name}` must be {form}"));
        self.text(name).map(|value| value.trim().to_ascii_lowercase().parse().map_err(wrong)).transpose()
    }

    /// One of `choices`, the first by default.
    pub fn choice(
        &mut self,
        name: &'static str,
        choices: &[&'static str],
    ) -> Result<&'static str, LockError> {
        let Some(value) = self.text(name) else { return Ok(choices[0]) };
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value.trim())).ok_or_else(|| {
            let word = value.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            let more = if word.len() < value.len() { "…" } else { "" };
            LockError::config(format!(
                "this store has no {name} \"{word}{more}\"; it has {}",
                choices.join(", ")
            ))
        })
    }

    /// Takes what was given to [`Builder::password_from`](crate::Builder::password_from).
    pub fn password_source(&mut self) -> Option<PasswordSource> {
        self.password_source.take()
    }

    /// Takes `prefix`, which is `lock:` by default.
    pub fn prefix(&mut self) -> String {
        self.text("prefix").unwrap_or_else(|| "lock:".into())
    }

    /// `backoff` is the shortest pause between polls, and the longest is twice that.
    pub fn backoff(&mut self, default: Duration) -> Result<Backoff, LockError> {
        let given: Option<humantime::Duration> = self.parsed("backoff", "a duration such as 100ms")?;
        let shortest = given.map_or(default, Into::into);
        within("`backoff`", shortest, Duration::from_millis(1)..=Duration::from_secs(60))?;
        Ok(shortest..=shortest * 2)
    }

    /// Fails if an option was not taken, and names those that exist.
    pub fn finish(self) -> Result<(), LockError> {
        if self.password_source.is_some() {
            return Err(LockError::config("this store cannot take its password from `password_from`"));
        }
        let Some(name) = self.given.keys().next() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(LockError::config(format!("unknown option {name:?}; this store and strategy take: {known}")))
    }
}

/// A value may be a password.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}
