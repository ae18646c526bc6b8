//! The path by which generated code names `dlock_core`.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;

/// What `crate = ..` gave, if anything.
#[derive(Default)]
pub(crate) struct Home(pub(crate) Option<TokenStream>);

impl Home {
    pub(crate) fn at(&self, span: Span) -> TokenStream {
        self.0.clone().unwrap_or_else(|| quote_spanned!(span=> ::dlock_core))
    }
}
