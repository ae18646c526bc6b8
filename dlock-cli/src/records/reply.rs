//! The reply that an operator gives a key.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use dlock_core::records::ReplyEncoder;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Reply {
    /// The reply's status
    #[arg(long, value_parser = clap::value_parser!(u16).range(200..600))]
    status: u16,

    /// The file with the reply's body, or `-` for standard input [default: no body]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,

    /// A header of the reply. A body that is not JSON needs its Content-Type
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,

    /// A trailer of the reply, such as `grpc-status: 0`
    #[arg(long, value_name = "NAME: VALUE")]
    trailer: Vec<String>,
}

impl Reply {
    /// A completed key cannot be changed, so whatever a client could not read is refused here.
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let status = StatusCode::from_u16(self.status)?;
        let (mut headers, trailers) =
            (fields("--header", &self.header)?, fields("--trailer", &self.trailer)?);
        ensure!(!headers.contains_key(CONTENT_LENGTH), "leave out Content-Length, which the server adds");
        let body = self.body.as_deref().map(read).transpose();
        let body = body.map_err(|error| anyhow!("cannot read --body: {error}"))?.unwrap_or_default();
        ensure!(
            self.body.is_none() || !body.is_empty(),
            "--body is empty; leave it out for a reply that has no body"
        );
        ensure!(body.is_empty() || ![204, 205, 304].contains(&self.status), "a {status} has no body");
        ensure!(body.len() <= ReplyEncoder::LONGEST_BODY, "--body is longer than 256 MiB");
        if !body.is_empty() && !headers.contains_key(CONTENT_TYPE) {
            serde_json::from_slice::<serde_json::Value>(&body).map_err(|error| {
                anyhow!("--body is not JSON ({error}); mend it, or add --header 'Content-Type: …'")
            })?;
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let mut encoder = ReplyEncoder::new(status, &headers, body.len(), body.len());
        encoder.push(&body);
        Ok(encoder.whole(&trailers).into())
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut body = Vec::new();
    source.take(ReplyEncoder::LONGEST_BODY as u64 + 1).read_to_end(&mut body)?;
    Ok(body)
}

fn fields(flag: &str, lines: &[String]) -> Result<HeaderMap> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((
            name.trim().parse::<HeaderName>().ok()?,
            HeaderValue::from_bytes(value.trim().as_bytes()).ok()?,
        ))
    };
    lines.iter().map(|line| parse(line).with_context(|| format!("write {flag} as 'Name: value'"))).collect()
}
