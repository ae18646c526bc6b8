//! What hosted servers do differently, imitated on a real Redis. docs/hosted-redis.md names the services.

use std::sync::Arc;

use dlock_core::{
    LockError, Locker,
    records::{Claimed, Records},
};
use dlock_tests::{
    certificates::Certificates,
    eventually,
    process::free_port,
    proxy::Proxy,
    redis::{
        Cluster, Redis, Words,
        deployment::{Strategy, builder, connect},
        hosts, rewriter,
    },
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    LEASE, assert_busy, assert_paused,
    behaviour::{tls_config, tls_options},
    lock_at_last,
};

const VOLATILE: &str = "maxmemory 64mb\nmaxmemory-policy volatile-lru\n";

async fn assert_works(locker: &Locker) {
    let name = rand::random::<u64>().to_string();
    let guard = locker.lock(&name).await.unwrap();
    assert_busy(locker.try_lock(&name).await);
    guard.release().await.unwrap();
    let records = Records::new(locker).unwrap();
    let Claimed::New(claim) = records.claim(rand::random(), [0; 32]).await.unwrap() else {
        panic!("a new key")
    };
    claim.complete("paid".into()).await;
}

async fn assert_refused(url: String, cause: &str) {
    let outcome = builder(url, LEASE).operation_timeout(dlock_tests::PATIENCE / 3).connect().await;
    assert!(matches!(&outcome, Err(LockError::Config(reason)) if reason.contains(cause)), "{outcome:?}");
}

fn answer_with(words: &mut Words, script: &str) {
    *words = ["EVAL", script, "0"].map(Vec::from).into();
}

/// `INFO` as a proxy makes it up: one id for ever, and nothing of memory, replication or uptime.
fn made_up_info(run_id: &'static str) -> impl Fn(&mut Words) + Send + Sync {
    move |words| {
        if words[0] == b"INFO" {
            answer_with(words, &format!("return 'role:master\\r\\nrun_id:{run_id}\\r\\n'"));
        }
    }
}

#[tokio::test]
async fn a_restart_is_noticed_whatever_the_run_id() {
    let check = async |run_id| {
        let mut redis = Redis::start().await;
        let (port, _proxy) = rewriter(redis.port, made_up_info(run_id)).await;
        let route = Proxy::start(port).await;
        let url = |port| Strategy::Queue.url([port]);
        let (holder, successor) =
            (connect(url(route.port), LEASE * 2).await, connect(url(port), LEASE * 2).await);
        let guard = holder.lock("order").await.unwrap();
        assert_eq!(redis.run::<i64>("PTTL lock:order").await, -1, "a server that hides its policy may evict");
        route.cut();
        redis.restart().await;
        let _next = lock_at_last(&successor, "order").await;
        assert!(guard.is_lost(), "two valid guards");
    };
    join_all(["", "0", "0123456789abcdef0123456789abcdef01234567"].map(check)).await;
}

#[tokio::test]
async fn a_loss_behind_a_proxy_that_keeps_its_connections_and_its_id_pauses() {
    let redis = Redis::start().await;
    let (port, _proxy) = rewriter(redis.port, made_up_info("1")).await;
    let locker = connect(Strategy::Queue.url([port]), LEASE * 5).await;
    drop(locker.lock("order").await.unwrap());
    redis.run::<()>("FLUSHALL").await;
    eventually("the pause shows", || async { locker.health().await.is_err() }).await;
    assert_paused(&connect(Strategy::Queue.url([port]), LEASE).await, "order").await;
}

#[tokio::test]
async fn a_newcomer_learns_of_a_restart_that_kept_the_id_and_old_data() {
    let redis = Redis::start().await;
    let stream = Arc::new(Mutex::new("uptime_in_seconds:900\\r\\nmaster_replid:a"));
    let current = stream.clone();
    let info = move |words: &mut Words| {
        if words[0] == b"INFO" {
            answer_with(words, &format!("return 'role:master\\r\\nrun_id:1\\r\\n{}'", current.lock()));
        }
    };
    let (port, _proxy) = rewriter(redis.port, info).await;
    let locker = connect(Strategy::Queue.url([port]), LEASE * 5).await;
    redis::cmd("HSET")
        .arg((b"lock:\xFFserver", "since", 1))
        .exec_async(&mut redis.connect().await.unwrap())
        .await
        .unwrap();
    *stream.lock() = "uptime_in_seconds:0\\r\\nmaster_replid:b";
    eventually("the pause shows", || async { locker.health().await.is_err() }).await;
    assert_paused(&connect(Strategy::Queue.url([port]), LEASE).await, "order").await;
}

