use http::{HeaderMap, header::CONTENT_TYPE};
use mime::Mime;

/// The `Content-Type`, if there is one that parses.
pub(crate) fn media_type(headers: &HeaderMap) -> Option<Mime> {
    let written = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    if written.contains(';') { with_parameters(written) } else { written.trim().parse().ok() }
}

fn with_parameters(written: &str) -> Option<Mime> {
    // HTTP allows spaces around a `;`, and `mime` does not.
    let parts: Vec<_> = written.split(';').map(str::trim).collect();
    // A parameter that does not parse leaves the type as plain as before.
    parts.join(";").parse().or_else(|_| parts[0].parse()).ok()
}
