//! Chromium, driven over WebDriver.

use std::{os::unix::process::CommandExt, process::Command};

use dlock_tests::{eventually, service::Service};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage";

pub(super) struct Browser {
    driver: Service,
    session: String,
    folder: TempDir,
}

impl Browser {
    pub(super) async fn open(url: &str) -> Self {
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

    async fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector })).await;
        format!("/element/{}", found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap())
    }

    /// Waits until the button is enabled.
    pub(super) async fn click(&self, selector: &str) {
        self.until(&format!("{selector}:enabled"), "").await;
        self.evaluate(&format!("document.querySelector({}).scrollIntoView()", json!(selector))).await;
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub(super) async fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector).await;
        self.post(&format!("{element}/clear"), json!({})).await;
        self.post(&format!("{element}/value"), json!({ "text": text })).await;
    }

    pub(super) async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// The text of each element that matches.
    pub(super) async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})].map(one => one.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&all).await).unwrap()
    }

    pub(super) async fn until(&self, selector: &str, text: &str) {
        let is_shown = || async { self.texts(selector).await.iter().any(|shown| shown.contains(text)) };
        eventually(&format!("{selector} shows {text:?}"), is_shown).await;
    }

    pub(super) async fn become_a_phone(&self, width: u32) {
        let screen = json!({ "width": width, "height": 700, "deviceScaleFactor": 1, "mobile": true });
        let command = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen });
        self.post("/goog/cdp/execute", command).await;
    }
}

/// The browser's processes are in the group that the driver leads.
impl Drop for Browser {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.driver.process.0), Signal::KILL);
    }
}