#[tokio::test]
async fn a_failover_without_the_wait_command_pauses_for_what_the_replica_lacks() {
    let config = "rename-command WAIT \"\"";
    let mut primary = Redis::with(config).await;
    let replica = Redis::with(&format!("{config}\nreplicaof 127.0.0.1 {}", primary.port)).await;
    eventually("it is in step", || async { replica.info("master_link_status").await == "up" }).await;
    let (route, cut_off) = (Proxy::start(primary.port).await, Proxy::start(primary.port).await);
    let url = |port| Strategy::Queue.url([port]);
    let (holder, successor) =
        (connect(url(cut_off.port), LEASE * 2).await, connect(url(route.port), LEASE * 2).await);
    replica.cut_replication(true).await;
    let guard = holder.lock("order").await.unwrap();
    cut_off.cut();
    primary.stop();
    replica.run::<()>("REPLICAOF NO ONE").await;
    assert!(!replica.run::<bool>("EXISTS lock:order").await);
    route.retarget(replica.port);
    let _next = lock_at_last(&successor, "order").await;
    assert!(guard.is_lost(), "two valid guards");
}

#[tokio::test]
async fn a_primary_that_steps_down_is_not_taken_to_lack_the_wait_command() {
    let (redis, asked) = (Redis::start().await, Mutex::new(0));
    let step_down_once = move |words: &mut Words| {
        let mut asked = asked.lock();
        match (&words[0][..], *asked) {
            (b"WAIT", 0) => {
                answer_with(words, "return {err = 'ERR WAIT cannot be used with replica instances'}")
            }
            (b"INFO", 1) => answer_with(words, "return 'role:slave'"),
            _ => return,
        }
        *asked += 1;
    };
    let (port, _proxy) = rewriter(redis.port, step_down_once).await;
    let _locker = connect(Strategy::Queue.url([port]), LEASE).await;
    assert_ne!(redis.info("cmdstat_wait").await, "");
}

#[tokio::test]
async fn members_of_a_redlock_are_told_apart_whatever_their_run_ids() {
    let servers = join_all((0..3).map(|_| Redis::start())).await;
    let proxies = join_all([0, 1, 2, 2].map(|index| rewriter(servers[index].port, made_up_info("0")))).await;
    let url = |members: [usize; 3]| Strategy::Redlock.url(members.map(|index| proxies[index].0));
    drop(connect(url([0, 1, 2]), LEASE).await.lock("order").await.unwrap());
    assert_refused(url([1, 2, 3]), "same server").await;
}

#[tokio::test]
async fn a_server_without_a_clock_in_scripts_is_refused() {
    let redis = Redis::with("rename-command TIME \"\"").await;
    for options in ["", "?info=off"] {
        assert_refused(redis.url() + options, "`TIME`").await;
    }
}

fn slot(key: &[u8]) -> u16 {
    let tag = key.split(|byte| b"{}".contains(byte)).nth(1).filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % 16384
}

/// The rules of a sharding proxy that reads each script.
fn check_script(words: &mut Words) {
    if !words[0].starts_with(b"EVAL") {
        return;
    }
    let keys = &words[3..][..str::from_utf8(&words[2]).unwrap().parse().unwrap()];
    let source = String::from_utf8_lossy(&words[1]).replace("redis.pcall(", "redis.call(");
    let is_plain = |call: &str| {
        let after_name = call.strip_prefix('\'').and_then(|call| call.split_once('\''));
        after_name.is_some_and(|(_, rest)| rest.starts_with(')') || rest.starts_with(", KEYS["))
    };
    if keys.is_empty() || keys.iter().any(|key| slot(key) != slot(&keys[0])) {
        answer_with(words, "return {err = 'ERR eval/evalsha command keys must be in same slot'}");
    } else if !source.split("redis.call(").skip(1).all(is_plain) {
        answer_with(words, "return {err = 'ERR bad lua script for redis cluster'}");
    }
}

#[tokio::test]
async fn a_sharding_proxy_that_checks_scripts_and_has_no_wait_command() {
    let redis = Redis::with(&format!("{VOLATILE}rename-command WAIT \"\"")).await;
    let _replica = Redis::replica_of(redis.port).await;
    let (port, _proxy) = rewriter(redis.port, check_script).await;
    assert_refused(Strategy::Queue.url([port]), "strategy=poll").await;
    for strategy in [Strategy::Poll, Strategy::Timestamp] {
        assert_works(&connect(strategy.url([port]), LEASE).await).await;
    }
    let tair = dlock_tests::redis::Tair::start().await;
    tair.redis.evict_volatile_keys().await;
    let (port, _proxy) = rewriter(tair.port, check_script).await;
    assert_works(&connect(Strategy::Tair.url([port]), LEASE).await).await;
}

#[tokio::test]
async fn a_server_that_wants_undeclared_keys_announced() {
    let check = |words: &mut Words| {
        if words[0] == b"EVAL" && !words[1].starts_with(b"--!df flags=allow-undeclared-keys\n") {
            answer_with(words, "return {err = 'ERR script tried accessing undeclared key'}");
        }
    };
    let redis = Redis::start().await;
    let (port, _proxy) = rewriter(redis.port, check).await;
    assert_works(&connect(Strategy::Queue.url([port]), LEASE).await).await;
}

