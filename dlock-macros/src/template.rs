//! Key templates such as `"order:{order.id}"`.

use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;
use syn::{
    Error, Expr, LitStr, Result,
    parse::{Parse, ParseStream},
};

use crate::{generated_at, home::Home};

const MAX_KEY_BYTES: usize = 1024;

pub(crate) struct Template {
    literal: LitStr,
    start: String,
    values: Vec<Value>,
}

struct Value {
    place: Expr,
    /// The variable that `place` starts from.
    name: Ident,
    text_after: String,
}

impl Template {
    pub(crate) fn names(&self) -> impl Iterator<Item = &Ident> {
        self.values.iter().map(|value| &value.name)
    }

    /// An expression of type `Result<String, LockError>`.
    pub(crate) fn build(&self, home: &Home) -> TokenStream {
        let (span, start) = (generated_at(self.literal.span()), &self.start);
        let values = self.values.iter().enumerate().map(|(index, Value { place, text_after, .. })| {
            match text_after.chars().next().filter(|_| index + 1 < self.values.len()) {
                Some(separator) => {
                    quote_spanned!(span=> .value_before(&#place, #separator).text(#text_after))
                }
                None => quote_spanned!(span=> .value(&#place).text(#text_after)),
            }
        });
        let home = home.at(span);
        quote_spanned!(span=> #home::KeyBuilder::new().text(#start) #(#values)* .finish())
    }

    fn split(literal: LitStr) -> Result<Self> {
        let (source, span) = (literal.value(), literal.span());
        let mut template = Self { literal, start: String::new(), values: Vec::new() };
        let mut rest = source.as_str();
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            match first {
                '{' | '}' if rest.starts_with(first) => rest = &rest[1..],
                '{' => {
                    let unclosed = || Error::new(span, "this `{` has no `}`; write `{{` for a brace");
                    let (inside, after) = rest.split_once('}').ok_or_else(unclosed)?;
                    template.values.push(Value::parse(&LitStr::new(inside, span))?);
                    rest = after;
                    continue;
                }
                '}' => return Err(Error::new(span, "this `}` has no `{`; write `}}` for a brace")),
                _ => {}
            }
            template.values.last_mut().map_or(&mut template.start, |value| &mut value.text_after).push(first);
        }
        Ok(template)
    }

    fn check(&self) -> Result<()> {
        let refuse = |message: &str| Err(Error::new(self.literal.span(), message));
        for pair in self.values.windows(2) {
            if pair[0].text_after.is_empty() {
                return refuse(
                    "two values that touch could run together; put a separator such as `:` between them",
                );
            }
            if pair[0].text_after.starts_with('%') {
                return refuse("`%` cannot separate values, since it starts an escape in them; use `:`");
            }
        }
        match self.start.len() + self.values.iter().map(|value| 1 + value.text_after.len()).sum::<usize>() {
            0 => refuse("the key is empty; write a name such as \"order:{id}\""),
            1..=MAX_KEY_BYTES => Ok(()),
            _ => refuse(&format!("the key is longer than {MAX_KEY_BYTES} bytes")),
        }
    }
}

impl Value {
    fn parse(inside: &LitStr) -> Result<Self> {
        let value = inside.parse().ok().and_then(|place| {
            Some(Self { name: variable_of(&place)?.clone(), place, text_after: String::new() })
        });
        value.ok_or_else(|| {
            let message = format!("write `{{name}}` or `{{name.field}}`, not `{{{}}}`", inside.value());
            Error::new(inside.span(), message)
        })
    }
}

fn variable_of(place: &Expr) -> Option<&Ident> {
    match place {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => variable_of(&field.base),
        _ => None,
    }
}

impl Parse for Template {
    fn parse(input: ParseStream) -> Result<Self> {
        let not_text = |error: Error| Error::new(error.span(), "a key is a string such as \"order:{id}\"");
        let template = Self::split(input.parse().map_err(not_text)?)?;
        template.check().map(|()| template)
    }
}
