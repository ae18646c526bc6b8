//! A record store with a flaw, to show that the checker can fail.

use std::sync::Arc;

use dlock_core::{
    backend::Answer,
    records::{ClaimRequest, Digest, Ending, Record, RecordStore},
};

pub(super) struct FreeWithoutBar(pub(super) Arc<dyn RecordStore>);

impl RecordStore for FreeWithoutBar {
    fn claim<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, Option<Record>> {
        self.0.claim(claim)
    }

    fn renew<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, bool> {
        self.0.renew(claim)
    }

    fn end<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.0.end(claim, ending)
    }

    fn withdraw<'a>(&'a self, claim: &'a ClaimRequest) -> Answer<'a, ()> {
        Box::pin(async { self.0.end(claim, &Ending::Free).await.map(drop) })
    }

    fn settle<'a>(&'a self, claim: &'a ClaimRequest, ending: &'a Ending) -> Answer<'a, bool> {
        self.0.settle(claim, ending)
    }

    fn get<'a>(&'a self, key: &'a Digest) -> Answer<'a, Option<Record>> {
        self.0.get(key)
    }
}
