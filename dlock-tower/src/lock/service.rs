use std::{pin::pin, sync::Arc};

use axum::response::Response;
use dlock_core::{
    Guard, LockError, LockObserver, Problem,
    backend::Shape,
    records::{Digest, Hasher},
};

use super::{
    layer::{Settings, Subject},
    request_lock::RequestLock,
};
use crate::{
    HeldLock, Key, Scope,
    canonical::Spelling,
    digest,
    effect::{self, Effect},
    incoming::Incoming,
    inner::Inner,
    reject,
    relay::relay,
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
        Subject::Keys(keys) => settings.lock_keys(keys, &mut request).await,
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
    // Pinned here, or `protect` would have room for two copies of it.
    let answer = held.protect(pin!(effect::run(inner, request))).await;
    match answer {
        Ok(Ok((response, effect))) => {
            let (mut head, body) = response.into_parts();
            lock.answered(&mut head, effect);
            Ok(relay(head, body, lock, &settings.locker, &settings.options).await)
        }
        // An error is how tower's timeout reports a handler that it has dropped.
        Ok(Err(error)) => {
            lock.run_out();
            Err(error)
        }
        Err(lost) => {
            let (mut head, body) = settings.options.render(reject::lock_error(lost), grpc).into_parts();
            lock.answered(&mut head, Effect::Unknown);
            lock.run_out();
            Ok(Response::from_parts(head, body))
        }
    }
}

// A name that depends on the spelling is also locked as 0.1.0 spells it, to exclude instances of that
// release. A layer's lock is not work of the handler's, so layers further out are not told of it.
impl Settings {
    async fn lock_keys(&self, keys: &[Key], request: &mut Incoming) -> Result<Guard, Problem> {
        for key in keys {
            request.prepare(key, &self.options).await?;
        }
        let name = keys[0].lock_name(request, Spelling::Canonical)?;
        if !self.stream_requests {
            request.read_body(&self.options).await?;
        }
        let mut acquire = match self.shape {
            Shape::Shared => self.locker.lock_shared(name),
            Shape::Permits(count) => self.locker.permit(name, count),
            _ => self.locker.lock(name),
        };
        for key in &keys[1..] {
            acquire = acquire.and_key(key.lock_name(request, Spelling::Canonical)?);
        }
        for key in keys.iter().filter(|key| key.digests_body()) {
            acquire = acquire.and_key(key.lock_name(request, Spelling::AsSent)?);
        }
        if self.by_turns {
            acquire = acquire.by_turns();
        }
        if let Some(wait) = self.wait {
            acquire = acquire.wait(wait);
        }
        LockObserver::ignore(acquire).await.map_err(reject::lock_error)
    }

    async fn lock_request(&self, scope: &Scope, request: &mut Incoming) -> Result<Guard, Problem> {
        scope.prepare(request, &self.options).await?;
        let caller = scope.digest(request, Spelling::Canonical)?;
        request.read_body(&self.options).await?;
        let caller_as_sent =
            if scope.digests_body() { scope.digest(request, Spelling::AsSent)? } else { caller };
        let canonical = duplicate_name(caller, request, Spelling::Canonical);
        let acquire = self.locker.try_lock(canonical).and_key(duplicate_name(
            caller_as_sent,
            request,
            Spelling::AsSent,
        ));
        LockObserver::ignore(acquire).await.map_err(|error| match error {
            LockError::Busy { .. } => {
                metrics::counter!("dlock_duplicates_refused_total").increment(1);
                reject::duplicate()
            }
            error => reject::lock_error(error),
        })
    }
}

fn duplicate_name(scope: Digest, request: &Incoming, spelling: Spelling) -> String {
    let fingerprint = digest::request(request, spelling);
    let mut digits = [0; 64];
    hex::encode_to_slice(Hasher::new("duplicate").part(scope).part(fingerprint).finish(), &mut digits)
        .expect("32 bytes are 64 digits");
    ["duplicate:", str::from_utf8(&digits).expect("digits are text")].concat()
}