#[tokio::test]
async fn a_cluster_with_replicas_and_no_asking_or_wait_command() {
    let without = |command| Cluster::with(6, move |_| format!("rename-command {command} \"\""));
    let cluster = without("WAIT").await;
    assert_works(&connect(cluster.url(), LEASE).await).await;
    let cluster = without("ASKING").await;
    assert_works(&connect(cluster.url(), LEASE).await).await;
}

#[tokio::test]
async fn a_node_whose_address_is_unknown_is_not_taken_for_the_one_that_was_asked() {
    let cluster = Cluster::with(3, |_| "cluster-preferred-endpoint-type hostname".into()).await;
    let error = Locker::connect(cluster.url()).await.unwrap_err();
    assert!(error.to_string().contains("the address of no node"), "{error}");
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_and_certifies_its_name() {
    let (certificates, port) = (Certificates::naming("DNS:localhost"), free_port());
    let config =
        |index| tls_config(&certificates, if index == 0 { port } else { free_port() }) + "tls-cluster yes";
    let _cluster = Cluster::with(3, config).await;
    let url = |host| format!("rediss+cluster://{host}:{port}?{}", tls_options(&certificates));
    for url in [url("localhost"), url("127.0.0.1") + "&tls_host=localhost"] {
        let locker = connect(url, LEASE).await;
        locker.health().await.unwrap();
        assert_works(&locker).await;
    }
    assert_refused(url("127.0.0.1"), "tls_host").await;
    assert_refused(url("localhost") + "&tls_host=other.invalid", "certificate").await;
}

#[tokio::test]
async fn a_certificate_that_nobody_vouches_for_is_accepted_by_choice() {
    let (certificates, port) = (Certificates::generate(), free_port());
    let _redis = Redis::with(&(tls_config(&certificates, port) + "tls-auth-clients no")).await;
    let url = format!("rediss://127.0.0.1:{port}");
    assert_refused(url.clone(), "tls_insecure").await;
    for choice in ["/#insecure", "?tls_insecure=true"] {
        assert_works(&connect(url.clone() + choice, LEASE).await).await;
    }
}

#[tokio::test]
async fn a_password_that_expires_is_asked_for_again() {
    let redis = Redis::with("user app on >first ~* &* +@all").await;
    let token = Arc::new(Mutex::new(Ok::<_, &str>("first".to_owned())));
    let source = token.clone();
    let source = move || std::future::ready(source.lock().clone());
    let url = format!("redis://app@{}", hosts([redis.port]));
    let locker = builder(&url, LEASE).password_from(source.clone()).connect().await.unwrap();
    let guard = locker.lock("order").await.unwrap();
    *token.lock() = Ok("second".into());
    redis.run::<()>("ACL SETUSER app resetpass >second").await;
    redis.run::<()>("CLIENT KILL USER app").await;
    assert_busy(locker.lock("order").wait(LEASE * 3 / 2).await);
    guard.release().await.unwrap();

    *token.lock() = Err("the role is gone");
    let error = Locker::builder(url).password_from(source.clone()).connect().await.unwrap_err();
    assert!(error.to_string().contains("the role is gone"), "{error}");
    let error = Locker::builder("memory://").password_from(source).connect().await.unwrap_err();
    assert!(error.to_string().contains("password_from"), "{error}");
}

#[tokio::test]
async fn a_server_with_no_room_for_a_client_is_not_said_to_refuse_the_password() {
    let redis = Redis::with("user app on >secret ~* &* +@all").await;
    let mut only = redis.connect().await.unwrap();
    redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec_async(&mut only).await.unwrap();
    let error = Locker::connect(format!("redis://app:secret@{}", hosts([redis.port]))).await.unwrap_err();
    assert!(matches!(error, LockError::Unavailable { .. }), "{error}");
}

#[tokio::test]
async fn the_urls_of_redis_rs() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("Redis.sock").display().to_string();
    let redis = Redis::with(&format!("unixsocket {socket}\nuser app on >secret ~* &* +@all")).await;
    let host = hosts([redis.port]);
    for url in [
        format!("redis+unix://{socket}?db=2&user=app&pass=secret"),
        format!("unix://{socket}?protocol=resp3"),
        format!("valkey+unix://{socket}?strategy=poll"),
        format!("valkey://{host}/?protocol=3"),
    ] {
        assert_works(&connect(url, LEASE).await).await;
    }
    eventually("the database was used", || async { !redis.info("db2").await.is_empty() }).await;
    assert_refused(format!("unix://{socket}?user=app&pass=wrong"), "password").await;
    assert_refused("unix://redis.sock".into(), "whole path").await;
    assert_refused(format!("redis://{host}#insecure"), "TLS is off").await;
}
