//! Puts the function's body inside one call into `dlock_core::macro_support`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Error, Result, Type, TypeParamBound, parse_quote,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::{
    borrows::borrows,
    function::Function,
    generated_at,
    keys::Keys,
    options::{OnCancel, Options},
    parameters::Parameters,
};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: Function = syn::parse2(item)?;
    let written_options = options.to_string();
    let options = Options::parse(options)?;
    let parameters = Parameters::take(&mut function.signature, &mut function.unpackings);
    options.keys.iter().flat_map(Keys::parameters).try_for_each(|name| parameters.require(name))?;
    if let Some(guard) = options.guard.as_ref().filter(|guard| parameters.binds(guard)) {
        return Err(Error::new(guard.span(), "a parameter has this name; give the guard another"));
    }

    let usual = if borrows(&function.signature) { OnCancel::Expire } else { OnCancel::Detach };
    let run = match options.on_cancel.unwrap_or(usual) {
        OnCancel::Detach => quote!(detach_on_cancel),
        OnCancel::Expire => quote!(expire_on_cancel),
        OnCancel::Release => quote!(release_on_cancel),
    };
    let guard = options.guard.as_ref().map_or(quote!(_), |name| quote!(#name));
    let (call, outcome) = (local("call"), local("outcome"));
    let describe = describe_call(&options);
    let arguments = parameters.move_in(&written_options);
    let body = typed_body(&function);
    let answer = answer(&outcome, &options, &function.output);
    Ok(function.with_body(&quote! {
        let #call = #describe;
        let #outcome = #call.#run(move |#guard| async move { #arguments #body }).await;
        #answer
    }))
}

/// A variable that the user's code cannot see.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn describe_call(options: &Options) -> TokenStream {
    let Options { keys, settings, home, .. } = options;
    let keys = keys.iter().map(|keys| keys.add(home));
    let core = home.at(Span::call_site());
    let locker = match &options.locker {
        Some(locker) => {
            let span = generated_at(locker.span());
            let core = home.at(span);
            quote_spanned!(span=> ::core::result::Result::Ok(<#core::Locker as ::core::clone::Clone>::clone(&(#locker))))
        }
        None => quote!(#core::Locker::get_default()),
    };
    let shape = options.shape.clone().unwrap_or(quote!(Exclusive));
    let acquire = local("acquire");
    let handler = options.is_handler.then(|| quote!(.handler()));
    quote! {
        #core::macro_support::Call::new(
            #locker,
            #core::macro_support::Keys::default() #(#keys)*,
            #core::backend::Shape::#shape,
            |#acquire| #acquire #settings,
        )
        #handler
    }
}

/// An async block has no return type, so a `return` that never runs gives it one for `?` and coercions.
fn typed_body(function: &Function) -> TokenStream {
    let mut output = function.output.clone();
    InferOpaque.visit_type_mut(&mut output);
    let (body, value) = (&function.body, local("value"));
    let body = quote_spanned!(generated_at(function.braces)=> { #body });
    // `#[async_trait]` binds each argument again, even one that only the key uses.
    let allow = function.signature.asyncness.is_none().then(|| quote!(#[allow(unused_variables)]));
    quote! {
        if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
            #[allow(unreachable_code)]
            return #value;
        }
        #allow
        #[allow(clippy::diverging_sub_expression)]
        let #value: #output = #body;
        #[allow(unreachable_code)]
        #value
    }
}

/// From `Result<Output, LockError>` to what the function returns.
fn answer(outcome: &Ident, options: &Options, output: &Type) -> TokenStream {
    let span = generated_at(output.span());
    let core = options.home.at(span);
    let support = quote_spanned!(span=> #core::macro_support);
    let is_response = is_impl_into_response(output);
    let outcome = Ident::new(&outcome.to_string(), outcome.span().located_at(span));
    let mut outcome = quote!(#outcome);
    if is_response {
        outcome = quote_spanned!(span=> #outcome.map(#support::IntoResponse::into_response));
    }
    if options.skips {
        outcome = quote_spanned!(span=> #support::skip_if_busy(#outcome));
    }
    match &options.on_error {
        // A `Result` of two responses is a response.
        Some(on_error) if is_response => quote!(#outcome.map_err(#on_error)),
        Some(on_error) => quote!(#outcome.unwrap_or_else(#on_error)),
        None => quote_spanned!(span=> #support::carry(#outcome)),
    }
}

fn is_impl_into_response(output: &Type) -> bool {
    match output {
        Type::Group(group) => is_impl_into_response(&group.elem),
        Type::ImplTrait(opaque) => opaque.bounds.iter().any(|bound| {
            let TypeParamBound::Trait(bound) = bound else { return false };
            bound.path.segments.last().is_some_and(|name| name.ident == "IntoResponse")
        }),
        _ => false,
    }
}

/// `impl Trait` cannot be written inside a body.
struct InferOpaque;

impl VisitMut for InferOpaque {
    fn visit_type_mut(&mut self, written: &mut Type) {
        match written {
            Type::ImplTrait(_) => *written = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, written),
        }
    }
}
