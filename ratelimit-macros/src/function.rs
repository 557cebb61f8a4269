//! Takes the annotated function apart, and puts it together again around a guarded body.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, AttrStyle, Attribute, Error, Expr, Result, ReturnType, Signature, Type, Visibility,
    parse_quote,
};

use crate::capture::{Capture, Code};
use crate::mention;
use crate::returned::ReturnedFuture;
use crate::variable::{self, MakeMutable};

/// What the expansion needs to know of the function.
pub(crate) struct Site {
    pub(crate) name: String,
    pub(crate) has_receiver: bool,
    /// The type that it gives, with `_` for each `impl Trait`.
    pub(crate) output: Type,
    /// How the body gets its variables, if it runs in an async block of its own.
    pub(crate) capture: Option<Capture>,
}

pub(crate) struct Function {
    head: Head,
    body: Body,
    site: Site,
    result_borrows: bool,
    /// The error to give if its result has to hold a refusal, and plainly cannot.
    cannot_fail: Option<Error>,
}

struct Head {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    signature: Signature,
}

enum Body {
    /// An `async fn`'s block, unparsed so that half-typed code still expands.
    Async(Group),
    ReturnsFuture(ReturnedFuture),
}

impl Function {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let (mut head, rest) = split.parse2(item).map_err(|_| {
            let message = "`#[rate_limited]` goes on an `async fn`: for a block, use `for_context`";
            Error::new(Span::call_site(), message)
        })?;
        let signature = &head.signature;
        let Some(block) = braces(rest) else {
            let message = "there is no body to limit: put the attribute on each implementation";
            return Err(Error::new(signature.ident.span(), message));
        };
        let (inner_attributes, block) = take_inner_attributes(&block)?;
        head.attributes.extend(inner_attributes);
        let mut output = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => (**output).clone(),
        };
        let body = if signature.asyncness.is_some() {
            Body::Async(block)
        } else {
            let Some(future) = ReturnedFuture::new(syn::parse2(block.into_token_stream())?)? else {
                let message = "a rate-limited function must be async: write `async fn`";
                return Err(Error::new(signature.fn_token.span, message));
            };
            output = future_output(output);
            Body::ReturnsFuture(future)
        };
        let cannot_fail = check_output(&output, signature).err();
        InferImplTrait.visit_type_mut(&mut output);
        let site = Site {
            name: signature.ident.unraw().to_string(),
            has_receiver: signature.receiver().is_some(),
            output,
            capture: None,
        };
        let result_borrows = variable::may_borrow(site.output.to_token_stream());
        Ok(Self { head, body, site, result_borrows, cannot_fail })
    }

    /// Checks that its result may be able to hold a refusal.
    pub(crate) fn check_output(&self) -> Result<()> {
        self.cannot_fail.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn argument_names(&self) -> Vec<Ident> {
        let arguments = variable::arguments(&self.head.signature).into_iter();
        arguments.filter_map(|argument| argument.name).collect()
    }

    /// Returns `options` with `self` under the name that it has where they are evaluated.
    pub(crate) fn localize(&mut self, options: TokenStream) -> TokenStream {
        let Body::ReturnsFuture(future) = &mut self.body else { return options };
        match future.receiver() {
            Some(name) => mention::rename_self(options, &name),
            None => options,
        }
    }

    /// Prepares the body to run in an async block of its own, with `settles` to run after it.
    ///
    /// Unless `is_required`, it does so only where options would change the order of drops.
    pub(crate) fn enclose_body(&mut self, is_required: bool, settles: &[&Expr]) {
        let Self { head, body, site, result_borrows, .. } = self;
        let (variables, statements) = match body {
            Body::Async(_) if !is_required => return,
            Body::Async(block) => {
                // Another macro, such as `#[instrument]`, would take a new name for the user's own.
                if head.attributes.iter().all(is_built_in) {
                    variable::name_wildcards(&mut head.signature);
                }
                (variable::arguments(&head.signature), block.stream())
            }
            Body::ReturnsFuture(future) => {
                let variables = future.variables(variable::arguments(&head.signature));
                if !future.moves() {
                    site.capture = is_required.then(Capture::default);
                    return;
                }
                // The block drops what it captured in the order of first use, an option's included.
                if !is_required && variables.iter().any(|variable| !variable.is_captured) {
                    return;
                }
                (variables, future.body())
            }
        };
        let code = Code { body: &statements, settles, result_borrows: *result_borrows };
        let capture = Capture::new(&variables, &code);
        let mutable = MakeMutable(&capture.mutable);
        mutable.arguments(&mut head.signature);
        if let Body::ReturnsFuture(future) = body {
            future.make_mutable(&mutable);
        }
        // This lint does not see that a captured variable's drop reads what was assigned to it.
        head.attributes.push(parse_quote!(#[allow(unused_assignments)]));
        site.capture = Some(capture);
    }

    /// Removes the `#[rate_limited]` attributes below this one, and gives their options.
    pub(crate) fn take_stacked(&mut self) -> Result<Vec<TokenStream>> {
        self.head
            .attributes
            .extract_if(.., |attribute| is_rate_limited(attribute))
            .map(|attribute| Ok(attribute.meta.require_list()?.tokens.clone()))
            .collect()
    }

    /// Writes the function with its body replaced by `guard`'s. Both bodies are blocks.
    pub(crate) fn guard(
        self,
        guard: impl FnOnce(&Site, TokenStream) -> TokenStream,
    ) -> TokenStream {
        let Self { head, body, site, .. } = self;
        match body {
            Body::Async(block) => {
                let statements = block.stream();
                let guarded = guard(&site, quote!({ #statements }));
                // The user's own braces stay outermost, so that spans cover the whole function.
                let mut outer = braces(guarded).expect("a guarded body is a block");
                outer.set_span(block.span());
                quote!(#head #outer)
            }
            Body::ReturnsFuture(future) => {
                let guarded = guard(&site, future.body());
                let block = future.around(guarded);
                quote!(#head #block)
            }
        }
    }
}

/// The item without the attributes stacked on it, which would report the same error again.
pub(crate) fn without_limits(item: TokenStream) -> TokenStream {
    let Ok((mut head, rest)) = split.parse2(item.clone()) else { return item };
    head.attributes.retain(|attribute| !is_rate_limited(attribute));
    quote!(#head #rest)
}

impl ToTokens for Head {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature));
    }
}

fn split(input: ParseStream) -> Result<(Head, TokenStream)> {
    let head = Head {
        attributes: input.call(Attribute::parse_outer)?,
        visibility: input.parse()?,
        signature: input.parse()?,
    };
    Ok((head, input.parse()?))
}

fn braces(tokens: TokenStream) -> Option<Group> {
    match tokens.into_iter().next()? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => braces(group.stream()),
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}

/// Splits off a block's `#![..]`, as the outer attributes that mean the same on the function.
fn take_inner_attributes(block: &Group) -> Result<(Vec<Attribute>, Group)> {
    let split = |input: ParseStream| Ok((input.call(Attribute::parse_inner)?, input.parse()?));
    let (mut attributes, statements) = split.parse2(block.stream())?;
    for attribute in &mut attributes {
        attribute.style = AttrStyle::Outer;
    }
    let mut rest = Group::new(Delimiter::Brace, statements);
    rest.set_span(block.span());
    Ok((attributes, rest))
}

fn is_built_in(attribute: &Attribute) -> bool {
    [
        "allow",
        "cfg",
        "cold",
        "deny",
        "deprecated",
        "doc",
        "expect",
        "forbid",
        "inline",
        "must_use",
        "warn",
    ]
    .iter()
    .any(|name| attribute.path().is_ident(name))
}

fn is_rate_limited(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == "rate_limited")
}

/// The `T` of the first `Output = T` in a future's type, or `_` behind an alias.
fn future_output(mut future: Type) -> Type {
    struct Finder(Option<Type>);
    impl VisitMut for Finder {
        fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }
    let mut finder = Finder(None);
    finder.visit_type_mut(&mut future);
    finder.0.unwrap_or_else(|| parse_quote!(_))
}

/// Rejects what is plainly no `Result`. A path may be an alias, so the compiler judges those.
fn check_output(output: &Type, signature: &Signature) -> Result<()> {
    let message = "a rate-limited function must be able to fail: \
                   return `Result<T, E>` where `E: From<ratelimit_core::Error>`, or add `on_refusal`";
    match (output, &signature.output) {
        (Type::Path(_) | Type::Macro(_) | Type::Group(_) | Type::Paren(_) | Type::Infer(_), _) => {
            Ok(())
        }
        (_, ReturnType::Default) => Err(Error::new(signature.ident.span(), message)),
        _ => Err(Error::new_spanned(output, message)),
    }
}

struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if let Type::ImplTrait(_) = ty {
            *ty = parse_quote!(_);
        }
        visit_mut::visit_type_mut(self, ty);
    }
}
