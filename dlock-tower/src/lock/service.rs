use std::sync::Arc;

use axum::response::Response;
use dlock_core::{Guard, LockError, Problem, backend::Shape, records::Hasher};

use super::{
    layer::{Settings, Subject},
    request_lock::RequestLock,
};
use crate::{
    HeldLock, Key, Scope, digest, incoming::Incoming, inner::Inner, reject, relay::relay,
    service::tower_service,
};

/// The service that a [`LockLayer`](crate::LockLayer) makes.
///
/// # Cancel safety
///
/// A call that is dropped before it has the lock leaves nothing. After that it runs to its end.
#[derive(Debug, Clone)]
pub struct LockService<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

tower_service!(LockService, serve);

async fn serve<S: Inner>(
    settings: Arc<Settings>,
    inner: S,
    mut request: Incoming,
) -> Result<Response, S::Error> {
    let guard = match &settings.subject {
        Subject::Key(key) => settings.lock_key(key, &mut request).await,
        Subject::Request(_) if request.head.method.is_safe() => return inner.run(request).await,
        Subject::Request(scope) => settings.lock_request(scope, &mut request).await,
    };
    match guard {
        Ok(guard) => {
            let lock = RequestLock::new(guard, settings.window);
            settings.locker.detach(run(settings.clone(), inner, request, lock)).await
        }
        Err(problem) => Ok(settings.options.refuse(problem, request.grpc_content_type())),
    }
}

async fn run<S: Inner>(
    settings: Arc<Settings>,
    inner: S,
    mut request: Incoming,
    mut lock: RequestLock,
) -> Result<Response, S::Error> {
    let (held, grpc) = (lock.held().clone(), request.grpc_content_type());
    request.head.extensions.insert(HeldLock(held.clone()));
    match held.protect(inner.run(request)).await {
        Ok(Ok(response)) => {
            let (head, body) = response.into_parts();
            lock.answered(&head);
            Ok(relay(head, body, lock, &settings.locker, &settings.options).await)
        }
        // An error is how tower's timeout reports a handler that it has dropped.
        Ok(Err(error)) => {
            lock.run_out();
            Err(error)
        }
        Err(lost) => {
            lock.run_out();
            Ok(settings.options.render(reject::lock_error(lost), grpc))
        }
    }
}

impl Settings {
    async fn lock_key(&self, key: &Key, request: &mut Incoming) -> Result<Guard, Problem> {
        request.prepare(key, &self.options).await?;
        let name = key.lock_name(request)?;
        if !self.stream_requests {
            request.read_body(&self.options).await?;
        }
        let mut acquire = match self.shape {
            Shape::Shared => self.locker.lock_shared(name),
            Shape::Permits(count) => self.locker.permit(name, count),
            _ => self.locker.lock(name),
        };
        if let Some(wait) = self.wait {
            acquire = acquire.wait(wait);
        }
        acquire.await.map_err(reject::lock_error)
    }

    async fn lock_request(&self, scope: &Scope, request: &mut Incoming) -> Result<Guard, Problem> {
        let scope = scope.digest(request, &self.options).await?;
        request.read_body(&self.options).await?;
        let fingerprint = digest::request(&request.head, request.body());
        let name = hex::encode(Hasher::new("duplicate").part(scope).part(fingerprint).finish());
        self.locker.try_lock(["duplicate:", &name].concat()).await.map_err(|error| match error {
            LockError::Busy { .. } => {
                metrics::counter!("dlock_duplicates_refused_total").increment(1);
                reject::duplicate(self.window)
            }
            error => reject::lock_error(error),
        })
    }
}
