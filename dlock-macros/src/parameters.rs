//! The names that a function's parameters bind, and their move into the locked body.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::{
    Attribute, Error, FnArg, Pat, PatIdent, Result, Signature, Token, ext::IdentExt, parse_quote,
    visit_mut::VisitMut,
};

use crate::function::Unpacking;

#[derive(Default)]
pub(crate) struct Parameters {
    receiver: Option<Token![self]>,
    bindings: Vec<Binding>,
}

struct Binding {
    conditions: Vec<Attribute>,
    mutability: Option<Token![mut]>,
    name: Ident,
}

impl Parameters {
    /// Takes each `mut` out of the patterns, since only the binding in the body is changed.
    pub(crate) fn take(signature: &mut Signature, unpackings: &mut [Unpacking]) -> Self {
        let mut parameters = Self::default();
        for (position, input) in signature.inputs.iter_mut().enumerate() {
            let input = match input {
                FnArg::Typed(input) => input,
                FnArg::Receiver(receiver) => {
                    parameters.receiver = Some(receiver.self_token);
                    continue;
                }
            };
            if let Pat::Wild(_) = *input.pat {
                // A nameless argument may be a guard. The parentheses keep `#[instrument]` from logging it.
                let name = format_ident!("__dlock_argument{position}");
                *input.pat = parse_quote!((#name));
            }
            let unpacked = unpackings.iter_mut().find(|unpacking| unpacking.unpacks(&input.pat));
            let pattern = unpacked.map_or(&mut *input.pat, |unpacking| &mut unpacking.statement.pat);
            Collector { attributes: &input.attrs, bindings: &mut parameters.bindings }.visit_pat_mut(pattern);
        }
        parameters
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let bound = self.bindings.iter().map(|binding| binding.name.unraw().to_string());
        self.receiver.map(|_| "self".to_owned()).into_iter().chain(bound)
    }

    pub(crate) fn binds(&self, name: &Ident) -> bool {
        self.names().any(|bound| name.unraw() == bound)
    }

    pub(crate) fn require(&self, name: &Ident) -> Result<()> {
        if self.binds(name) {
            return Ok(());
        }
        let names = self.names().filter(|name| !name.starts_with("__"));
        let message = match names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ").as_str() {
            "" => format!("`{name}` is not a parameter, and this function has none to use in a key"),
            names => format!("`{name}` is not a parameter; the key can use {names}"),
        };
        Err(Error::new(name.span(), message))
    }

    /// Statements that make the body own every argument, whether it names it or not, so that they
    /// are dropped at its end and in the usual order. Those named in `options` count as used.
    pub(crate) fn move_in(&self, options: &str) -> TokenStream {
        let receiver = self.receiver.iter();
        let bindings = self.bindings.iter().map(|Binding { conditions, mutability, name }| {
            let used = options.contains(&name.to_string()).then(|| quote!(let _ = &#name;));
            let used = used.map(|used| quote!(#(#conditions)* #used));
            quote!(#(#conditions)* let #mutability #name = #name; #used)
        });
        quote!(#(let _ = &#receiver;)* #(#bindings)*)
    }
}

struct Collector<'a> {
    attributes: &'a [Attribute],
    bindings: &'a mut Vec<Binding>,
}

impl VisitMut for Collector<'_> {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        let applies =
            |attribute: &&Attribute| ["cfg", "allow"].iter().any(|name| attribute.path().is_ident(name));
        self.bindings.push(Binding {
            conditions: self.attributes.iter().filter(applies).cloned().collect(),
            mutability: binding.mutability.take_if(|_| binding.by_ref.is_none()),
            name: binding.ident.clone(),
        });
        syn::visit_mut::visit_pat_ident_mut(self, binding);
    }
}
