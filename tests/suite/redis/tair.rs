//! The replies that the `version` strategy rests on, which the stand-in and the real module must share.

use dlock_core::Locker;
use dlock_tests::redis::Tair;
use redis::{Value, aio::MultiplexedConnection};

use super::assert_busy;

/// Plain commands on one key of its own.
struct Probe(MultiplexedConnection, String);

impl Probe {
    async fn open(url: &str) -> Self {
        let client = redis::Client::open(url.replacen("tair", "redis", 1)).unwrap();
        Self(
            client.get_multiplexed_async_connection().await.unwrap(),
            format!("probe-{}", rand::random::<u64>()),
        )
    }

    async fn ask(&mut self, command: &str) -> String {
        let words: Vec<_> = command.split(' ').map(|word| word.replace("KEY", &self.1)).collect();
        show(&self.0.send_packed_command(redis::Cmd::new().arg(words)).await.unwrap())
    }
}

fn show(value: &Value) -> String {
    match value {
        Value::Nil => "nil".into(),
        Value::Array(items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(",")),
        Value::ServerError(error) if error.code() == "WRONGTYPE" => "-WRONGTYPE".into(),
        Value::ServerError(error) => format!("-{}", error.details().unwrap()),
        other => redis::from_redis_value_ref(other).unwrap(),
    }
}

#[tokio::test]
async fn replies() {
    let (url, _tair) = Tair::any().await;
    let mut probe = Probe::open(&url).await;
    for (command, reply) in [
        ("EXGET KEY", "nil"),
        ("EXCAS KEY a 1", "-1"),
        ("EXCAD KEY 1", "-1"),
        ("EXSET KEY a XX", "nil"),
        ("EXINCRBY KEY 1 XX", "nil"),
        ("EXSET KEY a VER 2147483647 PX 60000", "OK"),
        ("EXGET KEY", "[a,1]"),
        ("EXSET KEY b VER 2147483647 PX 60000", "-update version is stale"),
        ("EXSET KEY b NX", "nil"),
        ("GET KEY", "-WRONGTYPE"),
        ("EXCAS KEY b 7", "[CAS_FAILED,a,1]"),
        ("EXCAS KEY b 1", "[OK,,2]"),
        ("PTTL KEY", "-1"),
        ("EXCAD KEY 1", "0"),
        ("EXCAD KEY 2", "1"),
        ("EXSET KEY a NX ABS 4611686018427387901 PX 60000", "OK"),
        ("EXCAS KEY a 4611686018427387901 PX 60000", "[OK,,4611686018427387902]"),
        ("EXSET KEY a XX PX 60000", "OK"),
        ("EXCAD KEY 4611686018427387902", "0"),
        ("EXCAD KEY 4611686018427387903", "1"),
        ("EXSET KEY 1798600000000000 NX", "OK"),
        ("EXINCRBY KEY 1 XX", "1798600000000001"),
        ("EXINCRBY KEY 9 XX MAX 1798600000000009", "-increment or decrement would overflow"),
        ("SET KEY plain PX 60000", "OK"),
        ("EXGET KEY", "-WRONGTYPE"),
        ("EXSET KEY a NX", "-WRONGTYPE"),
    ] {
        assert_eq!(probe.ask(command).await, reply, "{command}");
    }
}

#[tokio::test]
async fn we_and_the_classic_recipe_exclude_each_other() {
    let (url, _tair) = Tair::any().await;
    let (locker, mut probe) = (Locker::connect(&url).await.unwrap(), Probe::open(&url).await);
    let take = "EXSET lock:KEY theirs VER 2147483647 PX 60000";
    assert_eq!(probe.ask(take).await, "OK");
    assert_busy(locker.try_lock(&probe.1).await);
    assert_eq!(locker.force_release(&probe.1).await, Ok(true));
    let guard = locker.lock(&probe.1).await.unwrap();
    assert_eq!(probe.ask(take).await, "-update version is stale");
    assert_eq!(probe.ask("EXCAD lock:KEY 1").await, "0", "a stale holder deleted our lock");
    guard.release().await.unwrap();
}
