//! The annotated function, as written or as `#[async_trait]` has rewritten it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    AssocType, Attribute, Error, Expr, Local, Pat, Result, ReturnType, Signature, Stmt, Type, Visibility,
    braced,
    parse::{Parse, ParseStream},
    parse_quote_spanned,
    token::Brace,
    visit::Visit,
};

pub(crate) struct Function {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    pub(crate) signature: Signature,
    /// What awaiting a call gives.
    pub(crate) output: Type,
    inner_attributes: Vec<Attribute>,
    pub(crate) unpackings: Vec<Unpacking>,
    /// Left unparsed, so that a half-typed body still expands in an editor.
    pub(crate) body: TokenStream,
    pub(crate) braces: Span,
}

/// `#[async_trait]` gives a pattern's argument a plain name, and unpacks it in the body.
pub(crate) struct Unpacking {
    argument: Ident,
    pub(crate) statement: Local,
}

impl Function {
    /// The function with another body.
    pub(crate) fn with_body(&self, body: &TokenStream) -> TokenStream {
        let Self { attributes, visibility, signature, inner_attributes, .. } = self;
        let unpackings = self.unpackings.iter().map(|unpacking| &unpacking.statement);
        let body = match signature.asyncness {
            Some(_) => body.clone(),
            None => quote!(Box::pin(async move { #(#unpackings)* #body })),
        };
        quote_spanned!(self.braces=> #(#attributes)* #visibility #signature { #(#inner_attributes)* #body })
    }

    /// Looks inside `Box::pin(async move { .. })` and `Pin<Box<dyn Future<Output = ..>>>`.
    fn undo_async_trait(&mut self) -> Option<()> {
        self.signature.generics.lifetimes().find(|parameter| parameter.lifetime.ident == "async_trait")?;
        let Expr::Call(pin) = syn::parse2(self.body.clone()).ok()? else { return None };
        let Expr::Async(future) = pin.args.into_iter().next()? else { return None };
        self.body = TokenStream::new();
        for statement in future.block.stmts {
            match Unpacking::recognise(&statement) {
                Some(unpacking) => self.unpackings.push(unpacking),
                None => statement.to_tokens(&mut self.body),
            }
        }
        let mut output = FutureOutput(None);
        output.visit_type(&self.output);
        self.output = output.0?;
        Some(())
    }
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let misplaced =
            |error: Error| Error::new(error.span(), "`#[distributed_lock]` goes on an `async fn`");
        let signature: Signature = input.parse().map_err(misplaced)?;
        if !input.peek(Brace) {
            let message = "there is no body to lock; put `#[distributed_lock]` on the method in each `impl`";
            return Err(Error::new(signature.ident.span(), message));
        }
        let body;
        let braces = braced!(body in input).span.join();
        let output = match &signature.output {
            ReturnType::Type(_, output) => (**output).clone(),
            ReturnType::Default => parse_quote_spanned!(signature.ident.span()=> ()),
        };
        let (inner_attributes, body) = (body.call(Attribute::parse_inner)?, body.parse()?);
        let unpackings = Vec::new();
        let mut function =
            Self { attributes, visibility, signature, output, inner_attributes, unpackings, body, braces };
        if function.signature.asyncness.is_none() && function.undo_async_trait().is_none() {
            let message = "taking a lock has to be awaited; write `async fn`";
            return Err(Error::new_spanned(function.signature.fn_token, message));
        }
        Ok(function)
    }
}

impl Unpacking {
    /// `let pattern = { let __arg1 = __arg1; __arg1 };`
    fn recognise(statement: &Stmt) -> Option<Self> {
        let Stmt::Local(statement) = statement else { return None };
        let Expr::Block(value) = &*statement.init.as_ref()?.expr else { return None };
        let Stmt::Expr(Expr::Path(last), None) = value.block.stmts.last()? else { return None };
        let argument = last.path.get_ident().filter(|name| name.to_string().starts_with("__arg"))?;
        Some(Self { argument: argument.clone(), statement: statement.clone() })
    }

    pub(crate) fn unpacks(&self, parameter: &Pat) -> bool {
        matches!(parameter, Pat::Ident(parameter) if parameter.ident == self.argument)
    }
}

struct FutureOutput(Option<Type>);

impl Visit<'_> for FutureOutput {
    fn visit_assoc_type(&mut self, output: &AssocType) {
        self.0 = Some(output.ty.clone());
    }
}
