//! Requests that are wrong, or merely untidy.

use serde_json::json;

use super::shop::{ANN, APPLE, instance, reserve};

#[tokio::test]
async fn bad_requests_name_their_fault_and_change_nothing() {
    let service = instance("--work-ms 0").await;
    service.send("PUT /stock/apple", &[], r#"{"quantity":5}"#).await;
    let refused = async |line: &str, headers: &[(&str, &str)], body: &str, status: u16, cause: &str| {
        let reply = service.send(line, headers, body).await;
        assert!(
            reply.status == status && reply.text.to_lowercase().contains(cause),
            "{line} {body}: {reply:?}"
        );
    };
    for quantity in ["0", "-1", "1.5", "1000001", "99999999999999999999999", "\"2\"", "null"] {
        let body = format!(r#"{{"sku":"apple","quantity":{quantity}}}"#);
        refused("POST /checkout", &[ANN], &body, 422, "quantity: write a whole number").await;
        refused("POST /stock/apple/reserve", &[], &body, 422, "quantity: write a whole number").await;
    }
    for sku in ["", "  ", "a\0b", &"x".repeat(201)] {
        let body = json!({ "sku": sku, "quantity": 1 }).to_string();
        refused("POST /checkout", &[ANN], &body, 422, "a sku is").await;
    }
    refused("PUT /stock/apple", &[], r#"{"quantity":-1}"#, 422, "from 0 to").await;
    refused("PUT /stock/%20", &[], r#"{"quantity":1}"#, 400, "a sku is").await;
    refused("POST /stock/pear/reserve", &[], APPLE, 404, "no stock").await;
    refused("POST /checkout", &[ANN], "{", 400, "json").await;
    refused("POST /checkout", &[], APPLE, 400, "x-user-id").await;
    refused("POST /orders", &[("idempotency-key", "k")], APPLE, 400, "x-user-id").await;
    refused("POST /orders", &[ANN], APPLE, 400, "idempotency-key").await;
    refused("GET /orders", &[("x-user-id", "")], "", 400, "x-user-id").await;

    assert_eq!(service.send("GET /orders", &[ANN], "").await.json(), json!([]));
    assert_eq!(service.get("/stock/apple").await.json()["quantity"], 5);
}

#[tokio::test]
async fn any_text_stays_text_and_belongs_to_its_user() {
    let service = instance("--work-ms 0").await;
    let (zoe, sku) = (("x-user-id", "zoë 王"), "苹果'); DROP TABLE orders; --");
    let body = json!({ "sku": format!(" {sku} "), "quantity": 2.0 }).to_string();
    let placed = service.send("POST /checkout", &[zoe], &body).await.json();
    assert_eq!(placed, json!({ "id": 1, "sku": sku, "quantity": 2, "paid": true }));
    assert_eq!(service.send("GET /orders", &[zoe], "").await.json(), json!([placed]));
    assert_eq!(service.send("GET /orders", &[ANN], "").await.json(), json!([]));

    service.send("PUT /stock/apple%20", &[], r#"{"quantity":5}"#).await;
    assert_eq!(reserve(&service).await.json(), json!({ "sku": "apple", "quantity": 4 }));
}
