use std::fmt::{self, Display, Write};

use crate::LockError;

const MAX_KEY_BYTES: usize = 1024;

pub(crate) fn validate(key: &str) -> Result<(), LockError> {
    match key.len() {
        0 => Err(LockError::InvalidKey("the key is empty".into())),
        1..=MAX_KEY_BYTES => Ok(()),
        _ => Err(too_long()),
    }
}

fn too_long() -> LockError {
    LockError::InvalidKey(format!("the key is longer than {MAX_KEY_BYTES} bytes"))
}

/// Builds a lock name from fixed text and values, so that different values never give one name.
///
/// `%`, `:` and `/` in a value are percent-encoded. The `key!` macro does this from a template.
///
/// ```
/// use dlock_core::KeyBuilder;
///
/// let key = KeyBuilder::new().text("cart:").value("a:b").text(":").value(42).finish();
/// assert_eq!(key.unwrap(), "cart:a%3Ab:42");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct KeyBuilder(Result<String, LockError>);

impl Default for KeyBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl KeyBuilder {
    /// Starts an empty name.
    pub fn new() -> Self {
        Self(Ok(String::with_capacity(48)))
    }

    /// Appends fixed text as it is.
    pub fn text(self, text: &str) -> Self {
        Self(self.0.map(|key| key + text))
    }

    /// Appends an escaped value, which must not be empty.
    pub fn value(self, value: impl Display) -> Self {
        self.value_before(value, ':')
    }

    /// Appends a value with `separator` escaped too, for when that character parts it from the next value.
    #[doc(hidden)]
    pub fn value_before(self, value: impl Display, separator: char) -> Self {
        Self(self.0.and_then(|mut key| {
            let start = key.len();
            write!(Escaper { key: &mut key, separator }, "{value}").map_err(|_| too_long())?;
            if key.len() == start {
                return Err(LockError::InvalidKey("a value in the key is empty".into()));
            }
            Ok(key)
        }))
    }

    /// The name, or [`LockError::InvalidKey`] if a value was empty or the name is past 1,024 bytes.
    pub fn finish(self) -> Result<String, LockError> {
        self.0.and_then(|key| validate(&key).map(|()| key))
    }
}

struct Escaper<'a> {
    key: &'a mut String,
    separator: char,
}

impl Write for Escaper<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if matches!(character, '%' | ':' | '/') || character == self.separator {
                let mut bytes = [0; 4];
                let bytes = character.encode_utf8(&mut bytes).bytes();
                self.key.extend(bytes.map(percent_encoding::percent_encode_byte));
            } else {
                self.key.push(character);
            }
            // Stop early, so that a huge value costs no more than a long one.
            if self.key.len() > MAX_KEY_BYTES {
                return Err(fmt::Error);
            }
        }
        Ok(())
    }
}
