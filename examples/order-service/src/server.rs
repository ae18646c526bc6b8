//! Serving until a signal says to stop, and no longer than the requests under way need.

use std::{io, time::Duration};

use axum::{
    Router,
    extract::Request,
    middleware::{self, Next},
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long the last replies have to reach their clients.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(crate) async fn serve(
    listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (requests, stopping) = (TaskTracker::new(), CancellationToken::new());
    let tracker = requests.clone();
    let track =
        middleware::from_fn(move |request: Request, next: Next| tracker.track_future(next.run(request)));
    let server =
        axum::serve(listener, routes.layer(track)).with_graceful_shutdown(stopping.clone().cancelled_owned());
    // The server waits for every connection, even one whose client never ends its header or reads its reply.
    let answered = async {
        stop.await;
        stopping.cancel();
        requests.close();
        loop {
            requests.wait().await;
            sleep(LAST_WORDS).await;
            if requests.is_empty() {
                return;
            }
        }
    };
    tokio::select! {
        served = server => served,
        () = answered => Ok(()),
    }
}

pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
