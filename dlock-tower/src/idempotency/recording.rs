use bytes::Bytes;
use dlock_core::records::{Claim, ReplyEncoder};
use futures_util::future::{FutureExt, OptionFuture};
use http::HeaderMap;
use http_body::Frame;

use crate::relay::{Cover, End};

/// A claim, and the copy of its reply so far.
pub(super) struct Recording {
    pub(super) claim: Claim,
    pub(super) encoder: ReplyEncoder,
    pub(super) trailers: HeaderMap,
    pub(super) too_long: bool,
}

impl Cover for Recording {
    fn see(&mut self, frame: &Frame<Bytes>) {
        if let Some(trailers) = frame.trailers_ref() {
            self.trailers = trailers.clone();
        }
        self.too_long = self.too_long || frame.data_ref().is_some_and(|data| !self.encoder.push(data));
    }

    fn end(self, end: End) -> impl Future<Output = ()> + Send + 'static {
        let status = self.encoder.status_only();
        let reply = match end {
            End::Whole if !self.too_long => Some(self.encoder.whole(&self.trailers)),
            End::Whole | End::Cut => Some(status.clone()),
            // The claim is dropped, which leaves the outcome unknown.
            End::Failed => None,
        };
        OptionFuture::from(reply.map(|reply| self.claim.complete_with_summary(reply, status))).map(drop)
    }
}
