//! The page, in a real browser.

use std::time::Duration;

use dlock_core::Locker;
use dlock_tests::{eventually, redis::Redis, service::Service};

use super::{
    shop::{instance, program},
    webdriver::Browser,
};

const CHARGED_ONCE: &str = "1 order for one key: charged once";

#[track_caller]
fn assert_guarded(verdicts: &[String], sold: &str, taken: u32) {
    let [rush, clicks, retry, failure] = verdicts else { panic!("{verdicts:?}") };
    assert_eq!(*rush, format!("Sold {sold}: none oversold"));
    // A browser that is starved of time can outlast the window for duplicates.
    assert!(clicks == "1 order from 20 clicks: charged once" || clicks.ends_with("no duplicate"), "{clicks}");
    assert_eq!(retry, CHARGED_ONCE);
    assert_eq!(*failure, format!("1 order, {taken} taken from stock: landed once"));
}

/// Presses a button, and gives every card's verdict once the page is idle again.
async fn verdicts_after(page: &Browser, button: &str) -> Vec<String> {
    page.click(button).await;
    page.until("#run-all:enabled", "").await;
    page.texts(".verdict").await
}

/// Whether any two bars of this kind in the rush's timeline are drawn over the same time.
async fn bars_overlap(page: &Browser, kind: &str) -> bool {
    let spans = format!(
        "[...document.querySelectorAll('#rush .row .{kind}')]
            .map(bar => [bar.style.left, bar.style.width].map(parseFloat)).sort((a, b) => a[0] - b[0])"
    );
    let spans: Vec<(f64, f64)> = serde_json::from_value(page.evaluate(&spans).await).unwrap();
    assert!(spans.len() >= 10, "{spans:?}");
    spans.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0)
}

#[tokio::test]
async fn with_the_guards_on_two_visitors_each_get_good_verdicts() {
    let service = instance("--work-ms 30").await;
    let url = service.url();
    let (page, other) = tokio::join!(Browser::open(&url), Browser::open(&url));
    page.until("#status", "Guards are on").await;
    let (ours, theirs) = tokio::join!(verdicts_after(&page, "#run-all"), verdicts_after(&other, "#run-all"));
    assert_guarded(&ours, "10 of 10", 1);
    assert_guarded(&theirs, "10 of 10", 1);
    assert_eq!(page.texts(".verdict[data-tone=good]").await.len(), 4);

    assert!(!bars_overlap(&page, "holding").await);
    assert_eq!(page.texts("#rush .row .refused").await.len(), 10);
    assert_eq!(page.texts("#clicks .row :is(.refused, .holding)").await.len(), 20);
    let answers = page.texts("#retry .answer strong").await;
    assert!(
        answers[0].ends_with(", new") && answers[1] == answers[0].replace("new", "replayed"),
        "{answers:?}"
    );
    let attempts = page.texts("#failure .answer").await;
    let expected =
        [("No order", "Rolled back. Stock: 10"), (", new", "Stock: 9"), (", replayed", "Stock: 9")];
    assert_eq!(attempts.len(), 3);
    for (shown, (order, stock)) in attempts.iter().zip(expected) {
        assert!(shown.contains(order) && shown.ends_with(stock), "{attempts:?}");
    }
}

#[tokio::test]
async fn with_the_guards_off_every_verdict_is_bad() {
    let service = instance("--unprotected --work-ms 300").await;
    let page = Browser::open(&service.url()).await;
    page.until("#status", "Guards are off").await;
    let others = [
        "20 orders from 20 clicks: charged 20 times",
        "2 orders for one key: charged twice",
        "2 orders, 2 taken from stock: charged twice",
    ];
    let verdicts = verdicts_after(&page, "#run-all").await;
    // A browser that is starved of time sends fewer at once, and oversells by less.
    assert!(verdicts[0].ends_with(" of 10: oversold") && verdicts[1..] == others, "{verdicts:?}");
    assert_eq!(page.texts(".verdict[data-tone=bad]").await.len(), 4);
    assert!(bars_overlap(&page, "unguarded").await);

    page.fill("#stock", "100").await;
    assert!(verdicts_after(&page, "#rush .run").await[0].ends_with("miscounted"));
}

