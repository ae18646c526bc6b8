//! A record in words and in JSON. A reply's headers and body may hold secrets, and are never shown.

use std::time::Duration;

use anyhow::Result;
use dlock_core::records::{Origin, Progress, Record, RecordId, RecordInfo, RecordState, StoredReply};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::{
    output::{Listed, Output},
    text::{self, or_dash, quoted},
};

impl Listed for RecordInfo {
    const COLUMNS: &[&str] = &["ID", "STATE", "AGE", "KEY", "ROUTE", "RUNNER"];

    fn rows(&self) -> Vec<Vec<String>> {
        vec![cells(self).into()]
    }

    fn json(&self) -> Value {
        let origin = self.origin.as_ref();
        json!({
            "id": self.id.to_string(),
            "state": state(self.progress),
            "key": origin.map(|origin| &origin.key),
            "route": origin.map(|origin| &origin.route),
            "started": origin.and_then(started),
            "age_ms": origin.map(|origin| age(origin).as_millis()),
            "runner": origin.map(|Origin { runner, .. }| {
                json!({ "host": runner.host, "process": runner.process, "label": runner.label })
            }),
        })
    }
}

pub(super) fn show(id: RecordId, record: Record, mut output: Output) -> Result<()> {
    let info = RecordInfo::new(id, record.state.progress(), record.origin);
    let mut fields: Vec<_> =
        ["id", "state", "age", "key", "route", "runner"].into_iter().zip(cells(&info)).collect();
    fields.push(("started", or_dash(info.origin.as_ref().and_then(started))));
    let mut json = info.json();
    // A job outside HTTP has no reply.
    if let RecordState::Done(stored) = record.state
        && !stored.is_empty()
    {
        let words;
        (json["reply"], words) = reply(stored.into());
        fields.push(("reply", words));
    }
    Ok(output.fields(&json, fields)?)
}

/// Names a record in a sentence.
pub(super) fn describe(info: &RecordInfo) -> String {
    match &info.origin {
        Some(Origin { key, route, .. }) => format!("the key {} of {route}", quoted(key)),
        None => format!("the record {}", info.id),
    }
}

pub(super) fn reply(stored: Vec<u8>) -> (Value, String) {
    match StoredReply::decode(stored.into()) {
        Ok(StoredReply::Whole { status, headers, body, .. }) => {
            let kind = headers.get(CONTENT_TYPE).map(|kind| String::from_utf8_lossy(kind.as_bytes()));
            let of_kind = kind.as_ref().map(|kind| format!(" of {kind}")).unwrap_or_default();
            (
                json!({ "status": status.as_u16(), "content_type": kind, "body_bytes": body.len() }),
                format!("{status}, with {} bytes{of_kind}", body.len()),
            )
        }
        Ok(StoredReply::NotReplayable(status)) => (
            json!({ "status": status.as_u16(), "content_type": null, "body_bytes": null }),
            format!("{status}, which was not kept, so retries get 410"),
        ),
        Err(error) => (json!({ "error": error.to_string() }), error.to_string()),
    }
}

fn cells(info: &RecordInfo) -> [String; 6] {
    let origin = info.origin.as_ref();
    [
        info.id.to_string(),
        state(info.progress).into(),
        or_dash(origin.map(age).map(text::duration)),
        or_dash(origin.map(|origin| &origin.key)),
        or_dash(origin.map(|origin| &origin.route)),
        or_dash(origin.map(|origin| text::process(&origin.runner))),
    ]
}

fn state(progress: Progress) -> &'static str {
    match progress {
        Progress::Running => "running",
        Progress::Done => "done",
        _ => "unknown",
    }
}

/// The runner's clock may be ahead of ours.
fn age(origin: &Origin) -> Duration {
    origin.started.elapsed().unwrap_or_default()
}

/// `None` past the year 9999, which only a broken clock gives.
fn started(origin: &Origin) -> Option<String> {
    let mut text = String::new();
    let time = humantime::format_rfc3339_millis(origin.started);
    std::fmt::write(&mut text, format_args!("{time}")).ok().map(|()| text)
}
