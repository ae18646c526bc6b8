//! What goes between the attribute's parentheses.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{
    Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Result, Token,
    meta::ParseNestedMeta,
    parse::{ParseStream, Parser},
};

use crate::{home::Home, keys::Keys};

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// Every option, with a value to show in errors.
const EXAMPLES: [(&str, &str); 15] = [
    ("key", "\"order:{id}\""),
    ("keys", "[\"account:{from}\", \"account:{to}\"]"),
    ("locker", "state.locker"),
    ("wait", "\"2s\""),
    ("max_hold", "\"1m\""),
    ("label", "\"refund\""),
    ("guard", "lock"),
    ("handler", ""),
    ("by_turns", ""),
    ("shared", ""),
    ("permits", "3"),
    ("hold_at_least", "\"1m\""),
    ("on_error", "path::to::function"),
    ("on_cancel", "\"expire\""),
    ("crate", "platform::dlock"),
];

const CONFLICTS: [(&str, &str, &str); 9] = [
    ("key", "keys", "put every key in `keys`"),
    ("shared", "permits", "a lock has either readers or a count"),
    ("keys", "shared", "several keys are always taken exclusively"),
    ("keys", "permits", "several keys are always taken exclusively"),
    ("by_turns", "shared", "turns are for a lock with one holder"),
    ("by_turns", "permits", "turns are for a lock with one holder"),
    ("by_turns", "hold_at_least", "a call that finds the lock taken is skipped, and never waits"),
    ("hold_at_least", "wait", "a call that finds the lock taken is skipped, and never waits"),
    ("hold_at_least", "shared", "a shared lock would not stop a second run"),
];

#[derive(Clone, Copy)]
pub(crate) enum OnCancel {
    Detach,
    Expire,
    Release,
}

