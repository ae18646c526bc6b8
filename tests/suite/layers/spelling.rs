//! The same request, however it is written.

use dlock_core::Locker;
use dlock_tower::{Key, LockLayer};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
};
use serde_json::Value;

use super::{keys::name, properties::check, support::*};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn typed(kind: &str, body: impl AsRef<[u8]>) -> Call {
    post("/").set("content-type", kind).body(body)
}

/// Whether the guards take two calls for one request. All of them must agree.
async fn same(first: Call, second: Call) -> bool {
    let locker = Locker::memory();
    let mut verdicts = Vec::new();
    for app in
        [App::new(LockLayer::duplicates(&locker, user()), scripted), App::new(idempotent(&locker), scripted)]
    {
        assert_eq!(app.verdict(first.clone()).await, "201");
        verdicts.push(app.verdict(second.clone()).await);
    }
    let same = verdicts == ["409 duplicate", "201 replayed"];
    assert!(same || verdicts == ["201", "422 key-reused"], "{verdicts:?}");
    if first.0.uri() == second.0.uri() {
        assert_eq!(name(&Key::body(), first).await == name(&Key::body(), second).await, same);
    }
    same
}

/// Texts in one group are one request, and texts in different groups are not.
async fn assert_groups(call: impl Fn(&str) -> Call, groups: &[&[&str]]) {
    for (index, group) in groups.iter().enumerate() {
        for text in *group {
            assert!(same(call(group[0]), call(text)).await, "{} and {text} differ", group[0]);
        }
        for other in &groups[..index] {
            assert!(!same(call(other[0]), call(group[0])).await, "{} and {} are one", other[0], group[0]);
        }
    }
}

