use axum::{Router, body::Body, routing};
use dlock_core::Locker;
use dlock_tower::{HeldLock, IdempotencyKey, Key, LockLayer};
use http::Request;
use tower::Layer;

use super::support::*;

/// The lock's name, or the code and detail of the refusal.
pub(super) async fn name(key: &Key, call: Call) -> String {
    let handler = routing::post(async |lock: HeldLock| lock.key().to_owned());
    let app = Router::new().route("/", handler.clone()).route("/{id}", handler);
    told(ask(app.route_layer(LockLayer::new(Locker::memory(), key.clone())), call).await)
}

pub(super) async fn idempotency_key(call: Call) -> String {
    let app = App::new(idempotent(&Locker::memory()), async |request: Request<Body>| {
        request.extensions().get::<IdempotencyKey>().unwrap().to_string()
    });
    told(app.send(call).await)
}

fn told(reply: Reply) -> String {
    match reply.status {
        200 => String::from_utf8(reply.body.into()).unwrap(),
        _ => format!("{}: {}", reply.verdict(), reply.member("detail")),
    }
}

#[track_caller]
fn assert_invalid(told: String, cause: &str) {
    assert!(told.starts_with("400 invalid-key") && told.contains(cause), "{told} / {cause}");
}

#[tokio::test]
async fn each_source_gives_a_readable_name() {
    let mut call =
        post("/a%3Ab%20c?other=1&q=x+y%2Fz&q=x%20y/z").also("x-user", " alice ").body(r#"{"id":7}"#);
    call.0.extensions_mut().insert(42_u8);
    for (key, expected) in [
        (Key::fixed("shop:stock").and(Key::path("id")), "shop:stock:a%3Ab c"),
        (Key::query("q"), "x y%2Fz"),
        (Key::header("X-USER").and(Key::json("id")), "alice:7"),
        (Key::extension(|id: &u8| *id), "42"),
        (Key::from_fn(|head| Some(head.method.clone())), "POST"),
        (Key::from_body(|_, body| Some(body.len())), "8"),
    ] {
        assert_eq!(name(&key, call.clone()).await, expected);
    }
}

#[tokio::test]
async fn values_can_be_parsed_or_hashed() {
    let parsed = Key::fixed("order").and(Key::path("id")).parse::<u64>();
    assert_eq!(name(&parsed, post("/042")).await, "order:42");
    assert_invalid(name(&parsed, post("/x")).await, "path parameter `id` is not of the right form");
    for key in [Key::body(), Key::json("id").hashed()] {
        let named =
            async |id: &str| name(&key, post("/").body(format!(r#"{{"id":"{}"}}"#, id.repeat(2000)))).await;
        assert_eq!(named("a").await.len(), 64);
        assert_eq!(named("a").await, named("a").await);
        assert_ne!(named("a").await, named("b").await);
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_with_its_cause() {
    let (header, query) = (Key::header("x-user"), Key::query("q"));
    assert_invalid(name(&header, post("/").also("x-user", "bob")).await, "different values");
    assert_invalid(name(&header, post("/").set("x-user", b"\xff")).await, "UTF-8");
    assert_invalid(name(&header, post("/").set("x-user", "x".repeat(1025))).await, "1024");
    assert_invalid(name(&query, post("/?q=1&%71=2")).await, "different values");
    assert_invalid(name(&query, post("/?q=%FF")).await, "UTF-8");
    assert_invalid(name(&query, post("/?q")).await, "empty");
    assert_invalid(name(&Key::path("id"), post("/%FF")).await, "UTF-8");
    for key in [query, Key::header("not a name"), Key::json("id"), Key::extension(|id: &u8| *id)] {
        assert!(name(&header.clone().and(key), post("/")).await.starts_with("400 missing-key"));
    }
}

#[tokio::test]
async fn a_layer_that_cannot_see_its_path_parameter_runs_nothing() {
    let router: Router = Router::new().route("/{id}", routing::post(async || ()));
    let outside = LockLayer::new(Locker::memory(), Key::path("id")).layer(router);
    assert_eq!(ask(outside, post("/1")).await.verdict(), "500 config");
    assert!(name(&Key::path("sku"), post("/1")).await.starts_with("500 config"));
}

#[tokio::test]
async fn a_json_value_has_one_spelling() {
    let named = async |body: &str| name(&Key::json("id"), post("/").body(body)).await;
    for (expected, spellings) in [
        ("42", &["42", "\"42\"", "42.0", "4.2e1", "4200E-2", r#""\u00342""#, "42, \"id\": \"42\""][..]),
        ("-0.05", &["-0.050", "-5e-2"]),
        ("0", &["0", "-0.0", "0e+5"]),
        ("1200", &["12e2"]),
        ("123456789012345678901234567891", &["123456789012345678901234567891"]),
        ("заказ", &["\"заказ\""]),
    ] {
        for value in spellings {
            assert_eq!(
                named(&format!("\u{feff} {{\r\n\t\"\\u0069d\" : {value} }}\n")).await,
                expected,
                "{value}"
            );
        }
    }
    for (body, cause) in [
        (r#"{"id": 1, "id": 2}"#, "different values"),
        (r#"{"id": null, "id": 2}"#, "different values"),
        (r#"{"id": [1]}"#, "not a string or a number"),
        (r#"{"id": ""}"#, "empty"),
        (r#"{"id": 1e999999999}"#, "out of range"),
        (r#"{"id": 1} {"id": 2}"#, "not JSON"),
        ("id=1", "not JSON"),
        (&"[".repeat(1 << 20), "not JSON"),
    ] {
        assert_invalid(named(body).await, cause);
    }
    for body in [r#"{"id": null}"#, r#"{"x": {"id": 1}}"#, "[1]", "7"] {
        assert!(named(body).await.starts_with("400 missing-key"), "{body}");
    }
}

#[tokio::test]
async fn a_json_pointer_reaches_inside() {
    let named = async |body: &str| name(&Key::json("/a~1b/1/id"), post("/").body(body)).await;
    assert_eq!(named(r#"{"a/b": [{"id": 1}, {"id": 2}]}"#).await, "2");
    assert_invalid(named(r#"{"a/b": [0, {"id": 2}], "a/b": [0, {"id": 3}]}"#).await, "different values");
}

#[tokio::test]
async fn an_idempotency_key_is_the_same_bare_or_quoted() {
    let longest = "é".repeat(255);
    for (expected, spellings) in [
        ("a:b/c", &["a:b/c", "\"a:b/c\"", " \"a:b/c\"\t", "a:b/c , \"a:b/c\""][..]),
        ("two words", &[" two words ", "\"two words\""]),
        (r#"a"b,\"#, &[r#""a\"b,\\""#]),
        (&longest, &[&longest, &format!("\"{longest}\"")]),
    ] {
        for header in spellings {
            assert_eq!(idempotency_key(post("/").key(header)).await, expected);
        }
    }
    assert_eq!(idempotency_key(post("/").also("idempotency-key", "\"k\"")).await, "k");
}

#[tokio::test]
async fn a_bad_idempotency_key_is_refused_with_its_cause() {
    for (header, cause) in [
        (&b""[..], "empty"),
        (b"\" \"", "empty"),
        (&[b'x'; 256], "255"),
        (b"\"a", "closing quote"),
        (b"a\"", "stray quote"),
        (b"\"a\"b", "after its closing quote"),
        (b"\"a\\n\"", "escape"),
        (b"a\tb", "control"),
        (b"a, b", "different values"),
        (b"\xff", "UTF-8"),
    ] {
        assert_invalid(idempotency_key(post("/").key(header)).await, cause);
    }
    assert_invalid(idempotency_key(post("/").also("idempotency-key", "K")).await, "different values");
    assert!(idempotency_key(post("/").without("idempotency-key")).await.starts_with("400 missing-key"));
}

#[tokio::test]
async fn a_key_names_the_same_lock_as_the_attribute() {
    let sku = "a:b/c%d é";
    let named = name(&Key::fixed("stock").and(Key::header("x-sku")), post("/").set("x-sku", sku)).await;
    assert_eq!(Ok(named), dlock_core::key!("stock:{sku}"));
}
