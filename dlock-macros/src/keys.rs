//! The locks that a function takes: templates, and lists that are known only at run time.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{
    Error, Expr, LitStr, Result, Token, bracketed,
    parse::{Parse, ParseStream},
    token::Bracket,
};

use crate::{home::Home, template::Template};

pub(crate) enum Keys {
    /// `"order:{id}"`
    One(Template),
    /// `"seat:{seat}" for seat in seats`
    Each { template: Template, item: Ident, list: Expr },
    /// `names`
    Names(Expr),
}

impl Keys {
    /// What follows `keys =`.
    pub(crate) fn parse_list(input: ParseStream) -> Result<Vec<Self>> {
        if input.peek(LitStr) {
            return Err(input.error("write a list, as in `keys = [\"account:{from}\", \"account:{to}\"]`"));
        }
        if !input.peek(Bracket) {
            return Ok(vec![Self::Names(input.parse()?)]);
        }
        let list;
        let brackets = bracketed!(list in input);
        if list.is_empty() {
            return Err(Error::new(brackets.span.join(), "list at least one key"));
        }
        Ok(list.parse_terminated(Self::parse, Token![,])?.into_iter().collect())
    }

    /// The variables in its template that must be parameters.
    pub(crate) fn parameters(&self) -> Vec<&Ident> {
        match self {
            Self::One(template) => template.names().collect(),
            Self::Each { template, item, .. } => template.names().filter(|name| *name != item).collect(),
            Self::Names(_) => Vec::new(),
        }
    }

    /// A call on `macro_support::Keys`.
    pub(crate) fn add(&self, home: &Home) -> TokenStream {
        match self {
            Self::One(template) => {
                let name = template.build(home);
                quote!(.one(#name))
            }
            Self::Each { template, item, list } => {
                let (items, name) = (items_of(list), template.build(home));
                quote!(.each(#items, |#item| #name))
            }
            Self::Names(list) => {
                let items = items_of(list);
                quote!(.named(#items))
            }
        }
    }
}

impl Parse for Keys {
    fn parse(input: ParseStream) -> Result<Self> {
        let template: Template = input.parse()?;
        if input.parse::<Option<Token![for]>>()?.is_none() {
            return Ok(Self::One(template));
        }
        let (item, _, list): (Ident, Token![in], _) = (input.parse()?, input.parse()?, input.parse()?);
        if !template.names().any(|name| *name == item) {
            return Err(Error::new(
                item.span(),
                format!("put `{{{item}}}` in the key, or every item takes one lock"),
            ));
        }
        Ok(Self::Each { template, item, list })
    }
}

/// A variable or a field is only borrowed, since the body still needs it.
fn items_of(list: &Expr) -> TokenStream {
    match list {
        Expr::Path(_) | Expr::Field(_) => quote!(#list.iter()),
        _ => quote!(#list),
    }
}
