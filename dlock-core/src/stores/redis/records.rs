//! Idempotency records on Redis and Tair. records.lua has the format.

use std::{io::Write, time::Duration};

use bytes::Bytes;
use redis::{Cmd, Value};

use super::client::{Client, Reply, Script, Session, millis};
use crate::{
    LockError,
    backend::{Answer, Owner},
    records::{ClaimRequest, Digest, Ending, Record, RecordState, RecordStore},
};

static SCRIPT: Script = Script::new(include_str!("records.lua"));

const VERSION: u8 = b'1';
const RUNNING: u8 = b'R';
const DONE: u8 = b'D';

pub(crate) struct RedisRecords(pub(in crate::stores) Client);

impl RedisRecords {
    async fn run(
        &self,
        operation: &str,
        claim: &ClaimRequest,
        alive_for: Duration,
        more: impl Fn(&Session, &mut Cmd),
    ) -> Result<Reply, LockError> {
        let key = self.0.keys().record(&claim.key);
        let mut running = Vec::with_capacity(80);
        running.extend([VERSION, RUNNING].iter().chain(&claim.fingerprint));
        _ = write!(running, "{}{}", claim.owner, millis(claim.retention));
        let ttl = millis(claim.retention + alive_for);
        let arguments = |session: &Session, command: &mut Cmd| {
            more(session, command.arg(1).arg(key.as_slice()).arg(operation).arg(running.as_slice()).arg(ttl));
        };
        self.0.eval(&SCRIPT, &key, arguments).await
    }
}

impl RecordStore for RedisRecords {
    fn reach(&self, key: &Digest) -> Result<(), LockError> {
        self.0.session(|| self.0.keys().record(key)).map(drop)
    }

    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            // After a loss of data, running claims get a lease in which to write themselves back.
            let permissions = |session: &Session, command: &mut Cmd| {
                let may_create = session.may_grant().is_ok();
                command.arg(may_create).arg(may_create && claim.take_over);
            };
            let reply = self.run("claim", claim, claim.lease, permissions).await?;
            match reply.value {
                Value::Int(claimed) => {
                    reply.session.may_grant()?;
                    if claimed == 0 {
                        return Err(LockError::unavailable("it has only just come back"));
                    }
                    reply.session.replicated().await.map(|()| None)
                }
                _ => decode(reply.value).map(Some),
            }
        })
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        let may_recreate =
            |session: &Session, command: &mut Cmd| _ = command.arg(session.may_grant().is_err());
        Box::pin(async move {
            let reply = self.run("renew", claim, claim.lease, may_recreate).await?;
            Ok(reply.renewal(claim.lease).await?.is_some())
        })
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        let (operation, done) = match ending {
            Ending::Done(reply) => ("done", [&[VERSION, DONE][..], &claim.fingerprint, reply].concat()),
            Ending::Free => ("free", Vec::new()),
            Ending::Unknown => ("unknown", Vec::new()),
        };
        let value = move |_: &Session, command: &mut Cmd| _ = command.arg(done.as_slice());
        Box::pin(async move { self.run(operation, claim, Duration::ZERO, value).await?.read() })
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        Box::pin(async move {
            let key = self.0.keys().record(key);
            let mut rest = Cmd::new();
            rest.arg(1).arg(&key).arg("get").arg("nobody");
            let reply = self.0.eval_with(&SCRIPT, &key, rest).await?;
            if reply.value == Value::Int(0) { Ok(None) } else { decode(reply.value).map(Some) }
        })
    }
}

fn decode(found: Value) -> Result<Record, LockError> {
    let corrupt = || LockError::Store("an idempotency record is corrupt".into());
    let (value, ttl): (Vec<u8>, i64) = redis::from_redis_value(found).map_err(|_| corrupt())?;
    let value = Bytes::from(value);
    if value.first().is_some_and(|version| (VERSION + 1..=b'9').contains(version)) {
        return Err(LockError::Store("an idempotency record is of a later format version".into()));
    }
    let parse = || {
        let (&[version, state], rest) = value.split_first_chunk()?;
        let (&fingerprint, rest) = rest.split_first_chunk()?;
        let state = match (version, state) {
            (VERSION, DONE) => RecordState::Done(value.slice_ref(rest)),
            (VERSION, RUNNING) => {
                let (owner, retention) = str::from_utf8(rest).ok()?.split_at_checked(32)?;
                let owner = Owner(u128::from_str_radix(owner, 16).ok()?);
                if ttl > retention.parse().ok()? { RecordState::Running } else { RecordState::Unknown(owner) }
            }
            _ => return None,
        };
        Some(Record { fingerprint, state })
    };
    parse().ok_or_else(corrupt)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn any_bytes_are_a_record_or_an_error(start in "[012][RDx]", rest in vec(any::<u8>(), 0..80)) {
            let found = vec![Value::BulkString([start.as_bytes(), &rest].concat()), Value::Int(1000)];
            match decode(Value::Array(found)) {
                Ok(Record { fingerprint, state: RecordState::Done(reply) }) => {
                    prop_assert_eq!((start.as_str(), [&fingerprint, &reply[..]].concat()), ("1D", rest));
                }
                Ok(_) => prop_assert_eq!(start, "1R"),
                Err(error) => prop_assert!(error.code() == "store" && (start != "1D" || rest.len() < 32)),
            }
        }
    }
}