#[tokio::test]
async fn the_visitor_sets_the_stock_the_quantity_and_the_user() {
    let service = instance("--work-ms 0").await;
    let page = Browser::open(&service.url()).await;
    let fill = async |values: [&str; 3]| {
        for (field, value) in ["#stock", "#quantity", "#user"].into_iter().zip(values) {
            page.fill(field, value).await;
        }
    };
    fill(["1.5", "0", " "]).await;
    assert_eq!(verdicts_after(&page, "#run-all").await, ["Not run yet"; 4]);
    let errors = [
        "The stock must be a whole number from 0 to 1,000,000.",
        "The quantity must be a whole number from 1 to 1,000,000.",
        "Give the user a name.",
    ];
    assert_eq!(page.texts(".errors p").await, errors);

    fill([" ７ ", "3", "<b>Zoë 注文</b>"]).await;
    assert_eq!(page.texts(".errors p").await, [""; 3]);
    assert_guarded(&verdicts_after(&page, "#run-all").await, "6 of 7", 3);

    page.fill("#quantity", "8").await;
    assert!(verdicts_after(&page, "#retry-again").await[2].starts_with("Refused"));
    page.fill("#user", "bob").await;
    assert!(verdicts_after(&page, "#retry-again").await[2].starts_with("1 order each"));
    assert!(
        verdicts_after(&page, "#failure .run").await[3].starts_with("No verdict: this needs enough stock")
    );
}

#[tokio::test]
async fn a_service_that_hangs_stops_or_restarts_is_announced_and_what_is_old_is_marked() {
    let mut service = instance("--work-ms 1000").await;
    let page = Browser::open(&service.url()).await;
    assert_eq!(verdicts_after(&page, "#retry .run").await[2], CHARGED_ONCE);
    page.click("#rush .run").await;
    page.until("#lock-rows", "stock:apple-").await;

    service.process.freeze();
    page.until("#status", "The service is not answering").await;
    page.until("#rush .verdict", "No verdict: the service stopped answering").await;
    page.until("#locks.stale", "Stale: last seen at").await;
    page.until("#retry.stale", "Stale: the service is not answering").await;
    assert!(page.texts("button:enabled").await.is_empty());

    service.process.thaw();
    page.until("#status", "Guards are on").await;
    eventually("nothing is stale", || async { page.texts(".stale").await.is_empty() }).await;

    service.process.kill();
    page.until("#status", "The service is not answering").await;
    let again = program(&format!("--listen 127.0.0.1:{} --unprotected", service.port));
    let _again = Service::start_on(service.port, again).await;
    page.until("#status", "Guards are off").await;
    page.until("#retry.stale", "Stale: the service has restarted").await;
}

#[tokio::test]
async fn on_a_phone_it_fits_shows_locks_as_text_and_tells_of_a_store_that_is_down() {
    let mut redis = Redis::start().await;
    let service = instance(&format!("--work-ms 10 --backend {}", redis.url())).await;
    let page = Browser::open(&service.url()).await;
    page.become_a_phone(320).await;
    assert_guarded(&verdicts_after(&page, "#run-all").await, "10 of 10", 1);

    let (locker, key) = (Locker::connect(redis.url()).await.unwrap(), format!("<b>{}</b>", "key".repeat(40)));
    let _holder = locker.lock(&key).label("<i>label</i>").await.unwrap();
    let _waiter = tokio::spawn(locker.lock(&key).wait(Duration::from_secs(600)).into_future());
    let is_shown =
        |row: &String| row.starts_with(&key) && row.contains("<i>label</i> (") && row.ends_with("\n1");
    eventually("the lock is shown", || async { page.texts("#lock-rows tr").await.iter().any(is_shown) })
        .await;
    let widest =
        "Math.max(...[...document.querySelectorAll('body *')].map(one => one.getBoundingClientRect().right))";
    assert_eq!(
        page.evaluate(&format!("[{widest}, document.documentElement.scrollWidth]")).await,
        serde_json::json!([320, 320])
    );

    redis.stop();
    page.until("#status", "The lock store is not answering").await;
    page.until("#locks.stale", "Stale: last seen at").await;
    assert!(
        verdicts_after(&page, "#clicks .run").await[1].starts_with("No verdict: the service answered 503")
    );
}
