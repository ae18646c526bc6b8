//! Seeded properties of the header, the keys and the stored reply.

use std::collections::HashSet;

use axum::{body::Body, response::Response};
use bytes::Bytes;
use dlock_core::{
    Locker,
    records::{Claimed, Digest, RecordState, Records},
};
use dlock_tower::{IdempotencyKey, IdempotencyLayer, Key};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{
    keys::{idempotency_key, name},
    support::*,
};

pub(super) fn check<S: Strategy>(strategy: S, property: impl AsyncFn(S::Value)) {
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let run = |value| {
        runtime.block_on(property(value));
        Ok(())
    };
    TestRunner::new(config).run(&strategy, run).unwrap();
}

fn quoted(key: &str) -> String {
    format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""))
}

fn header_bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![Just(b'"'), Just(b','), Just(b'\\'), Just(b'\t'), 32..127_u8, 128..=255_u8], 0..12)
}

#[test]
fn a_quoted_key_comes_back_as_it_was() {
    check("[!-~][ -~é界\"\\\\,]{0,254}", async |key| {
        assert_eq!(idempotency_key(post("/").key(quoted(&key))).await, key);
    });
}

#[test]
fn any_header_is_a_key_or_a_400() {
    check(header_bytes(), async |header| {
        let app = App::new(idempotent(&Locker::memory()), scripted);
        let verdict = app.verdict(post("/").key(header)).await;
        assert!(matches!((&*verdict, app.runs()), ("201", 1) | ("400 invalid-key", 0)), "{verdict}");
    });
}

#[test]
fn any_body_is_a_json_key_or_a_400() {
    check(
        r#"\{"id":(-?[0-9]{1,3}(\.[0-9]{1,3})?([eE][-+]?[0-9]{1,3})?|[-"\\u0-9de\[\]{}]{0,9})\}"#,
        async |body| {
            let named = name(&Key::json("id"), post("/").body(&body)).await;
            match body[6..body.len() - 1].parse::<f64>() {
                Ok(number) if !named.starts_with("400 ") => assert_eq!(named.parse(), Ok(number)),
                _ => assert!(named.starts_with("400 ") || body.starts_with(r#"{"id":""#), "{named}"),
            }
        },
    );
}

/// Every way to cut one text into three values, which is how a joined key would be confused.
#[test]
fn no_choice_of_scope_and_key_reaches_another_callers_reply() {
    check("[a:/%3A|]{3,7}", async |text| {
        let scope = Key::header("x-tenant").and(Key::header("x-user"));
        let app = App::new(IdempotencyLayer::new(Locker::memory(), scope.clone()).unwrap(), scripted);
        let (key, mut names) = (scope.and(Key::header("idempotency-key")), HashSet::new());
        for second in 2..text.len() {
            for first in 1..second {
                let call = post("/").set("x-tenant", &text[..first]).set("x-user", &text[first..second]);
                let call = call.key(&text[second..]);
                assert_eq!(app.verdict(call.clone()).await, "201");
                assert!(names.insert(name(&key, call).await));
            }
        }
    });
}

fn fields() -> impl Strategy<Value = HeaderMap> {
    let field = ("x-[ab]", header_bytes()).prop_map(|(name, value)| {
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(&value).unwrap())
    });
    vec(field, 0..5).prop_map(HeaderMap::from_iter)
}

#[test]
fn any_reply_is_replayed_byte_for_byte() {
    check(
        (432..600_u16, fields(), vec(any::<u8>(), 0..300), fields()),
        async |(status, headers, body, trailers)| {
            let trailers = (!trailers.is_empty()).then_some(trailers);
            let parts = (headers.clone(), Bytes::from(body.clone()), trailers.clone());
            let app = App::new(idempotent(&Locker::memory()), move |_| {
                let (headers, body, trailers) = parts.clone();
                let body = Full::new(body).with_trailers(async { trailers.map(Ok) });
                async move { (StatusCode::from_u16(status).unwrap(), headers, Response::new(Body::new(body))) }
            });
            app.send(post("/")).await;
            let mut replay = app.send(post("/")).await;
            assert!(replay.headers.remove("idempotent-replayed").is_some());
            assert!(replay.headers.remove("x-should-retry").is_some());
            assert_eq!(
                (replay.status, replay.headers, replay.body, replay.trailers),
                (status, headers, body.into(), trailers)
            );
        },
    );
}

/// Stores a real reply as `damage` leaves it, and gives the verdict on a retry.
async fn retry_after(damage: impl FnOnce(&mut Vec<u8>)) -> String {
    let handler =
        async |request: Request<Body>| request.extensions().get::<IdempotencyKey>().unwrap().scoped();
    let (sound, damaged) = (Locker::memory(), Locker::memory());
    let hex = App::new(idempotent(&sound), handler).send(post("/")).await.body;
    let key: Digest = blake3::Hash::from_hex(hex).unwrap().into();
    let record = Records::new(&sound).unwrap().get(&key).await.unwrap().unwrap();
    let claimed = Records::new(&damaged).unwrap().claim(key, record.fingerprint).await.unwrap();
    let (RecordState::Done(reply), Claimed::New(claim)) = (record.state, claimed) else {
        panic!("not stored")
    };
    let mut reply = reply.to_vec();
    damage(&mut reply);
    claim.complete(reply.into()).await;
    let app = App::new(idempotent(&damaged), handler);
    let verdict = app.verdict(post("/")).await;
    assert_eq!(app.runs(), 0);
    verdict
}

#[test]
fn a_damaged_reply_never_panics_and_never_runs_again() {
    check(any::<(prop::sample::Index, u8)>(), async |(at, byte)| {
        assert_eq!(retry_after(|reply| reply.truncate(at.index(reply.len()))).await, "500 store");
        assert_eq!(retry_after(|reply| reply.push(byte)).await, "500 store");
        let changed = retry_after(|reply| *at.get_mut(reply) = byte).await;
        assert!(changed == "500 store" || changed.ends_with(" replayed"), "{changed}");
    });
}
