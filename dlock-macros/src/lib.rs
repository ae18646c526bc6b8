//! The macros of `dlock-core`. Use them through that crate, which re-exports them.

mod borrows;
mod expand;
mod function;
mod home;
mod keys;
mod options;
mod parameters;
mod template;

use proc_macro::TokenStream;
use quote::quote;
use syn::parse::ParseStream;

/// Runs an async function under a distributed lock.
///
/// ```
/// use dlock_core::{LockError, Locker, distributed_lock};
///
/// #[distributed_lock(key = "stock:{sku}", locker = locker, wait = "2s", guard = lock)]
/// async fn reserve(locker: Locker, sku: String) -> Result<u64, LockError> {
///     Ok(lock.token())
/// }
/// ```
///
/// | Option | Meaning |
/// |---|---|
/// | `key = "order:{order.id}"` | The lock's name, a `key!` template over the parameters |
/// | `keys = ["a:{x}", "a:{y}"]` | All of these locks, or none |
/// | `keys = ["seat:{seat}" for seat in seats]`, `keys = names` | The same, for a list known only at run time |
/// | `locker = state.locker` | The `Locker`; without it, the one given to `Locker::set_default` |
/// | `wait = "2s"` | How long to wait for a holder; `"0s"` tries once, `"forever"` has no deadline |
/// | `max_hold = "1m"` | The lock counts as lost this long after the grant |
/// | `label = "refund"` | What `Locker::inspect` shows for this holder |
/// | `guard = lock` | Binds a `Held` in the body, for the fencing token |
/// | `handler` | This is a route's own handler, so a request that it refuses may run again under dlock-tower's layers |
/// | `by_turns` | For a very busy key: callers in one process follow each other, in place of arrival order |
/// | `shared` | Runs beside other `shared` callers |
/// | `permits = 3` | Runs beside at most two other callers |
/// | `hold_at_least = "1m"` | Keeps the lock this long, and skips the call if the lock is taken |
/// | `on_error = path` | Makes the return value from a `LockError` |
/// | `on_cancel = "expire"` or `"release"` | See below |
/// | `crate = platform::dlock` | Where `dlock_core` is, for a crate that reaches it through another |
///
/// Without `on_error` the function must return `Result<T, E>` with `E: From<LockError>`, an axum
/// `Response` or `impl IntoResponse`. A lost lock stops the body at its next await with
/// `LockError::Lost`. A skipped call gives `Ok(T::default())`, `None`, `()` or a 204 response.
///
/// # Cancel safety
///
/// A caller that leaves while waiting leaves nothing behind. Once the body has started:
///
/// | Function | Body | Lock |
/// |---|---|---|
/// | Owns its arguments | Runs to its end | Released then |
/// | Borrows, or has `on_cancel = "expire"` | Dropped | Left to run out |
/// | Has `on_cancel = "release"` | Dropped | Released at once |
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The item stays beside an error, so that its callers raise no more of them.
    let keep_item = |error: syn::Error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    };
    expand::expand(options.into(), item.clone()).unwrap_or_else(keep_item).into()
}

/// What `dlock_core::key!` expands to. It takes that crate's path, and then the template.
#[doc(hidden)]
#[proc_macro]
pub fn build_key(input: TokenStream) -> TokenStream {
    let build = |input: ParseStream| {
        let home = home::Home(Some(input.parse::<proc_macro2::TokenTree>()?.into()));
        Ok(input.parse::<template::Template>()?.build(&home))
    };
    syn::parse_macro_input!(input with build).into()
}

/// Errors point at the user's token, while lints still know that the code is not the user's.
fn generated_at(span: proc_macro2::Span) -> proc_macro2::Span {
    proc_macro2::Span::call_site().located_at(span)
}
