//! Wrong URLs and wrong servers.

use dlock_core::{LockError, Locker};
use dlock_tests::{
    process::free_port,
    proxy::{Network, Proxy},
    redis::{Redis, hosts},
    soon,
};

const SECRET: &str = "hunter2secret";

async fn assert_refused(url: String, code: &str, cause: &str) {
    let builder = Locker::builder(&url);
    assert!(!format!("{builder:?}").contains(SECRET));
    let error: LockError = soon("connecting fails", builder.connect()).await.unwrap_err();
    let text = format!("{error} {error:?}");
    assert!(error.code() == code && text.contains(cause), "{url}: {text}");
    assert!(!text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn a_wrong_or_missing_password() {
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(Redis::with("requirepass right").await);
    }
    let (one, three) = (hosts([servers[0].port]), hosts(servers.iter().map(|server| server.port)));
    for (scheme, hosts) in [("redis", &one), ("tair", &one), ("redis+cluster", &three), ("redlock", &three)] {
        assert_refused(format!("{scheme}://:{SECRET}@{hosts}"), "config", "password").await;
        assert_refused(format!("{scheme}://nobody:{SECRET}@{hosts}"), "config", "password").await;
        assert_refused(format!("{scheme}://{hosts}"), "config", "password").await;
    }
    assert_refused(
        format!("redis+sentinel://{three}/orders?sentinel_password={SECRET}"),
        "config",
        "password",
    )
    .await;
    let locker = Locker::connect(format!(" \"REDIS://:right@{one}/?Strategy=Poll\"\n")).await.unwrap();
    assert!(!format!("{locker:?} {:?}", locker.lock("a")).contains("right"));
}

#[tokio::test]
async fn a_host_that_is_down_or_silent() {
    let redis = Redis::start().await;
    let silent = Proxy::start(redis.port).await;
    silent.set(Network::Silent);
    let down = hosts([free_port(), free_port(), free_port()]);
    tokio::join!(
        assert_refused(format!("redis://:{SECRET}@{}", hosts([free_port()])), "unavailable", "refused"),
        assert_refused(
            format!("redis://:{SECRET}@{}", hosts([silent.port])),
            "unavailable",
            "did not answer"
        ),
        assert_refused(format!("tair://{}", hosts([free_port()])), "unavailable", "refused"),
        assert_refused(format!("redlock://{down}"), "unavailable", "refused"),
        assert_refused(format!("redis+cluster://{down}"), "unavailable", "refused"),
        assert_refused(format!("redis+sentinel://{down}/orders"), "unavailable", "refused"),
    );
}

/// On a paused clock, so that the time is the library's own and not the machine's.
#[tokio::test(start_paused = true)]
async fn connecting_gives_up_within_the_operation_timeout() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = silent.local_addr().unwrap();
    for scheme in ["redis", "tair", "redis+cluster", "redis+sentinel"] {
        let (started, path) =
            (tokio::time::Instant::now(), if scheme.ends_with("sentinel") { "orders" } else { "" });
        assert_refused(format!("{scheme}://{host}/{path}"), "unavailable", "answer").await;
        assert!(
            started.elapsed() <= std::time::Duration::from_millis(2010),
            "{scheme}: {:?}",
            started.elapsed()
        );
    }
}

#[tokio::test]
async fn the_wrong_kind_of_server() {
    let (redis, other) = (Redis::with("user blind on >pw ~* &* +@all -info").await, Redis::start().await);
    let member = Redis::with(&format!("cluster-enabled yes\ncluster-port {}", free_port())).await;
    let sentinel = Redis::launch("redis-server", "", &["--sentinel"]).await;
    let (replica, alias) = (Redis::replica_of(other.port).await, Proxy::start(redis.port).await);
    let host = hosts([redis.port]);
    assert_refused(format!("tair://{host}"), "config", "TairString").await;
    assert_refused(format!("redis+cluster://{host}"), "config", "cluster support disabled").await;
    assert_refused(format!("redis+sentinel://{host}/orders"), "config", "sentinel").await;
    assert_refused(format!("redis://{host}/99"), "config", "DB index").await;
    assert_refused(member.url(), "config", "redis+cluster://").await;
    assert_refused(sentinel.url(), "config", "redis+sentinel://").await;
    assert_refused(format!("redis+sentinel://{}/typo", hosts([sentinel.port])), "config", "typo").await;
    assert_refused(replica.url(), "unavailable", "is a replica").await;
    assert_refused(
        format!("redlock://{}", hosts([redis.port, alias.port, other.port])),
        "config",
        "same server",
    )
    .await;
    assert_refused(format!("redis://blind:pw@{host}"), "config", "info=off").await;
    let blind = Locker::connect(format!("redis://blind:pw@{host}?info=off")).await.unwrap();
    blind.lock("order").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_bad_url() {
    let host = hosts([free_port()]);
    for (url, cause) in [
        (String::new(), "scheme"),
        (format!(":{SECRET}@{host}"), "scheme"),
        (format!("mysql://:{SECRET}@{host}"), "unknown scheme"),
        ("redis://".into(), "no host"),
        (format!("redis://user:{SECRET}"), "port"),
        ("redis://127.0.0.1:65536".into(), "port"),
        (format!("redis://:a/{SECRET}@{host}"), "percent-encode"),
        (format!("redis://{host}/one"), "database"),
        (format!("redis://{host},127.0.0.1:1"), "one host"),
        (format!("redis://{host}?strategy=sequential"), "queue, poll, timestamp"),
        (format!("tair://{host}?strategy=queue"), "version"),
        (format!("redis://{host}?pasword={SECRET}"), "unknown option \"pasword\""),
        (format!("redis://{host}?backoff=1s"), "unknown option \"backoff\""),
        (format!("redis://{host}?strategy=poll&backoff=0s"), "backoff"),
        (format!("redis://{host}?strategy=poll&strategy=queue"), "two values"),
        (format!("redis://{host}?replicas=many"), "replicas"),
        (format!("rediss://{host}?tls_ca=no-such-file"), "tls_ca"),
        (format!("redis+cluster://{host}/1"), "database 0"),
        (format!("redis+cluster://{host}?prefix={{a}}"), "braces"),
        (format!("redis+sentinel://{host}"), "service"),
        (format!("redlock://{host},127.0.0.1:1"), "three"),
        (format!("redlock://{host},{host},127.0.0.1:1"), "twice"),
        (format!("memory://{host}"), "no host"),
        ("memory://?strategy=queue".into(), "unknown option"),
    ] {
        assert_refused(url, "config", cause).await;
    }
}
