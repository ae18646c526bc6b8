//! The page, in Chromium, driven over WebDriver.

use std::{os::unix::process::CommandExt, process::Command};

use dlock_core::Locker;
use dlock_tests::{eventually, redis::Redis, service::Service};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stores::Store;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage";

struct Browser {
    driver: Service,
    session: String,
    folder: TempDir,
}

impl Browser {
    async fn open(url: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let driver = Service::start(|port| {
            let mut command = Command::new("chromedriver");
            command.arg(format!("--port={port}")).env("TMPDIR", folder.path()).process_group(0);
            command
        });
        let mut browser = Self { driver: driver.await, session: String::new(), folder };
        let profile = format!("--user-data-dir={}", browser.folder.path().join("profile").display());
        // Chromium's sandbox refuses to start as root.
        let unconfined = geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.split_whitespace().chain([&*profile]).chain(unconfined).collect();
        let wanted =
            json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } });
        browser.session = format!("/{}", browser.post("", wanted).await["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": url })).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let reply =
            self.driver.send(&format!("POST /session{}{path}", self.session), &[], &body.to_string()).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()["value"].take()
    }

    async fn click(&self, id: &str) {
        let found =
            self.post("/element", json!({ "using": "css selector", "value": format!("#{id}") })).await;
        let element = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
        self.post(&format!("/element/{element}/click"), json!({})).await;
    }

    async fn text(&self, id: &str) -> String {
        let script = "return document.getElementById(arguments[0]).innerText";
        self.post("/execute/sync", json!({ "script": script, "args": [id] })).await.as_str().unwrap().into()
    }

    async fn outcome(&self, button: &str, output: &str) -> String {
        self.click(button).await;
        eventually("the page has its replies", || async { self.text(output).await != "Sending…" }).await;
        self.text(output).await
    }
}

/// The browser's processes are in the group that the driver leads.
impl Drop for Browser {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.driver.process.0), Signal::KILL);
    }
}

#[tokio::test]
async fn the_page_shows_each_guard_at_work_and_the_locks_as_text() {
    let redis = Redis::start().await;
    let shop = redis.shop("--work-ms 20").await;
    let page = Browser::open(&shop.one.url()).await;

    let checkouts = page.outcome("checkout", "checkout-result").await;
    assert_eq!(checkouts, "1 × 201 Created\n19 × 409 Duplicate request\nOrders made: 1");
    assert_eq!(page.outcome("order", "order-result").await, "201 Created: order 2\nOrders made: 1");
    assert_eq!(page.outcome("retry", "order-result").await, "201 Created: order 2, replayed\nOrders made: 1");
    let reservations = page.outcome("reserve", "reserve-result").await;
    assert_eq!(reservations, "10 × 200 OK\n10 × 422 Sold out\nLeft in stock: 0");

    let (locker, key) = (Locker::connect(redis.url()).await.unwrap(), "<b>key</b>");
    let holder = locker.lock(key).label("<i>label</i>").await.unwrap();
    let waiter = tokio::spawn(locker.lock(key).wait_forever().into_future());
    let is_shown = |row: &str| row.starts_with("<b>key</b>\t<i>label</i> (") && row.ends_with("\t1");
    eventually("the lock is shown", || async { page.text("locks").await.lines().any(is_shown) }).await;
    drop(holder);
    drop(waiter.await);
    eventually("the lock is gone", || async { !page.text("locks").await.contains(key) }).await;
}
