//! An actix-web handler that sells each seat once. actix-web is not built on tower, so it takes the
//! attribute and not the layers.
//!
//! ```sh
//! cargo run --manifest-path examples/frameworks/Cargo.toml --bin actix
//! curl -i -X POST 127.0.0.1:3002/seats/12A
//! ```

use std::{collections::HashSet, env, error::Error, time::Duration};

use actix_web::{App, HttpResponse, HttpServer, http::StatusCode, web};
use dlock_core::{LockError, Locker, Problem, distributed_lock};
use tokio::{sync::Mutex, time::sleep};

/// Stands in for a database that all instances share. A real one would also check the fencing token.
type Sold = web::Data<Mutex<HashSet<String>>>;

// An `HttpResponse` is not `Send`. Kept out of this function, it does not stop the body from running to
// its end after the client has hung up.
#[distributed_lock(key = "seat:{seat}")]
async fn sell(sold: Sold, seat: String) -> Result<bool, LockError> {
    if sold.lock().await.contains(&seat) {
        return Ok(false);
    }
    sleep(Duration::from_millis(20)).await; // Without the lock, other buyers would slip in here.
    sold.lock().await.insert(seat);
    Ok(true)
}

async fn book(sold: Sold, seat: web::Path<String>) -> HttpResponse {
    match sell(sold, seat.into_inner()).await {
        Ok(true) => HttpResponse::Created().body("the seat is yours\n"),
        Ok(false) => HttpResponse::UnprocessableEntity().body("the seat is taken\n"),
        Err(error) => refuse(&error),
    }
}

/// 409 for a busy lock and 503 for an outage, with `Retry-After`. actix-web has HTTP types of its own.
fn refuse(error: &LockError) -> HttpResponse {
    let (head, body) = Problem::from(error).to_response::<String>().into_parts();
    let status = StatusCode::from_u16(head.status.as_u16()).expect("both types take the same statuses");
    let mut response = HttpResponse::build(status);
    for (name, value) in &head.headers {
        response.insert_header((name.as_str(), value.as_bytes()));
    }
    response.body(body)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // One `Locker` serves all of actix-web's workers, though each has a runtime of its own.
    let locker = Locker::connect(env::args().nth(1).unwrap_or("memory://".into())).await?;
    Locker::set_default(locker.clone())?;
    let sold = Sold::default();
    let app = move || App::new().app_data(sold.clone()).route("/seats/{seat}", web::post().to(book));

    let address = env::var("LISTEN").unwrap_or("127.0.0.1:3002".into());
    println!("listening on http://{address}");
    HttpServer::new(app).bind(address)?.run().await?;
    locker.shutdown().await;
    Ok(())
}
