//! Whether a function's future can outlive its caller, as far as the signature tells.

use syn::{
    Lifetime, ParenthesizedGenericArguments, PatIdent, Receiver, ReceiverKind, Signature, Type, TypeFnPtr,
    TypeImplTrait, TypeParam, TypeParamBound, TypeReference, WherePredicate,
    visit::{self, Visit},
};

pub(crate) fn borrows(signature: &Signature) -> bool {
    let mut search = Search { found: false };
    signature.inputs.iter().for_each(|input| search.visit_fn_arg(input));
    search.found || signature.generics.type_params().any(|parameter| !is_static(parameter, signature))
}

fn is_static(parameter: &TypeParam, signature: &Signature) -> bool {
    let mut predicates = signature.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    has_static(&parameter.bounds)
        || predicates.any(|predicate| {
            let WherePredicate::Type(predicate) = predicate else { return false };
            matches!(&predicate.bounded_ty, Type::Path(bounded) if bounded.path.is_ident(&parameter.ident))
                && has_static(&predicate.bounds)
        })
}

fn has_static<'a>(bounds: impl IntoIterator<Item = &'a TypeParamBound>) -> bool {
    bounds.into_iter().any(|bound| matches!(bound, TypeParamBound::Lifetime(name) if name.ident == "static"))
}

struct Search {
    found: bool,
}

impl Visit<'_> for Search {
    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        self.found |= lifetime.ident != "static";
    }

    fn visit_receiver(&mut self, receiver: &Receiver) {
        self.found |= matches!(receiver.kind, ReceiverKind::Reference(_, None, _));
        visit::visit_receiver(self, receiver);
    }

    fn visit_type_reference(&mut self, reference: &TypeReference) {
        match &reference.lifetime {
            Some(lifetime) => self.visit_lifetime(lifetime),
            None => self.found = true,
        }
    }

    fn visit_type_impl_trait(&mut self, opaque: &TypeImplTrait) {
        self.found |= !has_static(&opaque.bounds);
    }

    fn visit_pat_ident(&mut self, binding: &PatIdent) {
        self.found |= binding.by_ref.is_some();
    }

    // The references in `fn(&str)` and `dyn Fn(&str)` are lent to those functions, not to this one.
    fn visit_type_fn_ptr(&mut self, _: &TypeFnPtr) {}

    fn visit_parenthesized_generic_arguments(&mut self, _: &ParenthesizedGenericArguments) {}
}
