//! single.lua must answer and store what batch.lua would. Each runs the same steps on a database of its own.

use std::sync::Arc;

use dlock_tests::redis::{Redis, Words, deployment::connect, rewriter};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use redis::Value;

use super::LEASE;

const KEYS: [&[u8]; 4] = [b"dlock:\xFFlines", b"dlock:\xFFepoch", b"dlock:\xFFtoken", b"dlock:order"];

/// What time, another client or an operator may do to a lock.
const MISHAPS: [&str; 8] = [
    "redis.call('DEL', KEYS[4])",
    "redis.call('DEL', line)",
    "redis.call('DEL', present)",
    "if redis.call('HEXISTS', present, 'list0') == 1 then redis.call('HSET', present, 'list0', 1) end",
    "if string.find(redis.call('GET', KEYS[4]) or '', '|x|') then redis.call('APPEND', KEYS[4], '!') end",
    "redis.call('SET', KEYS[4], 'foreign', 'NX', 'PX', 60000)",
    "redis.call('SET', KEYS[3], '9000000000000000', 'PX', 60000)",
    "redis.call('SET', KEYS[2], 1)",
];

/// All that is stored, and whether the token counter has risen since the last look.
const LOOK: &str = "local counter = redis.call('GET', KEYS[3]) or ''
    local stored = {redis.call('GET', KEYS[4]), redis.call('ZRANGE', line, 0, -1), redis.call('HKEYS', present),
      redis.call('LRANGE', inbox .. 'list0', 0, -1), redis.call('LRANGE', inbox .. 'list1', 0, -1),
      counter > (redis.call('GETSET', 'last', counter) or '')}
    for _, key in ipairs({KEYS[1], KEYS[3], KEYS[4], line, present}) do
      stored[#stored + 1] = math.min(redis.call('PTTL', key), 1)
    end
    return stored";

/// single.lua and batch.lua, as a `Locker` sends them.
async fn scripts(redis: &Redis) -> [Vec<u8>; 2] {
    let sources = Arc::new(Mutex::new(Vec::new()));
    let seen = sources.clone();
    let collect = move |words: &mut Words| seen.lock().extend(words.get(1).cloned());
    let (port, _proxy) = rewriter(redis.port, collect).await;
    let locker = connect(format!("redis://127.0.0.1:{port}"), LEASE).await;
    locker.lock("a").await.unwrap().release().await.unwrap();
    locker.lock_shared("a").await.unwrap().release().await.unwrap();
    let sources = sources.lock();
    ["return require('batch')", "replies[1] or replies"]
        .map(|end| sources.iter().find(|source| source.ends_with(end.as_bytes())).unwrap().clone())
}

fn with_names(script: &str) -> Vec<u8> {
    let names = r"local inbox, line = 'dlock:\255inbox:', 'dlock:\255line:' .. KEYS[4]
        local present = line .. '\255present'";
    format!("{names} {script}").into()
}

/// Tokens and times differ between two runs.
fn blurred(value: &Value) -> String {
    match value {
        Value::Int(2..) => "many".into(),
        Value::Array(values) => format!("{:?}", Vec::from_iter(values.iter().map(blurred))),
        Value::BulkString(text) => {
            let fields = text.split(|byte| b"| !".contains(byte));
            let kept = fields.filter(|field| ![13, 16].contains(&field.len())).map(String::from_utf8_lossy);
            Vec::from_iter(kept).join("|")
        }
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn a_single_operation_does_what_it_would_do_in_a_batch() {
    let redis = Redis::start().await;
    let ([single, batch], look) = (scripts(&redis).await, with_names(LOOK));
    let (mut connection, mut random) = (redis.connect().await.unwrap(), StdRng::seed_from_u64(1));
    for _ in 0..150 {
        let (mut steps, mut story) = (redis::pipe(), Vec::new());
        // In one transaction, so that no stall can end a lease between the two.
        steps.atomic().cmd("FLUSHALL").ignore();
        for _ in 0..20 {
            let (owner, letter) =
                (random.random_range(0..5), *["w", "w", "t", "r", "r"].choose(&mut random).unwrap());
            let (shape, letter) = match (owner, letter) {
                (4, "w" | "t") => ("s", letter.to_uppercase()),
                (4, _) => ("s", letter.into()),
                _ => ("x", letter.into()),
            };
            let entry = format!("{owner:032x}|{shape}|list{}|60000|1|host|", owner % 2);
            let mishap = MISHAPS.get(random.random_range(0..MISHAPS.len() * 12)).copied().unwrap_or_default();
            for (database, script) in
                [if shape == "x" { &single } else { &batch }, &batch].into_iter().enumerate()
            {
                steps.cmd("SELECT").arg(database).ignore();
                steps.cmd("EVAL").arg(with_names(mishap)).arg(4).arg(&KEYS).ignore();
                steps.cmd("EVAL").arg(script).arg(4).arg(&KEYS).arg((&letter, 60000, 1, 0, 0, &entry));
                steps.cmd("EVAL").arg(&look).arg(4).arg(&KEYS);
            }
            story.push(format!("{mishap} {letter} {owner}"));
        }
        let replies: Vec<Value> = steps.ignore_errors().query_async(&mut connection).await.unwrap();
        assert_eq!(replies.len(), 4 * story.len());
        for (step, replies) in replies.chunks(4).enumerate() {
            let [fast, general] =
                [&replies[..2], &replies[2..]].map(|pair| Vec::from_iter(pair.iter().map(blurred)));
            assert_eq!(fast, general, "{:#?}", &story[..=step]);
        }
    }
}