#[tokio::test]
async fn json_is_compared_by_meaning() {
    let groups: &[&[&str]] = &[
        &[
            r#"{"sku":"tea","quantity":2}"#,
            r#"{"quantity":2,"sku":"tea"}"#,
            "{\r\n\t\"sku\" : \"tea\" ,\r\n\t\"quantity\": 2\r\n}",
            "\u{feff}{\"sku\":\"tea\",\"quantity\":2}\n",
            r#"{"\u0073ku":"t\u0065a","quantity":2.0}"#,
        ],
        &[r#"{"sku":"tea","quantity":"2"}"#],
        &[r#"{"sku":"tea ","quantity":2}"#],
        &[r#"{"sku":"tea","quantity":2,"note":null}"#],
        &[r#"[{"b":{"d":[],"c":{}},"a":[1,true]},0]"#, r#"[ {"a":[1, true],"b":{"c":{ },"d":[ ]}} , 0 ]"#],
        &[r#"[{"b":{"d":[],"c":{}},"a":[true,1]},0]"#],
        &[r#""é/😀\n\"\\""#, r#""\u00E9\/\ud83d\ude00\u000a\u0022\u005c""#],
        &[r#""e\u0301/😀\n\"\\""#],
    ];
    assert_groups(|body| typed(JSON, body), groups).await;
}

#[tokio::test]
async fn numbers_are_compared_to_the_last_digit() {
    let groups: &[&[&str]] = &[
        &["0", "-0", "0.00", "0e7"],
        &["1", "1.0", "10e-1", "0.01E+2"],
        &["-1", "-1.00"],
        &["10", "1e1", "10.0"],
        &["10.5", "105e-1", "0.1050e2"],
        &["1.05"],
        &["0.1"],
        &["0.10000000000000000000000001"],
        &["9007199254740992"],
        &["9007199254740993", "9007199254740993.0"],
        &["1e400", "10e399"],
        &["1e401"],
        &["1e-400"],
        &["1e99999999999999999999"],
        &["10e9223372036854775807"],
    ];
    assert_groups(|number| typed(JSON, format!(r#"{{"amount":{number}}}"#)), groups).await;
}

#[tokio::test]
async fn what_is_ambiguous_or_does_not_parse_is_compared_as_bytes() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for body in [
        r#"{"a":1,"a":2}"#,
        r#"{"a":1,"\u0061":1}"#,
        r#"[{"a":1,"b":0,"a":2}]"#,
        r#"{"a":"\ud800"}"#,
        r#"{"a":1,}"#,
        r#"{"a":01}"#,
        "1 2",
        &nested(129),
        &nested(500_000),
    ] {
        assert!(same(typed(JSON, body), typed(JSON, body)).await, "{body:.40}");
        assert!(!same(typed(JSON, body), typed(JSON, format!("{body} "))).await, "{body:.40}");
    }
    assert!(same(typed(JSON, nested(128)), typed(JSON, nested(128) + " ")).await);
    assert!(!same(typed(JSON, b"\"\xff\""), typed(JSON, b"\"\xfe\"")).await);
}

#[tokio::test]
async fn the_media_type_says_how_a_body_is_read() {
    for (kind, is_json) in [
        ("Application/JSON; charset=UTF-8", true),
        ("application/json ;charset=\"utf-8\";", true),
        ("application/merge-patch+json", true),
        ("application/jsonl", false),
        ("text/plain", false),
        ("json", false),
        (FORM, false),
    ] {
        assert_eq!(
            same(typed(kind, r#"{"a":1,"b":2}"#), typed(kind, r#"{"b":2,"a":1}"#)).await,
            is_json,
            "{kind}"
        );
    }
    // `curl -d` calls any body a form.
    assert!(!same(typed(FORM, r#"{"a":"x y"}"#), typed(FORM, r#"{"a":"x+y"}"#)).await);
}

#[tokio::test]
async fn forms_and_queries_are_compared_by_meaning() {
    let groups: &[&[&str]] = &[
        &["sku=green+tea&n=2", "n=2&sku=green%20tea", "&%6e=2&&sku=gr%65en+tea&"],
        &["sku=green%2Btea&n=2", "n=2&sku=green%2btea"],
        &["sku=green+tea&n=2.0"],
        &["tag=a&tag=b&n=2", "n=2&tag=a&tag=b", "tag=a&n=2&tag=b"],
        &["tag=b&tag=a&n=2"],
        &["a=1%26b%3D2"],
        &["a=1&b=2"],
        &["a%3D1&b=2"],
        &["a"],
        &["a="],
        &["a=%FF", "a=%ff"],
        &["a=%FE"],
        &["a=%zz&b=1"],
        &["b=1&a=%zz"],
        &["user[name]=x&user[age]=3", "user%5Bage%5D=3&user%5Bname%5D=x"],
        &["line[][sku]=a&line[][gift]=on&line[][sku]=b"],
        &["line[][sku]=a&line[][sku]=b&line[][gift]=on"],
        &["l[0]=x&l[]=y&n=2", "n=2&l[0]=x&l[]=y"],
        &["l[]=y&l[0]=x&n=2"],
        &["ids=a,b&n=2", "n=2&ids=a,b"],
        &["ids=a%2Cb&n=2"],
        &["a=1;b=2"],
        &["a=1%3Bb%3D2"],
    ];
    assert_groups(|form| typed(FORM, form), groups).await;
    assert_groups(|query| post(&format!("/?{query}")), groups).await;
}

#[tokio::test]
async fn the_handler_gets_the_bytes_that_were_sent() {
    let body = "{ \"b\": 1.0, \"a\": 2 }\n";
    let app =
        App::new((LockLayer::duplicates(Locker::memory(), user()), idempotent(&Locker::memory())), scripted);
    assert_eq!(app.send(typed(JSON, body)).await.body, body);
}

#[tokio::test]
async fn a_body_as_the_idempotency_key_runs_once_in_any_spelling() {
    let app = App::new(idempotent(&Locker::memory()).key(Key::body()), scripted);
    assert_eq!(app.verdict(typed(JSON, r#"{"b":1,"a":2}"#).set("x-script", "401")).await, "401");
    for (body, verdict) in [
        (r#"{"b":1,"a":2}"#, "201"),
        (r#"{"b":1,"a":2}"#, "201 replayed"),
        (r#"{"a":2,"b":1}"#, "201 replayed"),
        (r#"{"a": 2, "b": 1}"#, "201 replayed"),
        (r#"{"a": 2, "b": 2}"#, "201"),
    ] {
        assert_eq!(app.verdict(typed(JSON, body)).await, verdict, "{body}");
    }
}

/// From few enough values that two documents are often nearly the same.
#[tokio::test]
async fn a_broken_parameter_leaves_json_compared_by_meaning() {
    for kind in ["application/json;;charset=utf-8", "application/json; charset"] {
        assert!(same(typed(kind, r#"{"a":1,"b":2}"#), typed(kind, r#"{"b":2,"a":1}"#)).await, "{kind}");
    }
}

#[tokio::test]
async fn a_body_as_the_idempotency_key_runs_once_its_media_type_is_corrected() {
    let app = App::new(idempotent(&Locker::memory()).key(Key::body()), scripted);
    assert_eq!(app.verdict(typed(FORM, "[1,2]").set("x-script", "415")).await, "415");
    for verdict in ["201", "201 replayed"] {
        assert_eq!(app.verdict(typed("application/json", "[1,2]")).await, verdict);
    }
}

fn document() -> impl Strategy<Value = Value> {
    let text = "[a!\"\\\\\né]{0,2}";
    let leaf = prop_oneof![Just(Value::Null), (-1..12).prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 12, 4, move |inner| {
        let object = btree_map(text, inner.clone(), 0..4).prop_map(Value::from_iter);
        prop_oneof![vec(inner, 0..4).prop_map(Value::from), object]
    })
}

/// With members in reverse, every character escaped, and other digits.
fn respell(value: &Value) -> String {
    let escaped = |text: &str| String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04X}")));
    match value {
        Value::Object(members) => {
            let members = members
                .iter()
                .rev()
                .map(|(name, value)| format!("\"{}\" : {}", escaped(name), respell(value)));
            format!("{{ {} }}", Vec::from_iter(members).join(" ,\n"))
        }
        Value::Array(items) => format!("[ {} ]", Vec::from_iter(items.iter().map(respell)).join("\t, ")),
        Value::String(text) => format!("\"{}\"", escaped(text)),
        Value::Number(number) => format!("{number}.00e0"),
        other => other.to_string(),
    }
}

#[test]
fn two_documents_are_one_request_just_when_serde_json_finds_them_equal() {
    check((document(), document()), async |(one, other)| {
        assert!(same(typed(JSON, one.to_string()), typed(JSON, respell(&one))).await);
        assert_eq!(same(typed(JSON, one.to_string()), typed(JSON, respell(&other))).await, one == other);
    });
}

#[test]
fn a_changed_byte_is_the_same_request_only_if_it_means_the_same() {
    let byte = prop::sample::select(&b"a1 ,:\"\\[]{}"[..]);
    check((document(), any::<prop::sample::Index>(), byte), async |(document, at, byte)| {
        let mut changed = document.to_string().into_bytes();
        *at.get_mut(&mut changed) = byte;
        let means_the_same = serde_json::from_slice::<Value>(&changed).is_ok_and(|read| read == document);
        assert_eq!(same(typed(JSON, document.to_string()), typed(JSON, changed)).await, means_the_same);
    });
}