#[derive(Default)]
pub(crate) struct Options {
    given: Vec<&'static str>,
    pub(crate) keys: Vec<Keys>,
    pub(crate) home: Home,
    pub(crate) locker: Option<Expr>,
    /// A variant of `Shape`, unless the lock is exclusive.
    pub(crate) shape: Option<TokenStream>,
    /// Calls on an `Acquire`.
    pub(crate) settings: TokenStream,
    pub(crate) skips: bool,
    pub(crate) is_handler: bool,
    pub(crate) guard: Option<Ident>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) on_cancel: Option<OnCancel>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        if syn::parse2::<LitStr>(tokens.clone()).is_ok() {
            return Err(Error::new_spanned(&tokens, format!("write `key = {tokens}`")));
        }
        syn::meta::parser(|option| options.add(&option)).parse2(tokens)?;
        if options.keys.is_empty() {
            return Err(Error::new(Span::call_site(), "name the lock, as in `key = \"order:{id}\"`"));
        }
        Ok(options)
    }

    fn add(&mut self, option: &ParseNestedMeta) -> Result<()> {
        let name = self.admit(option)?;
        if name == "shared" {
            self.shape = Some(quote!(Shared));
            return Ok(());
        }
        if name == "by_turns" {
            self.settings.extend(quote!(.by_turns()));
            return Ok(());
        }
        if name == "handler" {
            self.is_handler = true;
            return Ok(());
        }
        let value = option.value()?;
        match name {
            "key" => self.keys.push(Keys::One(value.parse()?)),
            "crate" => self.home = Home(Some(home(value)?)),
            "keys" => self.keys = Keys::parse_list(value)?,
            "locker" => self.locker = Some(value.parse()?),
            "guard" => self.guard = Some(value.parse()?),
            "on_error" => self.on_error = Some(value.parse()?),
            "on_cancel" => self.on_cancel = Some(on_cancel(&value.parse()?)?),
            "permits" => self.shape = Some(permits(&value.parse()?)?),
            "wait" => self.settings.extend(wait(&value.parse()?)?),
            "label" => {
                let label: Expr = value.parse()?;
                self.settings.extend(quote!(.label(::std::string::ToString::to_string(&(#label)))));
            }
            "max_hold" => {
                let longest = duration(&value.parse()?, false)?;
                self.settings.extend(quote!(.max_hold(#longest)));
            }
            _ => {
                let shortest = duration(&value.parse()?, false)?;
                self.settings.extend(quote!(.hold_at_least(#shortest).wait(::core::time::Duration::ZERO)));
                self.skips = true;
            }
        }
        Ok(())
    }

    /// The option's name, if it is known, well formed, and goes with those before it.
    fn admit(&mut self, option: &ParseNestedMeta) -> Result<&'static str> {
        let refuse = |message: String| Err(Error::new_spanned(&option.path, message));
        let Some((name, example)) = EXAMPLES.into_iter().find(|(name, _)| option.path.is_ident(name)) else {
            return refuse(format!("unknown option; use {}", EXAMPLES.map(|(name, _)| name).join(", ")));
        };
        match (example, option.input.peek(Token![=])) {
            ("", true) => return refuse(format!("write `{name}` alone, with no value")),
            ("", false) | (_, true) => {}
            (_, false) => return refuse(format!("give a value, as in `{name} = {example}`")),
        }
        if self.given.contains(&name) {
            return refuse(format!("`{name}` is given twice"));
        }
        self.given.push(name);
        let given = |name| self.given.contains(name);
        match CONFLICTS.iter().find(|(one, other, _)| given(one) && given(other)) {
            Some((one, other, why)) => refuse(format!("`{one}` does not go with `{other}`: {why}")),
            None => Ok(name),
        }
    }
}

/// A path, or one in quotes as serde and tokio take it.
fn home(input: ParseStream) -> Result<TokenStream> {
    let path: Path = if input.peek(LitStr) { input.parse::<LitStr>()?.parse()? } else { input.parse()? };
    Ok(path.into_token_stream())
}

fn literal(value: &Expr) -> Option<&Lit> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        Expr::Group(group) => literal(&group.expr),
        _ => None,
    }
}

fn on_cancel(value: &Expr) -> Result<OnCancel> {
    match literal(value) {
        Some(Lit::Str(text)) if text.value() == "expire" => Ok(OnCancel::Expire),
        Some(Lit::Str(text)) if text.value() == "release" => Ok(OnCancel::Release),
        _ => Err(Error::new_spanned(value, "write \"expire\" or \"release\", or leave `on_cancel` out")),
    }
}

fn permits(count: &Expr) -> Result<TokenStream> {
    match literal(count) {
        None => Ok(quote!(Permits(#count))),
        Some(Lit::Int(number)) if matches!(number.base10_parse(), Ok(1..=1_000_000_u32)) => {
            Ok(quote!(Permits(#count)))
        }
        Some(_) => Err(Error::new_spanned(count, "the count of permits is a number from 1 to 1000000")),
    }
}

fn wait(value: &Expr) -> Result<TokenStream> {
    if matches!(literal(value), Some(Lit::Str(text)) if text.value() == "forever") {
        return Ok(quote!(.wait_forever()));
    }
    duration(value, true).map(|wait| quote!(.wait(#wait)))
}

/// A string is read now. Any other expression is a `Duration` at run time.
fn duration(value: &Expr, may_be_zero: bool) -> Result<TokenStream> {
    let refuse = |why: &str| {
        Err(Error::new_spanned(
            value,
            format!("{why}; write a duration such as \"500ms\", \"2s\" or \"1m 30s\""),
        ))
    };
    let text = match literal(value) {
        None => return Ok(value.to_token_stream()),
        Some(Lit::Str(text)) => text.value(),
        Some(_) => return refuse("this is not a string"),
    };
    match humantime::parse_duration(&text) {
        Ok(duration) if duration.is_zero() && !may_be_zero => refuse("this must not be zero"),
        Ok(duration) if duration <= LONGEST => {
            let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
            Ok(quote!(::core::time::Duration::new(#seconds, #nanoseconds)))
        }
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => refuse("this is longer than a year"),
        Err(_) => refuse(&format!("cannot read {text:?}")),
    }
}
