//! Values as text that is safe to put on a terminal.

use std::time::Duration;

use dlock_core::backend::Identity;

/// Characters that move the cursor, reorder a line, or make two names look the same.
fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// Writes hidden characters as the escapes that both JSON and a shell's `$'…'` read back.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            c if is_hidden(c) => shown.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => shown.push(c),
        }
    }
    shown
}

/// [`printable`], for a value whose own backslashes must not pass for escapes.
pub(crate) fn escaped(text: &str) -> String {
    printable(&text.replace('\\', "\\\\"))
}

/// For a key in a sentence.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn process(Identity { host, process, label, .. }: &Identity) -> String {
    if label.is_empty() { format!("{process}@{host}") } else { format!("{process}@{host} ({label})") }
}

/// What the store does not know is a dash.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
