//! Handles each webhook event once, however often it is delivered, and again only after a failure.
//!
//! ```sh
//! WEBHOOK_TOKEN=s3cret cargo run -p recipes --bin webhook
//! curl -i 127.0.0.1:3001/webhook -H 'X-Token: s3cret' --json '{"id": "evt_1", "amount": 10}'
//! ```

use std::{env, error::Error};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::map_request_with_state,
    routing::post,
};
use dlock_core::Locker;
use dlock_tower::{IdempotencyKey, IdempotencyLayer, Key};
use tokio::{net::TcpListener, signal::ctrl_c};

#[derive(serde::Deserialize)]
struct Payment {
    amount: u64,
}

/// Any reply but a 2xx, or a crash, lets the next delivery run.
async fn credit(event: IdempotencyKey, Json(payment): Json<Payment>) -> StatusCode {
    println!("{event}: credited {}", payment.amount);
    StatusCode::NO_CONTENT
}

/// Stands in for your sender's signature check. Hashes compare in constant time.
async fn verify(State(token): State<blake3::Hash>, request: Request) -> Result<Request, StatusCode> {
    let sent = request.headers().get("x-token").map(|sent| blake3::hash(sent.as_bytes()));
    if sent == Some(token) { Ok(request) } else { Err(StatusCode::UNAUTHORIZED) }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let token = env::var("WEBHOOK_TOKEN").map_err(|_| "set WEBHOOK_TOKEN to the sender's token")?;
    let locker = Locker::connect(env::args().nth(1).unwrap_or("memory://".into())).await?;
    let once = IdempotencyLayer::new(&locker, Key::fixed("payments"))?.webhook(Key::json("id"));
    let app = Router::new()
        .route("/webhook", post(credit))
        .route_layer(once)
        // Added last, so it runs first: a forged event cannot use up a real one's id.
        .route_layer(map_request_with_state(blake3::hash(token.as_bytes()), verify));

    let listener = TcpListener::bind(env::var("LISTEN").unwrap_or("127.0.0.1:3001".into())).await?;
    println!("listening on http://{}/webhook", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(async { _ = ctrl_c().await }).await?;
    locker.shutdown().await;
    Ok(())
}
