//! URLs, paths, credentials and TLS.

use dlock_core::{LockError, Locker};
use dlock_tests::{
    PATIENCE, certificates::Certificates, process::free_port, proxy::Network, zookeeper::ZooKeeper,
};
use zookeeper_client::{Acls, CreateMode, Error};

use super::{LONG, SHORT, STRATEGIES, Scene, assert_busy, locker};

async fn connect(url: impl Into<String>) -> Result<Locker, LockError> {
    Locker::builder(url).lease(LONG).operation_timeout(PATIENCE / 2).connect().await
}

#[tokio::test]
async fn bad_urls_name_their_fault_and_no_secret() {
    let host = format!("127.0.0.1:{}", free_port());
    let cases = [
        ("?strategy=queue", "sequential, watch, poll"),
        ("?backoff=1s", "unknown option"),
        ("?strategy=poll&backoff=soon", "a duration"),
        ("/zookeeper/locks", "/zookeeper"),
        ("/a/..", "chroot"),
        ("/🔒", "chroot"),
        ("?tls=true", "tls_ca"),
        (&format!("?prefix={}", "p".repeat(1025)), "prefix"),
    ];
    for (rest, cause) in cases {
        let error = connect(format!("zookeeper://app:hunter2@{host}{rest}")).await.unwrap_err();
        assert!(matches!(&error, LockError::Config(text) if text.contains(cause)), "{rest}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    let error = connect(format!("zookeeper://:hunter2@{host}")).await.unwrap_err();
    assert!(matches!(error, LockError::Config(text) if text.contains("user") && !text.contains("hunter2")));
}

#[tokio::test]
async fn a_closed_or_silent_host_is_named_and_one_of_several_is_passed_over() {
    let Scene { server, proxy, .. } = Scene::start().await;
    proxy.set(Network::Silent);
    for port in [free_port(), proxy.port] {
        let builder = Locker::builder(format!("zookeeper://app:hunter2@127.0.0.1:{port}")).lease(LONG);
        let error = builder.operation_timeout(SHORT / 4).connect().await.unwrap_err();
        assert!(
            matches!(&error, LockError::Unavailable { reason, .. } if reason.contains(&port.to_string()))
        );
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    let url = format!("zookeeper://127.0.0.1:{},127.0.0.1:{}", proxy.port, server.port);
    let connections =
        (0..12).map(|_| Locker::builder(&url).lease(LONG).operation_timeout(SHORT * 4).connect());
    futures_util::future::try_join_all(connections).await.unwrap();
}

#[tokio::test]
async fn names_become_legal_paths_under_a_chroot_that_is_made() {
    let scene = Scene::start().await;
    let locker = connect(format!("{}/apps/shop", scene.server.url())).await.unwrap();
    let _guard = locker.lock_all(["order:42", "a/b%", "订单🔒"]).await.unwrap();
    let mut names = scene.client.list_children("/apps/shop").await.unwrap();
    names.sort();
    assert_eq!(names, ["lock:a%2Fb%25", "lock:order:42", "lock:订单%F0%9F%94%92"]);

    let bare = super::locker(scene.server.port, "sequential").await;
    let _guard = bare.lock_all(["zookeeper", ".", "..", "%2E"]).await.unwrap();
    assert_eq!(scene.client.list_children("/zookeeper").await.unwrap().len(), 2, "it was locked");
    let listed: Vec<_> = bare.list("").await.unwrap().locks.into_iter().map(|lock| lock.key).collect();
    assert_eq!(listed, ["%2E", ".", "..", "zookeeper"]);
}

#[tokio::test]
async fn other_znodes_are_named_and_never_deleted() {
    let scene = Scene::start().await;
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    scene.client.mkdir("/tree/branch", &persistent).await.unwrap();
    scene.client.create("/leaf", b"", &persistent).await.unwrap();
    scene.client.set_data("/leaf", b"settings", None).await.unwrap();
    for (strategy, key) in [("sequential", "tree"), ("watch", "leaf"), ("poll", "leaf")] {
        let error = locker(scene.server.port, strategy).await.lock(key).await.unwrap_err();
        assert!(matches!(&error, LockError::Store(text) if text.contains(key)), "{error}");
    }
    let locker = locker(scene.server.port, "sequential").await;
    locker.lock("leaf").await.unwrap().release().await.unwrap();
    assert_eq!(scene.client.get_data("/leaf").await.unwrap().0, b"settings");
    assert!(matches!(locker.force_release("tree").await, Err(LockError::Store(_))));
    assert!(scene.exists("/tree/branch").await);
}

#[tokio::test]
async fn a_password_guards_the_chroot_and_the_locks() {
    let scene = Scene::start().await;
    let url = |user: &str, rest: &str| format!("zookeeper://{user}127.0.0.1:{}{rest}", scene.server.port);
    for strategy in STRATEGIES {
        let rest = format!("/private?strategy={strategy}");
        let [one, other] = [(); 2].map(|()| connect(url("app:hunter2%40@", &rest)));
        let (one, other) = (one.await.unwrap(), other.await.unwrap());
        let guard = one.lock("a").await.unwrap();
        assert_busy(other.try_lock("a").await);
        assert_eq!(scene.client.get_data("/private/lock:a").await.unwrap_err(), Error::NoAuth);
        guard.release().await.unwrap();
        for user in ["app:hunter3@", ""] {
            let error = connect(url(user, &rest)).await.unwrap_err();
            assert!(matches!(&error, LockError::Config(text) if text.contains("password")), "{error}");
            assert!(!format!("{error:?}").contains("hunter"));
        }
        // Under an open root, a wrong password shows only at a lock that the right one holds.
        let rest = format!("?strategy={strategy}");
        let guard = connect(url("app:right@", &rest)).await.unwrap().lock("a").await.unwrap();
        let refused = connect(url("app:wrong@", &rest)).await.unwrap().try_lock("a").await;
        assert!(matches!(refused, Err(LockError::Config(_))), "{refused:?}");
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_our_certificate() {
    let (ours, strangers) = (Certificates::generate(), Certificates::generate());
    let (server, port) = ZooKeeper::with_tls(&ours, "").await;
    let url_as = |client: &Certificates, ca: String| {
        let (cert, key) = (client.cert(), client.key());
        format!("zookeeper://127.0.0.1:{port}?tls=true&tls_ca={ca}&tls_cert={cert}&tls_key={key}")
    };
    let url = |ca| url_as(&ours, ca);
    let _guard = connect(url(ours.ca())).await.unwrap().lock("a").await.unwrap();
    assert_busy(connect(server.url()).await.unwrap().try_lock("a").await);
    let plain = format!("zookeeper://127.0.0.1:{port}");
    let stranger = url_as(&strangers, ours.ca());
    for (wrong, cause) in [(url(strangers.ca()), "tls_ca"), (stranger, "tls_cert"), (plain, "tls=true")] {
        let error = Locker::connect(wrong).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        // A closed port gives the same words, so show that this one serves.
        assert_busy(connect(url(ours.ca())).await.unwrap().try_lock("a").await);
    }
    let error = connect(url(ours.key())).await.unwrap_err();
    assert!(matches!(&error, LockError::Config(text) if text.contains("no PEM")), "{error}");
}
